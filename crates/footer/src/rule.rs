//! The last physical rule: every Parquet scan reads its metadata through the cache.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::datasource::physical_plan::{FileSource, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion_fastscan_common::FastscanOptions;
use datafusion_fastscan_common::metrics::count_fallback;
use datafusion_fastscan_common::plan::file_scan;
use datafusion_fastscan_common::upstream::dynamic_filters::SoundFilters;
use datafusion_fastscan_common::upstream::rereads::allow_rereads;

use crate::cache::FooterCache;
use crate::pinned::replace_unless_pinned;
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
        let mut sound_filters = SoundFilters::of_scans(&plan).into_iter();
        let mut narrow = |plan: &dyn ExecutionPlan| {
            let scan = file_scan(plan)?;
            let sound = sound_filters.next().unwrap_or_default();
            let mut source = scan.file_source.downcast_ref::<ParquetSource>()?.clone();
            if let Some(filter) = source.filter().and_then(|filter| sound.remove_others(&filter)) {
                count_fallback(source.metrics(), 0, "unsound_dynamic_filter");
                source = source.with_predicate(filter);
            }
            // A table keeps the options that it was created with, but this one is an escape hatch.
            if !config.execution.parquet.pruning {
                let mut options = source.table_parquet_options().clone();
                options.global.pruning = false;
                source = source.with_table_parquet_options(options);
            }
            self.0.note_url(&scan.object_store_url);
            let mut scan = scan.clone();
            scan.file_source = Arc::new(NarrowedSource::wrap(source, &self.0));
            // Pushing a limit down clears this. Partitions would then take each other's files,
            // under a merge that trusts each of them to be sorted.
            scan.preserve_order |= plan.output_ordering().is_some();
            Some(DataSourceExec::from_data_source(scan) as _)
        };
        allow_rereads(replace_unless_pinned(&plan, &mut narrow)?)
    }

    fn name(&self) -> &str {
        "fastscan_footer"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
