//! A `ParquetSource` that reads its metadata through the cache.
//!
//! A physical rule sees no object store, so the source is wrapped and gets its reader factory
//! when the scan starts.

mod read_ahead;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::DefaultParquetFileReaderFactory;
use datafusion::datasource::physical_plan::{
    FileOpener, FileScanConfig, FileSource, ParquetSource,
};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_plan::DisplayFormatType;
use datafusion::physical_plan::filter_pushdown::FilterPushdownPropagation;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_datasource::morsel::{MorselPlan, MorselPlanner, Morselizer};
use object_store::ObjectStore;
use object_store::path::Path;
use parking_lot::Mutex;

use self::read_ahead::ReadAhead;
use crate::cache::FooterCache;
use crate::factory::{CachingReaderFactory, PROVISIONAL_FACTORY};
use crate::identity::FileId;
use crate::metrics::{count_fallback, summary_metric};
use crate::narrowing::Narrowing;
use crate::notes::{get_note, put_note};
use crate::shipped::ShippedVersions;
use crate::stock::StockOpener;
use crate::store::{FileStore, debug_prefix};

/// The factories that only read from a store, and so can be replaced.
const PLAIN_FACTORIES: [&str; 3] =
    ["DefaultParquetFileReaderFactory", FORMATS_FACTORY, PROVISIONAL_FACTORY];
const FORMATS_FACTORY: &str = "CachedParquetFileReaderFactory";
/// How much of two stores' debug forms must agree for them to count as one store.
const STORE_FINGERPRINT: usize = 1024;

/// One partition of a scan, about to start.
pub struct ScanStart<'a> {
    /// The stock source.
    pub source: &'a ParquetSource,
    /// The scan.
    pub scan: &'a FileScanConfig,
    /// The partition.
    pub partition: usize,
    /// The most rows in a batch.
    pub batch_size: usize,
    /// The scan's store.
    pub store: &'a Arc<FileStore>,
    /// The footer cache.
    pub cache: &'a Arc<FooterCache>,
    /// DataFusion's opener, over narrowed metadata.
    pub stock: Arc<dyn Morselizer>,
}

/// A replacement for DataFusion's opener. Each file that it gets has a [`FileId`] extension.
pub trait ScanOpener: fmt::Debug + Send + Sync {
    /// The opener for one partition.
    fn start(&self, start: ScanStart<'_>) -> Result<Arc<dyn Morselizer>>;

    /// Orders the files that the partitions share, and returns whether it did.
    fn reorder_files(&self, files: &mut [PartitionedFile]) -> bool;

    /// Adds to the scan's line in `EXPLAIN`.
    fn describe(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result;
}

/// A `ParquetSource` whose metadata is cached and narrowed.
#[derive(Debug, Clone)]
pub struct NarrowedSource {
    inner: ParquetSource,
    cache: Arc<FooterCache>,
    /// Why the metadata cannot come from the cache, if it cannot.
    uncached: Option<&'static str>,
    opener: Option<Arc<dyn ScanOpener>>,
    batch_size: Option<usize>,
    /// The versions of files that are split into ranges, so that all ranges read the same one.
    split_files: Arc<Mutex<HashMap<Path, Arc<FileId>>>>,
    shipped: Arc<ShippedVersions>,
}

impl NarrowedSource {
    /// `source`, reading its metadata through `cache`.
    pub fn wrap(source: ParquetSource, cache: &Arc<FooterCache>) -> Self {
        let crypto = &source.table_parquet_options().crypto;
        let uncached = if crypto.file_decryption.is_some() || crypto.factory_id.is_some() {
            Some("encrypted")
        } else {
            factory_store(&source, 0).is_err().then_some("custom_reader_factory")
        };
        if let Some(reason) = uncached {
            count_fallback(source.metrics(), 0, reason);
        }
        let (split_files, shipped) = (Arc::default(), Arc::new(ShippedVersions::of(&source)));
        let (inner, cache) = (source, Arc::clone(cache));
        Self { inner, cache, uncached, opener: None, batch_size: None, split_files, shipped }
    }

    /// Whether its metadata comes from the cache. With keys or a reader factory of the user's own
    /// it does not, and only DataFusion's opener reads it.
    pub fn is_cached(&self) -> bool {
        self.uncached.is_none()
    }

    /// This source, read by `opener`.
    #[must_use]
    pub fn with_opener(&self, opener: Arc<dyn ScanOpener>) -> Self {
        Self { opener: Some(opener), ..self.clone() }
    }

    pub(crate) fn rewrap(&self, inner: Arc<dyn FileSource>) -> Arc<dyn FileSource> {
        match inner.downcast_ref::<ParquetSource>() {
            Some(inner) => Arc::new(Self { inner: inner.clone(), ..self.clone() }),
            None => inner,
        }
    }
}

fn stock_source(source: &dyn FileSource) -> Option<&ParquetSource> {
    source.downcast_ref().map(|ours: &NarrowedSource| &ours.inner).or_else(|| source.downcast_ref())
}

/// `source`, if it reads Parquet, with `notes` that survive serialisation.
pub fn with_notes(
    source: &dyn FileSource,
    notes: &[(&str, String)],
) -> Option<Arc<dyn FileSource>> {
    let stock = stock_source(source)?;
    let mut options = stock.table_parquet_options().clone();
    notes.iter().for_each(|(key, value)| put_note(&mut options, key, value));
    let noted = Arc::new(stock.clone().with_table_parquet_options(options));
    Some(match source.downcast_ref::<NarrowedSource>() {
        Some(narrowed) => narrowed.rewrap(noted),
        None => noted,
    })
}

/// The note that [`with_notes`] put at `key`.
pub fn note<'a>(source: &'a dyn FileSource, key: &str) -> Option<&'a str> {
    get_note(stock_source(source)?.table_parquet_options(), key)
}

