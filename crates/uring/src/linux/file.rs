//! An open file, and the count that keeps all stores within the descriptor limit.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use rustix::fs::{OFlags, fcntl_setfl};

use super::mounts::{Mounts, Storage};
use crate::error::Error;

/// Process-wide, because the limit is.
static DESCRIPTORS: AtomicUsize = AtomicUsize::new(0);

/// One counted descriptor. It is taken before the file is opened.
pub(super) struct Ticket {
    /// How many others were out when this one was taken.
    pub(super) others: usize,
}

impl Ticket {
    pub(super) fn take() -> Self {
        Self { others: DESCRIPTORS.fetch_add(1, Ordering::Relaxed) }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        DESCRIPTORS.fetch_sub(1, Ordering::Relaxed);
    }
}

pub(super) struct OpenFile {
    file: File,
    path: PathBuf,
    /// As of the moment the file was opened.
    metadata: Metadata,
    storage: Storage,
    direct: bool,
    /// Whether `O_NONBLOCK` is known to be off.
    blocking: AtomicBool,
    _ticket: Ticket,
}

impl OpenFile {
    pub(super) fn new(
        file: File,
        path: PathBuf,
        ticket: Ticket,
        mounts: &Mounts,
        direct_io: bool,
    ) -> Result<Self, Error> {
        let metadata = match file.metadata() {
            Ok(metadata) => metadata,
            Err(source) => return Err(Error::Open { path, source }),
        };
        let storage = mounts.storage(&file, metadata.dev());
        // A file system without `O_DIRECT` refuses it here, and is read through the cache.
        let direct = direct_io
            && metadata.is_file()
            && storage != Storage::Memory
            && fcntl_setfl(&file, OFlags::DIRECT).is_ok();
        Ok(Self {
            file,
            path,
            metadata,
            storage,
            direct,
            blocking: AtomicBool::new(direct),
            _ticket: ticket,
        })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    pub(super) fn storage(&self) -> Storage {
        self.storage
    }

    pub(super) fn is_direct(&self) -> bool {
        self.direct
    }

    /// Clears `O_NONBLOCK`, under which a ring may answer `EAGAIN` instead of waiting.
    pub(super) fn make_blocking(&self) -> io::Result<()> {
        if !self.blocking.load(Ordering::Acquire) {
            fcntl_setfl(&self.file, OFlags::empty())?;
            self.blocking.store(true, Ordering::Release);
        }
        Ok(())
    }

    /// A descriptor for the caller to keep.
    pub(super) fn duplicate(&self) -> io::Result<File> {
        self.make_blocking()?;
        self.file.try_clone()
    }

    pub(super) fn read_error(&self, source: io::Error) -> Error {
        Error::Read { path: self.path.clone(), source }
    }
}

impl AsFd for OpenFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
