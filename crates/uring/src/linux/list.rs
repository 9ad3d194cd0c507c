//! Lists directories with one `stat` a file, relative to its open directory.
//!
//! The entries, their order and the errors are those of `LocalFileSystem`.

use std::ffi::OsString;
use std::fs::{self, DirEntry, Metadata, ReadDir};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use futures::stream::{self, BoxStream};
use futures::{StreamExt, future};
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
    let walk = Walk { root: Some((directory, prefix)), stack: Vec::new(), offset };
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
    // The first error ends the listing.
    .scan(false, |failed, item: Result<ObjectMeta>| {
        let ended = std::mem::replace(failed, item.is_err());
        future::ready((!ended).then_some(item))
    })
    .fuse()
    .boxed()
}

/// The files and subdirectories of `directory`.
pub(super) fn one_level(directory: PathBuf, prefix: Path) -> Result<ListResult> {
    let mut result = ListResult { common_prefixes: Vec::new(), objects: Vec::new() };
    let Some(mut level) = Level::open_root(directory, prefix)? else {
        return Ok(result);
    };
    while let Some(entry) = level.next_entry()? {
        let Some(kind) = Kind::of(&entry, std::slice::from_ref(&level))? else {
            continue;
        };
        let location = parse_location(level.child(&entry))?;
        match kind {
            Kind::Directory => result.common_prefixes.push(location),
            Kind::Other(_) | Kind::File(_) if is_hidden(&location) => {}
            Kind::Other(target) | Kind::File(target) => {
                result.objects.extend(examine(&entry, target, location));
            }
        }
    }
    result.common_prefixes.sort_unstable();
    Ok(result)
}

enum Found {
    Examined(Result<ObjectMeta>),
    Deferred(DirEntry, Path),
}

async fn examine_batch(batch: Vec<Found>) -> Vec<Result<ObjectMeta>> {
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
fn examine(entry: &DirEntry, target: Option<Metadata>, location: Path) -> Option<ObjectMeta> {
    let metadata = target.or_else(|| entry.metadata().ok())?;
    Some(object_meta(location, &metadata))
}

/// A depth-first walk.
struct Walk {
    /// Until the first job opens it.
    root: Option<(PathBuf, Path)>,
    stack: Vec<Level>,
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
            match kind {
                Some(Kind::Directory) => {
                    let child = Level::open(entry.path(), level.child(&entry))?;
                    self.stack.extend(child);
                }
                Some(Kind::File(target)) => {
                    let location = parse_location(level.child(&entry))?;
                    let passed = self.offset.as_ref().is_some_and(|o| location <= *o);
                    if passed || is_hidden(&location) {
                        continue;
                    }
                    level.files += 1;
                    if target.is_none() && level.files > EAGER_FILES {
                        return Ok(Some(Found::Deferred(entry, location)));
                    }
                    if let Some(meta) = examine(&entry, target, location) {
                        return Ok(Some(Found::Examined(Ok(meta))));
                    }
                }
                Some(Kind::Other(_)) | None => {}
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

fn is_hidden(location: &Path) -> bool {
    location.filename().is_some_and(is_staged_upload)
}
