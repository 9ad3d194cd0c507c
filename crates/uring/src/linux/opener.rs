//! Opens files without blocking the runtime, and keeps recent ones open.
//!
//! In order of cost: a kept file that one `stat` shows to be current; an open that the kernel
//! can answer from its caches; an open on the blocking pool.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use object_store::Result;
use object_store::path::Path;
use parking_lot::RwLock;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::file::{OpenFile, Ticket};
use super::kept::KeptFiles;
use super::mounts::{Mounts, Storage};
use super::paths::Paths;
use super::{blocking, inline};
use crate::counters::Counters;
use crate::error::Error;
use crate::options::UringOptions;

const MAX_KEPT_FILES: usize = 65_536;
const MAX_REMOTE_DIRECTORIES: usize = 1024;

/// What to do should the path turn out to be a named pipe.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pipes {
    /// Wait for a writer, because the caller may read the pipe.
    Await,
    Skip,
}

pub(super) struct Opener {
    kept: KeptFiles,
    /// The descriptors that all stores together may hold. Idle files get half of them.
    descriptor_budget: usize,
    mounts: Mounts,
    /// Directories where an open may wait for a server even though the path is cached.
    remote_directories: RwLock<HashSet<PathBuf>>,
    any_remote: AtomicBool,
    direct_io: bool,
}

impl Opener {
    pub(super) fn new(options: &UringOptions) -> Self {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let descriptor_budget = usize::try_from(limit / 4).unwrap_or(usize::MAX);
        let capacity = options.max_open_files.min(descriptor_budget / 2).min(MAX_KEPT_FILES);
        Self {
            kept: KeptFiles::new(capacity),
            descriptor_budget,
            mounts: Mounts::default(),
            remote_directories: RwLock::default(),
            any_remote: AtomicBool::new(false),
            direct_io: options.direct_io,
        }
    }

    /// The file now at `location`, or `None` if the descriptor budget is spent.
    pub(super) async fn open(
        self: &Arc<Self>,
        paths: &Paths,
        location: &Path,
        pipes: Pipes,
        counters: &Counters,
    ) -> Result<Option<Arc<OpenFile>>> {
        inline::take_turn().await;
        if let Some(file) = self.kept.current(location) {
            counters.file_cache_hits.add(1);
            return Ok(Some(file));
        }
        let path = paths.file(location)?;
        let ticket = Ticket::take();
        if ticket.others >= self.descriptor_budget {
            return Ok(None);
        }
        let room_to_keep = ticket.others <= self.descriptor_budget / 2;

        let opened = match pipes {
            Pipes::Skip => self.open_without_waiting(&path),
            Pipes::Await => None,
        };
        let slow_to_open = opened.is_none();
        let file = Arc::new(match opened {
            Some(file) => OpenFile::new(file, path, ticket, &self.mounts, self.direct_io)?,
            None => {
                let this = Arc::clone(self);
                blocking::run(move || this.open_waiting(path, ticket)).await?
            }
        });
        counters.files_opened.add(1);

        if file.storage() == Storage::Remote {
            // Never kept: only a fresh open is sure to see another machine's writes.
            self.remember_remote(file.path());
        } else if room_to_keep && file.metadata().is_file() {
            self.kept.offer(location, &file, slow_to_open);
        }
        Ok(Some(file))
    }

    /// Opens outside the budget, for a blocking job that closes the file before it ends.
    pub(super) fn open_briefly(&self, path: PathBuf) -> Result<OpenFile> {
        self.open_waiting(path, Ticket::take())
    }

    pub(super) fn close(&self, location: &Path) {
        self.kept.remove(location);
    }

    fn remember_remote(&self, path: &std::path::Path) {
        let mut directories = self.remote_directories.write();
        if directories.len() >= MAX_REMOTE_DIRECTORIES {
            directories.clear();
        }
        directories.extend(path.parent().map(PathBuf::from));
        self.any_remote.store(true, Ordering::Relaxed);
    }

    /// Every failure is left for the waiting open to report or overcome: an uncached path,
    /// a kernel before 5.12, a sandbox that refuses `openat2`, a missing file.
    fn open_without_waiting(&self, path: &std::path::Path) -> Option<File> {
        if self.any_remote.load(Ordering::Relaxed)
            && self.remote_directories.read().contains(path.parent()?)
        {
            return None;
        }
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
        let opened = openat2(CWD, path, flags, Mode::empty(), ResolveFlags::CACHED);
        opened.ok().map(File::from)
    }

    fn open_waiting(&self, path: PathBuf, ticket: Ticket) -> Result<OpenFile> {
        let mut opened = File::open(&path);
        if opened.as_ref().is_err_and(is_out_of_descriptors) {
            self.kept.clear();
            opened = File::open(&path);
        }
        let file = match opened {
            Ok(file) => OpenFile::new(file, path, ticket, &self.mounts, self.direct_io),
            Err(source) => Err(Error::Open { path, source }),
        };
        Ok(file?)
    }
}

fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}
