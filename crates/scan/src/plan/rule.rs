//! The physical rule that gives each Parquet scan our source, its filter and its top-k.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::datasource::physical_plan::FileSource;
use datafusion::physical_expr::Partitioning;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{Column, lit};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{
    ExecutionPlan, ExecutionPlanProperties, replace_children_if_necessary,
};
use datafusion_fastscan_common::plan::{file_scan, with_node};
use datafusion_fastscan_common::upstream::rereads::allow_rereads;
use datafusion_fastscan_common::{FastscanOptions, RowFilterMode};
use datafusion_fastscan_footer::internal::source::NarrowedSource;

use super::exec::ScanExec;
use super::owned_filter::OwnedFilter;
use super::source::{ScanSource, needs_stock_opener};
use super::top_k::TopK;
use crate::adapter::{PushdownAdapter, WholeColumns};
use crate::prune::order::ReadOrder;
use crate::spec::Settings;

static QUERIES: AtomicU64 = AtomicU64::new(0);

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug, Clone)]
pub(crate) struct ScanRule {
    pub adapter: Arc<dyn PushdownAdapter>,
    pub shape: PlanShape,
}

/// What may happen to the operators above a scan.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PlanShape {
    /// Those whose work the scan takes over are removed.
    Free,
    /// They keep their work, since the plan will be serialised.
    Travelling,
    /// The scan takes over their work, but they stay, since the plan's sender counts its nodes.
    Received,
}

impl Default for ScanRule {
    fn default() -> Self {
        Self { adapter: Arc::new(WholeColumns), shape: PlanShape::Free }
    }
}

