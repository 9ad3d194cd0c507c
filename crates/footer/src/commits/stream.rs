//! The log of a Spark stream that writes to a folder.
//!
//! `_spark_metadata/7` lists the files of batch 7. Every so often a batch is logged as in
//! `9.compact`, which repeats all the batches before it.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err};
use foldhash::HashSet;
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use serde::Deserialize;

use super::record::{Changes, Record};
use super::{Sieve, folder_and_name};
use crate::identity::FileId;
use crate::store::FileStore;
use crate::table_formats::{ManagedTable, after_uuid};

pub(super) async fn take_uncommitted(
    sieve: &mut Sieve<'_>,
    files: &mut Vec<Arc<FileId>>,
    table: &ManagedTable,
) -> Result<Vec<Arc<FileId>>> {
    // A file of another writer is no leftover of the stream's, so it counts.
    let is_sparks = |file: &FileId| {
        is_task_output(folder_and_name(file).1) && table.holds(&file.meta().location)
    };
    if !files.iter().any(|file| is_sparks(file)) {
        return Ok(Vec::new());
    }
    let (store, log) = (sieve.store, table.log()?);
    let batches = sieve.read(current_batches(store, &log).await?, parse).await?;
    let Some((first, later)) = batches.split_first() else {
        return Ok(Vec::new());
    };
    // Only the first can be large, and its names are in a set already.
    let added: HashSet<_> = later.iter().flat_map(|it| &it.changes.added).map(|it| &**it).collect();
    let is_logged = |name: &str| first.changes.added.contains(name) || added.contains(name);
    let is_leftover =
        |file: &mut Arc<FileId>| !is_logged(folder_and_name(file).1) && is_sparks(file);
    let leftovers: Vec<_> = files.extract_if(.., is_leftover).collect();
    check_leftovers(store, &log, &batches, &leftovers).await?;
    Ok(leftovers)
}

/// Whether `name` is like `part-00000-<UUID>-c000.snappy.parquet`.
fn is_task_output(name: &str) -> bool {
    let rest = name.strip_prefix("part-").and_then(|rest| rest.split_once('-'));
    rest.is_some_and(|(_task, rest)| after_uuid(rest).is_some())
}

/// The last compact batch and those after it, or else all batches.
async fn current_batches(store: &FileStore, log: &Path) -> Result<Vec<Arc<FileId>>> {
    let entries: Vec<ObjectMeta> = store.inner().list(Some(log)).try_collect().await?;
    let (mut batches, mut first) = (BTreeMap::new(), 0);
    for entry in entries {
        let name = entry.location.filename().unwrap_or_default();
        let compact = name.strip_suffix(".compact");
        if let Ok(number) = compact.unwrap_or(name).parse::<u64>() {
            first = compact.map_or(first, |_| first.max(number));
            batches.insert(number, entry);
        }
    }
    let batches = batches.split_off(&first);
    let mut numbers = batches.keys().zip(first..=u64::MAX);
    if let Some((_, missing)) = numbers.find(|(found, expected)| *found != expected) {
        return exec_err!(
            "The log of a Spark stream in {} lacks batch {missing}, so it does not say which files \
             are committed. Restore that batch, or rename the log's folder to read every file",
            store.show(log)
        );
    }
    Ok(batches.into_values().map(|entry| store.listed_id(entry)).collect())
}

/// Fails if a file that the log lacks may be another job's, whose rows would be lost.
async fn check_leftovers(
    store: &FileStore,
    log: &Path,
    batches: &[Arc<Record>],
    leftovers: &[Arc<FileId>],
) -> Result<()> {
    let written = |file: &FileId| file.meta().last_modified.timestamp_millis();
    let Some(oldest) = leftovers.iter().min_by_key(|file| written(file)) else {
        return Ok(());
    };
    let doubt = |cause: &str| -> DataFusionError {
        exec_datafusion_err!(
            "{} is not in the log of the Spark stream that writes there, {}. {cause}",
            store.show(&oldest.meta().location),
            store.show(log)
        )
    };
    let start = |batch: &Arc<Record>| batch.changes.oldest.unwrap_or(written(&batch.file));
    if batches.iter().all(|batch| written(oldest) < start(batch)) {
        return Err(doubt(
            "It is older than all that the log holds, so it may come from an earlier job as well \
             as from a failed task. Move such files to a folder of their own, or delete them",
        ));
    }
    match store.inner().head(&log.parent().unwrap_or_default().join("_SUCCESS")).await {
        Err(object_store::Error::NotFound { .. }) => Ok(()),
        Err(cause) => Err(cause.into()),
        Ok(_) => Err(doubt(
            "It may come from the batch job that left _SUCCESS as well as from a failed task. Move \
             that job's files to a folder of their own, and delete _SUCCESS",
        )),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    path: String,
    modification_time: i64,
}

/// A line with the version, and then one JSON object for each file.
fn parse(bytes: &[u8]) -> Result<Changes, String> {
    let entries = bytes.strip_prefix(b"v1").filter(|it| it.first().is_none_or(|b| *b <= b' '));
    let entries = entries.ok_or("it does not start with the line v1")?;
    let mut changes = Changes::default();
    for entry in serde_json::Deserializer::from_slice(entries).into_iter() {
        let Entry { path, modification_time } = entry.map_err(|cause| cause.to_string())?;
        changes.added.insert(path.rsplit('/').next().unwrap_or_default().into());
        changes.oldest = changes.oldest.into_iter().chain([modification_time]).min();
    }
    Ok(changes)
}
