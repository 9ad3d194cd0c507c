//! Deletes files in an order that can be interrupted: never one before the files it leads to.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::slice::Chunks;
use std::sync::Arc;

use futures::{FutureExt, StreamExt, stream};
use object_store::path::Path;
use object_store::{Error as StoreError, ObjectStore, ObjectStoreExt};

use super::plan::{FileKind, OnProgress, Progress, PurgeReport, TableFile};
use crate::error::Problem;
use crate::local;
use crate::location::Location;
use crate::read_error::ReadError;
use crate::stores::Files;

/// The most that one S3 request takes.
const BATCH_SIZE: usize = 1000;
const CONCURRENT_BATCHES: usize = 8;
/// An unlink can wait for the device to discard the file's blocks, so many go at once.
const LOCAL_BATCH_SIZE: usize = 4;
const CONCURRENT_LOCAL_BATCHES: usize = 32;

#[derive(Clone)]
enum Outcome {
    Deleted,
    AlreadyGone,
    Failed(String),
}

impl From<StoreError> for Outcome {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::NotFound { .. } => Self::AlreadyGone,
            other => Self::Failed(other.to_string()),
        }
    }
}

pub(super) struct Deleter<'a> {
    stores: &'a Files,
    files: &'a [TableFile],
    on_progress: &'a OnProgress<'a>,
    /// Files that lead to one that could not be deleted.
    held_back: HashSet<usize>,
    done: u64,
    total: u64,
    pub report: PurgeReport,
}

impl<'a> Deleter<'a> {
    pub fn new(stores: &'a Files, files: &'a [TableFile], on_progress: &'a OnProgress<'a>) -> Self {
        Self {
            stores,
            files,
            on_progress,
            held_back: HashSet::new(),
            done: 0,
            total: files.iter().filter(|file| file.is_to_delete()).count() as u64,
            report: PurgeReport::default(),
        }
    }

    pub async fn delete_all_but_current_metadata(&mut self) {
        let mut rounds = BTreeMap::<_, Vec<usize>>::new();
        for (index, file) in self.files.iter().enumerate().skip(1) {
            let round = match file.kind {
                FileKind::Data | FileKind::Deletes | FileKind::Statistics => (0, Reverse(0)),
                FileKind::Manifest => (1, Reverse(0)),
                FileKind::ManifestList => (2, Reverse(0)),
                FileKind::Metadata => (3, Reverse(file.depth)),
            };
            rounds.entry(round).or_default().push(index);
        }
        for round in rounds.into_values() {
            self.delete_round(round).await;
        }
    }

    pub async fn delete_current_metadata(&mut self) {
        self.delete_round(vec![0]).await;
    }

    async fn delete_round(&mut self, mut round: Vec<usize>) {
        let (stores, files) = (self.stores, self.files);
        round.retain(|&index| files[index].is_to_delete() && !self.held_back.contains(&index));
        let store = |index: &usize| stores.key(&files[*index].location);
        round.sort_by_key(store);
        for same_store in round.chunk_by(|a, b| store(a) == store(b)) {
            let (size, concurrency) = match stores.is_direct(&files[same_store[0]].location) {
                true => (LOCAL_BATCH_SIZE, CONCURRENT_LOCAL_BATCHES),
                false => (BATCH_SIZE, CONCURRENT_BATCHES),
            };
            self.delete_batches(same_store.chunks(size), concurrency).await;
        }
    }

    async fn delete_batches(&mut self, batches: Chunks<'_, usize>, concurrency: usize) {
        let (stores, files) = (self.stores, self.files);
        let batches: Vec<_> = batches
            .map(|batch| async move { (batch, delete_files(stores, files, batch).await) }.boxed())
            .collect();
        let mut finished = stream::iter(batches).buffer_unordered(concurrency);
        while let Some((batch, outcomes)) = finished.next().await {
            for (&index, outcome) in batch.iter().zip(outcomes) {
                self.record(index, outcome);
            }
            self.done += batch.len() as u64;
            (self.on_progress)(Progress::Deleting { done: self.done, total: self.total });
        }
    }

    fn record(&mut self, index: usize, outcome: Outcome) {
        let file = &self.files[index];
        match outcome {
            Outcome::Deleted => self.report.deleted.entry(file.kind).or_default().add(file),
            Outcome::AlreadyGone => self.report.already_gone += 1,
            Outcome::Failed(reason) => {
                self.report.failed.push(Problem::new(&file.location, reason));
                let mut next = file.found_in;
                while let Some(parent) = next.filter(|&parent| self.held_back.insert(parent)) {
                    self.report.held_back += u64::from(self.files[parent].is_to_delete());
                    next = self.files[parent].found_in;
                }
            }
        }
    }
}

/// Deletes files of one store, and returns an outcome for each.
async fn delete_files(stores: &Files, files: &[TableFile], batch: &[usize]) -> Vec<Outcome> {
    if stores.is_direct(&files[batch[0]].location) {
        let locations = batch.iter().map(|&index| files[index].location.clone());
        return delete_local_files(locations.collect()).await;
    }
    let store = stores.store(&files[batch[0]].location);
    let paths = batch.iter().map(|&index| files[index].location.path());
    let reason = match (store, paths.collect()) {
        (Ok(store), Ok(paths)) => return delete_paths(&store, paths).await,
        (Err(error), _) => error.to_string(),
        (_, Err(error)) => error.to_string(),
    };
    vec![Outcome::Failed(reason); batch.len()]
}

async fn delete_local_files(locations: Vec<Location>) -> Vec<Outcome> {
    let count = locations.len();
    let delete = |location| match local::delete(&location) {
        Ok(()) => Outcome::Deleted,
        Err(ReadError::Missing) => Outcome::AlreadyGone,
        Err(ReadError::Other(reason)) => Outcome::Failed(reason),
    };
    let job = tokio::task::spawn_blocking(move || locations.into_iter().map(delete).collect());
    job.await.unwrap_or_else(|stopped| vec![Outcome::Failed(stopped.to_string()); count])
}

/// A bulk delete names the files that it deleted, but its errors need not name theirs, and
/// one error may stand for a whole request.
async fn delete_paths(store: &Arc<dyn ObjectStore>, paths: Vec<Path>) -> Vec<Outcome> {
    let mut results = store.delete_stream(stream::iter(paths.clone()).map(Ok).boxed());
    let (mut deleted, mut gone, mut failures) = (HashSet::new(), 0, Vec::new());
    while let Some(result) = results.next().await {
        match result.map_err(Outcome::from) {
            Ok(path) => drop(deleted.insert(path)),
            Err(Outcome::AlreadyGone) => gone += 1,
            Err(failure) => failures.push(failure),
        }
    }
    let unconfirmed = paths.iter().filter(|path| !deleted.contains(path)).count();
    let is_all_gone = gone == unconfirmed && failures.is_empty();
    let is_one_failure_each = gone == 0 && failures.len() == unconfirmed;
    let mut failures = failures.into_iter();
    let mut outcomes = Vec::with_capacity(paths.len());
    for path in &paths {
        let known = if deleted.contains(path) {
            Some(Outcome::Deleted)
        } else if is_all_gone {
            Some(Outcome::AlreadyGone)
        } else if is_one_failure_each {
            failures.next()
        } else if gone == 0 {
            failures.as_slice().first().cloned()
        } else {
            None
        };
        outcomes.push(match known {
            Some(outcome) => outcome,
            // Mistaking a failure for a file that is gone would lose track of it, so ask again.
            None => (store.delete(path).await).map_or_else(Outcome::from, |()| Outcome::Deleted),
        });
    }
    outcomes
}
