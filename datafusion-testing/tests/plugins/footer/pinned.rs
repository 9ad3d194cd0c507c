//! A node of another provider's that refuses a changed scan, as that of delta-rs does.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{Float64Array, RecordBatch};
use datafusion::common::stats::Precision::Exact;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{ColumnStatistics, Result, Statistics, plan_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileScanConfig, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, DynamicFilterPhysicalExpr, col, lit};
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_fastscan::FastscanExt;

use crate::support::{Folder, Run, batch, execute, session};

type Plan = Arc<dyn ExecutionPlan>;

/// It accepts only scans with DataFusion's source that pass the test.
#[derive(Debug)]
struct Pinning(Plan, fn(&FileScanConfig) -> bool);

impl DisplayAs for Pinning {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Pinning {
    fn name(&self) -> &str {
        "Pinning"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.0]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let scan = children[0].downcast_ref::<DataSourceExec>();
        match scan.and_then(DataSourceExec::downcast_to_file_source::<ParquetSource>) {
            Some((scan, _)) if self.1(scan) => Ok(Arc::new(Self(children.remove(0), self.1))),
            _ => plan_err!("the source has changed"),
        }
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, part: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.0.execute(part, context)
    }
}

/// A file with a NaN that its bounds leave out.
struct Table {
    _folder: Folder,
    rows: RecordBatch,
    file: PartitionedFile,
}

impl Table {
    fn new() -> Self {
        let folder = Folder::new();
        let rows = batch([("x", Arc::new(Float64Array::from(vec![1.5, f64::NAN, 1.5])) as _)]);
        let path = folder.write("0.parquet", &rows).display().to_string();
        let bounds = ColumnStatistics::new_unknown()
            .with_min_value(Exact(1.5.into()))
            .with_max_value(Exact(1.5.into()))
            .with_null_count(Exact(0));
        let statistics = Arc::new(Statistics::default().add_column_statistics(bounds));
        let file = PartitionedFile::from_path(path).unwrap().with_statistics(statistics);
        Self { _folder: folder, rows, file }
    }

    fn scan(&self, adjust: impl FnOnce(ParquetSource) -> ParquetSource) -> Plan {
        let source = Arc::new(adjust(ParquetSource::new(self.rows.schema())));
        let scan = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), source);
        DataSourceExec::from_data_source(scan.with_file(self.file.clone()).build())
    }
}

async fn optimize_and_run(mut plan: Plan) -> Result<Run> {
    let context = session(FastscanExt::with_fastscan);
    let state = context.state();
    for rule in state.physical_optimizers() {
        plan = rule.optimize(plan, state.config_options())?;
    }
    execute(&context, plan).await
}

#[tokio::test]
async fn a_pinned_scan_is_right_and_its_neighbour_is_fast() {
    let table = Table::new();
    let pinned = Arc::new(Pinning(table.scan(|it| it), |_| true));
    let plan = UnionExec::try_new(vec![pinned, table.scan(|it| it)]).unwrap();
    let query = optimize_and_run(plan).await.unwrap();
    assert_eq!(query.sorted(), ["1.5", "1.5", "1.5", "1.5", "NaN", "NaN"]);
    assert_eq!((query.metric("fallback_pinned_by_parent"), query.metric("rows_decoded")), (1, 3));
}

#[tokio::test]
async fn a_pinned_scan_skips_no_rows_by_bounds_or_dynamic_filters() {
    let table = Table::new();
    let x = col("x", &table.rows.schema()).unwrap();
    let over_two = Arc::new(BinaryExpr::new(Arc::clone(&x), Operator::Gt, lit(2.0)));
    let stray = Arc::new(DynamicFilterPhysicalExpr::new(vec![x], lit(false)));
    let filter = Arc::new(BinaryExpr::new(over_two, Operator::And, stray));
    let scan = table.scan(|source| source.with_predicate(filter).with_pushdown_filters(true));
    let query = optimize_and_run(Arc::new(Pinning(scan, |_| true))).await.unwrap();
    assert_eq!(query.rows, ["NaN"]);
    assert_eq!(query.metric("fallback_pinned_by_parent"), 1);
}

#[tokio::test]
async fn a_parent_that_insists_on_the_bounds_is_an_error() {
    let table = Table::new();
    let has_bounds = |scan: &FileScanConfig| {
        let statistics = scan.file_groups[0][0].statistics.as_ref();
        statistics.is_some_and(|it| it.column_statistics[0].min_value.get_value().is_some())
    };
    let plan = Arc::new(Pinning(table.scan(|it| it), has_bounds));
    let error = optimize_and_run(plan).await.map(|run| run.rows).unwrap_err().to_string();
    assert!(error.contains("Pinning accepts no change"), "{error}");
}
