//! An in-memory store that counts requests, fails on demand and can stop dead.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{BUCKET, key};

/// Stands in for `kill -9`: once tripped, no further change to a file or the catalog happens.
#[derive(Debug, Default)]
pub struct KillSwitch {
    steps_left: Mutex<Option<usize>>,
    tripped: Notify,
}

impl KillSwitch {
    pub async fn before_change(&self) {
        match &mut *self.steps_left.lock() {
            None => return,
            Some(0) => self.tripped.notify_one(),
            Some(left) => return *left -= 1,
        }
        std::future::pending().await
    }

    /// Lets `job` make `steps` changes. Returns `None` if it tried to make more.
    pub async fn kill_after<T>(&self, steps: usize, job: impl Future<Output = T>) -> Option<T> {
        *self.steps_left.lock() = Some(steps);
        let finished = tokio::select! {
            output = job => Some(output),
            () = self.tripped.notified() => None,
        };
        *self.steps_left.lock() = None;
        finished
    }
}

#[derive(Debug, Default)]
struct State {
    reads: Vec<String>,
    batches: Vec<usize>,
    deleted: Vec<String>,
    protected: HashSet<Path>,
    rejects_requests: bool,
    rejects_reads: bool,
}

#[derive(Debug, Default, Clone)]
pub struct WatchedStore {
    /// The files themselves, for access that is not watched.
    pub files: Arc<InMemory>,
    state: Arc<Mutex<State>>,
    switch: Arc<KillSwitch>,
}

impl WatchedStore {
    pub fn switch(&self) -> Arc<KillSwitch> {
        Arc::clone(&self.switch)
    }

    /// The location of each read since the last call.
    pub fn take_reads(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().reads)
    }

    /// The size of each bulk delete.
    pub fn delete_batches(&self) -> Vec<usize> {
        self.state.lock().batches.clone()
    }

    /// The locations deleted, in order.
    pub fn deleted(&self) -> Vec<String> {
        self.state.lock().deleted.clone()
    }

    /// Makes deleting these files, and no others, fail.
    pub fn protect(&self, locations: &[&str]) {
        self.state.lock().protected = locations.iter().map(|location| key(location)).collect();
    }

    /// Makes each bulk delete fail as a whole, with one error, as S3 can.
    pub fn reject_bulk_deletes(&self, reject: bool) {
        self.state.lock().rejects_requests = reject;
    }

    pub fn reject_reads(&self, reject: bool) {
        self.state.lock().rejects_reads = reject;
    }

    async fn delete_one(self, path: Path) -> Result<Path> {
        self.switch.before_change().await;
        if self.state.lock().protected.contains(&path) {
            return Err(failure("access denied"));
        }
        // Reports a missing file, as the local store does.
        self.files.head(&path).await?;
        self.files.delete(&path).await?;
        self.state.lock().deleted.push(format!("{BUCKET}/{path}"));
        Ok(path)
    }
}

fn failure(message: &str) -> Error {
    Error::Generic { store: "test", source: message.into() }
}

impl fmt::Display for WatchedStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("WatchedStore")
    }
}

#[async_trait]
impl ObjectStore for WatchedStore {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        if self.state.lock().rejects_reads {
            return Err(failure("service unavailable"));
        }
        if !options.head {
            self.state.lock().reads.push(format!("{BUCKET}/{path}"));
        }
        self.files.get_opts(path, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let store = self.clone();
        let request = async move {
            let paths: Vec<_> = paths.try_collect().await?;
            store.state.lock().batches.push(paths.len());
            if store.state.lock().rejects_requests {
                return Err(failure("service unavailable"));
            }
            // Backwards, since nothing promises results in order.
            let paths = stream::iter(paths.into_iter().rev());
            Ok(paths.then(move |path| store.clone().delete_one(path)))
        };
        stream::once(request).try_flatten().boxed()
    }

    async fn put_opts(&self, path: &Path, data: PutPayload, opts: PutOptions) -> Result<PutResult> {
        self.files.put_opts(path, data, opts).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.files.put_multipart_opts(path, options).await
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.files.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.files.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.files.copy_opts(from, to, options).await
    }
}
