//! The markers that Databricks puts beside the files of a plain Parquet table.
//!
//! A job writes `_started_<id>` in each folder, then files with `-tid-<id>-` in their names, and
//! last `_committed_<id>`, which lists the files that it added and those that it overwrote. Old
//! markers are cleared away, so a file whose job has none counts.

use std::sync::Arc;

use datafusion::common::Result;
use foldhash::{HashMap, HashSet};

use super::record::{Changes, Record};
use super::{Sieve, folder_and_name};
use crate::identity::FileId;

const STARTED: &str = "_started_";
const COMMITTED: &str = "_committed_";

/// Whether a file called `name` marks the start or the commit of a job.
pub fn is_commit_marker(name: &str) -> bool {
    let job = name.strip_prefix(STARTED).or_else(|| name.strip_prefix(COMMITTED));
    job.is_some_and(is_job)
}

fn is_job(id: &str) -> bool {
    !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_digit())
}

/// The job that wrote the data file called `name`.
fn job_of(name: &str) -> Option<&str> {
    let (id, _) = name.split_once("-tid-")?.1.split_once('-')?;
    is_job(id).then_some(id)
}

pub(super) async fn take_uncommitted(
    sieve: &mut Sieve<'_>,
    files: &mut Vec<Arc<FileId>>,
    markers: &[Arc<FileId>],
) -> Result<Vec<Arc<FileId>>> {
    if markers.is_empty() {
        return Ok(Vec::new());
    }
    let commits = read_commits(sieve, files, markers).await?;
    let started: HashSet<_> = markers.iter().filter_map(|it| marked_job(it, STARTED)).collect();
    let (mut committed, mut removed) = (HashMap::default(), HashSet::default());
    for record in &commits {
        committed.extend(marked_job(&record.file, COMMITTED).zip(Some(&record.changes.added)));
        let (folder, _) = folder_and_name(&record.file);
        removed.extend(record.changes.removed.iter().map(|name| (folder, name.as_ref())));
    }
    let is_uncommitted = |file: &mut Arc<FileId>| {
        let (folder, name) = folder_and_name(file);
        let is_left_out = |job| match committed.get(&(folder, job)) {
            Some(added) => !added.contains(name),
            None => started.contains(&(folder, job)),
        };
        removed.contains(&(folder, name)) || job_of(name).is_some_and(is_left_out)
    };
    Ok(files.extract_if(.., is_uncommitted).collect())
}

/// The commits in the folders of `files`.
async fn read_commits(
    sieve: &mut Sieve<'_>,
    files: &[Arc<FileId>],
    markers: &[Arc<FileId>],
) -> Result<Vec<Arc<Record>>> {
    let mut has_job_files = HashMap::<_, bool>::default();
    for (folder, name) in files.iter().map(|file| folder_and_name(file)) {
        *has_job_files.entry(folder).or_default() |= job_of(name).is_some();
    }
    let commits = |of_job_files: bool| {
        // A marker without bytes is still being written.
        let written = markers.iter().filter(|marker| marker.meta().size > 0);
        let wanted = written.filter(|marker| {
            marked_job(marker, COMMITTED)
                .is_some_and(|(folder, _)| has_job_files.get(folder) == Some(&of_job_files))
        });
        wanted.cloned().collect()
    };
    let mut records = sieve.read(commits(true), parse).await?;
    // A job may overwrite other writers' files, but such a name may also be anyone's own marker.
    records.extend(sieve.read(commits(false), |it| Ok(parse(it).unwrap_or_default())).await?);
    Ok(records)
}

/// The folder and the job of `marker`, if it is of this `kind`.
fn marked_job<'a>(marker: &'a FileId, kind: &str) -> Option<(&'a str, &'a str)> {
    let (folder, name) = folder_and_name(marker);
    Some((folder, name.strip_prefix(kind)?))
}

fn parse(bytes: &[u8]) -> Result<Changes, String> {
    serde_json::from_slice(bytes).map_err(|cause| cause.to_string())
}
