//! Lists directories with one `stat` a file, relative to its open directory.
//!
//! The entries, their order and the errors are those of `LocalFileSystem`.

use std::ffi::OsString;
use std::fs::{self, DirEntry, Metadata, ReadDir};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::pin::pin;

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt, future};
use object_store::path::{self, Path};
use object_store::{ListResult, ObjectMeta, Result};

use super::blocking;
use super::metadata::object_meta;
use super::paths::is_staged_upload;
use crate::error::Error;

/// Files found by one job on the blocking pool.
const BATCH_FILES: usize = 1024;
/// Batches being examined while the walk goes on.
const PARALLEL_BATCHES: usize = 4;
/// The walk examines this many files of each directory itself and defers the rest. A deferred
/// file holds its directory open, so this bounds the descriptors that a batch holds.
const EAGER_FILES: usize = 256;

/// Every file under `directory`, which holds the objects under `prefix`.
pub(super) fn recursive(
    directory: PathBuf,
    prefix: Path,
    offset: Option<Path>,
) -> BoxStream<'static, Result<ObjectMeta>> {
    let walk = Walk { root: Some((directory, prefix)), stack: Vec::new(), descend: true, offset };
    let objects = run(walk).try_filter_map(|listed| match listed {
        Listed::Object(meta) => future::ok(Some(meta)),
        Listed::Directory(_) => future::ok(None),
    });
    objects.boxed()
}

/// The files and subdirectories of `directory`.
pub(super) async fn one_level(directory: PathBuf, prefix: Path) -> Result<ListResult> {
    let root = Some((directory, prefix));
    let mut entries = pin!(run(Walk { root, stack: Vec::new(), descend: false, offset: None }));
    let mut result = ListResult { common_prefixes: Vec::new(), objects: Vec::new() };
    while let Some(listed) = entries.try_next().await? {
        match listed {
            Listed::Object(meta) => result.objects.push(meta),
            Listed::Directory(location) => result.common_prefixes.push(location),
        }
    }
    result.common_prefixes.sort_unstable();
    Ok(result)
}

enum Listed {
    Object(ObjectMeta),
    /// One that the walk did not descend into.
    Directory(Path),
}

enum Found {
    Examined(Result<Listed>),
    Deferred(DirEntry, Path),
}

/// Walks a batch at a time on the blocking pool. An error is the last item.
fn run(walk: Walk) -> impl Stream<Item = Result<Listed>> {
    stream::unfold(Some(walk), |walk| async move {
        let mut walk = walk?;
        let job = blocking::run(move || {
            let batch: Vec<_> = walk.by_ref().take(BATCH_FILES).collect();
            let more = batch.len() == BATCH_FILES;
            Ok((batch, more.then_some(walk)))
        });
        let failed = |error| (vec![Found::Examined(Err(error))], None);
        Some(job.await.unwrap_or_else(failed))
    })
    .map(examine_batch)
    .buffered(PARALLEL_BATCHES)
    .flat_map(stream::iter)
}

async fn examine_batch(batch: Vec<Found>) -> Vec<Result<Listed>> {
    let any_deferred = batch.iter().any(|f| matches!(f, Found::Deferred(..)));
    let finish = move || {
        let examined = batch.into_iter().filter_map(|found| match found {
            Found::Examined(result) => Some(result),
            Found::Deferred(entry, location) => examine(&entry, None, location).map(Ok),
        });
        Ok(examined.collect())
    };
    let finished = match any_deferred {
        true => blocking::run(finish).await,
        false => finish(),
    };
    finished.unwrap_or_else(|error| vec![Err(error)])
}

/// `None` if the file has gone since its directory was read.
fn examine(entry: &DirEntry, target: Option<Metadata>, location: Path) -> Option<Listed> {
    let metadata = target.or_else(|| entry.metadata().ok())?;
    Some(Listed::Object(object_meta(location, &metadata)))
}

/// A depth-first walk.
struct Walk {
    /// Until the first job opens it.
    root: Option<(PathBuf, Path)>,
    stack: Vec<Level>,
    descend: bool,
    offset: Option<Path>,
}

