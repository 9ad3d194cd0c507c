//! Lists a local folder on several threads, with the version of each file.
//!
//! An `ObjectStore` listing leaves out the change time, which alone reveals a rewrite that
//! keeps a file's size and modification time.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use datafusion_fastscan_walk::{Entry, Error, Folder, Kind};
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::identity::{FileId, LocalVersion};

/// The entries that one job examines. Starting a thread costs about as much.
const BATCH: usize = 128;
const MAX_THREADS: usize = 16;

/// A file's path in its store, and its version.
pub(crate) type LocalFile = (String, LocalVersion);

/// Chooses among what a walk finds. It is called from several threads.
pub(crate) trait Visitor: Sync {
    /// Whether to pass over the entry `name` of the folder whose path in the store is `parent`.
    fn skips(&self, parent: &str, name: &str, is_folder: bool) -> bool;

    /// Whether rows would be missing without what the broken link at `location` led to.
    fn needs(&self, location: &str) -> bool;

    /// Turns a batch of files, in order of path, into the ids of those that are wanted.
    fn identify(&self, batch: Vec<LocalFile>) -> Result<Vec<Arc<FileId>>>;
}

enum Job {
    /// A folder and its path in the store, with a trailing slash unless it is the root.
    Read(Arc<Folder>, String),
    /// Some of a folder's files, each with its path in the store.
    Examine(Vec<(String, Entry)>),
}

#[derive(Default)]
struct Progress {
    jobs: Vec<Job>,
    running: usize,
    files: Vec<Vec<Arc<FileId>>>,
    failure: Option<DataFusionError>,
}

struct Walk<'a> {
    progress: Mutex<Progress>,
    changed: Condvar,
    visitor: &'a dyn Visitor,
}

/// The files at or under `path`, whose path in the store is `location`, in order of path.
pub(crate) fn list(
    path: PathBuf,
    location: &str,
    threads: usize,
    visitor: &dyn Visitor,
) -> Result<Vec<Arc<FileId>>> {
    match fs::metadata(&path) {
        Ok(metadata) if metadata.is_dir() => {}
        Ok(metadata) => {
            return visitor.identify(vec![(location.to_owned(), LocalVersion::of(&metadata))]);
        }
        Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(Vec::new());
        }
        Err(source) => return Err(failure(Error { path, source })),
    }
    let location = if location.is_empty() { String::new() } else { format!("{location}/") };
    let jobs = vec![Job::Read(Folder::root(path), location)];
    let progress = Mutex::new(Progress { jobs, ..Progress::default() });
    let walk = Walk { progress, changed: Condvar::new(), visitor };
    std::thread::scope(|scope| {
        let mut helpers = threads.min(MAX_THREADS).saturating_sub(1);
        walk.work(&mut |waiting| {
            if waiting > 2 && helpers > 0 {
                helpers -= 1;
                // Without the thread the walk is only slower.
                let _ = std::thread::Builder::new().spawn_scoped(scope, || walk.work(&mut |_| {}));
            }
        });
    });
    let Progress { mut files, failure: first_failure, .. } = walk.progress.into_inner();
    first_failure.map_or(Ok(()), Err)?;
    // Sorted batches in about the right order make the merge sort below nearly linear.
    let by_path = |a: &Arc<FileId>, b: &Arc<FileId>| a.meta().location.cmp(&b.meta().location);
    files.retain(|batch| !batch.is_empty());
    files.sort_unstable_by(|a, b| by_path(&a[0], &b[0]));
    let mut files: Vec<_> = files.into_iter().flatten().collect();
    files.sort_by(by_path);
    Ok(files)
}

/// Whether the folder at `path` can be read, and `test` holds for the name of each of its entries
/// and for whether that is a folder. Only links cost a `stat`.
pub(crate) fn all_entries(path: PathBuf, test: impl Fn(&str, bool) -> bool) -> bool {
    let passes = |entry: Entry| test(&entry.name().to_string_lossy(), entry.kind() == Kind::Folder);
    let entries = Folder::root(path).entries();
    entries.is_ok_and(|mut entries| entries.all(|entry| entry.is_ok_and(passes)))
}

impl Walk<'_> {
    /// Runs jobs until none is left. `before_job` is told how many are waiting.
    fn work(&self, before_job: &mut dyn FnMut(usize)) {
        let mut progress = self.progress.lock();
        while progress.failure.is_none() && (progress.running > 0 || !progress.jobs.is_empty()) {
            // The newest job first, which keeps few folders open.
            let Some(job) = progress.jobs.pop() else {
                self.changed.wait(&mut progress);
                continue;
            };
            progress.running += 1;
            let (waiting, mut jobs) = (progress.jobs.len(), Vec::new());
            let done = MutexGuard::unlocked(&mut progress, || {
                before_job(waiting);
                self.run(job, &mut jobs)
            });
            progress.running -= 1;
            progress.jobs.append(&mut jobs);
            match done {
                Ok(files) => progress.files.push(files),
                Err(failure) => drop(progress.failure.get_or_insert(failure)),
            }
            self.changed.notify_all();
        }
    }

    fn run(&self, job: Job, jobs: &mut Vec<Job>) -> Result<Vec<Arc<FileId>>> {
        let entries = match job {
            Job::Examine(entries) => entries,
            Job::Read(folder, location) => {
                let mut entries = self.read(&folder, &location, jobs).map_err(failure)?;
                while entries.len() > BATCH {
                    jobs.push(Job::Examine(entries.split_off(entries.len() - BATCH)));
                }
                entries
            }
        };
        let mut files = Vec::with_capacity(entries.len());
        for (location, entry) in entries {
            if let Some(metadata) = entry.metadata().map_err(failure)? {
                files.push((location, LocalVersion::of(&metadata)));
            }
        }
        files.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        self.visitor.identify(files)
    }

    /// The files in `folder`. Its subfolders become jobs.
    fn read(
        &self,
        folder: &Arc<Folder>,
        location: &str,
        jobs: &mut Vec<Job>,
    ) -> Result<Vec<(String, Entry)>, Error> {
        let (mut entries, mut files) = (folder.entries()?, Vec::new());
        while let Some(entry) = entries.next().transpose()? {
            let (name, kind) = (entry.name(), entry.kind());
            if self.visitor.skips(location, &name.to_string_lossy(), kind == Kind::Folder) {
                continue;
            }
            let Some(name) = name.to_str() else {
                let source = io::Error::other("its name is not UTF-8");
                return Err(Error { path: entry.path(), source });
            };
            match kind {
                Kind::Folder => {
                    jobs.push(Job::Read(entries.enter(&entry)?, format!("{location}{name}/")));
                }
                Kind::File => files.push(([location, name].concat(), entry)),
                Kind::BrokenLink if self.visitor.needs(&[location, name].concat()) => {
                    let cause =
                        "it is a link whose target is gone. Restore that, or delete the link";
                    return Err(Error { path: entry.path(), source: io::Error::other(cause) });
                }
                Kind::BrokenLink | Kind::Other => {}
            }
        }
        Ok(files)
    }
}

fn failure(error: Error) -> DataFusionError {
    exec_datafusion_err!("Cannot list {}: {}", error.path.display(), error.source)
}
