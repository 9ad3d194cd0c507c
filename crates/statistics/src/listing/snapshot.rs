//! The files of a table at one moment, and what has been loaded from their footers.
//!
//! The list of files never changes. When a query finds other files, it makes a new snapshot, and
//! copies over the statistics of those whose version is the same.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::UInt32Array;
use datafusion::arrow::datatypes::Fields;
use datafusion::common::Result;
use datafusion_fastscan_footer::internal::files::{Commits, FileId, FileStore};
use object_store::path::Path;
use parking_lot::Mutex;

use crate::listing::fingerprint::Fingerprint;
use crate::listing::location::Listed;
use crate::listing::partitions::Partitions;
use crate::model::files::{FileStats, LoadedStatistics};

/// Which files a snapshot holds, and whose view of them.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct ListingKey {
    pub store: Arc<str>,
    pub listed: Listed,
    pub ignore_subfolders: bool,
    /// The partition folders that the listing was confined to.
    pub prefix: Option<Path>,
    /// Set for a table with its own file list or adapter, whose statistics suit no other.
    pub owner: Option<u64>,
}

#[derive(Debug)]
pub(crate) struct Snapshot {
    pub key: ListingKey,
    /// In order of path.
    pub files: Vec<Arc<FileId>>,
    /// Files whose first bytes showed another format, in order of path.
    pub not_parquet: Vec<Arc<FileId>>,
    /// What the writer recorded about which files count.
    pub commits: Commits,
    pub statistics: Mutex<LoadedStatistics>,
    partitions: Mutex<Option<Arc<Partitions>>>,
    /// Each file's name in the index, once that is used.
    pub fingerprints: OnceLock<Vec<Option<Fingerprint>>>,
    listing_bytes: usize,
}

impl Snapshot {
    /// A snapshot of `files` that keeps what `previous` knew about those that did not change.
    pub fn new(key: ListingKey, files: Vec<Arc<FileId>>, previous: Option<&Self>) -> Result<Self> {
        let mut statistics =
            LoadedStatistics { files: Arc::new(vec![None; files.len()]), columns: HashMap::new() };
        if let Some(previous) = previous {
            let unchanged = |file: &Arc<FileId>| {
                let position = previous.position(file.meta().location.as_ref())?;
                (previous.files[position] == *file).then_some(position as u32)
            };
            let positions: UInt32Array = files.iter().map(unchanged).collect();
            let known = previous.statistics.lock().clone();
            let stats = positions.iter().map(|position| known.files[position? as usize].clone());
            statistics.files = Arc::new(stats.collect());
            for (path, column) in known.columns {
                statistics.columns.insert(path, Arc::new(column.take(&positions)?));
            }
        }
        let per_file = size_of::<Option<FileStats>>() + 4 * size_of::<usize>();
        let listing_bytes = files.iter().map(|file| file.memory_size() + per_file).sum();
        Ok(Self {
            key,
            files,
            not_parquet: Vec::new(),
            commits: Commits::default(),
            statistics: Mutex::new(statistics),
            partitions: Mutex::default(),
            fingerprints: OnceLock::new(),
            listing_bytes,
        })
    }

    /// The values of the partition `columns` for each file, which are parsed only once.
    pub fn partitions(&self, columns: &Fields, store: &FileStore) -> Result<Arc<Partitions>> {
        if let Some(known) = self.partitions.lock().as_ref()
            && known.columns() == columns
        {
            return Ok(Arc::clone(known));
        }
        let partitions = Arc::new(Partitions::new(&self.files, &self.key.listed, columns, store)?);
        *self.partitions.lock() = Some(Arc::clone(&partitions));
        Ok(partitions)
    }

    pub fn position(&self, location: &str) -> Option<usize> {
        self.files.binary_search_by(|file| file.meta().location.as_ref().cmp(location)).ok()
    }

    pub fn file(&self, location: &str) -> Option<&Arc<FileId>> {
        Some(&self.files[self.position(location)?])
    }

    /// Whether this version of `file` is known to hold another format.
    pub fn is_not_parquet(&self, file: &Arc<FileId>) -> bool {
        let location = &file.meta().location;
        let found = self.not_parquet.binary_search_by(|other| other.meta().location.cmp(location));
        found.is_ok_and(|position| self.not_parquet[position] == *file)
    }

    /// Whether a read has found that one of the files changed.
    pub fn is_outdated(&self) -> bool {
        self.files.iter().any(|file| file.is_outdated())
    }

    pub fn forget_columns(&self) {
        self.statistics.lock().columns.clear();
    }

    pub fn memory_size(&self) -> usize {
        let columns: usize =
            self.statistics.lock().columns.values().map(|column| column.memory_size()).sum();
        let fingerprints = self.fingerprints.get().map_or(0, |all| size_of_val(all.as_slice()));
        let others: usize = self.not_parquet.iter().map(|file| file.memory_size()).sum();
        let listing = self.listing_bytes + others + self.commits.memory_size();
        size_of::<Self>() + listing + columns + fingerprints
    }
}
