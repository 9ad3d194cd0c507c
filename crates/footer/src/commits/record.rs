//! One file that says which data files a commit added and removed.

use std::sync::Arc;

use datafusion::common::{Result, exec_datafusion_err};
use datafusion_fastscan_common::tasks::blocking;
use foldhash::{HashMap, HashSet};
use object_store::ObjectStoreExt;
use serde::Deserialize;

use crate::identity::FileId;
use crate::store::FileStore;

/// A stream's log reaches this size at about four million files.
const MAX_BYTES: u64 = 1 << 30;

pub(super) type Parse = fn(&[u8]) -> Result<Changes, String>;

/// Data files by name alone. The names are unique, and stay when a folder is moved.
#[derive(Debug, Default, Deserialize)]
pub(super) struct Changes {
    pub added: HashSet<Box<str>>,
    pub removed: HashSet<Box<str>>,
    /// When the oldest of them was written, in milliseconds since 1970, if the record says.
    #[serde(skip)]
    pub oldest: Option<i64>,
    /// How many were added to each folder, by the path that it had then, if the record says.
    #[serde(skip)]
    pub added_to: HashMap<Box<str>, usize>,
}

#[derive(Debug)]
pub(super) struct Record {
    pub file: Arc<FileId>,
    pub changes: Changes,
    name_bytes: usize,
}

impl Record {
    pub async fn load(store: Arc<FileStore>, file: Arc<FileId>, parse: Parse) -> Result<Self> {
        let location = &file.meta().location;
        let unreadable = |cause: String| {
            exec_datafusion_err!(
                "{} says which files of its table are committed, but cannot be read: {cause}",
                store.show(location)
            )
        };
        if file.meta().size > MAX_BYTES {
            return Err(unreadable(format!("it is over the limit of {} GiB", MAX_BYTES >> 30)));
        }
        let bytes = async { store.inner().get(location).await?.bytes().await };
        let bytes = bytes.await.map_err(|cause| unreadable(cause.to_string()))?;
        let changes = blocking(move || parse(&bytes)).await?.map_err(unreadable)?;
        let names = changes.added.iter().chain(&changes.removed).chain(changes.added_to.keys());
        let name_bytes = names.map(|name| name.len() + 2 * size_of_val(name)).sum();
        Ok(Self { file, changes, name_bytes })
    }

    pub fn memory_size(&self) -> usize {
        size_of::<Self>() + 2 * self.file.memory_size() + self.name_bytes
    }
}

impl PartialEq for Record {
    fn eq(&self, other: &Self) -> bool {
        self.file == other.file
    }
}
