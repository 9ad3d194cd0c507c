//! A node of another provider's that refuses a changed scan, as that of delta-rs does.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::Float64Array;
use datafusion::common::stats::Precision::Exact;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{ColumnStatistics, Result, Statistics, plan_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, collect,
};
use datafusion_fastscan::FastscanExt;

use crate::support::{Folder, Run, batch, session};

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug)]
struct Pinning(Plan);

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
            Some(_) => Ok(Arc::new(Self(children.remove(0)))),
            None => plan_err!("the source has changed"),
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

#[tokio::test]
async fn a_pinned_scan_is_right_and_its_neighbour_is_fast() {
    let folder = Folder::new();
    let rows = batch([("x", Arc::new(Float64Array::from(vec![1.5, f64::NAN, 1.5])) as _)]);
    let path = folder.write("0.parquet", &rows).display().to_string();
    let bounds = ColumnStatistics::new_unknown()
        .with_min_value(Exact(1.5.into()))
        .with_max_value(Exact(1.5.into()))
        .with_null_count(Exact(0));
    let statistics = Arc::new(Statistics::default().add_column_statistics(bounds));
    let file = PartitionedFile::from_path(path).unwrap().with_statistics(statistics);
    let scan = || -> Plan {
        let source = Arc::new(ParquetSource::new(rows.schema()));
        let scan = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), source);
        DataSourceExec::from_data_source(scan.with_file(file.clone()).build())
    };
    let state = session(FastscanExt::with_fastscan).state();
    let mut plan = UnionExec::try_new(vec![Arc::new(Pinning(scan())), scan()]).unwrap();
    for rule in state.physical_optimizers() {
        plan = rule.optimize(plan, state.config_options()).unwrap();
    }

    let found = collect(Arc::clone(&plan), state.task_ctx()).await.unwrap();
    assert_eq!(found, [rows.clone(), rows]);
    let query = Run { rows: Vec::new(), plan };
    assert_eq!((query.metric("fallback_pinned_by_parent"), query.metric("rows_decoded")), (1, 3));
}
