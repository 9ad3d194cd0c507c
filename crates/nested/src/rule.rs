//! The physical rule that gives each narrowed scan our opener.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_fastscan_common::FastscanOptions;
use datafusion_fastscan_common::plan::file_scan;
use datafusion_fastscan_footer::internal::NarrowedSource;

use crate::opener::LeafOpener;
use crate::order::TopK;
use crate::views::group_by_views;

#[derive(Debug)]
pub(crate) struct PushDownToLeaves;

impl PhysicalOptimizerRule for PushDownToLeaves {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let options = FastscanOptions::of(config);
        if !options.enabled {
            return Ok(plan);
        }
        let address = |plan: &Arc<dyn ExecutionPlan>| Arc::as_ptr(plan).cast::<()>() as usize;
        let mut top_k_of_scan = HashMap::new();
        let rewritten = plan.transform_down(|plan| {
            if config.execution.parquet.schema_force_view_types
                && let Some(by_views) = group_by_views(plan.as_ref())
            {
                return Ok(Transformed::yes(by_views));
            }
            if config.optimizer.enable_sort_pushdown
                && let Some((scan, top_k)) = TopK::find(plan.as_ref())
            {
                top_k_of_scan.insert(address(scan), top_k);
            }
            let replaced = file_scan(plan.as_ref()).and_then(|scan| {
                let source =
                    scan.file_source.downcast_ref::<NarrowedSource>().filter(|s| s.is_cached())?;
                let top_k = top_k_of_scan.remove(&address(&plan));
                let mut scan = scan.clone();
                if top_k.is_some() {
                    // The sort has no use for the files' order, and reading the best first breaks it.
                    (scan.output_ordering, scan.preserve_order) = (Vec::new(), false);
                }
                let opener = LeafOpener { row_filter: options.row_filter, top_k };
                scan.file_source = Arc::new(source.with_opener(Arc::new(opener)));
                Some(DataSourceExec::from_data_source(scan) as _)
            });
            Ok(replaced.map_or(Transformed::no(plan), Transformed::yes))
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
