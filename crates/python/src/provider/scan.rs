//! A plan of our session, as a leaf in the host's plan.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, Statistics, exec_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
    StatisticsArgs, StatisticsContext,
};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use crate::runtime::{Cancel, FORKED, catching, is_forked};

#[derive(Debug)]
pub struct OwnScan {
    /// The plan, and those of its partitions that have been started.
    round: Mutex<(Arc<dyn ExecutionPlan>, HashSet<usize>)>,
    task: Arc<TaskContext>,
    runtime: &'static Handle,
    properties: Arc<PlanProperties>,
}

impl OwnScan {
    pub fn new(
        plan: Arc<dyn ExecutionPlan>,
        schema: SchemaRef,
        task: Arc<TaskContext>,
        runtime: &'static Handle,
    ) -> Self {
        let partitions =
            Partitioning::UnknownPartitioning(plan.output_partitioning().partition_count());
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            partitions,
            plan.pipeline_behavior(),
            plan.boundedness(),
        );
        Self {
            round: Mutex::new((plan, HashSet::new())),
            task,
            runtime,
            properties: Arc::new(properties),
        }
    }

    fn plan(&self) -> Arc<dyn ExecutionPlan> {
        Arc::clone(&self.round.lock().0)
    }

    /// A recursive query runs a plan again, and its call to reset that plan does not cross the FFI.
    fn unused_plan(&self, partition: usize) -> Result<Arc<dyn ExecutionPlan>> {
        let (plan, started) = &mut *self.round.lock();
        if !started.insert(partition) {
            (*plan, *started) = (reset_plan_states(Arc::clone(plan))?, HashSet::from([partition]));
        }
        Ok(Arc::clone(plan))
    }
}

impl DisplayAs for OwnScan {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for OwnScan {
    fn name(&self) -> &str {
        "FastscanExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    /// It runs on our threads, since a panic must not cross the FFI.
    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        if is_forked() {
            return exec_err!("{FORKED}");
        }
        let (plan, task, schema) =
            (self.unused_plan(partition)?, Arc::clone(&self.task), self.schema());
        let (sender, mut receiver) = mpsc::channel(2);
        let reading = self.runtime.spawn(async move {
            let read = async {
                let mut batches = plan.execute(partition, task)?;
                while let Some(batch) = batches.next().await.transpose()? {
                    // This also fails if a column's type has changed since the table was exported.
                    let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
                    let batch = RecordBatch::try_new_with_options(
                        Arc::clone(&schema),
                        batch.columns().to_vec(),
                        &rows,
                    )?;
                    if sender.send(Ok(batch)).await.is_err() {
                        break;
                    }
                }
                Ok(())
            };
            if let Err(error) = catching(read).await {
                // The host may have stopped listening.
                let _ = sender.send(Err(error)).await;
            }
        });
        let cancel = Cancel(reading.abort_handle());
        let batches = stream::poll_fn(move |context| {
            let _until_dropped = &cancel;
            receiver.poll_recv(context)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    /// Those of the scans within, which the host cannot see.
    fn metrics(&self) -> Option<MetricsSet> {
        let mut all = MetricsSet::new();
        let visited = self.plan().apply(|node| {
            let metrics = node.metrics().filter(|_| node.children().is_empty()).unwrap_or_default();
            metrics.iter().for_each(|metric| all.push(Arc::clone(metric)));
            Ok(TreeNodeRecursion::Continue)
        });
        visited.ok().map(|_| all)
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        StatisticsContext::new().compute(self.plan().as_ref(), args)
    }
}
