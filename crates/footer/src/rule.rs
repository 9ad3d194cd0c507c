//! The last physical rule: every Parquet scan reads its metadata through the cache.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::datasource::physical_plan::{FileSource, ParquetSource};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_fastscan_common::FastscanOptions;
use datafusion_fastscan_common::plan::{file_scan, with_source};

use crate::cache::FooterCache;
use crate::metrics::count_fallback;
use crate::source::NarrowedSource;

#[derive(Debug)]
pub(crate) struct NarrowFooters(pub Arc<FooterCache>);

impl PhysicalOptimizerRule for NarrowFooters {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.0.follow(config);
        if !FastscanOptions::of(config).enabled {
            return Ok(plan);
        }
        let narrow = |plan: &dyn ExecutionPlan| {
            let scan = file_scan(plan)?;
            let source = scan.file_source.downcast_ref::<ParquetSource>()?;
            let narrowed = NarrowedSource::wrap(source, &self.0)
                .inspect_err(|reason| count_fallback(source.metrics(), 0, reason));
            Some(with_source(scan, Arc::new(narrowed.ok()?)))
        };
        let rewritten = plan.transform_up(|plan| {
            Ok(narrow(plan.as_ref()).map_or(Transformed::no(plan), Transformed::yes))
        });
        Ok(rewritten?.data)
    }

    fn name(&self) -> &str {
        "fastscan_footer"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
