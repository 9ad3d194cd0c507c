//! The `FileSource` whose files our opener reads.

use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, OnceLock};

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, internal_datafusion_err, internal_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileOpener, FileScanConfig, FileSource, ParquetSource,
};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool};
use datafusion::physical_expr::expressions::{DynamicFilterPhysicalExpr, LambdaExpr};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{
    PhysicalExpr, ScalarFunctionExpr, conjunction_opt, split_conjunction,
};
use datafusion::physical_plan::DisplayFormatType;
use datafusion::physical_plan::filter_pushdown::FilterPushdownPropagation;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_datasource::morsel::Morselizer;
use datafusion_fastscan_common::AccessTree;
use datafusion_fastscan_common::notes::table_types;
use datafusion_fastscan_common::pruning::FileBounds;
use datafusion_fastscan_footer::internal::source::{NarrowedSource, StockOpener};
use object_store::ObjectStore;

use super::owned_filter::OwnedFilter;
use crate::metrics::Metrics;
use crate::opener::{Opener, SharedScan};
use crate::prune::order::ReadOrder;
use crate::spec::{Locator, ScanSpec, Settings};

type Expr = Arc<dyn PhysicalExpr>;

/// One run of a scan.
#[derive(Debug)]
pub(super) struct Execution {
    pool: Arc<dyn MemoryPool>,
    shared: OnceLock<Arc<SharedScan>>,
}

/// A Parquet source that prunes, filters and decodes by itself.
#[derive(Debug, Clone)]
pub struct ScanSource {
    /// The source that reads whatever our opener cannot.
    pub(super) narrowed: NarrowedSource,
    pub(super) owned: Option<OwnedFilter>,
    /// The output, over the table's schema.
    projection: ProjectionExprs,
    /// The conjuncts of `owned`, over the table's schema.
    owned_conjuncts: Vec<Expr>,
    /// Conjuncts that the adapter may use to drop rows which an operator above would drop.
    pub(super) hints: Vec<Expr>,
    settings: Settings,
    pub(super) order: Option<ReadOrder>,
    pub(super) locator: Option<Arc<Locator>>,
    execution: Option<Arc<Execution>>,
}

impl ScanSource {
    /// Whether its strings may share a view for each dictionary code.
    pub(crate) fn may_give_codes(&self) -> bool {
        self.settings.uses_decoder
    }

    pub(super) fn new(narrowed: NarrowedSource, settings: Settings) -> Result<Self> {
        let projection = stock_projection(&narrowed)?.clone();
        let (owned, owned_conjuncts, hints, order, locator, execution) = Default::default();
        Ok(Self {
            narrowed,
            owned,
            projection,
            owned_conjuncts,
            hints,
            settings,
            order,
            locator,
            execution,
        })
    }

    /// This source, applying `filter` as well.
    pub(super) fn owning(&self, filter: OwnedFilter) -> Result<Self> {
        let stock = stock_projection(&self.narrowed)?;
        let predicate = stock.unproject_expr(&filter.predicate)?;
        Ok(Self {
            projection: stock.try_merge(&filter.projection)?,
            owned_conjuncts: split_conjunction(&predicate).into_iter().cloned().collect(),
            owned: Some(filter),
            ..self.clone()
        })
    }

    /// This source, for one run whose buffers count against `pool`.
    pub(super) fn executing(&self, pool: &Arc<dyn MemoryPool>) -> Self {
        self.narrowed.cache().fit(pool.as_ref());
        let execution = Execution { pool: Arc::clone(pool), shared: OnceLock::new() };
        Self { execution: Some(Arc::new(execution)), ..self.clone() }
    }

    /// A source that yields `projection`, and says where each row is in its last two columns.
    pub(super) fn locating(&self, projection: ProjectionExprs, locator: Arc<Locator>) -> Self {
        Self { projection, locator: Some(locator), ..self.clone() }
    }

    pub(super) fn with_stock(&self, stock: ParquetSource) -> Self {
        Self { narrowed: self.narrowed.with_stock(stock), ..self.clone() }
    }

