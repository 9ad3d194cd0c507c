//! The log of a Spark stream that writes to a folder.
//!
//! `_spark_metadata/7` lists the files of batch 7. Every so often a batch is logged as in
//! `9.compact`, which repeats all the batches before it.

mod leftovers;

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::{Result, exec_err};
use foldhash::HashSet;
use futures::TryStreamExt;
use object_store::ObjectMeta;
use object_store::path::Path;
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::record::{Changes, Record};
use super::{Sieve, folder_and_name};
use crate::identity::FileId;
use crate::store::FileStore;
use crate::table_formats::{ManagedTable, after_uuid};

/// What one stream has committed.
struct Log<'a> {
    store: &'a FileStore,
    table: &'a ManagedTable,
    folder: Path,
    batches: &'a [Arc<Record>],
    /// The names in all batches but the first, which alone can be large.
    later: HashSet<&'a str>,
}

impl Log<'_> {
    fn has(&self, name: &str) -> bool {
        self.batches.first().is_some_and(|first| first.changes.added.contains(name))
            || self.later.contains(name)
    }
}

/// Takes out what the stream of `table` left behind. It is one of `streams`.
pub(super) async fn take_uncommitted(
    sieve: &mut Sieve<'_>,
    files: &mut Vec<Arc<FileId>>,
    table: &ManagedTable,
    streams: &[&ManagedTable],
) -> Result<Vec<Arc<FileId>>> {
    // Any other file is no leftover of this stream's, so it counts.
    let may_be_own = |file: &FileId| {
        let distance = |stream: &ManagedTable| distance_from(stream, &file.meta().location);
        is_task_output(folder_and_name(file).1)
            && distance(table)
                .is_some_and(|own| streams.iter().filter_map(|it| distance(it)).all(|it| own <= it))
    };
    if !files.iter().any(|file| may_be_own(file)) {
        return Ok(Vec::new());
    }
    let (store, folder) = (sieve.store, table.log()?);
    let batches = &sieve.read(current_batches(store, &folder).await?, parse).await?;
    let later = batches.iter().skip(1).flat_map(|it| &it.changes.added).map(|it| &**it).collect();
    let log = Log { store, table, folder, batches, later };
    let is_leftover =
        |file: &mut Arc<FileId>| !log.has(folder_and_name(file).1) && may_be_own(file);
    let leftovers: Vec<_> = files.extract_if(.., is_leftover).collect();
    log.check_leftovers(&leftovers, files).await?;
    Ok(leftovers)
}

/// How many folders lie between `stream` and `file`, unless one of them is not a partition.
fn distance_from(stream: &ManagedTable, file: &Path) -> Option<usize> {
    let below = stream.below(file)?;
    let mut folders = below.rsplit('/').skip(1);
    folders.try_fold(0, |count, folder| folder.contains('=').then_some(count + 1))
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
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", &path));
        let folder = percent_decode_str(folder).decode_utf8_lossy();
        *changes.added_to.entry(folder.into()).or_default() += 1;
        changes.added.insert(name.into());
        changes.oldest = changes.oldest.into_iter().chain([modification_time]).min();
    }
    Ok(changes)
}
