//! `last_scan('metric', …)`: the metrics of the previous query's file scans, as rows.
//!
//! `EXPLAIN ANALYZE` mixes them with times on one long line, which no expected result can match.

use std::sync::{Arc, Mutex};

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::catalog::{MemTable, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{Result, plan_datafusion_err};
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::{MetricValue, MetricsSet};

pub const NAME: &str = "last_scan";

#[derive(Debug, Default)]
pub struct LastScan(Mutex<MetricsSet>);

impl LastScan {
    /// Keeps the metrics of the scans in `plan`, summed by name.
    pub fn remember(&self, plan: &dyn ExecutionPlan) {
        let (mut metrics, mut nodes) = (MetricsSet::new(), vec![plan]);
        while let Some(node) = nodes.pop() {
            nodes.extend(node.children().into_iter().map(Arc::as_ref));
            if let Some(own) = node.metrics().filter(|_| node.is::<DataSourceExec>()) {
                own.iter().for_each(|metric| metrics.push(Arc::clone(metric)));
            }
        }
        *self.0.lock().expect("no holder panics") = metrics.aggregate_by_name();
    }

    /// Whether the counter `name` is above zero.
    pub fn counted(&self, name: &str) -> bool {
        self.get(name).is_some_and(|count| count.as_usize() > 0)
    }

    fn get(&self, name: &str) -> Option<MetricValue> {
        let metrics = self.0.lock().expect("no holder panics");
        metrics.iter().map(|metric| metric.value()).find(|value| value.name() == name).cloned()
    }
}

/// Exact numbers, where `Display` would round.
fn show(value: &MetricValue) -> String {
    match value {
        MetricValue::PruningMetrics { pruning_metrics: counts, .. } => {
            format!("{} of {} pruned", counts.pruned(), counts.pruned() + counts.matched())
        }
        MetricValue::Ratio { ratio_metrics: ratio, .. } => {
            format!("{} of {}", ratio.part(), ratio.total())
        }
        other => other.as_usize().to_string(),
    }
}

impl TableFunctionImpl for LastScan {
    fn call_with_args(&self, args: TableFunctionArgs<'_, '_>) -> Result<Arc<dyn TableProvider>> {
        let names = args.exprs().iter().map(|name| name.as_literal()?.try_as_str()?);
        let names: Vec<_> = names
            .collect::<Option<_>>()
            .ok_or_else(|| plan_datafusion_err!("{NAME} takes the names of metrics as strings"))?;
        let values = names.iter().map(|name| self.get(name).as_ref().map(show));
        let values = Arc::new(values.collect::<StringArray>()) as ArrayRef;
        let batch = RecordBatch::try_from_iter_with_nullable([
            ("name", Arc::new(StringArray::from(names)) as ArrayRef, false),
            ("value", values, true),
        ])?;
        Ok(Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?))
    }
}
