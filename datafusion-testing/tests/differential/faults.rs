//! One request goes wrong, each in turn: the query is right or says why not, and the next is right.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StructArray};
use datafusion::arrow::compute::concat_batches;
use datafusion::prelude::SessionContext;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::local::LocalFileSystem;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload,
    ObjectMeta, ObjectStore, ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload,
    PutResult, Result,
};
use tempfile::TempDir;

use crate::support::{
    Counts, Plugins, Run, create_statement, encode, layout, oracle, partitions, run,
};

/// It needs footers, statistics, bloom filters, page indexes, and two rounds of pages.
const QUERY: &str = "SELECT id, s['b'] FROM t WHERE id IN (3, 35, 36, 70) AND s['a'] > 0";
const CAUSE: &str = "the test broke this request";

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fault {
    Error,
    /// Half of the answer, then an error.
    BrokenBody,
    /// Half of the bytes, then a clean end.
    ShortRead,
    /// Later requests overtake this one.
    Delay,
}

struct FaultyStore {
    inner: Arc<dyn ObjectStore>,
    fault: Fault,
    faulty_request: usize,
    requests: AtomicUsize,
}

impl FaultyStore {
    fn next_fault(&self) -> Option<Fault> {
        (self.requests.fetch_add(1, Ordering::SeqCst) == self.faulty_request).then_some(self.fault)
    }
}

fn broken() -> Error {
    Error::Generic { store: "faulty", source: CAUSE.into() }
}

async fn start(fault: Option<Fault>) -> Result<()> {
    if fault == Some(Fault::Delay) {
        tokio::time::sleep(Duration::from_millis(30)).await;
    }
    if fault == Some(Fault::Error) { Err(broken()) } else { Ok(()) }
}

// It prints as the store that it wraps, so that local files are read as local files are.
impl fmt::Debug for FaultyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.inner, f)
    }
}

impl fmt::Display for FaultyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.inner, f)
    }
}

#[async_trait]
impl ObjectStore for FaultyStore {
    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let fault = self.next_fault();
        start(fault).await?;
        let result = self.inner.get_opts(path, options).await?;
        if !matches!(fault, Some(Fault::BrokenBody | Fault::ShortRead)) {
            return Ok(result);
        }
        let (meta, range) = (result.meta.clone(), result.range.clone());
        let bytes = result.bytes().await?;
        let ending = (fault == Some(Fault::BrokenBody)).then(|| Err(broken()));
        let body = [Ok(bytes.slice(..bytes.len() / 2))].into_iter().chain(ending);
        let payload = GetResultPayload::Stream(stream::iter(body).boxed());
        Ok(GetResult { payload, meta, range, attributes: Default::default() })
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let fault = self.next_fault();
        start(fault).await?;
        let mut parts = self.inner.get_ranges(path, ranges).await?;
        match (fault, parts.last_mut()) {
            (Some(Fault::BrokenBody), _) => return Err(broken()),
            (Some(Fault::ShortRead), Some(last)) => last.truncate(last.len() / 2),
            _ => {}
        }
        Ok(parts)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (fault, listing) = (self.next_fault(), self.inner.list(prefix));
        let listing = match fault {
            // Nothing can tell a listing that ends early from a complete one.
            Some(Fault::BrokenBody) => listing.take(1).chain(stream::iter([Err(broken())])).boxed(),
            _ => listing,
        };
        stream::once(async move { start(fault).await.map(|()| listing) }).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        start(self.next_fault()).await?;
        self.inner.list_with_delimiter(prefix).await
    }

    async fn put_opts(&self, path: &Path, data: PutPayload, opts: PutOptions) -> Result<PutResult> {
        self.inner.put_opts(path, data, opts).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.inner.put_multipart_opts(path, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.inner.delete_stream(paths)
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, options).await
    }
}

/// Wide enough that the metadata of its chunks is read apart from the footer's first read.
fn rows(file: i64) -> RecordBatch {
    let column = |factor: i64| -> ArrayRef {
        Arc::new(Int64Array::from_iter_values((file * 64..file * 64 + 64).map(|id| id * factor)))
    };
    let fields = StructArray::try_from(vec![("a", column(2)), ("b", column(3))]).unwrap();
    let others = (0..40).map(|n| (format!("c{n}"), column(n)));
    let used = [("id".to_owned(), column(1)), ("s".to_owned(), Arc::new(fields) as _)];
    RecordBatch::try_from_iter(used.into_iter().chain(others)).unwrap()
}

/// Creates the table unless it exists, and queries it.
async fn attempt(context: &SessionContext, url: &str) -> datafusion::common::Result<Run> {
    if !context.table_exist("t")? {
        context.sql(&create_statement(url)).await?;
    }
    run(context, QUERY).await
}

async fn break_each_request(plugins: Plugins, files: Arc<dyn ObjectStore>, url: &str) {
    let parsed: url::Url = url.parse().unwrap();
    let batches = [rows(0), rows(1)];
    for (number, rows) in batches.iter().enumerate() {
        let settings = layout(32, 8).set_bloom_filter_enabled(true).set_bloom_filter_max_ndv(32);
        let path = format!("{}{number}.parquet", parsed.path()).into();
        files.put(&path, encode(rows, settings).into()).await.unwrap();
    }
    let memory = oracle(concat_batches(&batches[0].schema(), &batches).unwrap());
    let expected = run(&memory, QUERY).await.unwrap().sorted();
    let mut counts = Counts::default();
    for fault in [Fault::Error, Fault::BrokenBody, Fault::ShortRead, Fault::Delay] {
        for faulty_request in 0.. {
            let (inner, requests) = (Arc::clone(&files), AtomicUsize::new(0));
            let store = Arc::new(FaultyStore { inner, fault, faulty_request, requests });
            let context = plugins.session(partitions(2));
            context.register_object_store(&parsed, Arc::clone(&store) as _);
            context.sql("SET fastscan.row_filter = always").await.unwrap();

            let case = format!("{fault:?} at request {faulty_request}");
            let first = attempt(&context, url).await;
            let was_reached = store.requests.load(Ordering::SeqCst) > faulty_request;
            match first {
                Ok(first) => assert_eq!(first.sorted(), expected, "{case}"),
                Err(error) => {
                    let text = error.to_string();
                    let is_clear = match fault {
                        Fault::Error | Fault::BrokenBody => text.contains(CAUSE),
                        Fault::ShortRead => text.contains(".parquet") && text.contains("returned"),
                        Fault::Delay => false,
                    };
                    assert!(was_reached && is_clear, "{case}: {text}");
                    counts.add("clear errors", 1);
                }
            }
            if !was_reached {
                break;
            }
            let next = attempt(&context, url).await.unwrap_or_else(|e| panic!("after {case}: {e}"));
            assert_eq!(next.sorted(), expected, "after {case}");
            counts.merge(&next.metrics());
            counts.add("faults", 1);
        }
    }
    counts.require(&["faults", "clear errors", "page_index_rows_pruned", "leaves_decoded"]);
}

#[tokio::test]
async fn a_remote_store_fails() {
    break_each_request(Plugins::All, Arc::new(InMemory::new()), "memory://bucket/table/").await;
}

#[tokio::test]
async fn a_remote_store_fails_under_the_stock_opener() {
    break_each_request(Plugins::Footer, Arc::new(InMemory::new()), "memory://bucket/table/").await;
}

#[tokio::test]
async fn a_local_store_fails() {
    let folder = TempDir::new().unwrap();
    let url = url::Url::from_directory_path(folder.path()).unwrap();
    break_each_request(Plugins::All, Arc::new(LocalFileSystem::new()), url.as_str()).await;
}
