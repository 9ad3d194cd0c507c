//! Holds back the files of one statement until all of them have been written.
//!
//! An object store shows a file only at its last step: the one `put` of a small file, or the
//! completion of a multipart upload. Only that step is delayed, so nothing is written twice and
//! nothing is renamed.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::execution::object_store::ObjectStoreRegistry;
use futures::stream::{self, BoxStream, StreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, UploadPart,
};
use parking_lot::Mutex;
use url::Url;

type StoreResult<T> = object_store::Result<T>;

const CONCURRENT_FILES: usize = 32;
/// What a writer is told about a file that does not exist yet.
const STAGED: PutResult = PutResult { e_tag: None, version: None };

/// The files that wait for their last step. Dropping it discards them.
#[derive(Clone, Default)]
pub(super) struct Staging(Arc<Mutex<Vec<StagedFile>>>);

struct StagedFile {
    store: Arc<dyn ObjectStore>,
    path: Path,
    last_step: LastStep,
}

enum LastStep {
    Put(PutPayload, PutOptions),
    Complete(Upload),
}

impl Staging {
    /// A context for a sink, whose stores write to this staging area.
    pub fn context(&self, context: &TaskContext) -> Arc<TaskContext> {
        let mut runtime = context.runtime_env().as_ref().clone();
        let stores = Arc::clone(&runtime.object_store_registry);
        runtime.object_store_registry = Arc::new(Registry { stores, staging: self.clone() });
        let config = context.session_config().clone();
        Arc::new(TaskContext::default().with_session_config(config).with_runtime(Arc::new(runtime)))
    }

    /// Whether a file is in a folder named `key=…`.
    pub fn has_partition_folder(&self, key: &str) -> bool {
        let folder = format!("/{key}=");
        self.0.lock().iter().any(|file| format!("/{}", file.path).contains(&folder))
    }

    /// Makes all files visible. If one fails, the others are deleted again.
    pub async fn publish(self) -> Result<()> {
        let files = std::mem::take(&mut *self.0.lock());
        // A task of its own, so that cancelling the statement cannot stop it halfway.
        let task = tokio::spawn(publish_all(files));
        task.await.map_err(|cause| DataFusionError::ExecutionJoin(Box::new(cause)))?
    }
}

async fn publish_all(files: Vec<StagedFile>) -> Result<()> {
    let steps = stream::iter(files).map(StagedFile::publish).buffer_unordered(CONCURRENT_FILES);
    let (mut published, mut failure) = (Vec::new(), None);
    for outcome in steps.collect::<Vec<_>>().await {
        match outcome {
            Ok(file) => published.push(file),
            Err(cause) => failure = failure.or(Some(cause)),
        }
    }
    let Some(mut failure) = failure else {
        return Ok(());
    };
    // A statement that writes several files gives them new names, so these replaced nothing.
    for (store, path) in published {
        if store.delete(&path).await.is_err() {
            failure = failure.context(format!("{path} holds some of the rows: delete it"));
        }
    }
    Err(failure)
}

impl StagedFile {
    async fn publish(self) -> Result<(Arc<dyn ObjectStore>, Path)> {
        let Self { store, path, last_step } = self;
        let outcome = match last_step {
            LastStep::Put(payload, options) => store.put_opts(&path, payload, options).await,
            LastStep::Complete(upload) => upload.complete().await,
        };
        match outcome {
            Ok(_) => Ok((store, path)),
            Err(cause) => Err(DataFusionError::from(cause).context(format!("Writing {path}"))),
        }
    }
}

/// A multipart upload that is aborted when it is dropped, since its parts cost storage.
#[derive(Debug)]
struct Upload(Option<Box<dyn MultipartUpload>>);

impl Upload {
    fn open(&mut self) -> StoreResult<&mut Box<dyn MultipartUpload>> {
        let source = "the upload has already ended".into();
        self.0.as_mut().ok_or(object_store::Error::Generic { store: "fastscan", source })
    }

    async fn complete(mut self) -> StoreResult<PutResult> {
        let result = self.open()?.complete().await?;
        self.0 = None;
        Ok(result)
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(mut upload) = self.0.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(async move { upload.abort().await });
        }
    }
}

#[derive(Debug)]
struct Registry {
    stores: Arc<dyn ObjectStoreRegistry>,
    staging: Staging,
}

impl ObjectStoreRegistry for Registry {
    fn register_store(
        &self,
        url: &Url,
        store: Arc<dyn ObjectStore>,
    ) -> Option<Arc<dyn ObjectStore>> {
        self.stores.register_store(url, store)
    }

    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        let store = self.stores.get_store(url)?;
        Ok(Arc::new(StagingStore { store, staging: self.staging.clone() }))
    }
}

#[derive(Debug, Clone)]
struct StagingStore {
    store: Arc<dyn ObjectStore>,
    staging: Staging,
}

impl StagingStore {
    fn stage(&self, path: &Path, last_step: LastStep) -> PutResult {
        let file = StagedFile { store: Arc::clone(&self.store), path: path.clone(), last_step };
        self.staging.0.lock().push(file);
        STAGED
    }
}

#[async_trait]
impl ObjectStore for StagingStore {
    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> StoreResult<PutResult> {
        Ok(self.stage(path, LastStep::Put(payload, options)))
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> StoreResult<Box<dyn MultipartUpload>> {
        let upload = Upload(Some(self.store.put_multipart_opts(path, options).await?));
        Ok(Box::new(StagingUpload { store: self.clone(), path: path.clone(), upload }))
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> StoreResult<GetResult> {
        self.store.get_opts(path, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, StoreResult<Path>>,
    ) -> BoxStream<'static, StoreResult<Path>> {
        self.store.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, StoreResult<ObjectMeta>> {
        self.store.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> StoreResult<ListResult> {
        self.store.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> StoreResult<()> {
        self.store.copy_opts(from, to, options).await
    }
}

#[derive(Debug)]
struct StagingUpload {
    store: StagingStore,
    path: Path,
    upload: Upload,
}

#[async_trait]
impl MultipartUpload for StagingUpload {
    fn put_part(&mut self, payload: PutPayload) -> UploadPart {
        match self.upload.open() {
            Ok(upload) => upload.put_part(payload),
            Err(cause) => Box::pin(std::future::ready(Err(cause))),
        }
    }

    async fn complete(&mut self) -> StoreResult<PutResult> {
        Ok(self.store.stage(&self.path, LastStep::Complete(Upload(self.upload.0.take()))))
    }

    async fn abort(&mut self) -> StoreResult<()> {
        match self.upload.0.take() {
            Some(mut upload) => upload.abort().await,
            None => Ok(()),
        }
    }
}

impl fmt::Debug for Staging {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Staging")
    }
}

impl fmt::Display for StagingStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Staging({})", self.store)
    }
}
