//! Spares a top-k the rows of a batch that later rows of the same batch would displace.
//!
//! The newest rows of a log are its last. DataFusion's top-k takes the rows one by one, so each of
//! them replaces an entry of its heap. Picking the best of such a batch at once is far cheaper.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::{
    LexicographicalComparator, lexsort_to_indices, take_record_batch,
};
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{LexOrdering, PhysicalExpr};
use datafusion::physical_plan::metrics::Count;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::StreamExt;

/// So many rows in a random order all improve on each other once in 40,320 batches.
const SAMPLES: usize = 8;

#[derive(Debug, Clone)]
pub(super) struct ShortlistExec {
    pub input: Arc<dyn ExecutionPlan>,
    pub order: LexOrdering,
    /// How many rows the top-k wants.
    pub rows: usize,
    pub dropped: Count,
}

impl ShortlistExec {
    fn shorten(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let step = batch.num_rows() / SAMPLES;
        if step < self.rows {
            return Ok(batch);
        }
        let keys = self.order.iter().map(|key| key.evaluate_to_sort_column(&batch));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let improves = LexicographicalComparator::try_new(&keys).is_ok_and(|rows| {
            (1..SAMPLES).all(|nth| rows.compare(nth * step, (nth - 1) * step).is_lt())
        });
        let best = improves.then(|| lexsort_to_indices(&keys, Some(self.rows)).ok()).flatten();
        let Some(best) = best else { return Ok(batch) };
        self.dropped.add(batch.num_rows() - best.len());
        Ok(take_record_batch(&batch, &best)?)
    }
}

impl DisplayAs for ShortlistExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for ShortlistExec {
    fn name(&self) -> &str {
        "ShortlistExec"
    }

    /// The scan below a top-k promises no order.
    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { input: children.remove(0), ..self.as_ref().clone() }))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, part: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let this = self.clone();
        let batches = self.input.execute(part, context)?.map(move |batch| this.shorten(batch?));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
