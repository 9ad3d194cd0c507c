use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::SessionStateBuilder;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::physical_plan::metrics::MetricValue;
use datafusion::physical_plan::{ExecutionPlan, collect, displayable};
use datafusion::prelude::{SessionConfig, SessionContext};
pub use datafusion_fastscan_testing::files::{encode, layout};
use tempfile::TempDir;

pub fn session(install: impl FnOnce(SessionStateBuilder) -> SessionStateBuilder) -> SessionContext {
    let config = SessionConfig::new().with_target_partitions(2).with_information_schema(true);
    SessionContext::new_with_state(
        install(SessionStateBuilder::new().with_config(config).with_default_features()).build(),
    )
}

pub fn ints(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

pub fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, values)| (name, values, true)))
        .unwrap()
}

/// `width` columns `c0`, `c1`, …, where column `n` holds `rows` plus `n` thousand.
pub fn wide(width: i64, rows: std::ops::Range<i64>) -> RecordBatch {
    RecordBatch::try_from_iter(
        (0..width).map(|n| (format!("c{n}"), ints(rows.clone().map(|row| row + 1000 * n)))),
    )
    .unwrap()
}

pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn url(&self) -> String {
        format!("{}/", self.path().display())
    }

    pub fn put(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, bytes).unwrap();
        path
    }

    pub fn write(&self, name: &str, rows: &RecordBatch) -> PathBuf {
        self.put(name, encode(rows, WriterProperties::builder()))
    }

    /// Replaces a file's rows in place, keeping its size and its modification time.
    pub fn rewrite_in_disguise(&self, name: &str, rows: &RecordBatch) {
        let before = fs::metadata(self.path().join(name)).unwrap();
        let path = self.write(name, rows);
        File::options()
            .write(true)
            .open(&path)
            .unwrap()
            .set_modified(before.modified().unwrap())
            .unwrap();
        assert_eq!(fs::metadata(path).unwrap().len(), before.len());
    }

    pub fn create_statement(&self) -> String {
        format!("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{}'", self.url())
    }

    /// A session in which this folder is the table `t`.
    pub async fn open(
        &self,
        install: impl FnOnce(SessionStateBuilder) -> SessionStateBuilder,
    ) -> SessionContext {
        let context = session(install);
        run(&context, &self.create_statement()).await;
        context
    }
}

/// A query that has run.
pub struct Run {
    /// Each row as its values joined by spaces.
    pub rows: Vec<String>,
    pub plan: Arc<dyn ExecutionPlan>,
}

pub async fn run(context: &SessionContext, sql: &str) -> Run {
    try_run(context, sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"))
}

pub async fn failure(context: &SessionContext, sql: &str) -> String {
    try_run(context, sql).await.map(|run| run.rows).unwrap_err().to_string()
}

async fn try_run(context: &SessionContext, sql: &str) -> datafusion::common::Result<Run> {
    execute(context, context.sql(sql).await?.create_physical_plan().await?).await
}

pub async fn execute(
    context: &SessionContext,
    plan: Arc<dyn ExecutionPlan>,
) -> datafusion::common::Result<Run> {
    let mut rows = Vec::new();
    for batch in collect(Arc::clone(&plan), context.task_ctx()).await? {
        let options = FormatOptions::new().with_null("NULL");
        let columns: Vec<_> =
            batch.columns().iter().map(|c| ArrayFormatter::try_new(c, &options).unwrap()).collect();
        let row =
            |row| columns.iter().map(|c| c.value(row).to_string()).collect::<Vec<_>>().join(" ");
        rows.extend((0..batch.num_rows()).map(row));
    }
    Ok(Run { rows, plan })
}

impl Run {
    pub fn sorted(&self) -> Vec<String> {
        let mut rows = self.rows.clone();
        rows.sort();
        rows
    }

    pub fn explain(&self) -> String {
        displayable(self.plan.as_ref()).indent(false).to_string()
    }

    /// A metric summed over the plan: a count, the containers pruned, or a ratio's first part.
    pub fn metric(&self, name: &str) -> usize {
        let mut total = 0;
        let add = |node: &Arc<dyn ExecutionPlan>| {
            for metric in node
                .metrics()
                .iter()
                .flat_map(|set| set.iter())
                .filter(|m| m.value().name() == name)
            {
                total += match metric.value() {
                    MetricValue::PruningMetrics { pruning_metrics, .. } => pruning_metrics.pruned(),
                    MetricValue::Ratio { ratio_metrics, .. } => ratio_metrics.part(),
                    other => other.as_usize(),
                };
            }
            Ok(TreeNodeRecursion::Continue)
        };
        self.plan.apply(add).unwrap();
        total
    }
}
