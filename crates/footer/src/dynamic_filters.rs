//! Keeps DataFusion's unsound dynamic filters out of scans.
//!
//! A dynamic filter only saves work: the operator that owns it is right without it.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::physical_expr::expressions::DynamicFilterPhysicalExpr;
use datafusion::physical_expr::{PhysicalExpr, conjunction, split_conjunction};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;

/// The ids of the unsound filters of the operators seen so far.
#[derive(Default)]
pub(crate) struct UnsoundFilters(HashSet<u64>);

impl UnsoundFilters {
    /// An aggregation's filter speaks only for those aggregates that read a bare column and have
    /// a value yet. It rejects rows that the others need.
    pub fn visit(&mut self, plan: &dyn ExecutionPlan) {
        if plan.downcast_ref::<AggregateExec>().is_some_and(|plan| plan.aggr_expr().len() > 1) {
            let filters = plan.dynamic_expressions_produced();
            self.0.extend(filters.iter().filter_map(|filter| filter.expression_id()));
        }
    }

    /// `predicate` without its unsound filters, if it has any.
    pub fn remove_from(&self, predicate: &Arc<dyn PhysicalExpr>) -> Option<Arc<dyn PhysicalExpr>> {
        let is_unsound = |conjunct: &&Arc<dyn PhysicalExpr>| {
            conjunct.downcast_ref::<DynamicFilterPhysicalExpr>().is_some_and(|filter| {
                filter.expression_id().is_some_and(|id| self.0.contains(&id))
                    || has_key_within_key(filter)
            })
        };
        let (unsound, sound): (Vec<_>, Vec<_>) =
            split_conjunction(predicate).into_iter().partition(is_unsound);
        (!unsound.is_empty()).then(|| conjunction(sound.into_iter().cloned()))
    }
}

/// A filter's keys are renumbered from the leaves up. Given `b - a` and `b`, the first is no
/// longer recognised once `b` has changed, and `a` then stands for whatever has its old number.
fn has_key_within_key(filter: &DynamicFilterPhysicalExpr) -> bool {
    let keys = filter.children();
    let mut parts = keys.iter().flat_map(|key| key.children());
    parts.any(|part| part.exists(|node| Ok(keys.contains(&node))).unwrap_or(true))
}
