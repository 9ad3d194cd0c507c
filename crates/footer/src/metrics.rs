//! What `EXPLAIN ANALYZE` shows about footers.

use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, RatioMetrics};
use datafusion_fastscan_common::metrics::summary_metric;

use crate::footer::Footer;
use crate::layout::Layout;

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
