//! Sessions, the oracle, and results in a form that can be compared.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_plan::metrics::MetricValue;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use datafusion_fastscan::{
    FastscanExt, FooterCache, FooterExt, NestedExt, StatisticsCache, StatisticsExt,
};
pub use datafusion_fastscan_testing::files::{encode, layout};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Plugins {
    All,
    Footer,
    Statistics,
    Nested,
    Stock,
}

impl Plugins {
    pub fn session(self, config: SessionConfig) -> SessionContext {
        let builder = SessionStateBuilder::new().with_config(config).with_default_features();
        let builder = match self {
            Self::All => builder.with_fastscan(),
            Self::Footer => builder.with_fastscan_footer(),
            Self::Statistics => builder.with_fastscan_statistics(),
            Self::Nested => builder.with_fastscan_nested(),
            Self::Stock => builder,
        };
        SessionContext::new_with_state(builder.build())
    }
}

pub fn partitions(count: usize) -> SessionConfig {
    SessionConfig::new().with_target_partitions(count)
}

pub fn caches(context: &SessionContext) -> (Arc<FooterCache>, Option<Arc<StatisticsCache>>) {
    let config = context.copied_config();
    (config.get_extension().unwrap(), config.get_extension())
}

pub fn clear_caches(context: &SessionContext) {
    let (footers, statistics) = caches(context);
    footers.clear();
    statistics.inspect(|cache| cache.clear());
}

/// The seeds that `FASTSCAN_SEEDS` names, or else `quick`.
pub fn seeds(quick: Range<u64>) -> Range<u64> {
    std::env::var("FASTSCAN_SEEDS").map_or(quick, |text| {
        let bounds = text.split_once("..").and_then(|(a, b)| a.parse().ok().zip(b.parse().ok()));
        bounds.map(|(first, end)| first..end).expect("FASTSCAN_SEEDS must look like 100..5000")
    })
}

/// Dynamic filters are off, since DataFusion's can lose rows of tables in memory too.
pub fn oracle_config() -> SessionConfig {
    partitions(1).set_bool("datafusion.optimizer.enable_dynamic_filter_pushdown", false)
}

/// A stock session in which `rows` are the table `t`. It neither reads Parquet nor prunes.
pub fn oracle(rows: RecordBatch) -> SessionContext {
    let context = SessionContext::new_with_config(oracle_config());
    context.register_batch("t", rows).unwrap();
    context
}

pub fn create_statement(location: impl std::fmt::Display) -> String {
    format!("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{location}'")
}

/// A query that has run.
pub struct Run {
    pub batches: Vec<RecordBatch>,
    pub plan: Arc<dyn ExecutionPlan>,
}

pub async fn run(context: &SessionContext, sql: &str) -> Result<Run> {
    execute(context.sql(sql).await?).await
}

/// As [`run`], with a panic turned into an error.
pub async fn run_apart(context: &SessionContext, sql: &str) -> Result<Run, String> {
    let (context, sql) = (context.clone(), sql.to_owned());
    let outcome = tokio::spawn(async move { run(&context, &sql).await }).await;
    outcome.map_err(|panic| panic.to_string())?.map_err(|error| error.to_string())
}

pub async fn execute(frame: DataFrame) -> Result<Run> {
    let task = Arc::new(frame.task_ctx());
    let plan = frame.create_physical_plan().await?;
    Ok(Run { batches: collect(Arc::clone(&plan), task).await?, plan })
}

impl Run {
    /// Each row as text.
    pub fn rows(&self) -> Vec<String> {
        let options = FormatOptions::new().with_null("NULL");
        let mut rows = Vec::new();
        for batch in &self.batches {
            let formatters = batch.columns().iter().map(|c| ArrayFormatter::try_new(c, &options));
            let columns: Vec<_> = formatters.map(Result::unwrap).collect();
            rows.extend((0..batch.num_rows()).map(|row| {
                columns.iter().map(|c| c.value(row).to_string()).collect::<Vec<_>>().join(" | ")
            }));
        }
        rows
    }

    pub fn sorted(&self) -> Vec<String> {
        let mut rows = self.rows();
        rows.sort();
        rows
    }

    /// Each metric over the whole plan: a count, the containers pruned, or what a ratio left out.
    pub fn metrics(&self) -> Counts {
        let mut counts = Counts::default();
        let add = |node: &Arc<dyn ExecutionPlan>| {
            for metric in node.metrics().iter().flat_map(|set| set.iter()) {
                let count = match metric.value() {
                    MetricValue::PruningMetrics { pruning_metrics, .. } => pruning_metrics.pruned(),
                    MetricValue::Ratio { ratio_metrics: ratio, .. } => {
                        ratio.total().saturating_sub(ratio.part())
                    }
                    MetricValue::Count { count, .. } => count.value(),
                    _ => continue,
                };
                counts.add(metric.value().name(), count);
            }
            Ok(TreeNodeRecursion::Continue)
        };
        self.plan.apply(add).unwrap();
        counts
    }
}

/// Named totals.
#[derive(Debug, Default)]
pub struct Counts(BTreeMap<String, usize>);

impl Counts {
    pub fn add(&mut self, name: &str, count: usize) {
        *self.0.entry(name.to_owned()).or_default() += count;
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(name, count)| self.add(name, *count));
    }

    pub fn get(&self, name: &str) -> usize {
        self.0.get(name).copied().unwrap_or(0)
    }

    /// Prints the totals `names`, and fails if one is zero: that path was then never tested.
    pub fn require(&self, names: &[&str]) {
        let lines = names.iter().map(|name| format!("{:>10} {name}\n", self.get(name)));
        println!("{}", lines.collect::<String>());
        names.iter().for_each(|name| assert!(self.get(name) > 0, "there were no {name}"));
    }
}
