//! Reads a table's manifests and delete files, and keeps what they decode to in the footer cache.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::temporal_conversions::timestamp_ns_to_datetime;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion_fastscan_footer::FooterCache;
use datafusion_fastscan_footer::internal::files::FileStore;
use object_store::ObjectMeta;
use parking_lot::Mutex;

use super::table_stores::TableStores;
use crate::error::{Error, Problem};
use crate::location::{LOCAL_ROOT, Location};
use crate::read_error::ReadError;
use crate::stores::{Files, Stores};

/// A file that a table names, and that never changes.
#[derive(Debug, Clone)]
pub(super) struct FileRef {
    pub location: Location,
    pub size: u64,
    /// Tells it from a file of the same name and size that another table has, or had.
    pub stamp: i64,
}

impl FileRef {
    /// Manifests record no times, so the stamp stands in for one.
    pub fn meta(&self) -> Result<ObjectMeta, Error> {
        let location = self.location.path().map_err(|error| Problem::new(&self.location, error))?;
        let last_modified = timestamp_ns_to_datetime(self.stamp).unwrap_or_default().and_utc();
        Ok(ObjectMeta { location, size: self.size, last_modified, e_tag: None, version: None })
    }

    pub fn error(&self, cause: impl ToString) -> Error {
        Problem::new(&self.location, cause).into()
    }
}

pub(super) fn session_stores(session: &dyn Session) -> Files {
    stores_of(session, None)
}

fn stores_of(session: &dyn Session, own: Option<Arc<TableStores>>) -> Files {
    let registry = Arc::clone(&session.runtime_env().object_store_registry);
    let stores = Stores::from_fn(move |url, _| match &own {
        Some(own) if !url.as_str().starts_with(LOCAL_ROOT) => {
            Ok(own.store(url.as_str().trim_end_matches('/')))
        }
        _ => Ok(registry.get_store(url)?),
    });
    stores.with_properties(&HashMap::new())
}

/// One query's way to a table's files.
#[derive(Clone)]
pub(super) struct Reader {
    pub files: Files,
    cache: Arc<FooterCache>,
    by_root: Arc<Mutex<HashMap<String, Arc<FileStore>>>>,
}

impl Reader {
    pub fn new(
        session: &dyn Session,
        own: Option<Arc<TableStores>>,
        cache: Arc<FooterCache>,
    ) -> Self {
        Self { files: stores_of(session, own), cache, by_root: Arc::default() }
    }

    /// What `load` makes of `file`, and so many bytes it holds. `key` is the kind of that, and all
    /// else that it depends on.
    pub async fn cached<T: Any + Send + Sync>(
        &self,
        file: &FileRef,
        key: (&'static str, String),
        load: impl Future<Output = Result<(T, usize)>> + Send + 'static,
    ) -> Result<Arc<T>> {
        let store =
            self.files.store(&file.location).map_err(|error: ReadError| file.error(error))?;
        let root = file.location.root().to_owned();
        let store =
            Arc::clone(self.by_root.lock().entry(root).or_insert_with(|| FileStore::new(store)));
        self.cache.decoded(store.immutable_id(file.meta()?), key, load).await
    }
}
