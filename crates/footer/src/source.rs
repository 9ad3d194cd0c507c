//! A `ParquetSource` that reads its metadata through the cache.
//!
//! A physical rule sees no object store, so the source is wrapped and gets its reader factory
//! when the scan starts.

mod read_ahead;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::{ParquetAccessPlan, ParquetRowSelection};
use datafusion::datasource::physical_plan::{
    FileOpener, FileScanConfig, FileSource, ParquetSource,
};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_plan::DisplayFormatType;
use datafusion::physical_plan::filter_pushdown::FilterPushdownPropagation;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_datasource::morsel::{MorselPlanner, Morselizer};
use datafusion_fastscan_common::metrics::{count_fallback, summary_metric};
use datafusion_fastscan_common::morsel::after;
use datafusion_fastscan_common::upstream::debug_text::{is_plain_factory, reads_another_store};
use object_store::ObjectStore;
use object_store::path::Path;
use parking_lot::Mutex;

use self::read_ahead::ReadAhead;
use crate::cache::FooterCache;
use crate::identity::FileId;
use crate::shipped::ShippedVersions;
use crate::stock::StockOpener;
use crate::store::FileStore;

/// A `ParquetSource` whose metadata is cached and narrowed.
#[derive(Debug, Clone)]
pub struct NarrowedSource {
    inner: ParquetSource,
    cache: Arc<FooterCache>,
    /// Why the metadata cannot come from the cache, if it cannot.
    uncached: Option<&'static str>,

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
            let factory = source.parquet_file_reader_factory();
            factory
                .is_some_and(|it| !is_plain_factory(it.as_ref()))
                .then_some("custom_reader_factory")
        };
        if let Some(reason) = uncached {
            count_fallback(source.metrics(), 0, reason);
        }
        let (split_files, shipped) = (Arc::default(), Arc::new(ShippedVersions::of(&source)));
        let (inner, cache) = (source, Arc::clone(cache));
        Self { inner, cache, uncached, batch_size: None, split_files, shipped }
    }

    /// Whether its metadata comes from the cache. With keys or a reader factory of the user's own
    /// it does not, and only DataFusion's opener reads it.
    pub fn is_cached(&self) -> bool {
        self.uncached.is_none()
    }

    /// DataFusion's source, which holds the scan's projection, filter and options.
    pub fn stock(&self) -> &ParquetSource {
        &self.inner
    }

    /// This source, around another `stock` one.
    #[must_use]
    pub fn with_stock(&self, stock: ParquetSource) -> Self {
        Self { inner: stock, ..self.clone() }
    }

    /// This source, yielding batches of at most `rows` rows.
    #[must_use]
    pub fn in_batches_of(&self, rows: usize) -> Self {
        Self { batch_size: Some(rows), ..self.clone() }
    }

    /// The cache that serves it.
    pub fn cache(&self) -> &Arc<FooterCache> {
        &self.cache
    }

    /// Starts one partition of `scan`. `choose` is offered DataFusion's opener, and returns the one
    /// to use. If the metadata is cached, each file that it gets has a [`FileId`] extension.
    pub fn start(
        &self,
        store: Arc<dyn ObjectStore>,
        scan: &FileScanConfig,
        partition: usize,
        choose: impl FnOnce(StockOpener) -> Result<Arc<dyn Morselizer>>,
    ) -> Result<Box<dyn Morselizer>> {
        let unset = || internal_datafusion_err!("a scan started before its batch size was set");
        let factory = self.inner.parquet_file_reader_factory();
        let is_elsewhere = factory.is_some_and(|it| reads_another_store(it.as_ref(), &store));
        if is_elsewhere {
            count_fallback(self.metrics(), partition, "factory_reads_another_store");
        }
        let (files, is_cached) = (FileStore::new(store), self.is_cached() && !is_elsewhere);
        let opener = choose(StockOpener {
            source: self.inner.clone(),
            store: Arc::clone(&files),
            cache: is_cached.then(|| Arc::clone(&self.cache)),
            user_adapter: scan.expr_adapter_factory.clone(),
            limit: scan.limit,
            // DataFusion's pruning by a limit would count, and return, rows that are not selected.
            preserve_order: scan.preserve_order || (scan.limit.is_some() && selects_rows(scan)),
            batch_size: self.batch_size.ok_or_else(unset)?,
            partition,
            built: OnceLock::new(),
        })?;
        let (split_files, shipped) = (Arc::clone(&self.split_files), Arc::clone(&self.shipped));
        let is_local = files.is_local();
        let opener = Identifier { opener, files: is_cached.then_some(files), split_files, shipped };
        if is_local || !is_cached {
            return Ok(Box::new(opener));
        }
        let own = scan.file_groups.get(partition).map_or(&[][..], |group| group.files());
        let head_starts = summary_metric(self.metrics()).counter("files_read_ahead", partition);
        Ok(Box::new(ReadAhead::new(Arc::new(opener), own, head_starts)))
    }

    /// Readies `files`, which partitions will take in this order, for being read ahead.
    pub fn line_up(files: &mut [PartitionedFile]) {
        read_ahead::line_up(files);
    }

    fn rewrap(&self, inner: Arc<dyn FileSource>) -> Arc<dyn FileSource> {
        match inner.downcast_ref::<ParquetSource>() {
            Some(inner) => Arc::new(self.with_stock(inner.clone())),
            None => inner,
        }
    }
}

fn selects_rows(scan: &FileScanConfig) -> bool {
    let mut files = scan.file_groups.iter().flat_map(|group| group.iter());
    files.any(|file| {
        file.extension::<ParquetRowSelection>().is_some()
            || file.extension::<ParquetAccessPlan>().is_some()
    })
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
        if scan.expr_adapter_factory.is_some() && self.is_cached() {
            count_fallback(self.metrics(), partition, "custom_adapter");
        }
        self.start(store, scan, partition, |stock| Ok(Arc::new(stock)))
    }

    fn table_schema(&self) -> &TableSchema {
        self.inner.table_schema()
    }

    fn with_batch_size(&self, batch_size: usize) -> Arc<dyn FileSource> {
        Arc::new(self.in_batches_of(batch_size))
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
        self.inner.fmt_extra(format, f)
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

    fn reorder_files(&self, files: Vec<PartitionedFile>) -> Vec<PartitionedFile> {
        let mut files = self.inner.reorder_files(files);
        Self::line_up(&mut files);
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
    /// `None` if a reader factory of the user's own, or keys, are needed to read them.
    files: Option<Arc<FileStore>>,
    split_files: Arc<Mutex<HashMap<Path, Arc<FileId>>>>,
    shipped: Arc<ShippedVersions>,
}

impl Morselizer for Identifier {
    fn plan_file(&self, mut file: PartitionedFile) -> Result<Box<dyn MorselPlanner>> {
        let (Some(files), None) = (self.files.clone(), file.extension::<FileId>()) else {
            return self.opener.plan_file(file);
        };
        // Nobody has judged these, and the opener would turn a column with equal bounds into a
        // constant. Row groups are still pruned.
        file.statistics = None;
        let this = self.clone();
        Ok(after(async move {
            let mut id = this.shipped.identify(&files, &file).await?;
            if file.range.is_some() {
                id = Arc::clone(this.split_files.lock().entry(file.path().clone()).or_insert(id));
            }
            file.extensions.insert_arc(id);
            this.opener.plan_file(file)
        }))
    }
}
