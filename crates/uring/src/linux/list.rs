//! Lists directories with one `stat` a file, relative to its open directory.
//!
//! The entries, their order and the errors are those of `LocalFileSystem`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;

use datafusion_fastscan_walk::{Entries, Entry, Folder, Kind};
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
    Deferred(Entry, Path),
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
            Found::Deferred(entry, location) => examine(&entry, location).map(Ok),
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
fn examine(entry: &Entry, location: Path) -> Option<Listed> {
    let metadata = entry.metadata().ok()??;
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
            self.stack.push(Level::open(&Folder::root(directory), String::from(prefix).into())?);
        }
        while let Some(level) = self.stack.last_mut() {
            let Some(entry) = level.entries.next().transpose().map_err(list_error)? else {
                self.stack.pop();
                continue;
            };
            match entry.kind() {
                Kind::Folder => {
                    let directory = level.entries.enter(&entry).map_err(list_error)?;
                    let location = level.child(&entry);
                    if !self.descend {
                        let listed = Listed::Directory(parse_location(location)?);
                        return Ok(Some(Found::Examined(Ok(listed))));
                    }
                    self.stack.push(Level::open(&directory, location)?);
                    continue;
                }
                Kind::BrokenLink => continue,
                // `LocalFileSystem` shows pipes and devices in one kind of listing only.
                Kind::Other if self.descend => continue,
                Kind::File | Kind::Other => {}
            }
            let location = parse_location(level.child(&entry))?;
            let passed = self.offset.as_ref().is_some_and(|offset| location <= *offset);
            if passed || location.filename().is_some_and(is_staged_upload) {
                continue;
            }
            level.files += 1;
            if level.files > EAGER_FILES {
                return Ok(Some(Found::Deferred(entry, location)));
            }
            if let Some(listed) = examine(&entry, location) {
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
    entries: Entries,
    /// Unparsed, because a directory's odd name is an error only if a file lies under it.
    location: OsString,
    files: usize,
}

impl Level {
    fn open(directory: &Arc<Folder>, location: OsString) -> Result<Self, Error> {
        Ok(Self { entries: directory.entries().map_err(list_error)?, location, files: 0 })
    }

    fn child(&self, entry: &Entry) -> OsString {
        let name = entry.name();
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

fn list_error(error: datafusion_fastscan_walk::Error) -> Error {
    Error::List { path: error.path, source: error.source }
}

fn parse_location(location: OsString) -> Result<Path, path::Error> {
    match std::str::from_utf8(location.as_bytes()) {
        Ok(text) => Path::parse(text),
        Err(source) => {
            Err(path::Error::NonUnicode { path: location.to_string_lossy().into_owned(), source })
        }
    }
}
