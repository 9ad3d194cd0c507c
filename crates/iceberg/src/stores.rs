//! Finds the `ObjectStore` for a location, and reads whole files from it.

use std::collections::HashMap;
use std::fmt;
use std::io::{Read, Seek};
use std::sync::Arc;

use bytes::Bytes;
use iceberg::table::Table;
use object_store::local::LocalFileSystem;
use object_store::{GetResultPayload, ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use url::Url;

use crate::avro::Decoded;
use crate::credentials::{Properties, StorageProperties};
use crate::local;
use crate::location::{LOCAL_ROOT, Location};
use crate::read_error::{ReadError, check_size};

/// How many metadata files, manifest lists or manifests are in flight at once.
pub(crate) const CONCURRENT_READS: usize = 32;
/// Local reads rarely wait, and each further thread grows a heap of its own.
const CONCURRENT_LOCAL_READS: usize = 8;
/// Up to this size, decoding is too short to be worth a blocking thread.
const MAX_INLINE_DECODE_BYTES: u64 = 256 << 10;

type Opened = Result<Arc<dyn ObjectStore>, Box<dyn std::error::Error + Send + Sync>>;
type Open = dyn Fn(&Url, &Properties) -> Opened + Send + Sync;

/// Says which [`ObjectStore`] holds the files under each `scheme://bucket`.
///
/// A store must be rooted at its bucket, or at `/` for local files. Plain paths count as
/// `file://`, and `s3a://` and `s3n://` as `s3://`.
#[derive(Clone)]
pub struct Stores {
    open: Arc<Open>,
    has_local_files: bool,
}

impl Stores {
    /// The local file system and nothing else.
    pub fn local() -> Self {
        Self::from_fn(|_, _| Err("none was given".into())).with_local_files()
    }

    /// Serves `file://` straight from the local file system, which is faster than through a store.
    #[must_use]
    pub fn with_local_files(self) -> Self {
        Self { has_local_files: true, ..self }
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
        Self { open: Arc::new(open), has_local_files: false }
    }

    /// The stores with the storage properties that the catalog gave for `table`.
    pub(crate) fn of(&self, table: &Table) -> Files {
        self.with_properties(table.file_io().config().props())
    }

    pub(crate) fn with_properties(&self, properties: &Properties) -> Files {
        Files(Arc::new(OpenStores {
            stores: self.clone(),
            properties: StorageProperties::new(properties),
            opened: Mutex::default(),
        }))
    }
}

impl fmt::Debug for Stores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stores").finish_non_exhaustive()
    }
}

/// A root, and which of the table's credentials applies.
type StoreKey<Root> = (Root, Option<usize>);

/// The stores as one table sees them, each opened once.
#[derive(Clone)]
pub(crate) struct Files(Arc<OpenStores>);

struct OpenStores {
    stores: Stores,
    properties: StorageProperties,
    opened: Mutex<HashMap<StoreKey<String>, Arc<dyn ObjectStore>>>,
}

impl Files {
    /// Whether the functions of [`local`] may stand in for the store of `location`.
    pub fn is_direct(&self, location: &Location) -> bool {
        self.0.stores.has_local_files && location.root() == LOCAL_ROOT
    }

    /// How many files beside `location` to read at once.
    pub fn concurrent_reads(&self, location: &Location) -> usize {
        if self.is_direct(location) { CONCURRENT_LOCAL_READS } else { CONCURRENT_READS }
    }

    /// The same for the locations that one store serves.
    pub fn key<'l>(&self, location: &'l Location) -> StoreKey<&'l str> {
        (location.root(), self.0.properties.credential_for(location))
    }

    /// The storage properties that apply to `location`.
    pub fn properties(&self, location: &Location) -> Properties {
        self.0.properties.for_location(location)
    }

    pub fn store(&self, location: &Location) -> Result<Arc<dyn ObjectStore>, ReadError> {
        if self.is_direct(location) {
            return Ok(Arc::new(LocalFileSystem::new()));
        }
        let (root, credential) = self.key(location);
        let (key, mut opened) = ((root.to_owned(), credential), self.0.opened.lock());
        if let Some(store) = opened.get(&key) {
            return Ok(Arc::clone(store));
        }
        let store = Url::parse(root)
            .map_err(Into::into)
            .and_then(|url| (self.0.stores.open)(&url, &self.properties(location)))
            .map_err(|error| ReadError::Other(format!("no store for {root}: {error}")))?;
        opened.insert(key, Arc::clone(&store));
        Ok(store)
    }

    pub async fn size(&self, location: &Location) -> Result<u64, ReadError> {
        Ok(self.store(location)?.head(&location.path()?).await?.size)
    }

    pub async fn read(&self, location: &Location) -> Result<Bytes, ReadError> {
        let response = self.store(location)?.get(&location.path()?).await?;
        let size = response.meta.size;
        check_size(size)?;
        let GetResultPayload::File(mut file, _) = response.payload else {
            return Ok(response.bytes().await?);
        };
        // Allocated here, because each blocking thread that allocates grows a heap of its own.
        let mut buffer = Vec::with_capacity(size as usize);
        let read = tokio::task::spawn_blocking(move || {
            file.rewind()?;
            file.take(size).read_to_end(&mut buffer).map(|_| buffer)
        });
        Ok(read.await.map_err(ReadError::other)?.map_err(ReadError::other)?.into())
    }

    /// Reads a file and decodes it, in a task of its own. Also returns its size.
    pub async fn decode<T: Send + 'static>(
        &self,
        location: &Location,
        decode: impl FnOnce(&[u8]) -> Decoded<T> + Send + 'static,
    ) -> Result<(T, u64), ReadError> {
        let (files, location) = (self.clone(), location.clone());
        if self.is_direct(&location) {
            let job = tokio::task::spawn_blocking(move || {
                let bytes = local::read(&location)?;
                Ok((decode(&bytes).map_err(ReadError::other)?, bytes.len() as u64))
            });
            return job.await.map_err(ReadError::other)?;
        }
        // Unlike a bare spawn, this stops when the caller does.
        let mut task = JoinSet::new();
        task.spawn(async move {
            let bytes = files.read(&location).await?;
            let size = bytes.len() as u64;
            let decoded = if size <= MAX_INLINE_DECODE_BYTES {
                decode(&bytes)
            } else {
                let decoding = tokio::task::spawn_blocking(move || decode(&bytes));
                decoding.await.map_err(ReadError::other)?
            };
            Ok((decoded.map_err(ReadError::other)?, size))
        });
        let joined = task.join_next().await.ok_or_else(|| ReadError::other("the read was lost"))?;
        joined.map_err(ReadError::other)?
    }
}

/// Leaves out the properties, which may hold credentials.
impl fmt::Debug for Files {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Files").finish_non_exhaustive()
    }
}
