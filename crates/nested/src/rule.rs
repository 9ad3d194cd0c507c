//! The physical rule that passes what the operators above a scan can tell it about nested values.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_fastscan_common::FastscanOptions;

use crate::item_hints::with_item_hints;
use crate::views::group_by_views;

#[derive(Debug)]
pub(crate) struct NestedRule;

impl PhysicalOptimizerRule for NestedRule {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if !FastscanOptions::of(config).enabled {
            return Ok(plan);
        }
        let uses_views = config.execution.parquet.schema_force_view_types;
        let rewritten = plan.transform_down(|plan| {
            let by_views = if uses_views { group_by_views(plan.as_ref()) } else { None };
            Ok(by_views
                .or_else(|| with_item_hints(&plan))
                .map_or(Transformed::no(plan), Transformed::yes))
        });
        Ok(rewritten?.data)
    }

    fn name(&self) -> &str {
        "fastscan_nested"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