/// Whether DataFusion's `ParquetFormat` planned the scan, as it does for a `ListingTable`.
pub(crate) fn is_from_parquet_format(source: &ParquetSource) -> bool {
    let factory = source.parquet_file_reader_factory();
    factory.is_some_and(|factory| debug_prefix(factory, FORMATS_FACTORY.len()) == FORMATS_FACTORY)
}

/// The first `length` bytes of the debug form of the store that the source's factory reads,
/// or `Err` if the factory is a user's own. The trait offers no downcast.
fn factory_store(source: &ParquetSource, length: usize) -> Result<Option<String>, ()> {
    let Some(factory) = source.parquet_file_reader_factory() else {
        return Ok(None);
    };
    let printed = debug_prefix(factory, length + 64);
    let (name, store) = printed.split_once(" { store: ").ok_or(())?;
    PLAIN_FACTORIES.contains(&name).then(|| Some(store.to_owned())).ok_or(())
}

impl FileSource for NarrowedSource {
    fn create_file_opener(
        &self,
        store: Arc<dyn ObjectStore>,
        scan: &FileScanConfig,
        partition: usize,
    ) -> Result<Arc<dyn FileOpener>> {
        self.inner.create_file_opener(store, scan, partition)
    }

    fn create_morselizer(
        &self,
        store: Arc<dyn ObjectStore>,
        scan: &FileScanConfig,
        partition: usize,
    ) -> Result<Box<dyn Morselizer>> {
        let unset = || internal_datafusion_err!("a scan started before its batch size was set");
        let (files, batch_size) =
            (FileStore::new(Arc::clone(&store)), self.batch_size.ok_or_else(unset)?);
        let stock_opener = |factory, is_foreign, narrowed| StockOpener {
            source: self.inner.clone(),
            store: Arc::clone(&files),
            factory,
            is_foreign,
            user_adapter: scan.expr_adapter_factory.clone(),
            narrowed,
            limit: scan.limit,
            preserve_order: scan.preserve_order,
            batch_size,
            partition,
        };
        let factory_reads = factory_store(&self.inner, STORE_FINGERPRINT).ok().flatten();
        let reads_another_store = factory_reads
            .is_some_and(|own| !own.starts_with(&debug_prefix(&store, STORE_FINGERPRINT)));
        if reads_another_store {
            count_fallback(self.metrics(), partition, "factory_reads_another_store");
        }
        if reads_another_store || !self.is_cached() {
            let own = self.inner.parquet_file_reader_factory().cloned();
            let factory =
                own.unwrap_or_else(|| Arc::new(DefaultParquetFileReaderFactory::new(store)));
            return stock_opener(factory, true, None).build();
        }
        let narrowing = Narrowing::new(&self.inner, scan);
        let narrowed = narrowing.table();
        let factory =
            CachingReaderFactory::for_scan(Arc::clone(&files), Arc::clone(&self.cache), narrowing);
        let stock = stock_opener(Arc::new(factory), false, narrowed).build()?.into();
        let opener = match &self.opener {
            Some(opener) => opener.start(ScanStart {
                source: &self.inner,
                scan,
                partition,
                batch_size,
                store: &files,
                cache: &self.cache,
                stock,
            })?,
            None => {
                if scan.expr_adapter_factory.is_some() {
                    count_fallback(self.metrics(), partition, "custom_adapter");
                }
                stock
            }
        };
        let (split_files, shipped) = (Arc::clone(&self.split_files), Arc::clone(&self.shipped));
        let opener = Identifier { opener, files, split_files, shipped };
        if opener.files.is_local() {
            return Ok(Box::new(opener));
        }
        let own = scan.file_groups.get(partition).map_or(&[][..], |group| group.files());
        let head_starts = summary_metric(self.metrics()).counter("files_read_ahead", partition);
        Ok(Box::new(ReadAhead::new(Arc::new(opener), own, head_starts)))
    }

