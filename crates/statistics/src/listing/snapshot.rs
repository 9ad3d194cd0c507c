//! The files of a table at one moment, and what has been learnt from their footers.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::UInt32Array;
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::stats::Precision;
use datafusion_fastscan_footer::internal::FileId;
use parking_lot::Mutex;

use crate::ColumnPath;
use crate::listing::cache::ListingKey;
use crate::listing::fingerprint::Fingerprint;
use crate::listing::partitions::Partitions;
use crate::model::column::FileColumn;

/// A column in the type that some table gives it.
pub(crate) type TypedPath = (ColumnPath, DataType);

/// A top-level column by which a file is sorted, in the file's type.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct SortKey {
    pub name: String,
    pub data_type: DataType,
    pub options: SortOptions,
}

/// What is known about a whole file.
#[derive(Debug, Clone, Default)]
pub(crate) struct FileFacts {
    pub rows: Precision<usize>,
    pub bytes: Precision<usize>,
    pub sorted_by: Option<Arc<[SortKey]>>,
}

/// Statistics from footers. Each part has an entry for each file, and is replaced, not changed.
#[derive(Debug, Clone, Default)]
pub(crate) struct Learnt {
    pub files: Arc<Vec<Option<FileFacts>>>,
    pub columns: HashMap<TypedPath, Arc<FileColumn>>,
}

#[derive(Debug)]
pub(crate) struct Snapshot {
    pub key: ListingKey,
    /// In order of path.
    pub files: Vec<Arc<FileId>>,
    /// Files whose first bytes showed another format, in order of path.
    pub not_parquet: Vec<Arc<FileId>>,
    pub learnt: Mutex<Learnt>,
    pub partitions: Mutex<Option<Arc<Partitions>>>,
    /// Each file's name in the index, once that is used.
    pub fingerprints: OnceLock<Vec<Option<Fingerprint>>>,
    listing_bytes: usize,
}

impl Snapshot {
    /// A snapshot of `files` that keeps what `previous` knew about those that did not change.
    pub fn new(key: ListingKey, files: Vec<Arc<FileId>>, previous: Option<&Self>) -> Result<Self> {
        let mut learnt =
            Learnt { files: Arc::new(vec![None; files.len()]), columns: HashMap::new() };
        if let Some(previous) = previous {
            let unchanged = |file: &Arc<FileId>| {
                let position = previous.position(file.meta().location.as_ref())?;
                (previous.files[position] == *file).then_some(position as u32)
            };
            let positions: UInt32Array = files.iter().map(unchanged).collect();
            let known = previous.learnt.lock().clone();
            let facts = positions.iter().map(|position| known.files[position? as usize].clone());
            learnt.files = Arc::new(facts.collect());
            for (path, column) in known.columns {
                learnt.columns.insert(path, Arc::new(column.take(&positions)?));
            }
        }
        let per_file = size_of::<Option<FileFacts>>() + 4 * size_of::<usize>();
        let listing_bytes = files.iter().map(|file| file.memory_size() + per_file).sum();
        Ok(Self {
            key,
            files,
            not_parquet: Vec::new(),
            learnt: Mutex::new(learnt),
            partitions: Mutex::default(),
            fingerprints: OnceLock::new(),
            listing_bytes,
        })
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
        self.learnt.lock().columns.clear();
    }

    pub fn memory_size(&self) -> usize {
        let columns: usize =
            self.learnt.lock().columns.values().map(|column| column.memory_size()).sum();
        let fingerprints = self.fingerprints.get().map_or(0, |all| size_of_val(all.as_slice()));
        let others: usize = self.not_parquet.iter().map(|file| file.memory_size()).sum();
        size_of::<Self>() + self.listing_bytes + others + columns + fingerprints
    }
}