    /// Why only DataFusion's opener can evaluate the expressions, if that is so.
    pub(super) fn needs_stock_opener(&self) -> Option<&'static str> {
        if !self.table_schema().virtual_columns().is_empty() {
            return Some("virtual_column");
        }
        self.projection.expr_iter().chain(self.filter()).find_map(|expr| needs_stock_opener(&expr))
    }

    /// The conjuncts that the scan must apply, and those that it may.
    pub(super) fn conjuncts(&self) -> [Vec<Expr>; 2] {
        let predicate = self.narrowed.filter();
        let pushed = predicate.iter().flat_map(split_conjunction).cloned();
        let were_accepted = self.narrowed.stock().table_parquet_options().global.pushdown_filters;
        let (mut required, mut optional): (Vec<_>, Vec<_>) = pushed
            .partition(|conjunct| were_accepted && !conjunct.is::<DynamicFilterPhysicalExpr>());
        // DataFusion has given the source a copy of most of the filter above it, to prune by.
        let owned: HashSet<_> = self.owned_conjuncts.iter().collect();
        optional.retain(|conjunct| !owned.contains(conjunct));
        required.extend(self.owned_conjuncts.iter().cloned());
        [required, optional]
    }

    fn spec(&self, scan: &FileScanConfig, batch_size: usize) -> Result<ScanSpec> {
        let (stock, [required, mut optional], predicate) =
            (self.narrowed.stock(), self.conjuncts(), self.filter());
        optional.extend(self.hints.iter().cloned());
        let mut access = AccessTree::default();
        predicate.iter().for_each(|predicate| access.insert_expr(predicate));
        let mut bounded = access.paths();
        let first_file = scan.file_groups.iter().find_map(|group| group.files().first());
        let of_table = first_file.and_then(|file| file.extension::<FileBounds>());
        bounded.extend(of_table.iter().flat_map(|it| it.columns.keys()).cloned());
        bounded.sort_unstable();
        bounded.dedup();
        self.projection.expr_iter().for_each(|expr| access.insert_expr(&expr));
        Ok(ScanSpec {
            table: self.table_schema().clone(),
            projection: self.projection.clone(),
            output_schema: Arc::new(
                self.projection.project_schema(self.table_schema().table_schema())?,
            ),
            user_adapter: scan.expr_adapter_factory.clone(),
            types: table_types(stock),
            options: stock.table_parquet_options().global.clone(),
            settings: self.settings.clone(),
            limit: scan.limit,
            order: self.order.clone(),
            locator: self.locator.clone(),
            required,
            optional,
            predicate,
            access,
            bounded,
            batch_size,
        })
    }

    fn shared(&self, scan: &FileScanConfig, batch_size: usize) -> Result<Arc<SharedScan>> {
        let known = self.execution.as_ref().map(|execution| &execution.shared);
        if let Some(shared) = known.and_then(OnceLock::get) {
            return Ok(Arc::clone(shared));
        }
        let shared = Arc::new(SharedScan::new(self.spec(scan, batch_size)?));
        Ok(known.map_or(Arc::clone(&shared), |known| Arc::clone(known.get_or_init(|| shared))))
    }

    /// What reads the files that our opener cannot, and gives the same rows.
    fn fallback(&self, stock: StockOpener) -> Result<Arc<dyn Morselizer>> {
        match (&self.locator, &self.owned) {
            (Some(locator), _) => Ok(Arc::clone(locator) as _),
            (None, Some(filter)) => {
                let input = stock_projection(&self.narrowed)?
                    .project_schema(self.table_schema().table_schema())?;
                filter.after(Arc::new(stock.without_limit()), &Arc::new(input))
            }
            (None, None) => Ok(Arc::new(stock)),
        }
    }

    fn around(&self, narrowed: &dyn FileSource) -> Result<Self> {
        let narrowed = narrowed.downcast_ref::<NarrowedSource>().cloned();
        let narrowed = narrowed
            .ok_or_else(|| internal_datafusion_err!("a Parquet source changed its type"))?;
        Ok(Self { narrowed, ..self.clone() })
    }
}