impl PhysicalOptimizerRule for ScanRule {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let options = FastscanOptions::of(config);
        if !options.enabled {
            return Ok(plan);
        }
        let settings = Settings {
            adapter: Arc::clone(&self.adapter),
            row_filter: options.row_filter,
            uses_decoder: options.decoder,
            assumes_no_nan: options.assume_no_nan,
            query: QUERIES.fetch_add(1, Ordering::Relaxed),
        };
        let filters_first = options.row_filter != RowFilterMode::Never;
        let replace =
            |plan: Plan, new: Option<Plan>| Ok(new.map_or(Transformed::no(plan), Transformed::yes));
        let plan = plan.transform_down(|plan| {
            let may_take_over = filters_first && self.shape != PlanShape::Travelling;
            let owning =
                if may_take_over { take_over(&plan, &settings, self.shape)? } else { None };
            let ours =
                owning.map_or_else(|| with_our_source(&plan, &settings), |plan| Ok(Some(plan)))?;
            replace(plan, ours)
        })?;
        if !config.optimizer.enable_sort_pushdown {
            return Ok(plan.data);
        }
        // The sort whose partitions the last merge joins, which is the next sort to be visited.
        let mut merged = None;
        let plan = plan.data.transform_down(|plan| {
            if let Some(merge) = plan.downcast_ref::<SortPreservingMergeExec>() {
                merged = merged_sort(merge).map(address);
            }
            let is_global =
                plan.output_partitioning().partition_count() == 1 || merged == Some(address(&plan));
            let ordered = with_top_k(&plan, is_global && filters_first)?;
            replace(plan, ordered)
        });
        allow_rereads(plan?.data)
    }

    fn name(&self) -> &str {
        "fastscan_scan"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn address(plan: &Plan) -> *const () {
    Arc::as_ptr(plan).cast()
}

fn our_source(plan: &Plan, settings: &Settings) -> Result<Option<ScanSource>> {
    let narrowed =
        file_scan(plan.as_ref()).and_then(|scan| scan.file_source.downcast_ref::<NarrowedSource>());
    narrowed
        .filter(|it| it.is_cached())
        .map(|it| ScanSource::new(it.clone(), settings.clone()))
        .transpose()
}

fn with_our_source(plan: &Plan, settings: &Settings) -> Result<Option<Plan>> {
    let (Some(source), Some(scan)) = (our_source(plan, settings)?, file_scan(plan.as_ref())) else {
        return Ok(None);
    };
    let mut scan = scan.clone();
    scan.file_source = Arc::new(source);
    Ok(Some(ScanExec::wrap(scan, None, None)))
}

/// What replaces `plan`, if it is a filter that its scan can apply, or a projection above one that
/// the scan computes for less. DataFusion leaves that above the filter.
fn take_over(plan: &Plan, settings: &Settings, shape: PlanShape) -> Result<Option<Plan>> {
    let projection = plan.downcast_ref::<ProjectionExec>().filter(|it| reads_less_in_scan(it));
    let Some(filter) = projection.map_or(plan, ProjectionExec::input).downcast_ref() else {
        return Ok(None);
    };
    let Some(mut taken) = own_filter(filter, settings)? else { return Ok(None) };
    if let Some(projection) = projection {
        let scan = taken.children().first().map_or(&taken, |below_dealer| below_dealer).clone();
        let projection = ProjectionExec::try_new(projection.expr().to_vec(), Arc::clone(&scan))?;
        let Some(projecting) = scan.try_swapping_with_projection(&projection)? else {
            return Ok(None);
        };
        taken = match taken.downcast_ref::<RepartitionExec>() {
            Some(dealer) => {
                Arc::new(RepartitionExec::try_new(projecting, dealer.partitioning().clone())?)
            }
            None => projecting,
        };
    }
    if shape == PlanShape::Received {
        taken = Arc::new(FilterExec::try_new(lit(true), taken)?);
        if projection.is_some() {
            let all: Vec<_> = (0..taken.schema().fields().len()).collect();
            let unchanged = ProjectionExprs::from_indices(&all, &taken.schema());
            taken = Arc::new(ProjectionExec::try_new(unchanged.iter().cloned(), taken)?);
        }
    }
    Ok(Some(taken))
}

/// A scan reads only the parts of nested values, and calls a function on a string once for each
/// entry of its dictionary. The latter is not worth giving up the partitions that a dealer adds.
fn reads_less_in_scan(projection: &ProjectionExec) -> bool {
    let (input, exprs) =
        (projection.input().schema(), || projection.expr().iter().map(|output| &output.expr));
    let is_dealt = projection.input().children().iter().any(|below| below.is::<RepartitionExec>());
    let inputs = exprs().filter(|expr| !expr.is::<Column>()).flat_map(collect_columns);
    inputs
        .map(|column| input.field(column.index()).data_type())
        .any(|it| it.is_nested() || (it.is_string() && !is_dealt))
        && exprs().all(|expr| !is_volatile(expr) && needs_stock_opener(expr).is_none())
}

/// `node`, with `hint` given to its source, if that is ours.
pub fn with_hint(node: &Plan, hint: Arc<dyn PhysicalExpr>) -> Option<Plan> {
    let mut scan = file_scan(node.as_ref())?.clone();
    let mut source = scan.file_source.downcast_ref::<ScanSource>()?.clone();
    source.hints.push(hint);
    scan.file_source = Arc::new(source);
    Some(ScanExec::wrap(scan, Some(Arc::clone(node.properties())), None))
}

/// What replaces `filter`, if the scan below it can apply it.
fn own_filter(filter: &FilterExec, settings: &Settings) -> Result<Option<Plan>> {
    // DataFusion deals a small file's batches out to all partitions before it filters them.
    let dealer = filter.input().downcast_ref::<RepartitionExec>().filter(|repartition| {
        matches!(repartition.partitioning(), Partitioning::RoundRobinBatch(_))
            && !repartition.preserve_order()
    });
    let input = dealer.map_or(filter.input(), RepartitionExec::input);
    let (Some(source), Some(scan)) = (our_source(input, settings)?, file_scan(input.as_ref()))
    else {
        return Ok(None);
    };
    // The filter would evaluate a volatile output a second time.
    let has_volatile_output =
        source.projection().is_some_and(|it| it.iter().any(|output| is_volatile(&output.expr)));
    let unsupported = source.needs_stock_opener().or(needs_stock_opener(filter.predicate()));
    if scan.limit.is_some() || has_volatile_output || unsupported.is_some() {
        log::debug!("A filter stays above its scan: {}", filter.predicate());
        return Ok(None);
    }
    let all: Vec<_> = (0..input.schema().fields().len()).collect();
    let projection = ProjectionExprs::from_indices(
        filter.projection().as_deref().unwrap_or(&all),
        &input.schema(),
    );
    let mut scan = scan.clone();
    scan.file_source = Arc::new(
        source.owning(OwnedFilter { predicate: Arc::clone(filter.predicate()), projection })?,
    );
    scan.limit = filter.fetch();
    let Some(dealer) = dealer else {
        return Ok(Some(ScanExec::wrap(scan, Some(Arc::clone(filter.properties())), None)));
    };
    let undealt = replace_children_if_necessary(Arc::new(filter.clone()), vec![Arc::clone(input)])?;
    let scan = ScanExec::wrap(scan, Some(Arc::clone(undealt.properties())), None);
    Ok(Some(Arc::new(RepartitionExec::try_new(scan, dealer.partitioning().clone())?)))
}

/// The top-k of each partition from which `merge` takes the first rows of all.
fn merged_sort(merge: &SortPreservingMergeExec) -> Option<&Plan> {
    let mut input = merge.input();
    while let Some(projection) = input.downcast_ref::<ProjectionExec>() {
        input = projection.input();
    }
    let sort = input.downcast_ref::<SortExec>()?;
    (merge.fetch()? <= sort.fetch()? && merge.expr().len() == sort.expr().len()).then_some(input)
}

/// If `plan` is a top-k over one of our scans: the same, with a scan that reads the best first.
fn with_top_k(plan: &Plan, may_read_keys_first: bool) -> Result<Option<Plan>> {
    let (Some((node, order)), Some(sort)) =
        (ReadOrder::find(plan.as_ref()), plan.downcast_ref::<SortExec>())
    else {
        return Ok(None);
    };
    let Some(scan) = file_scan(node.as_ref()) else { return Ok(None) };
    let Some(source) = scan.file_source.downcast_ref::<ScanSource>() else { return Ok(None) };
    let top_k = TopK::of(sort, scan, source, order.as_ref()).filter(|_| may_read_keys_first);
    if order.is_none() && top_k.is_none() {
        return Ok(None);
    }
    let (mut scan, mut source) = (scan.clone(), source.clone());
    // The sort has no use for the files' order, and reading the best first breaks it.
    (scan.output_ordering, scan.preserve_order, source.order) = (Vec::new(), false, order);
    scan.file_source = Arc::new(source);
    // The nodes above may count on a column that the scan's filter makes constant.
    let mut known = node.equivalence_properties().clone();
    known.clear_orderings();
    known.clear_per_partition_constants();
    let properties = node.properties().as_ref().clone().with_eq_properties(known);
    with_node(plan, node, &ScanExec::wrap(scan, Some(Arc::new(properties)), top_k)).map(Some)
}
