//! A remote store in memory that records its requests.

use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use datafusion::prelude::SessionContext;
use datafusion_fastscan::FastscanExt;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

use crate::support::{encode, layout, run, session, wide};

pub const URL: &str = "mock://bucket";
pub const NO_DATA_CACHE: &str = "SET fastscan.data_cache_size = 0";
pub const CREATE: &str = "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 'mock://bucket/t/'";

/// Its ETags count the puts, and all its objects have one time, so only ETags tell versions apart.
#[derive(Default)]
pub struct Bucket {
    objects: InMemory,
    gets: Mutex<Vec<(String, Range<u64>)>>,
    in_flight: AtomicUsize,
    pub most_in_flight: AtomicUsize,
    pub ignores_conditions: AtomicBool,
    pub hides_etags: AtomicBool,
    pub has_weak_etags: AtomicBool,
    pub refuses_reads: AtomicBool,
    /// Whether its listings give version IDs, which no read may ask for.
    pub is_versioned: AtomicBool,
    /// Replaces an object just before it is next read.
    pub ambush: Mutex<Option<(Path, Vec<u8>)>>,
}

impl Bucket {
    /// `files` files of 100 rows, whose `c0` counts up from 0 across them.
    pub async fn with_files(files: i64, width: i64) -> Arc<Self> {
        let bucket = Arc::new(Self::default());
        for n in 0..files {
            bucket.store(n, file(width, 100 * n..100 * (n + 1))).await;
        }
        bucket
    }

    pub async fn store(&self, number: i64, bytes: Vec<u8>) {
        self.put(&path(number), bytes.into()).await.unwrap();
    }

    /// A new session, in which the table `t` is created after `settings` have run.
    pub async fn open(self: &Arc<Self>, settings: &[&str]) -> SessionContext {
        let context = session(FastscanExt::with_fastscan);
        context.register_object_store(&URL.parse().unwrap(), Arc::clone(self) as _);
        for statement in settings.iter().chain([&CREATE]) {
            run(&context, statement).await;
        }
        context
    }

    /// The path and range of each GET since the last call.
    pub fn take_gets(&self) -> Vec<(String, Range<u64>)> {
        std::mem::take(&mut self.gets.lock().unwrap())
    }

    /// The files that were read since the last call, in order of path.
    pub fn take_files_read(&self) -> Vec<String> {
        let mut files: Vec<_> = self.take_gets().into_iter().map(|(path, _)| path).collect();
        files.sort();
        files.dedup();
        files
    }
}

pub fn path(number: i64) -> Path {
    format!("t/{number:02}.parquet").into()
}

pub fn file(width: i64, rows: Range<i64>) -> Vec<u8> {
    encode(&wide(width, rows), layout(100, 100))
}

/// Lets every other task of a single-threaded runtime run for many turns.
pub async fn pause(turns: usize) {
    for _ in 0..turns {
        tokio::task::yield_now().await;
    }
}

fn disguise(meta: ObjectMeta, (hide_etag, is_weak): (bool, bool)) -> ObjectMeta {
    let e_tag = if hide_etag {
        None
    } else if is_weak {
        Some("W/\"same\"".into())
    } else {
        meta.e_tag
    };
    ObjectMeta { last_modified: Default::default(), e_tag, ..meta }
}

impl fmt::Debug for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Bucket")
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Bucket")
    }
}

#[async_trait]
impl ObjectStore for Bucket {
    async fn get_opts(&self, path: &Path, mut options: GetOptions) -> Result<GetResult> {
        assert_eq!(options.version, None, "asking for a version needs a permission of its own");
        self.most_in_flight.fetch_max(self.in_flight.fetch_add(1, SeqCst) + 1, SeqCst);
        pause(20).await;
        self.in_flight.fetch_sub(1, SeqCst);
        let ambush = self.ambush.lock().unwrap().take_if(|(target, _)| target == path);
        if let Some((_, bytes)) = ambush {
            self.put(path, bytes.into()).await?;
        }
        options.if_match.take_if(|_| self.ignores_conditions.load(SeqCst));
        if self.refuses_reads.load(SeqCst) {
            return Err(object_store::Error::PermissionDenied {
                path: path.to_string(),
                source: "no keys".into(),
            });
        }
        let is_head = options.head;
        let mut result = self.objects.get_opts(path, options).await?;
        if !is_head {
            self.gets.lock().unwrap().push((path.to_string(), result.range.clone()));
        }
        result.meta = disguise(
            result.meta,
            (self.hides_etags.load(SeqCst), self.has_weak_etags.load(SeqCst)),
        );
        Ok(result)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let etags = (self.hides_etags.load(SeqCst), self.has_weak_etags.load(SeqCst));
        let is_versioned = self.is_versioned.load(SeqCst);
        let listed = move |meta: ObjectMeta| {
            let version = is_versioned.then(|| format!("v{:?}", meta.e_tag));
            disguise(ObjectMeta { version, ..meta }, etags)
        };
        self.objects.list(prefix).map_ok(listed).boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.objects.list_with_delimiter(prefix).await
    }

    async fn put_opts(&self, path: &Path, bytes: PutPayload, how: PutOptions) -> Result<PutResult> {
        self.objects.put_opts(path, bytes, how).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.objects.put_multipart_opts(path, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.objects.delete_stream(paths)
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.objects.copy_opts(from, to, options).await
    }
}
