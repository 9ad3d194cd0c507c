//! Opens each file of a scan, or hands it to DataFusion's opener.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, ScalarValue, internal_datafusion_err};
use datafusion::config::ParquetOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::{ParquetAccessPlan, ParquetRowSelection};
use datafusion::datasource::physical_plan::{FileSource, ParquetFileMetrics};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::physical_expr::expressions::LambdaExpr;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_expr_adapter::PhysicalExprAdapterFactory;
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder, Time};
use datafusion_datasource::morsel::{Morsel, MorselPlan, MorselPlanner, Morselizer};
use datafusion_fastscan_common::adapter::TableTypes;
use datafusion_fastscan_common::pruning::{FileBounds, Pruner};
use datafusion_fastscan_common::{AccessTree, RowFilterMode};
use datafusion_fastscan_footer::FooterCache;
use datafusion_fastscan_footer::internal::{
    FileId, FileStore, Footer, FooterMetrics, ScanOpener, ScanStart, after, count_fallback,
    planned, summary_metric, table_types,
};
use futures::stream::BoxStream;
use parking_lot::Mutex;

use crate::file_reader::{FileReader, OpenFile};
use crate::order::TopK;
use crate::payoff::Payoff;
use crate::prune::PerGeneration;
use crate::read_plan::ReadPlan;

/// A table whose files all differ must not keep a plan for each.
const MAX_PLANS: usize = 256;

#[derive(Debug)]
pub(crate) struct LeafOpener {
    pub row_filter: RowFilterMode,
    pub top_k: Option<TopK>,
}

impl ScanOpener for LeafOpener {
    fn start(&self, start: ScanStart<'_>) -> Result<Arc<dyn Morselizer>> {
        let source = start.source;
        let no_projection = || internal_datafusion_err!("a Parquet source has no projection");
        let projection = source.projection().ok_or_else(no_projection)?.clone();
        let (predicate, table) = (source.filter(), source.table_schema().clone());
        let exprs = || projection.expr_iter().chain(predicate.clone());
        let unsupported = match table.virtual_columns().is_empty() {
            true => exprs().find_map(|expr| needs_stock_opener(&expr)),
            false => Some("virtual_column"),
        };
        if let Some(reason) = unsupported {
            count_fallback(source.metrics(), start.partition, reason);
            return Ok(start.stock);
        }
        let mut access = AccessTree::default();
        exprs().for_each(|expr| access.insert_expr(&expr));
        let options = source.table_parquet_options().global.clone();
        Ok(Arc::new(Opener(Arc::new(Scan {
            output_schema: Arc::new(projection.project_schema(table.table_schema())?),
            adapter: start.scan.expr_adapter_factory.clone(),
            types: table_types(source),
            must_filter: options.pushdown_filters,
            limit: start.scan.limit,
            batch_size: start.batch_size,
            top_k: self.top_k.clone(),
            payoff: Payoff::new(self.row_filter),
            metrics: Metrics::new(source.metrics(), start.partition),
            store: Arc::clone(start.store),
            cache: Arc::clone(start.cache),
            stock: start.stock,
            plans: Mutex::default(),
            files_to_read: PerGeneration::default(),
            projection,
            predicate,
            table,
            access,
            options,
        }))))
    }

    fn reorder_files(&self, files: &mut [PartitionedFile]) -> bool {
        self.top_k.as_ref().is_some_and(|top_k| top_k.reorder_files(files))
    }

    fn describe(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, ", row_filter={}", self.row_filter)?;
        self.top_k
            .iter()
            .try_for_each(|top_k| write!(f, ", read_first_by=[{} {}]", top_k.path, top_k.options))
    }
}

fn needs_stock_opener(expr: &Arc<dyn PhysicalExpr>) -> Option<&'static str> {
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

/// One partition's metrics. DataFusion's opener registers a set for each file, which on small
/// files costs as much as reading them.
#[derive(Debug)]
pub(crate) struct Metrics {
    pub parquet: ParquetFileMetrics,
    pub compute: Time,
    pub filtered_first: Count,
    pub decoded_together: Count,
    pub cuts: Count,
    pub decoded_flat: Count,
    pub dictionaries_skipped: Count,
    footers: FooterMetrics,
    set: ExecutionPlanMetricsSet,
    partition: usize,
}

impl Metrics {
    fn new(set: &ExecutionPlanMetricsSet, partition: usize) -> Self {
        Self {
            parquet: ParquetFileMetrics::new(partition, "*", set),
            compute: MetricBuilder::new(set).elapsed_compute(partition),
            filtered_first: summary_metric(set).counter("row_groups_filtered_first", partition),
            decoded_together: summary_metric(set).counter("row_groups_decoded_together", partition),
            cuts: MetricBuilder::new(set).counter("row_group_cuts", partition),
            decoded_flat: MetricBuilder::new(set).counter("chunks_decoded_flat", partition),
            dictionaries_skipped: MetricBuilder::new(set)
                .counter("dictionaries_skipped", partition),
            footers: FooterMetrics::new(set, partition),
            set: set.clone(),
            partition,
        }
    }

    pub fn count_fallback(&self, reason: &'static str) {
        count_fallback(&self.set, self.partition, reason);
    }
}

/// A layout, its key-value metadata if an adapter sees it, and the partition values in use.
type PlanKey = (u64, u64, Vec<ScalarValue>);