fn stock_projection(narrowed: &NarrowedSource) -> Result<&ProjectionExprs> {
    narrowed
        .projection()
        .ok_or_else(|| internal_datafusion_err!("a Parquet source has no projection"))
}

pub(super) fn needs_stock_opener(expr: &Expr) -> Option<&'static str> {
    let has = |test: fn(&dyn PhysicalExpr) -> bool| {
        expr.exists(|node| Ok(test(node.as_ref()))).unwrap_or(true)
    };
    // A lambda's variables are numbered after the columns of the schema it was planned for.
    if has(|node| node.is::<LambdaExpr>()) {
        return Some("lambda");
    }
    let names_file = |node: &dyn PhysicalExpr| {
        node.downcast_ref::<ScalarFunctionExpr>()
            .is_some_and(|call| call.name() == "input_file_name")
    };
    has(names_file).then_some("input_file_name")
}

/// The footer plug-in's source, if `source` is that or is ours around it.
pub fn narrowed_source(source: &dyn FileSource) -> Option<&NarrowedSource> {
    source.downcast_ref().map(|ours: &ScanSource| &ours.narrowed).or_else(|| source.downcast_ref())
}

/// `source`, with `change` made to the `ParquetSource` that it is or that it wraps.
pub fn with_stock_source(
    source: &dyn FileSource,
    change: impl FnOnce(ParquetSource) -> ParquetSource,
) -> Option<Arc<dyn FileSource>> {
    let Some(narrowed) = narrowed_source(source) else {
        return Some(Arc::new(change(source.downcast_ref::<ParquetSource>()?.clone())));
    };
    let stock = change(narrowed.stock().clone());
    Some(match source.downcast_ref::<ScanSource>() {
        Some(ours) => Arc::new(ours.with_stock(stock)),
        None => Arc::new(narrowed.with_stock(stock)),
    })
}

impl FileSource for ScanSource {
    fn create_file_opener(
        &self,
        _: Arc<dyn ObjectStore>,
        _: &FileScanConfig,
        _: usize,
    ) -> Result<Arc<dyn FileOpener>> {
        internal_err!("a Parquet scan opens its files through create_morselizer")
    }

    fn create_morselizer(
        &self,
        store: Arc<dyn ObjectStore>,
        scan: &FileScanConfig,
        partition: usize,
    ) -> Result<Box<dyn Morselizer>> {
        self.narrowed.start(store, scan, partition, |stock| {
            let (store, batch_size) = (stock.cached_store().cloned(), stock.batch_size());
            let (fallback, metrics) =
                (self.fallback(stock)?, Arc::new(Metrics::new(self.metrics(), partition)));
            let unsupported =
                self.needs_stock_opener().inspect(|reason| metrics.count_fallback(reason));
            let (Some(store), None) = (store, unsupported) else { return Ok(fallback) };
            let consumer = || MemoryConsumer::new(format!("ParquetScan[{partition}]"));
            let memory = self.execution.as_ref().map(|it| Arc::new(consumer().register(&it.pool)));
            let (scan, cache) = (self.shared(scan, batch_size)?, Arc::clone(self.narrowed.cache()));
            Ok(Arc::new(Opener { scan, metrics, store, cache, fallback, memory }))
        })
    }

    fn table_schema(&self) -> &TableSchema {
        self.narrowed.table_schema()
    }

    fn with_batch_size(&self, batch_size: usize) -> Arc<dyn FileSource> {
        Arc::new(Self { narrowed: self.narrowed.in_batches_of(batch_size), ..self.clone() })
    }

    fn filter(&self) -> Option<Expr> {
        match self.owned {
            Some(_) => conjunction_opt(self.conjuncts().concat()),
            None => self.narrowed.filter(),
        }
    }

