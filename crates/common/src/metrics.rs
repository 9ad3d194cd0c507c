//! What every plug-in adds to `EXPLAIN ANALYZE`.

use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricType};

/// A builder for a metric that is shown at every `analyze_level`.
pub fn summary_metric(metrics: &ExecutionPlanMetricsSet) -> MetricBuilder<'_> {
    MetricBuilder::new(metrics).with_type(MetricType::Summary)
}

/// Counts one use of a slower path. The metric's name gives the reason.
pub fn count_fallback(metrics: &ExecutionPlanMetricsSet, partition: usize, reason: &str) {
    log::debug!("A Parquet scan takes a slower path: {reason}");
    summary_metric(metrics).counter(format!("fallback_{reason}"), partition).add(1);
}
