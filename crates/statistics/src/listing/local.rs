//! Lists a local folder on several threads, with the version of each file.
//!
//! An `ObjectStore` listing leaves out the change time, which alone reveals a rewrite that
//! keeps a file's size and modification time.

use std::fs::{self, DirEntry};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::common::{Result, exec_datafusion_err};
use datafusion_fastscan_footer::internal::{FileId, LocalVersion};
use parking_lot::{Condvar, Mutex, MutexGuard};

/// The entries that one job examines. Starting a thread costs about as much.
const BATCH: usize = 128;
const MAX_THREADS: usize = 16;

/// A file's path in its store, and its version.
pub(crate) type LocalFile = (String, LocalVersion);

/// Chooses among what a walk finds. It is called from several threads.
pub(crate) trait Visitor: Sync {
    /// Whether to pass over the entry `name` of the folder whose path in the store is `parent`.
    fn skips(&self, parent: &str, name: &str, is_folder: bool) -> bool;

    /// Turns a batch of files, in order of path, into the ids of those that are wanted.
    fn identify(&self, batch: Vec<LocalFile>) -> Result<Vec<Arc<FileId>>>;
}

struct Folder {
    path: PathBuf,
    /// Its path in the store, with a trailing slash unless it is the root.
    location: String,
    /// The targets of the links that led here.
    links: Vec<PathBuf>,
}

enum Job {
    Read(Folder),
    Examine(Arc<Folder>, Vec<DirEntry>),
}

#[derive(Default)]
struct Progress {
    jobs: Vec<Job>,
    running: usize,
    files: Vec<Vec<Arc<FileId>>>,
    failure: Option<datafusion::common::DataFusionError>,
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
    match if_present(fs::metadata(&path), &path)? {
        None => return Ok(Vec::new()),
        Some(metadata) if !metadata.is_dir() => {
            return visitor.identify(vec![(location.to_owned(), LocalVersion::of(&metadata))]);
        }
        Some(_) => {}
    }
    let location = if location.is_empty() { String::new() } else { format!("{location}/") };
    let jobs = vec![Job::Read(Folder { path, location, links: Vec::new() })];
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
    let Progress { mut files, failure, .. } = walk.progress.into_inner();
    failure.map_or(Ok(()), Err)?;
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
pub(crate) fn all_entries(path: &Path, test: impl Fn(&str, bool) -> bool) -> bool {
    let passes = |entry: io::Result<DirEntry>| {
        let entry = entry?;
        let kind = entry.file_type()?;
        let is_folder = kind.is_dir() || (kind.is_symlink() && entry.path().is_dir());
        io::Result::Ok(test(&entry.file_name().to_string_lossy(), is_folder))
    };
    match fs::read_dir(path) {
        Ok(mut entries) => entries.all(|entry| passes(entry).unwrap_or(false)),
        Err(cause) => cause.kind() == ErrorKind::NotFound,
    }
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
        let (folder, entries) = match job {
            Job::Examine(folder, entries) => (folder, entries),
            Job::Read(folder) => {
                let read =
                    fs::read_dir(&folder.path).and_then(Iterator::collect::<io::Result<Vec<_>>>);
                let mut entries = if_present(read, &folder.path)?.unwrap_or_default();
                let folder = Arc::new(folder);
                while entries.len() > BATCH {
                    jobs.push(Job::Examine(
                        Arc::clone(&folder),
                        entries.split_off(entries.len() - BATCH),
                    ));
                }
                (folder, entries)
            }
        };
        let mut files = Vec::with_capacity(entries.len());
        entries.iter().try_for_each(|entry| self.examine(&folder, entry, jobs, &mut files))?;
        files.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        self.visitor.identify(files)
    }

    fn examine(
        &self,
        folder: &Folder,
        entry: &DirEntry,
        jobs: &mut Vec<Job>,
        files: &mut Vec<LocalFile>,
    ) -> Result<()> {
        let own = match entry.metadata() {
            Ok(metadata) => metadata,
            Err(cause) => return if_present::<()>(Err(cause), &entry.path()).map(drop),
        };
        let is_link = own.is_symlink();
        let target = if is_link {
            if_present(fs::metadata(entry.path()), &entry.path())?
        } else {
            Some(own)
        };
        let Some(metadata) = target else {
            return Ok(());
        };
        let name = entry.file_name();
        if self.visitor.skips(&folder.location, &name.to_string_lossy(), metadata.is_dir()) {
            return Ok(());
        }
        let name = name.to_str().ok_or_else(|| failure(&entry.path(), "its name is not UTF-8"))?;
        if metadata.is_dir() {
            let (path, mut links) = (entry.path(), folder.links.clone());
            if is_link {
                let target = fs::canonicalize(&path).map_err(|cause| failure(&path, cause))?;
                if links.contains(&target) {
                    return Err(failure(&path, "it links back to a folder that holds it"));
                }
                links.push(target);
            }
            jobs.push(Job::Read(Folder {
                path,
                location: format!("{}{name}/", folder.location),
                links,
            }));
        } else if metadata.is_file() {
            files.push(([&folder.location, name].concat(), LocalVersion::of(&metadata)));
        }
        Ok(())
    }
}

/// Other programs may delete what was there a moment ago.
fn if_present<T>(result: io::Result<T>, path: &Path) -> Result<Option<T>> {
    match result {
        Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        other => other.map(Some).map_err(|cause| failure(path, cause)),
    }
}

fn failure(path: &Path, cause: impl std::fmt::Display) -> datafusion::common::DataFusionError {
    exec_datafusion_err!("Cannot list {}: {cause}", path.display())
}
