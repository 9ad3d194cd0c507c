//! The files of a table at one moment, and what has been loaded from their footers.
//!
//! The list of files never changes. When a query finds other files, it makes a new snapshot, and
//! copies over the statistics of those whose version is the same.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::UInt32Array;
use datafusion::common::Result;
use datafusion_fastscan_footer::internal::files::FileId;
use datafusion_fastscan_footer::internal::listing::{Listing, Scope};
use parking_lot::Mutex;

use crate::listing::fingerprint::Fingerprint;
use crate::model::files::{FileStats, LoadedStatistics};

/// Which files a snapshot holds, and whose view of them.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct ListingKey {
    pub store: Arc<str>,
    pub scope: Scope,
    /// Set for a table with its own file list or adapter, whose statistics suit no other.
    pub owner: Option<u64>,
}

#[derive(Debug)]
pub(crate) struct Snapshot {
    pub key: ListingKey,
    pub listing: Arc<Listing>,
    pub statistics: Mutex<LoadedStatistics>,
    /// Each file's name in the index, once that is used.
    pub fingerprints: OnceLock<Vec<Option<Fingerprint>>>,
    listing_bytes: usize,
}

impl Deref for Snapshot {
    type Target = Listing;

    fn deref(&self) -> &Listing {
        &self.listing
    }
}

impl Snapshot {
    /// A snapshot of `listing` that keeps what `previous` knew about the files that did not change.
    pub fn new(key: ListingKey, listing: Arc<Listing>, previous: Option<&Self>) -> Result<Self> {
        let files = &listing.files;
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
        Ok(Self {
            key,
            listing_bytes: listing.memory_size() + files.len() * per_file,
            listing,
            statistics: Mutex::new(statistics),
            fingerprints: OnceLock::new(),
        })
    }

    pub fn forget_columns(&self) {
        self.statistics.lock().columns.clear();
    }

    pub fn memory_size(&self) -> usize {
        let columns: usize =
            self.statistics.lock().columns.values().map(|column| column.memory_size()).sum();
        let fingerprints = self.fingerprints.get().map_or(0, |all| size_of_val(all.as_slice()));
        size_of::<Self>() + self.listing_bytes + columns + fingerprints
    }
}
