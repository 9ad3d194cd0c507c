//! Leaves out the files that their writer never committed, or has replaced.
//!
//! Most writers hide a file until it counts. A Spark stream and Databricks' DBIO write it in its
//! final place, and record afterwards that it counts. A failed task's file stays there, with rows
//! that the next attempt writes again.

mod markers;
mod record;
mod stream;

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion_fastscan_common::tasks::for_each_file;
use foldhash::HashMap;
use object_store::path::Path;

pub(crate) use self::markers::is_commit_marker;
use self::record::{Parse, Record};
use crate::identity::FileId;
use crate::store::FileStore;
use crate::table_formats::ManagedTable;

/// The records of commits that one listing needed. They spare the next from reading them again.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Commits(HashMap<Path, Arc<Record>>);

impl Commits {
    /// Whether the listing needed no record.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The bytes that the records take.
    pub fn memory_size(&self) -> usize {
        self.0.values().map(|record| record.memory_size()).sum()
    }
}

/// Sorts the files of one listing into those that count and those that do not.
pub(crate) struct Sieve<'a> {
    session: &'a dyn Session,
    store: &'a Arc<FileStore>,
    earlier: Option<&'a Commits>,
    /// The records that have been needed so far.
    pub commits: Commits,
}

impl<'a> Sieve<'a> {
    /// A sieve that reads only the records that `earlier` lacks.
    pub fn new(
        session: &'a dyn Session,
        store: &'a Arc<FileStore>,
        earlier: Option<&'a Commits>,
    ) -> Self {
        Self { session, store, earlier, commits: Commits::default() }
    }

    /// Takes out of `files` those that do not count, going by the logs of the streams among
    /// `tables` and by the [`markers`](is_commit_marker) that were listed with the files.
    pub async fn take_uncommitted(
        &mut self,
        files: &mut Vec<Arc<FileId>>,
        tables: &[ManagedTable],
        markers: &[Arc<FileId>],
    ) -> Result<Vec<Arc<FileId>>> {
        let mut taken = markers::take_uncommitted(self, files, markers).await?;
        let streams: Vec<_> = tables.iter().filter(|table| table.is_stream()).collect();
        for table in &streams {
            taken.append(&mut stream::take_uncommitted(self, files, table, &streams).await?);
        }
        Ok(taken)
    }

    /// The record in each of `files`. Each version of such a file is read once.
    async fn read(&mut self, files: Vec<Arc<FileId>>, parse: Parse) -> Result<Vec<Arc<Record>>> {
        let mut unread = Vec::new();
        for file in &files {
            let location = &file.meta().location;
            match self.earlier.and_then(|earlier| earlier.0.get(location)) {
                Some(known) if known.file == *file => self.keep(Arc::clone(known)),
                _ => unread.push(Arc::clone(file)),
            }
        }
        let (store, count) = (Arc::clone(self.store), unread.len());
        let load = move |position: usize| {
            Record::load(Arc::clone(&store), Arc::clone(&unread[position]), parse)
        };
        for record in for_each_file(self.session, count, load).await? {
            self.keep(Arc::new(record));
        }
        Ok(files.iter().map(|file| Arc::clone(&self.commits.0[&file.meta().location])).collect())
    }

    fn keep(&mut self, record: Arc<Record>) {
        self.commits.0.insert(record.file.meta().location.clone(), record);
    }
}

/// The folder that `file` is in, and its name.
fn folder_and_name(file: &FileId) -> (&str, &str) {
    let location = file.meta().location.as_ref();
    location.rsplit_once('/').unwrap_or(("", location))
}
