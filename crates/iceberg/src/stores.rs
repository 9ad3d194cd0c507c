//! Finds the `ObjectStore` for a location, and reads whole files from it.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use iceberg::io::StorageFactory;
use object_store::local::LocalFileSystem;
use object_store::{ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use url::Url;

use crate::avro::Decoded;
use crate::error::Problem;
use crate::location::Location;

/// How many metadata files, manifest lists or manifests are in flight at once.
pub(crate) const CONCURRENT_READS: usize = 32;
pub(crate) const MAX_FILE_BYTES: u64 = 1 << 30;

type Properties = HashMap<String, String>;
type Opened = Result<Arc<dyn ObjectStore>, Box<dyn std::error::Error + Send + Sync>>;
type Open = dyn Fn(&Url, &Properties) -> Opened + Send + Sync;

/// Says which [`ObjectStore`] holds the files under each `scheme://bucket`.
///
/// A store must be rooted at its bucket, or at `/` for local files. Plain paths count as
/// `file://`, and `s3a://` and `s3n://` as `s3://`.
#[derive(Clone)]
pub struct Stores(Arc<Open>);

impl Stores {
    /// The local file system and nothing else.
    pub fn local() -> Self {
        Self::single("file://", Arc::new(LocalFileSystem::new()))
    }

    /// One store for the files under `root`, such as `s3://bucket`, and nothing else.
    pub fn single(root: &str, store: Arc<dyn ObjectStore>) -> Self {
        let root = root.trim_end_matches('/').to_owned();
        Self::from_fn(move |url, _| {
            if url.as_str().trim_end_matches('/') == root {
                Ok(Arc::clone(&store))
            } else {
                Err("none was given".into())
            }
        })
    }

    /// Opens stores on demand. `open` gets the `scheme://bucket` and the storage properties
    /// that the catalog gives for the table, such as `s3.endpoint` or vended credentials.
    pub fn from_fn(open: impl Fn(&Url, &Properties) -> Opened + Send + Sync + 'static) -> Self {
        Self(Arc::new(open))
    }

    /// Lets a catalog of the `iceberg` crate load tables from these stores, through its
    /// builder's `with_storage_factory`. The catalog cannot write or delete files with it.
    pub fn storage_factory(&self) -> Arc<dyn StorageFactory> {
        Arc::new(crate::catalog_storage::Factory(self.clone()))
    }

    pub(crate) fn with_properties(&self, properties: &Properties) -> Files {
        Files(Arc::new(OpenStores {
            stores: self.clone(),
            properties: properties.clone(),
            by_root: Mutex::default(),
        }))
    }
}

impl fmt::Debug for Stores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stores").finish_non_exhaustive()
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReadError {
    #[error("it does not exist")]
    Missing,
    #[error("{0}")]
    Other(String),
}

impl ReadError {
    pub fn at(self, location: &Location) -> Problem {
        Problem::new(location, self)
    }
}

impl From<object_store::Error> for ReadError {
    fn from(error: object_store::Error) -> Self {
        match error {
            object_store::Error::NotFound { .. } => Self::Missing,
            other => Self::Other(other.to_string()),
        }
    }
}

/// The stores as one table sees them, each opened once.
#[derive(Clone)]
pub(crate) struct Files(Arc<OpenStores>);

struct OpenStores {
    stores: Stores,
    properties: Properties,
    by_root: Mutex<HashMap<String, Arc<dyn ObjectStore>>>,
}

impl Files {
    pub fn store(&self, location: &Location) -> Result<Arc<dyn ObjectStore>, ReadError> {
        let root = location.root();
        let mut by_root = self.0.by_root.lock();
        if let Some(store) = by_root.get(root) {
            return Ok(Arc::clone(store));
        }
        let store = Url::parse(root)
            .map_err(Into::into)
            .and_then(|url| (self.0.stores.0)(&url, &self.0.properties))
            .map_err(|error| ReadError::Other(format!("no store for {root}: {error}")))?;
        by_root.insert(root.to_owned(), Arc::clone(&store));
        Ok(store)
    }

    pub async fn size(&self, location: &Location) -> Result<u64, ReadError> {
        Ok(self.store(location)?.head(&location.path()?).await?.size)
    }

    pub async fn read(&self, location: &Location) -> Result<Bytes, ReadError> {
        let response = self.store(location)?.get(&location.path()?).await?;
        if response.meta.size > MAX_FILE_BYTES {
            let reason = "it is larger than the limit of 1 GiB";
            return Err(ReadError::Other(reason.into()));
        }
        Ok(response.bytes().await?)
    }

    /// Reads a file and decodes it off the async threads. Also returns its size.
    pub async fn decode<T: Send + 'static>(
        &self,
        location: &Location,
        decode: impl FnOnce(&[u8]) -> Decoded<T> + Send + 'static,
    ) -> Result<(T, u64), ReadError> {
        let bytes = self.read(location).await?;
        let size = bytes.len() as u64;
        match tokio::task::spawn_blocking(move || decode(&bytes)).await {
            Ok(Ok(decoded)) => Ok((decoded, size)),
            Ok(Err(malformed)) => Err(ReadError::Other(malformed.to_string())),
            Err(stopped) => Err(ReadError::Other(stopped.to_string())),
        }
    }
}

/// Leaves out the properties, which may hold credentials.
impl fmt::Debug for Files {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Files").finish_non_exhaustive()
    }
}
