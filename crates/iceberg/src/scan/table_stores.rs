//! The stores of a table whose catalog says how to reach its files.
//!
//! Vended credentials belong to one table and expire, while a scan finds its store by URL in the
//! session and caches tell stores apart by identity. So each bucket of such a table has one store
//! that lasts, under a URL that cannot be guessed, and that uses the latest credentials.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use datafusion::execution::object_store::{ObjectStoreRegistry, ObjectStoreUrl};
use futures::stream::{self, BoxStream, StreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;
use uuid::Uuid;

use crate::location::Location;
use crate::stores::Files;

#[derive(Debug)]
pub(super) struct TableStores {
    latest: Arc<Mutex<Files>>,
    buckets: Mutex<HashMap<String, Arc<Bucket>>>,
    registered: Mutex<Vec<(Weak<dyn ObjectStoreRegistry>, ObjectStoreUrl)>>,
}

impl TableStores {
    pub fn new(files: Files) -> Self {
        Self {
            latest: Arc::new(Mutex::new(files)),
            buckets: Mutex::default(),
            registered: Mutex::default(),
        }
    }

    pub fn renew(&self, files: Files) {
        *self.latest.lock() = files;
    }

    /// The store for `root`, such as `s3://bucket`.
    pub fn store(&self, root: &str) -> Arc<dyn ObjectStore> {
        self.bucket(root)
    }

    fn bucket(&self, root: &str) -> Arc<Bucket> {
        let new = || {
            Arc::new(Bucket {
                root: root.to_owned(),
                id: Uuid::new_v4(),
                files: Arc::clone(&self.latest),
            })
        };
        Arc::clone(self.buckets.lock().entry(root.to_owned()).or_insert_with(new))
    }

    /// The URL at which a session that has been given [`Self::register`] finds the store for `root`.
    pub fn url(&self, root: &str) -> datafusion::common::Result<ObjectStoreUrl> {
        ObjectStoreUrl::parse(format!("iceberg://{}", self.bucket(root).id))
    }

    /// Puts the store for `root` in `registry`, until this is dropped.
    pub fn register(
        &self,
        root: &str,
        registry: &Arc<dyn ObjectStoreRegistry>,
    ) -> datafusion::common::Result<()> {
        let (url, mut registered) = (self.url(root)?, self.registered.lock());
        if registry.get_store(url.as_ref()).is_err() {
            registry.register_store(url.as_ref(), self.store(root));
            registered.retain(|(registry, _)| registry.strong_count() > 0);
            registered.push((Arc::downgrade(registry), url));
        }
        Ok(())
    }
}

impl Drop for TableStores {
    fn drop(&mut self) {
        for (registry, url) in self.registered.get_mut() {
            // A registry that cannot forget a store merely keeps it.
            let _ = registry.upgrade().map(|registry| registry.deregister_store(url.as_ref()));
        }
    }
}

#[derive(Debug)]
struct Bucket {
    root: String,
    id: Uuid,
    files: Arc<Mutex<Files>>,
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.root)
    }
}

fn failure(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> object_store::Error {
    object_store::Error::Generic { store: "Iceberg", source: cause.into() }
}

fn only_reads<T>() -> Result<T> {
    Err(failure("a table's store can only read files by name"))
}

#[async_trait]
impl ObjectStore for Bucket {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let location = Location::parse(&format!("{}/{path}", self.root)).map_err(failure)?;
        let store = self.files.lock().clone().store(&location).map_err(failure)?;
        store.get_opts(path, options).await
    }

    async fn put_opts(&self, _: &Path, _: PutPayload, _: PutOptions) -> Result<PutResult> {
        only_reads()
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        only_reads()
    }

    fn delete_stream(
        &self,
        _: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        stream::iter([only_reads()]).boxed()
    }

    fn list(&self, _: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        stream::iter([only_reads()]).boxed()
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> Result<ListResult> {
        only_reads()
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        only_reads()
    }
}
