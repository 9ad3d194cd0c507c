//! The physical rule that lets aggregates group by struct leaves as cheaply as by columns.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_fastscan_common::FastscanOptions;

use crate::views::group_by_views;

#[derive(Debug)]
pub(crate) struct GroupByViews;

impl PhysicalOptimizerRule for GroupByViews {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if !FastscanOptions::of(config).enabled || !config.execution.parquet.schema_force_view_types
        {
            return Ok(plan);
        }
        let rewritten = plan.transform_down(|plan| {
            Ok(group_by_views(plan.as_ref()).map_or(Transformed::no(plan), Transformed::yes))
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