    fn projection(&self) -> Option<&ProjectionExprs> {
        Some(&self.projection)
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        self.narrowed.metrics()
    }

    fn file_type(&self) -> &str {
        self.narrowed.file_type()
    }

    fn fmt_extra(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.narrowed.fmt_extra(format, f)?;
        let owned = conjunction_opt(self.owned_conjuncts.iter().cloned());
        if format == DisplayFormatType::TreeRender {
            let as_sql = datafusion::physical_expr_common::physical_expr::fmt_sql;
            return owned
                .iter()
                .try_for_each(|owned| writeln!(f, "filter={}", as_sql(owned.as_ref())));
        }
        owned.iter().try_for_each(|owned| write!(f, ", filter={owned}"))?;
        self.hints.iter().try_for_each(|hint| write!(f, ", hint={hint}"))?;
        write!(f, ", row_filter={}", self.settings.row_filter)?;
        self.order
            .iter()
            .try_for_each(|order| write!(f, ", read_first_by=[{} {}]", order.path, order.options))
    }

    fn try_pushdown_filters(
        &self,
        filters: Vec<Expr>,
        config: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn FileSource>>> {
        let mut result = self.narrowed.try_pushdown_filters(filters, config)?;
        if let Some(narrowed) = result.updated_node.take() {
            result.updated_node = Some(Arc::new(self.around(narrowed.as_ref())?));
        }
        Ok(result)
    }

    fn try_pushdown_projection(
        &self,
        projection: &ProjectionExprs,
    ) -> Result<Option<Arc<dyn FileSource>>> {
        if let Some(filter) = &self.owned {
            let projection = filter.projection.try_merge(projection)?;
            return Ok(Some(Arc::new(self.owning(OwnedFilter { projection, ..filter.clone() })?)));
        }
        let Some(narrowed) = self.narrowed.try_pushdown_projection(projection)? else {
            return Ok(None);
        };
        let projection = self.projection.try_merge(projection)?;
        Ok(Some(Arc::new(Self { projection, ..self.around(narrowed.as_ref())? })))
    }

    fn reorder_files(&self, mut files: Vec<PartitionedFile>) -> Vec<PartitionedFile> {
        if !self.order.as_ref().is_some_and(|order| order.reorder_files(&mut files)) {
            return self.narrowed.reorder_files(files);
        }
        NarrowedSource::line_up(&mut files);
        files
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Expr) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        match self.narrowed.apply_expressions(visit)? {
            TreeNodeRecursion::Stop => Ok(TreeNodeRecursion::Stop),
            _ => datafusion::physical_plan::execution_plan::apply_expression_roots(
                &self.owned_conjuncts,
                visit,
            ),
        }
    }

    /// An owned filter goes back above the scan, since whoever decodes the plan may not have our
    /// opener.
    #[cfg(feature = "proto")]
    fn try_to_proto(
        &self,
        scan: &FileScanConfig,
        context: &datafusion_physical_plan::proto::ExecutionPlanEncodeCtx<'_>,
    ) -> Result<Option<datafusion_proto_models::protobuf::PhysicalPlanNode>> {
        use datafusion::datasource::source::DataSourceExec;
        use datafusion::physical_plan::ExecutionPlan;
        use datafusion::physical_plan::filter::FilterExecBuilder;
        use datafusion::physical_plan::projection::ProjectionExec;

        let mut stock = scan.clone();
        stock.file_source = Arc::new(self.narrowed.clone());
        let Some(filter) = &self.owned else {
            return self.narrowed.try_to_proto(&stock, context);
        };
        let fetch = stock.limit.take();
        let filtered = FilterExecBuilder::new(
            Arc::clone(&filter.predicate),
            DataSourceExec::from_data_source(stock),
        );
        let filtered = Arc::new(filtered.with_fetch(fetch).build()?);
        let projected = ProjectionExec::try_new(filter.projection.iter().cloned(), filtered)?;
        context.encode_child(&(Arc::new(projected) as Arc<dyn ExecutionPlan>)).map(Some)
    }
}