/// One partition of a scan.
#[derive(Debug)]
pub(crate) struct Scan {
    pub table: TableSchema,
    pub projection: ProjectionExprs,
    pub predicate: Option<Arc<dyn PhysicalExpr>>,
    pub access: AccessTree,
    pub output_schema: SchemaRef,
    pub adapter: Option<Arc<dyn PhysicalExprAdapterFactory>>,
    pub types: TableTypes,
    pub options: ParquetOptions,
    /// Whether the predicate was accepted, so that no operator above applies it.
    pub must_filter: bool,
    pub limit: Option<usize>,
    pub batch_size: usize,
    pub top_k: Option<TopK>,
    pub payoff: Payoff,
    pub metrics: Metrics,
    store: Arc<FileStore>,
    cache: Arc<FooterCache>,
    stock: Arc<dyn Morselizer>,
    plans: Mutex<HashMap<PlanKey, Arc<ReadPlan>>>,
    files_to_read: PerGeneration<Option<Arc<[bool]>>>,
}

impl Scan {
    /// Whether `file` may hold passing rows, or `None` if its provider's bounds cannot tell.
    fn may_match(&self, file: &PartitionedFile) -> Option<bool> {
        if !self.options.pruning {
            return None;
        }
        let predicate = self.predicate.as_ref()?;
        // For one file, pruning its row groups does the same for less.
        let bounds = file.extension::<FileBounds>().filter(|bounds| bounds.files > 1)?;
        let to_read = self.files_to_read.get(predicate, || {
            let pruner = Pruner::new(predicate, self.table.table_schema().fields())?;
            let columns =
                pruner.columns().iter().map(|(path, _)| bounds.columns.get(path).cloned());
            let columns: Vec<_> = columns.collect();
            columns.iter().any(Option::is_some).then(|| pruner.prune(bounds.files, &columns).into())
        });
        to_read?.get(bounds.index).copied()
    }

    async fn plan_for(&self, footer: &Footer, file: &PartitionedFile) -> Result<Arc<ReadPlan>> {
        let partitions = self.table.table_partition_cols().iter().zip(&file.partition_values);
        let constants = partitions.filter(|(field, _)| self.access.touches(field.name()));
        let key_values = if self.adapter.is_some() { footer.key_values_hash() } else { 0 };
        let key =
            (footer.layout().id(), key_values, constants.clone().map(|(_, v)| v.clone()).collect());
        if let Some(plan) = self.plans.lock().get(&key) {
            return Ok(Arc::clone(plan));
        }
        let constants = constants.map(|(field, value)| (field.name().as_str(), value)).collect();
        let plan = ReadPlan::new(self, footer, &constants).await;
        let plan = Arc::new(plan.map_err(|error| footer.name_file_in(error))?);
        let mut plans = self.plans.lock();
        if plans.len() >= MAX_PLANS {
            plans.clear();
        }
        plans.insert(key, Arc::clone(&plan));
        Ok(plan)
    }

    async fn open(
        self: Arc<Self>,
        file: PartitionedFile,
        id: Arc<FileId>,
        pruned_as_file: bool,
    ) -> Result<Box<dyn MorselPlanner>> {
        let timer = self.metrics.parquet.metadata_load_time.timer();
        let Some(footer) = Footer::open(&self.cache, &self.store, &id).await? else {
            return self.stock.plan_file(file);
        };
        let plan = self.plan_for(&footer, &file).await?;
        let columns = footer.columns(&plan.layout).await?;
        self.metrics.footers.record(&footer, &plan.layout);
        timer.done();
        let footer = footer.without_read_buffer();
        let open = OpenFile { scan: self, footer, columns, plan };
        let stream =
            FileReader::new(open, file.range.as_ref(), pruned_as_file).await?.into_stream();
        Ok(planned(
            stream.map(|stream| MorselPlan::new().with_morsels(vec![Box::new(Stream(stream))])),
        ))
    }
}

#[derive(Debug)]
struct Opener(Arc<Scan>);

impl Morselizer for Opener {
    fn plan_file(&self, file: PartitionedFile) -> Result<Box<dyn MorselPlanner>> {
        let (scan, metrics) = (&self.0, &self.0.metrics);
        let planned_by_provider = file.extension::<ParquetAccessPlan>().is_some()
            || file.extension::<ParquetRowSelection>().is_some();
        let id = file.extensions.get_arc::<FileId>();
        let Some(id) = id.filter(|_| !planned_by_provider && file.arrow_schema.is_none()) else {
            let reason = if planned_by_provider { "access_plan" } else { "supplied_schema" };
            metrics.count_fallback(reason);
            return scan.stock.plan_file(file);
        };
        let may_match = scan.may_match(&file);
        if may_match == Some(false) {
            metrics.parquet.files_ranges_pruned_statistics.add_pruned(1);
            return Ok(planned(None));
        }
        metrics.parquet.files_ranges_pruned_statistics.add_matched(1);
        Ok(after(Arc::clone(scan).open(file, id, may_match.is_some())))
    }
}

struct Stream(BoxStream<'static, Result<RecordBatch>>);

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Stream")
    }
}

impl Morsel for Stream {
    fn into_stream(self: Box<Self>) -> BoxStream<'static, Result<RecordBatch>> {
        self.0
    }
}