impl Walk {
    fn advance(&mut self) -> Result<Option<Found>> {
        if let Some((directory, prefix)) = self.root.take() {
            self.stack.extend(Level::open_root(directory, prefix)?);
        }
        while let Some(depth) = self.stack.len().checked_sub(1) {
            let Some(entry) = self.stack[depth].next_entry()? else {
                self.stack.pop();
                continue;
            };
            let kind = Kind::of(&entry, &self.stack)?;
            let level = &mut self.stack[depth];
            let target = match kind {
                Some(Kind::Directory) if self.descend => {
                    let child = Level::open(entry.path(), level.child(&entry))?;
                    self.stack.extend(child);
                    continue;
                }
                Some(Kind::Directory) => {
                    let location = parse_location(level.child(&entry))?;
                    return Ok(Some(Found::Examined(Ok(Listed::Directory(location)))));
                }
                Some(Kind::File(target)) => target,
                // `LocalFileSystem` shows pipes and devices in one kind of listing only.
                Some(Kind::Other(target)) if !self.descend => target,
                Some(Kind::Other(_)) | None => continue,
            };
            let location = parse_location(level.child(&entry))?;
            let passed = self.offset.as_ref().is_some_and(|offset| location <= *offset);
            if passed || location.filename().is_some_and(is_staged_upload) {
                continue;
            }
            level.files += 1;
            if target.is_none() && level.files > EAGER_FILES {
                return Ok(Some(Found::Deferred(entry, location)));
            }
            if let Some(listed) = examine(&entry, target, location) {
                return Ok(Some(Found::Examined(Ok(listed))));
            }
        }
        Ok(None)
    }
}

impl Iterator for Walk {
    type Item = Found;

    fn next(&mut self) -> Option<Found> {
        self.advance().unwrap_or_else(|error| {
            self.stack.clear();
            Some(Found::Examined(Err(error)))
        })
    }
}

/// An open directory.
struct Level {
    entries: ReadDir,
    directory: PathBuf,
    /// Unparsed, because a directory's odd name is an error only if a file lies under it.
    location: OsString,
    files: usize,
}

impl Level {
    /// A prefix that names a file has nothing under it.
    fn open_root(directory: PathBuf, prefix: Path) -> Result<Option<Self>, Error> {
        match Self::open(directory, String::from(prefix).into()) {
            Err(Error::List { path, source })
                if source.kind() == ErrorKind::NotADirectory && path.exists() =>
            {
                Ok(None)
            }
            result => result,
        }
    }

    fn open(directory: PathBuf, location: OsString) -> Result<Option<Self>, Error> {
        let entries = unless_missing(fs::read_dir(&directory), || directory.clone())?;
        Ok(entries.map(|entries| Self { entries, directory, location, files: 0 }))
    }

    fn next_entry(&mut self) -> Result<Option<DirEntry>, Error> {
        let entry = self.entries.next().transpose();
        Ok(unless_missing(entry, || self.directory.clone())?.flatten())
    }

    fn child(&self, entry: &DirEntry) -> OsString {
        let name = entry.file_name();
        if self.location.is_empty() {
            return name;
        }
        let mut location = OsString::with_capacity(self.location.len() + 1 + name.len());
        location.push(&self.location);
        location.push(path::DELIMITER);
        location.push(name);
        location
    }
}

/// What an entry is or links to. A link comes with its target's metadata.
enum Kind {
    Directory,
    File(Option<Metadata>),
    Other(Option<Metadata>),
}

impl Kind {
    /// `None` for a broken link.
    fn of(entry: &DirEntry, ancestors: &[Level]) -> Result<Option<Self>, Error> {
        let Some(mut file_type) = unless_missing(entry.file_type(), || entry.path())? else {
            return Ok(None);
        };
        let mut target = None;
        if file_type.is_symlink() {
            let followed = fs::metadata(entry.path());
            let Some(metadata) = unless_missing(followed, || entry.path())? else {
                return Ok(None);
            };
            let is_target = |level: &Level| {
                fs::metadata(&level.directory)
                    .is_ok_and(|m| (m.dev(), m.ino()) == (metadata.dev(), metadata.ino()))
            };
            if metadata.is_dir() && ancestors.iter().any(is_target) {
                return Err(Error::List {
                    path: entry.path(),
                    source: io::Error::other("it links to a directory that contains it"),
                });
            }
            file_type = metadata.file_type();
            target = Some(metadata);
        }
        Ok(Some(if file_type.is_dir() {
            Self::Directory
        } else if file_type.is_file() {
            Self::File(target)
        } else {
            Self::Other(target)
        }))
    }
}

/// Files may be deleted while they are being listed.
fn unless_missing<T>(
    result: io::Result<T>,
    path: impl FnOnce() -> PathBuf,
) -> Result<Option<T>, Error> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(source) => Err(Error::List { path: path(), source }),
    }
}

fn parse_location(location: OsString) -> Result<Path, path::Error> {
    match std::str::from_utf8(location.as_bytes()) {
        Ok(text) => Path::parse(text),
        Err(source) => {
            Err(path::Error::NonUnicode { path: location.to_string_lossy().into_owned(), source })
        }
    }
}
