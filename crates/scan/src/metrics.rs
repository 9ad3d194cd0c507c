//! What `EXPLAIN ANALYZE` shows about a scan.

use std::sync::OnceLock;

use datafusion::datasource::physical_plan::ParquetFileMetrics;
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder, Time};
use datafusion_fastscan_common::metrics::{count_fallback, summary_metric};
use datafusion_fastscan_footer::internal::metadata::FooterMetrics;

/// Why a filter left all of a file's row groups.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Unpruned {
    /// Bounds say nothing about its expression.
    Expression,
    /// A column of it has no bounds that can be trusted.
    NoStatistics,
    /// A float column of it may hold a NaN, which lies outside the bounds.
    MayHoldNan,
    /// Every row group's bounds allow a match.
    BoundsOverlap,
}

impl Unpruned {
    const NAMES: [&str; 4] = [
        "unpruned_expression",
        "unpruned_no_statistics",
        "unpruned_may_hold_nan",
        "unpruned_bounds_overlap",
    ];
}

/// One partition's metrics. DataFusion's opener registers a set for each file, which on small
/// files costs as much as reading them.
#[derive(Debug)]
pub(crate) struct Metrics {
    pub parquet: ParquetFileMetrics,
    pub footers: FooterMetrics,
    pub compute: Time,
    pub filtered_first: Count,
    pub decoded_together: Count,
    pub pruned_by_dictionary: Count,
    pub pruned_by_earlier_scans: Count,
    pub pages_from_cache: Count,
    pub cuts: Count,
    pub tested_by_code: Count,
    pub tested_by_value: Count,
    pub rows_decoded: Count,
    pub computed_by_code: Count,
    pub pages_skipped: Count,
    pub decoded_flat: Count,
    pub decoded_repeated: Count,
    pub left_to_parquet_crate: Count,
    pub dictionaries_skipped: Count,
    unpruned: [OnceLock<Count>; 4],
    set: ExecutionPlanMetricsSet,
    partition: usize,
}

impl Metrics {
    pub fn new(set: &ExecutionPlanMetricsSet, partition: usize) -> Self {
        let summary = |name: &'static str| summary_metric(set).counter(name, partition);
        let detail = |name: &'static str| MetricBuilder::new(set).counter(name, partition);
        Self {
            parquet: ParquetFileMetrics::new(partition, "*", set),
            footers: FooterMetrics::new(set, partition),
            compute: MetricBuilder::new(set).elapsed_compute(partition),
            filtered_first: summary("row_groups_filtered_first"),
            decoded_together: summary("row_groups_decoded_together"),
            pruned_by_dictionary: summary("row_groups_pruned_dictionary"),
            pruned_by_earlier_scans: summary("rows_pruned_earlier_scans"),
            pages_from_cache: summary("pages_from_cache"),
            cuts: detail("row_group_cuts"),
            tested_by_code: summary("rows_tested_by_code"),
            tested_by_value: summary("rows_tested_by_value"),
            rows_decoded: summary("rows_decoded"),
            computed_by_code: detail("rows_computed_by_code"),
            pages_skipped: summary("pages_skipped"),
            decoded_flat: detail("chunks_decoded_flat"),
            decoded_repeated: detail("chunks_decoded_repeated"),
            left_to_parquet_crate: summary("chunks_left_to_parquet_crate"),
            dictionaries_skipped: detail("dictionaries_skipped"),
            unpruned: Default::default(),
            set: set.clone(),
            partition,
        }
    }

    pub fn count_fallback(&self, reason: &'static str) {
        count_fallback(&self.set, self.partition, reason);
    }

    pub fn count_unpruned(&self, reason: Unpruned) {
        let register =
            || summary_metric(&self.set).counter(Unpruned::NAMES[reason as usize], self.partition);
        self.unpruned[reason as usize].get_or_init(register).add(1);
    }
}
