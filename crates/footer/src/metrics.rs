//! What `EXPLAIN ANALYZE` shows about footers.

use datafusion::physical_plan::metrics::{
    Count, ExecutionPlanMetricsSet, MetricBuilder, MetricType, RatioMetrics,
};

use crate::footer::Footer;
use crate::layout::Layout;

/// A builder for a metric that is shown at every `analyze_level`.
pub fn summary_metric(metrics: &ExecutionPlanMetricsSet) -> MetricBuilder<'_> {
    MetricBuilder::new(metrics).with_type(MetricType::Summary)
}

/// Counts one use of a slower path. The metric's name gives the reason.
pub fn count_fallback(metrics: &ExecutionPlanMetricsSet, partition: usize, reason: &str) {
    summary_metric(metrics).counter(format!("fallback_{reason}"), partition).add(1);
}

/// One partition's counts of footers opened.
#[derive(Debug, Clone)]
pub struct FooterMetrics {
    hits: Count,
    misses: Count,
    leaves: RatioMetrics,
}

impl FooterMetrics {
    /// Registers the counts in `metrics`.
    pub fn new(metrics: &ExecutionPlanMetricsSet, partition: usize) -> Self {
        Self {
            hits: summary_metric(metrics).counter("footer_cache_hits", partition),
            misses: summary_metric(metrics).counter("footer_cache_misses", partition),
            leaves: summary_metric(metrics).ratio_metrics("leaves_decoded", partition),
        }
    }

    /// Counts a file of which the leaves of `narrowed` were decoded.
    pub fn record(&self, footer: &Footer, narrowed: &Layout) {
        (if footer.all_cached() { &self.hits } else { &self.misses }).add(1);
        self.leaves.add_part(narrowed.parquet().num_columns());
        self.leaves.add_total(footer.layout().parquet().num_columns());
    }
}
