//! The open-file cache.
//!
//! A hit saves only a microsecond or two, so a miss must cost next to nothing: a scan of
//! 100,000 files misses on every one. Hence each path has one possible slot with a lock of its
//! own, and a file takes the slot only when it is opened twice running.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::FixedState;
use object_store::path::Path;
use parking_lot::Mutex;

use super::file::OpenFile;
use super::metadata::same_version;

type Entry = (Path, Arc<OpenFile>);

#[derive(Default)]
struct Slot {
    entry: Option<Entry>,
    /// The hash of the path that was last offered.
    candidate: u64,
}

impl Slot {
    fn take(&mut self, location: &Path) -> Option<Entry> {
        self.entry.take_if(|(kept, _)| kept == location)
    }
}

/// Files are closed outside the locks, because closing a deleted one frees its blocks.
pub(super) struct KeptFiles {
    slots: Box<[Mutex<Slot>]>,
}

impl KeptFiles {
    pub(super) fn new(capacity: usize) -> Self {
        Self { slots: (0..capacity).map(|_| Mutex::default()).collect() }
    }

    /// The kept file, if it is still the one at `location`.
    pub(super) fn current(&self, location: &Path) -> Option<Arc<OpenFile>> {
        let file = match &self.slot(location)?.0.lock().entry {
            Some((kept, file)) if kept == location => Arc::clone(file),
            _ => return None,
        };
        // The open file pins its inode, so no replacement can have the same number. It also
        // pins the directory entries above it, so this `stat` needs no disk.
        if std::fs::metadata(file.path()).is_ok_and(|now| same_version(&now, file.metadata())) {
            return Some(file);
        }
        self.remove(location);
        None
    }

    /// Keeps `file` if it was `slow_to_open`, or was also the last one offered for its slot.
    pub(super) fn offer(&self, location: &Path, file: &Arc<OpenFile>, slow_to_open: bool) {
        let Some((slot, hash)) = self.slot(location) else { return };
        let mut slot = slot.lock();
        if std::mem::replace(&mut slot.candidate, hash) == hash || slow_to_open {
            let evicted = slot.entry.replace((location.clone(), Arc::clone(file)));
            drop(slot);
            drop(evicted);
        }
    }

    pub(super) fn remove(&self, location: &Path) {
        let removed = self.slot(location).and_then(|(slot, _)| slot.lock().take(location));
        drop(removed);
    }

    pub(super) fn clear(&self) {
        for slot in &self.slots {
            let removed = slot.lock().entry.take();
            drop(removed);
        }
    }

    /// `None` if the capacity is 0.
    fn slot(&self, location: &Path) -> Option<(&Mutex<Slot>, u64)> {
        let hash = FixedState::default().hash_one(location);
        let index = (hash as usize).checked_rem(self.slots.len())?;
        Some((&self.slots[index], hash))
    }
}
