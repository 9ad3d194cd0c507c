//! The data cache: what scans have fetched, decompressed and found out, within one byte budget.
//!
//! ```text
//! remote bytes      blocks.rs   in blocks of a file; also on disk (disk.rs), if a folder is set
//! pages, blooms     kept from the second scan of a chunk on, so that one pass displaces nothing
//! facts             which rows hold no NaN, and which have no match for a conjunct
//! ```
//!
//! Every key names one version of one file in one store. Nothing is kept of a file whose version
//! is uncertain, or that is encrypted.

mod blocks;
mod disk;

use std::any::Any;
use std::fmt;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::execution::memory_pool::MemoryPool;
use datafusion_fastscan_common::FastscanOptions;
use datafusion_fastscan_common::budget::{Budget, CacheKind, CacheReport};
use foldhash::fast::RandomState;
use parking_lot::Mutex;
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{OptionsBuilder, Weighter};

use self::disk::{Disk, Folder};
use crate::identity::{FileId, HASHER};

/// What the cache itself spends on an entry. The file's id is shared, but may outlive its listing.
const ENTRY_OVERHEAD: usize = 256;
/// Each has an equal part of the budget, and refuses an entry that is larger.
const SHARDS: usize = 4;
/// How many chunks are remembered as having been scanned once.
const SEEN_CHUNKS: usize = 1 << 16;

/// What an entry holds about its file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum DataKey {
    /// The block with this number.
    Block(u64),
    /// The page at this byte.
    Page(u64),
    /// The bloom filter at this byte.
    Bloom(u64),
    /// The rows without NaN in the chunk at this byte.
    NanFree(u64),
    /// The rows of this row group that fail the conjunct with this number.
    NoMatch(usize, u64),
    /// The same row by row, with those that pass it.
    Matches(usize, u64),
    /// A conjunct with this hash, and its number. It belongs to no file.
    Conjunct(u64),
    /// That the store has let this process read the file.
    Readable,
}

impl DataKey {
    fn kind(self) -> &'static str {
        match self {
            Self::Block(_) | Self::Readable => "remote_bytes",
            Self::Page(_) => "pages",
            Self::Bloom(_) => "bloom_filters",
            Self::NanFree(_) => "nan_proofs",
            Self::NoMatch(..) | Self::Matches(..) | Self::Conjunct(_) => "matches",
        }
    }
}

type Key = (Option<Arc<FileId>>, DataKey);
type Entry = (Arc<dyn Any + Send + Sync>, usize);

#[derive(Clone)]
struct BySize;

impl Weighter<Key, Entry> for BySize {
    fn weight(&self, _: &Key, (_, bytes): &Entry) -> u64 {
        (bytes + ENTRY_OVERHEAD) as u64
    }
}

/// The part of a [`crate::FooterCache`] that holds data rather than metadata.
pub struct DataCache {
    entries: Cache<Key, Entry, BySize, RandomState>,
    /// The last scan of each chunk, by a hash of the chunk's place.
    seen: Cache<u64, u64>,
    folder: Mutex<Folder>,
    budget: Budget,
    hits: AtomicU64,
    misses: AtomicU64,
}

impl fmt::Debug for DataCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DataCache({} of {} bytes)", self.entries.weight(), self.capacity())
    }
}

impl DataCache {
    pub(crate) fn new(capacity: usize) -> Self {
        let options = OptionsBuilder::new()
            .shards(SHARDS)
            .estimated_items_capacity(1 << 14)
            .weight_capacity(capacity as u64)
            .build();
        let (hasher, lifecycle) = (RandomState::default(), DefaultLifecycle::default());
        let entries = match options {
            Ok(options) => Cache::with_options(options, BySize, hasher, lifecycle),
            Err(_) => Cache::with(1, capacity as u64, BySize, hasher, lifecycle),
        };
        let (folder, hits, misses) = Default::default();
        Self {
            entries,
            seen: Cache::new(SEEN_CHUNKS),
            folder,
            budget: Budget::new(CacheKind::Data, capacity),
            hits,
            misses,
        }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.entries.capacity() as usize
    }

    /// Whether it keeps anything about `file`.
    pub(crate) fn serves(&self, file: &FileId) -> bool {
        file.is_certain() && self.entries.shard_capacity() > 0
    }

    pub(crate) fn follow(&self, options: &FastscanOptions) {
        self.budget.follow(options, |bytes| self.entries.set_capacity(bytes as u64));
        self.folder.lock().follow(options);
    }

    pub(crate) fn fit(&self, pool: &dyn MemoryPool) {
        self.budget.fit(pool, |bytes| self.entries.set_capacity(bytes as u64));
    }

    /// The entry at `key`, which is about `file` unless it is a conjunct.
    pub fn get<T: Any + Send + Sync>(
        &self,
        file: Option<&Arc<FileId>>,
        key: DataKey,
    ) -> Option<Arc<T>> {
        let found =
            self.entries.get(&(file.cloned(), key)).and_then(|(value, _)| value.downcast().ok());
        if found.is_some()
            && matches!(key, DataKey::Block(_) | DataKey::Page(_) | DataKey::Bloom(_))
        {
            self.hits.fetch_add(1, Ordering::Relaxed);
        }
        found
    }

    /// Keeps `value`, which holds `bytes` bytes, if there is room.
    pub fn put<T: Any + Send + Sync>(
        &self,
        file: Option<&Arc<FileId>>,
        key: DataKey,
        value: Arc<T>,
        bytes: usize,
    ) {
        if matches!(key, DataKey::Page(_) | DataKey::Bloom(_)) {
            self.misses.fetch_add(1, Ordering::Relaxed);
        }
        self.entries.insert((file.cloned(), key), (value, bytes + size_of::<T>()));
    }

    /// Notes that the query numbered `scan` reads the chunk at byte `chunk`, and returns whether
    /// another one did before it.
    pub fn is_scanned_again(&self, file: &FileId, chunk: u64, scan: u64) -> bool {
        let key = HASHER.hash_one((file, file.store(), chunk));
        let first = self.seen.get(&key);
        if first.is_none() {
            self.seen.insert(key, scan);
        }
        first.is_some_and(|first| first != scan)
    }

    /// The kind, file and bytes of each entry.
    pub(crate) fn entries(
        &self,
    ) -> impl Iterator<Item = (&'static str, Option<Arc<FileId>>, usize)> {
        self.entries
            .iter()
            .map(|((file, key), (_, bytes))| (key.kind(), file, bytes + ENTRY_OVERHEAD))
    }

    pub(crate) fn reports(&self) -> impl Iterator<Item = CacheReport> {
        let [hits, misses] = [&self.hits, &self.misses].map(|count| count.load(Ordering::Relaxed));
        let bytes = Some(self.entries.weight() as usize);
        let in_memory =
            CacheReport { name: "data", bytes, capacity: self.capacity(), hits, misses };
        std::iter::once(in_memory).chain(self.disk().map(|disk| disk.report()))
    }

    /// Drops what is in memory.
    pub(crate) fn clear(&self) {
        self.entries.clear();
        self.seen.clear();
    }

    pub(crate) fn disk(&self) -> Option<Arc<Disk>> {
        self.folder.lock().disk.clone()
    }
}