    fn table_schema(&self) -> &TableSchema {
        self.inner.table_schema()
    }

    fn with_batch_size(&self, batch_size: usize) -> Arc<dyn FileSource> {
        Arc::new(Self { batch_size: Some(batch_size), ..self.clone() })
    }

    fn filter(&self) -> Option<Arc<dyn PhysicalExpr>> {
        self.inner.filter()
    }

    fn projection(&self) -> Option<&ProjectionExprs> {
        self.inner.projection()
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        self.inner.metrics()
    }

    fn file_type(&self) -> &str {
        self.inner.file_type()
    }

    fn fmt_extra(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt_extra(format, f)?;
        match &self.opener {
            Some(opener) if format != DisplayFormatType::TreeRender => opener.describe(f),
            _ => Ok(()),
        }
    }

    fn try_pushdown_filters(
        &self,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        config: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn FileSource>>> {
        let mut result = self.inner.try_pushdown_filters(filters, config)?;
        result.updated_node = result.updated_node.map(|inner| self.rewrap(inner));
        Ok(result)
    }

    fn try_pushdown_projection(
        &self,
        projection: &ProjectionExprs,
    ) -> Result<Option<Arc<dyn FileSource>>> {
        Ok(self.inner.try_pushdown_projection(projection)?.map(|inner| self.rewrap(inner)))
    }

    fn reorder_files(&self, mut files: Vec<PartitionedFile>) -> Vec<PartitionedFile> {
        if !self.opener.as_ref().is_some_and(|opener| opener.reorder_files(&mut files)) {
            files = self.inner.reorder_files(files);
        }
        read_ahead::line_up(&mut files);
        files
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.inner.apply_expressions(visit)
    }

    #[cfg(feature = "proto")]
    fn try_to_proto(
        &self,
        scan: &FileScanConfig,
        context: &datafusion_physical_plan::proto::ExecutionPlanEncodeCtx<'_>,
    ) -> Result<Option<datafusion_proto_models::protobuf::PhysicalPlanNode>> {
        ShippedVersions::attach(&self.inner, scan).try_to_proto(scan, context)
    }
}

/// Settles the version of each file that another provider listed.
#[derive(Debug, Clone)]
struct Identifier {
    opener: Arc<dyn Morselizer>,
    files: Arc<FileStore>,
    split_files: Arc<Mutex<HashMap<Path, Arc<FileId>>>>,
    shipped: Arc<ShippedVersions>,
}

impl Morselizer for Identifier {
    fn plan_file(&self, mut file: PartitionedFile) -> Result<Box<dyn MorselPlanner>> {
        if file.extension::<FileId>().is_some() {
            return self.opener.plan_file(file);
        }
        // Nobody has judged these, and the opener would turn a column with equal bounds into a
        // constant. Row groups are still pruned.
        file.statistics = None;
        let this = self.clone();
        Ok(after(async move {
            let mut id = this.shipped.identify(&this.files, &file).await?;
            if file.range.is_some() {
                id = Arc::clone(this.split_files.lock().entry(file.path().clone()).or_insert(id));
            }
            file.extensions.insert_arc(id);
            this.opener.plan_file(file)
        }))
    }
}

/// A planner whose one step is `plan`.
pub fn planned(plan: Option<MorselPlan>) -> Box<dyn MorselPlanner> {
    struct Planned(Option<MorselPlan>);
    impl fmt::Debug for Planned {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("Planned")
        }
    }
    impl MorselPlanner for Planned {
        fn plan(self: Box<Self>) -> Result<Option<MorselPlan>> {
            Ok(self.0)
        }
    }
    Box::new(Planned(plan))
}

/// A planner that waits for `next`, and goes on as the planner that it yields.
pub fn after(
    next: impl Future<Output = Result<Box<dyn MorselPlanner>>> + Send + 'static,
) -> Box<dyn MorselPlanner> {
    planned(Some(MorselPlan::new().with_pending_planner(next)))
}
