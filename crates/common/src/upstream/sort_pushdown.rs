//! Keeps DataFusion from reordering the files of a scan whose first rows a limit takes.
//!
//! In `SELECT * FROM (SELECT * FROM t ORDER BY a LIMIT 30) ORDER BY b`, files that are sorted by
//! `a` make the inner sort a plain limit on the scan. DataFusion 55's `PushdownSort` then orders
//! those files by `b`, and the limit takes 30 other rows. We know of no upstream report.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::pushdown_sort::PushdownSort;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort::SortExec;

use crate::options::FastscanOptions;
use crate::plan::file_scan;

/// Puts the guarded rule in the place of DataFusion's.
pub fn install(builder: &mut SessionStateBuilder) {
    for rule in &mut builder.physical_optimizers().get_or_insert_default().rules {
        if (rule.as_ref() as &dyn std::any::Any).is::<PushdownSort>() {
            *rule = Arc::new(GuardedSortPushdown(PushdownSort::new()));
        }
    }
}

#[derive(Debug)]
struct GuardedSortPushdown(PushdownSort);

impl PhysicalOptimizerRule for GuardedSortPushdown {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        match FastscanOptions::of(config).enabled && sorts_a_limited_scan(&plan) {
            true => Ok(plan),
            false => self.0.optimize(plan, config),
        }
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }
}

/// Whether a limit lies between some ordered scan and the nearest sort above it.
fn sorts_a_limited_scan(plan: &Arc<dyn ExecutionPlan>) -> bool {
    let mut pending = vec![(plan, false, false)];
    while let Some((node, is_sorted, is_limited)) = pending.pop() {
        let (is_sorted, is_limited) = match node.is::<SortExec>() {
            true => (true, false),
            false => (is_sorted, is_limited || node.fetch().is_some()),
        };
        let is_ordered =
            file_scan(node.as_ref()).is_some_and(|scan| !scan.output_ordering.is_empty());
        if is_sorted && is_limited && is_ordered {
            return true;
        }
        pending.extend(node.children().into_iter().map(|child| (child, is_sorted, is_limited)));
    }
    false
}
