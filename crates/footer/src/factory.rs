//! The `ParquetFileReaderFactory` that serves metadata from a [`FooterCache`].

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::ParquetFileReaderFactory;
use datafusion::datasource::physical_plan::parquet::DefaultParquetFileReaderFactory;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricCategory};
use datafusion_fastscan_common::AccessTree;
use datafusion_fastscan_common::metrics::{count_fallback, summary_metric};
use datafusion_fastscan_common::upstream::debug_text::PROVISIONAL_FACTORY;
use futures::FutureExt;
use futures::future::BoxFuture;
use object_store::{ObjectMeta, ObjectStore};

use crate::cache::FooterCache;
use crate::damage::{describe_damage, first_damaged_page};
use crate::footer::Footer;
use crate::foreign::judged;
use crate::identity::FileId;
use crate::metrics::FooterMetrics;
use crate::narrowing::Narrowing;
use crate::store::FileStore;

/// A `ParquetFileReaderFactory` that caches footers, and that withholds the statistics on
/// which DataFusion would prune wrongly.
///
/// It decodes all columns unless [`Self::with_columns`] names fewer. Reads fail if the file is
/// no longer the version that its metadata came from, or if a page fails its checksum. The
/// metadata of an encrypted file is neither narrowed nor cached.
#[derive(Clone)]
pub struct CachingReaderFactory {
    store: Arc<FileStore>,
    cache: Arc<FooterCache>,
    columns: Arc<AccessTree>,
    scan: Option<Arc<Narrowing>>,
    provisional: bool,
}

impl fmt::Debug for CachingReaderFactory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = if self.provisional { PROVISIONAL_FACTORY } else { "CachingReaderFactory" };
        f.debug_struct(name).field("store", self.store.inner()).field("cache", &self.cache).finish()
    }
}

impl CachingReaderFactory {
    /// A factory for the files in `store`.
    pub fn new(store: Arc<dyn ObjectStore>, cache: Arc<FooterCache>) -> Self {
        Self { provisional: false, ..Self::provisional(FileStore::new(store), cache) }
    }

    /// A factory that keeps a scan sound until the scan rule gives it a narrower one.
    #[doc(hidden)]
    pub fn provisional(store: Arc<FileStore>, cache: Arc<FooterCache>) -> Self {
        let columns = Arc::new(AccessTree::everything());
        Self { store, cache, columns, scan: None, provisional: true }
    }

    pub(crate) fn for_scan(
        store: Arc<FileStore>,
        cache: Arc<FooterCache>,
        scan: Narrowing,
    ) -> Self {
        Self { scan: Some(Arc::new(scan)), ..Self::provisional(store, cache) }
    }

    /// Decodes only `columns`. To a reader the file then has no others, so a scan that needs
    /// one more reads it as NULL.
    #[must_use]
    pub fn with_columns(mut self, columns: AccessTree) -> Self {
        self.columns = Arc::new(columns);
        self
    }

    /// The built metadata of `file`, for the parquet crate's `new_with_metadata` builders.
    ///
    /// `schema`, if given, is applied as by `ArrowReaderOptions::with_schema`, and describes
    /// the columns that this factory decodes. Each variant is built once and then shared.
    pub async fn arrow_reader_metadata(
        &self,
        file: &ObjectMeta,
        schema: Option<&SchemaRef>,
    ) -> Result<ArrowReaderMetadata> {
        let id = self.store.identify(file).await?;
        let encrypted = || self.store.error(&file.location, "is encrypted, so it is not cached");
        let footer = Footer::open(&self.cache, &self.store, &id).await?.ok_or_else(encrypted)?;
        footer.reader_metadata(&self.columns, schema).await
    }
}

impl ParquetFileReaderFactory for CachingReaderFactory {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        size_hint: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        let bytes = summary_metric(metrics).with_category(MetricCategory::Bytes);
        Ok(Box::new(Reader {
            factory: self.clone(),
            id: None,
            may_cache_bytes: false,
            bytes_scanned: bytes.counter("bytes_scanned", partition),
            metrics: metrics.clone(),
            file,
            partition,
            size_hint,
        }))
    }
}

struct Reader {
    factory: CachingReaderFactory,
    file: PartitionedFile,
    id: Option<Arc<FileId>>,
    /// Only its footer says that a file is not encrypted.
    may_cache_bytes: bool,
    partition: usize,
    size_hint: Option<usize>,
    metrics: ExecutionPlanMetricsSet,
    bytes_scanned: Count,
}

impl Reader {
    async fn id(&mut self) -> Result<Arc<FileId>> {
        if let Some(id) = &self.id {
            return Ok(Arc::clone(id));
        }
        let id = self.factory.store.identify_planned(&self.file).await?;
        Ok(Arc::clone(self.id.insert(id)))
    }

    async fn read(&mut self, ranges: &[Range<u64>]) -> ParquetResult<Vec<Bytes>> {
        let id = self.id().await.map_err(external)?;
        let CachingReaderFactory { store, cache, .. } = &self.factory;
        let footer = match self.may_cache_bytes && !store.is_local() {
            true => Footer::open(cache, store, &id).await.map_err(external)?,
            false => None,
        };
        let parts = match footer {
            Some(footer) => footer.read(ranges).await,
            None => store.read(&id, ranges).await,
        };
        let parts = parts.map_err(external)?;
        self.bytes_scanned.add(parts.iter().map(Bytes::len).sum());
        if let Some(page) = first_damaged_page(ranges, &parts) {
            let cause = describe_damage(self.metadata(None).await.ok().as_deref(), page);
            return Err(external(self.factory.store.error(self.file.path(), cause)));
        }
        Ok(parts)
    }

    async fn metadata(
        &mut self,
        options: Option<&ArrowReaderOptions>,
    ) -> Result<Arc<ParquetMetaData>> {
        let id = self.id().await?;
        let CachingReaderFactory { store, cache, columns, scan, .. } = &self.factory;
        let Some(footer) = Footer::open(cache, store, &id).await? else {
            count_fallback(&self.metrics, self.partition, "encrypted");
            let stock = DefaultParquetFileReaderFactory::new(Arc::clone(store.inner()));
            let mut reader = stock.create_reader(
                self.partition,
                self.file.clone(),
                self.size_hint,
                &self.metrics,
            )?;
            return Ok(judged(reader.get_metadata(options).await?)?);
        };
        let (layout, metadata) = match scan {
            Some(scan) => {
                // A schema that comes with the file describes all of its columns.
                let (layout, uses) = scan.for_file(&footer, self.file.arrow_schema.is_some());
                let metadata = footer.opener_metadata(&layout, &uses).await?;
                (layout, metadata)
            }
            None => {
                let built = footer.reader_metadata(columns, None).await?;
                (footer.narrow(columns), Arc::clone(built.metadata()))
            }
        };
        self.may_cache_bytes = true;
        FooterMetrics::new(&self.metrics, self.partition).record(&footer, &layout);
        Ok(metadata)
    }
}

fn external(error: DataFusionError) -> ParquetError {
    ParquetError::External(Box::new(error))
}

impl AsyncFileReader for Reader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        async move { Ok(self.read(&[range]).await?.remove(0)) }.boxed()
    }

    fn get_byte_ranges(
        &mut self,
        ranges: Vec<Range<u64>>,
    ) -> BoxFuture<'_, ParquetResult<Vec<Bytes>>> {
        async move { self.read(&ranges).await }.boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        async move { self.metadata(options).await.map_err(external) }.boxed()
    }
}
