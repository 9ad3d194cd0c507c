//! Compares queries on the tables of `write_tables.py` with the same queries on rows in memory, and
//! prints how each table's scans ran.

use std::collections::BTreeSet;
use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_plan::collect;
use datafusion::prelude::SessionContext;
use datafusion_fastscan::FastscanExt;
use url::Url;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const QUERIES: [&str; 10] = [
    "SELECT id, part, name, s, events FROM t",
    "SELECT count(*), min(id), max(id), count(name) FROM t",
    "SELECT id FROM t WHERE name = 'name-14' AND part <> 'p0'",
    "SELECT name FROM t WHERE id BETWEEN 20990 AND 21010",
    "SELECT s['y'] FROM t WHERE s['x'] < 100",
    "SELECT part, sum(events[1]['code']) FROM t GROUP BY part",
    "SELECT id, name FROM t ORDER BY id LIMIT 10",
    "SELECT id, s FROM t WHERE name IS NULL ORDER BY s['x'] DESC LIMIT 10",
    "SELECT count(*) FROM (SELECT id FROM t LIMIT 30000)",
    "SELECT a.id, b.name FROM t a JOIN t b ON a.id = b.s['x'] WHERE b.id < 30",
];

/// The sorted rows of `sql`. The names of its metrics that are not zero are added to `metrics`.
async fn rows(
    context: &SessionContext,
    sql: &str,
    metrics: &mut BTreeSet<String>,
) -> Result<Vec<Vec<String>>> {
    let (plan, mut rows) = (context.sql(sql).await?.create_physical_plan().await?, Vec::new());
    for batch in collect(Arc::clone(&plan), context.task_ctx()).await? {
        for row in 0..batch.num_rows() {
            rows.push(
                batch
                    .columns()
                    .iter()
                    .map(|it| array_value_to_string(it, row))
                    .collect::<std::result::Result<_, _>>()?,
            );
        }
    }
    plan.apply(|node| {
        let all = node.metrics().unwrap_or_default();
        metrics.extend(
            all.iter()
                .filter(|it| it.value().as_usize() > 0)
                .map(|it| it.value().name().to_owned()),
        );
        Ok(TreeNodeRecursion::Continue)
    })?;
    rows.sort();
    Ok(rows)
}

#[tokio::main]
async fn main() -> Result<()> {
    let folder = PathBuf::from(std::env::args_os().nth(1).ok_or("give the tables' folder")?);
    for (name, path) in [
        ("rewritten", "rows_tested_by_code"),
        ("column_mapping", "rows_tested_by_code"),
        ("deletion_vectors", "fallback_pinned_by_parent"),
    ] {
        let memory = SessionContext::new();
        let expected = memory
            .read_parquet(
                folder.join(format!("{name}.parquet")).to_string_lossy().as_ref(),
                Default::default(),
            )
            .await?;
        memory.register_table("t", expected.cache().await?.into_view())?;

        let context = SessionContext::new_with_state(
            SessionStateBuilder::new().with_default_features().with_fastscan().build(),
        );
        let url = Url::from_directory_path(folder.join(name))
            .map_err(|()| "the folder must be absolute")?;
        let table = deltalake_core::open_table(url).await?;
        table.update_datafusion_session(&context.state())?;
        context.register_table("t", table.table_provider().await?)?;

        let mut metrics = BTreeSet::new();
        // A repeat meets what the first run has left in the caches.
        for sql in QUERIES.repeat(2) {
            let (found, expected) = (
                rows(&context, sql, &mut metrics).await?,
                rows(&memory, sql, &mut BTreeSet::new()).await?,
            );
            assert!(found == expected && !found.is_empty(), "{name}: {sql}");
        }
        metrics.retain(|metric| {
            ["fallback_", "rows_", "chunks_", "footer_"].iter().any(|it| metric.starts_with(it))
        });
        println!("{name}: the rows are right, with {metrics:?}");
        assert!(metrics.contains(path), "{name} was read without {path}");
    }
    Ok(())
}
