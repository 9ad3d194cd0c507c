//! Helpers for physical optimizer rules.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::physical_plan::{FileScanConfig, FileSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;

/// The file scan that `plan` is, if it is one.
pub fn file_scan(plan: &dyn ExecutionPlan) -> Option<&FileScanConfig> {
    plan.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()
}

/// `scan`, reading through `source`.
pub fn with_source(scan: &FileScanConfig, source: Arc<dyn FileSource>) -> Arc<dyn ExecutionPlan> {
    let mut scan = scan.clone();
    scan.file_source = source;
    DataSourceExec::from_data_source(scan)
}

/// An expression, followed down to the scan that supplies it.
pub struct Origin<'a> {
    /// The scan's node.
    pub node: &'a Arc<dyn ExecutionPlan>,
    /// The scan.
    pub scan: &'a FileScanConfig,
    /// The expression over the scan's table schema.
    pub expr: Arc<dyn PhysicalExpr>,
    /// Whether rows may be dropped on the way up.
    pub filtered: bool,
    /// Whether an operator above the scan drops them.
    pub is_under_filter: bool,
}

/// Follows `expr`, written over the output of `plan`, through operators that work row by row.
pub fn origin<'a>(
    plan: &'a Arc<dyn ExecutionPlan>,
    expr: &Arc<dyn PhysicalExpr>,
) -> Option<Origin<'a>> {
    let (node, mut expr, is_under_filter) = follow(plan, expr)?;
    let scan = file_scan(node.as_ref())?;
    if let Some(projection) = scan.file_source.projection() {
        expr = unproject(expr, projection)?;
    }
    let filtered =
        is_under_filter || scan.file_source.filter().is_some_and(|filter| !only_dynamic(&filter));
    Some(Origin { node, scan, expr, filtered, is_under_filter })
}

/// `plan`, with `new` in the place of its node `old`.
pub fn with_node(
    plan: &Arc<dyn ExecutionPlan>,
    old: &Arc<dyn ExecutionPlan>,
    new: &Arc<dyn ExecutionPlan>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let swap = |it| {
        Ok(if Arc::ptr_eq(&it, old) {
            Transformed::yes(Arc::clone(new))
        } else {
            Transformed::no(it)
        })
    };
    Ok(Arc::clone(plan).transform_up(swap)?.data)
}

/// A node, an expression over its output, and whether rows are dropped above it.
type Followed<'a> = (&'a Arc<dyn ExecutionPlan>, Arc<dyn PhysicalExpr>, bool);

/// Follows `expr` down to the first operator that does not work row by row.
pub fn follow<'a>(
    mut plan: &'a Arc<dyn ExecutionPlan>,
    expr: &Arc<dyn PhysicalExpr>,
) -> Option<Followed<'a>> {
    let (mut expr, mut filtered) = (Arc::clone(expr), false);
    while plan.fetch().is_none() {
        if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            expr = unproject(expr, projection.projection_expr())?;
        } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
            filtered = true;
            if let Some(indices) = filter.projection() {
                let kept = ProjectionExprs::from_indices(indices, &filter.input().schema());
                expr = unproject(expr, &kept)?;
            }
        } else if !(plan.is::<RepartitionExec>()
            || plan.is::<CoalescePartitionsExec>()
            || plan.is::<CooperativeExec>())
        {
            return Some((plan, expr, filtered));
        }
        plan = plan.children().first()?;
    }
    None
}

/// Whether `filter` is a single dynamic filter, which only drops rows that its owner ignores.
fn only_dynamic(filter: &Arc<dyn PhysicalExpr>) -> bool {
    filter.is::<datafusion::physical_expr::expressions::DynamicFilterPhysicalExpr>()
}

fn unproject(
    expr: Arc<dyn PhysicalExpr>,
    projection: &ProjectionExprs,
) -> Option<Arc<dyn PhysicalExpr>> {
    let rewritten = expr.transform_up(|node| {
        let source = node.downcast_ref::<Column>().and_then(|c| projection.as_ref().get(c.index()));
        Ok(match source {
            Some(source) => Transformed::yes(Arc::clone(&source.expr)),
            None => Transformed::no(node),
        })
    });
    Some(rewritten.ok()?.data)
}
