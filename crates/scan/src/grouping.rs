//! Groups rows by strings that came from a dictionary, without hashing those strings.
//!
//! The scan gives all rows with one dictionary code the same 16-byte view, so the view can stand for
//! the code. Where DataFusion hashes and compares each row's string, a partial aggregate here looks
//! the view up in a small table (`numbering`). Its accumulators are DataFusion's own. If the keys turn
//! out to be many, or not from a dictionary, the rest of the input goes to DataFusion's aggregate.
//!
//! To other code, the node is the `AggregateExec` that it stands in for.

mod groups;
mod numbering;

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DataFusionError, Result, Statistics, internal_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput,
};
use datafusion::physical_plan::stream::{EmptyRecordBatchStream, RecordBatchStreamAdapter};
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, InputOrderMode, PlanProperties,
    StatisticsArgs, replace_children_if_necessary,
};
use datafusion_fastscan_common::metrics::summary_metric;
use datafusion_fastscan_common::plan::file_scan;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use self::groups::{Groups, MAX_KEYS};
use crate::plan::source::ScanSource;

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug)]
pub(crate) struct GroupingRule;

impl PhysicalOptimizerRule for GroupingRule {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        Ok(plan
            .transform_up(|node| {
                Ok(group_by_codes(&node).map_or(Transformed::no(node), Transformed::yes))
            })?
            .data)
    }

    fn name(&self) -> &str {
        "fastscan_grouping"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// What replaces `plan`, if it is a partial aggregate by strings with one of our scans below it.
pub fn group_by_codes(plan: &Plan) -> Option<Plan> {
    let aggregate = plan.downcast_ref::<AggregateExec>()?;
    let (keys, input) = (aggregate.group_expr().input_exprs(), aggregate.input().schema());
    let is_plain = *aggregate.mode() == AggregateMode::Partial
        && *aggregate.input_order_mode() == InputOrderMode::Linear
        && aggregate.limit_options().is_none()
        && aggregate.group_expr().is_single()
        && !aggregate.group_expr().has_grouping_set()
        && aggregate.filter_expr().iter().all(Option::is_none)
        && aggregate
            .aggr_expr()
            .iter()
            .all(|call| call.groups_accumulator_supported() && call.order_bys().is_empty());
    let has_view_keys = (1..=MAX_KEYS).contains(&keys.len())
        && keys.iter().all(|key| key.data_type(&input).is_ok_and(|it| it == DataType::Utf8View));
    // A state of one number for each group needs no account in the memory pool.
    let has_small_states = || {
        aggregate.schema().fields()[keys.len()..]
            .iter()
            .all(|state| state.data_type().is_primitive())
    };
    let is_ours = |node: &Plan| {
        let source =
            file_scan(node.as_ref()).and_then(|scan| scan.file_source.downcast_ref::<ScanSource>());
        Ok(source.is_some_and(ScanSource::may_give_codes))
    };
    (is_plain && has_view_keys && has_small_states() && plan.exists(is_ours).ok()?).then(|| {
        Arc::new(GroupByCodesExec {
            shown: Arc::new(aggregate.clone()),
            metrics: ExecutionPlanMetricsSet::new(),
        }) as _
    })
}

#[derive(Debug)]
struct GroupByCodesExec {
    shown: Arc<AggregateExec>,
    metrics: ExecutionPlanMetricsSet,
}

impl DisplayAs for GroupByCodesExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shown.fmt_as(format, f)
    }
}

impl ExecutionPlan for GroupByCodesExec {
    fn name(&self) -> &str {
        self.shown.name()
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(self.shown.as_ref())
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.shown.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.shown.children()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let rebuilt = replace_children_if_necessary(Arc::clone(&self.shown) as _, children)?;
        Ok(group_by_codes(&rebuilt).unwrap_or(rebuilt))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.shown.apply_expressions(visit)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (shown, mut input) =
            (Arc::clone(&self.shown), self.shown.input().execute(partition, Arc::clone(&context))?);
        let baseline = BaselineMetrics::new(&self.metrics, partition);
        let (compute, grouped) = (
            baseline.elapsed_compute().clone(),
            summary_metric(&self.metrics).counter("rows_grouped_by_code", partition),
        );
        let (mut groups, metrics) = (Groups::new(&shown)?, self.metrics.clone());
        let run = async move {
            let mut rest: SendableRecordBatchStream =
                Box::pin(EmptyRecordBatchStream::new(shown.schema()));
            while let Some(batch) = input.try_next().await? {
                let _timer = compute.timer();
                if !groups.add(&batch)? {
                    let unread = RecordBatchStreamAdapter::new(
                        input.schema(),
                        stream::iter([Ok(batch)]).chain(input),
                    );
                    rest = stock_aggregate(shown, Box::pin(unread), context, &metrics)?;
                    break;
                }
                grouped.add(batch.num_rows());
            }
            // The final aggregate merges the states of a group that comes from both.
            Ok::<_, DataFusionError>(stream::iter(groups.finish()?).map(Ok).chain(rest))
        };
        let states =
            stream::once(run).try_flatten().map_ok(move |batch| batch.record_output(&baseline));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), states)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        self.shown.child_stats_requests(partition)
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        self.shown.statistics_from_inputs(inputs, args)
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        self.shown.cardinality_effect()
    }
}

/// DataFusion's own `aggregate` on `rows`. Its metrics, but for those of its output, join `metrics`.
fn stock_aggregate(
    aggregate: Arc<AggregateExec>,
    rows: SendableRecordBatchStream,
    context: Arc<TaskContext>,
    metrics: &ExecutionPlanMetricsSet,
) -> Result<SendableRecordBatchStream> {
    let schema = rows.schema();
    let unread = Arc::new(Unread(Arc::clone(&schema), Mutex::new(Some(rows))));
    let input = Arc::new(StreamingTableExec::try_new(schema, vec![unread], None, [], false, None)?);
    let aggregate = replace_children_if_necessary(aggregate, vec![input])?;
    let states = aggregate.execute(0, context)?;
    for metric in aggregate
        .metrics()
        .unwrap_or_default()
        .iter()
        .filter(|it| !it.value().name().starts_with("output_"))
    {
        metrics.register(Arc::clone(metric));
    }
    Ok(states)
}

struct Unread(SchemaRef, Mutex<Option<SendableRecordBatchStream>>);

impl fmt::Debug for Unread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Unread")
    }
}

impl PartitionStream for Unread {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        self.1.lock().take().unwrap_or_else(|| {
            let twice =
                Err(internal_datafusion_err!("the rest of an aggregate's input was read twice"));
            Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.0), stream::iter([twice])))
        })
    }
}
