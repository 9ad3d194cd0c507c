//! The scan filters before it decodes, and reads as little as it can.

use std::sync::Arc;

use datafusion::arrow::array::{Float64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryPool};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::parquet::file::properties::WriterPropertiesBuilder;
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::SessionContext;
use datafusion_fastscan::FastscanExt;
use futures::TryStreamExt;

use crate::support::{Folder, Run, batch, encode, failure, ints, layout, run, session, wide};

const HOUR: i64 = 3_600_000_000;

fn rows(count: i64) -> RecordBatch {
    let text =
        |value: fn(i64) -> String| Arc::new(StringArray::from_iter_values((0..count).map(value)));
    batch([
        ("id", ints(0..count)),
        ("few", ints((0..count).map(|n| n * 7 % 5))),
        ("scattered", ints((0..count).map(|n| n * 7919 % count))),
        ("level", text(|n| ["info", "warn", "7"][(n * n % 7 % 3) as usize].to_owned())),
        (
            "body",
            text(|n| format!("request {n:>90} {}", if n % 1000 == 7 { "failed" } else { "done" })),
        ),
        ("ratio", Arc::new(Float64Array::from_iter_values((0..count).map(|n| n as f64)))),
        (
            "ts",
            Arc::new(
                TimestampMicrosecondArray::from_iter_values((0..count).map(|n| n * HOUR / 100))
                    .with_timezone("UTC"),
            ),
        ),
    ])
}

struct Table {
    _folder: Folder,
    context: SessionContext,
    memory: SessionContext,
}

impl Table {
    async fn new(count: i64, properties: WriterPropertiesBuilder) -> Self {
        let (folder, memory) = (Folder::new(), session(|builder| builder));
        folder.put("0.parquet", encode(&rows(count), properties));
        memory.register_batch("t", rows(count)).unwrap();
        Self { context: folder.open(FastscanExt::with_fastscan).await, _folder: folder, memory }
    }

    /// Four row groups of one day each, in pages of 100 rows.
    async fn small() -> Self {
        Self::new(9600, layout(2400, 100).set_column_dictionary_enabled("body".into(), false)).await
    }

    async fn check(&self, sql: &str) -> Run {
        let query = run(&self.context, sql).await;
        assert_eq!(query.sorted(), run(&self.memory, sql).await.sorted(), "{sql}");
        query
    }
}

#[tokio::test]
async fn rows_are_tested_by_code_and_only_survivors_are_decoded() {
    let table = Table::small().await;
    let sql = "SELECT body FROM t WHERE upper(level) LIKE 'W%' AND scattered % 2400 = 17";
    let query = table.check(sql).await;
    assert!(!query.explain().contains("FilterExec"), "{}", query.explain());
    assert_eq!(query.metric("rows_decoded"), query.rows.len());
    assert!(query.metric("rows_tested_by_code") >= 9600 && query.metric("pages_skipped") >= 92);

    run(&table.context, "SET fastscan.decoder = false").await;
    let query = table.check(sql).await;
    assert!(
        query.metric("rows_tested_by_code") == 0
            && query.metric("chunks_left_to_parquet_crate") > 0
    );
}

#[tokio::test]
async fn an_entry_that_no_surviving_row_holds_cannot_fail_the_query() {
    let table = Table::small().await;
    for (predicate, rows) in [
        ("few <> 0 AND 4 / few > 1", "3840"),
        ("level < 'a' AND CAST(level AS INT) + few = 7", "548"),
    ] {
        let query = run(&table.context, &format!("SELECT count(*) FROM t WHERE {predicate}")).await;
        assert_eq!(query.rows, [rows], "{predicate}");
    }
    assert!(
        failure(&table.context, "SELECT count(*) FROM t WHERE 4 / few > 1")
            .await
            .contains("Divide by zero")
    );
}

#[tokio::test]
async fn a_volatile_conjunct_runs_once_for_each_row() {
    let table = Table::small().await;
    let query =
        run(&table.context, "SELECT id FROM t WHERE random() * (few + 1) < 0.5 * (few + 1)").await;
    assert!((4400..5200).contains(&query.rows.len()) && query.metric("rows_tested_by_code") == 0);
}

#[tokio::test]
async fn a_function_of_a_dictionary_column_runs_once_for_each_entry() {
    let table = Table::new(80_000, layout(40_000, 1000)).await;
    run(&table.context, "SET datafusion.execution.target_partitions = 1").await;
    let query =
        table.check("SELECT upper(level), level, btrim(level, 'w') FROM t WHERE few = 1").await;
    assert_eq!(query.metric("rows_computed_by_code"), 2 * query.rows.len());
    let query = table.check("SELECT CAST(btrim(level) AS INT) FROM t WHERE level < 'a'").await;
    assert_eq!(query.metric("rows_computed_by_code"), 0);
}

#[tokio::test]
async fn top_k_reads_other_columns_for_the_winners_only() {
    let table = Table::small().await;
    let keys =
        table.check("SELECT scattered FROM t WHERE few > 0 ORDER BY scattered DESC LIMIT 3").await;
    let query = table
        .check("SELECT scattered, body FROM t WHERE few > 0 ORDER BY scattered DESC LIMIT 3")
        .await;
    let all = table.check("SELECT body FROM t").await;
    assert_eq!(query.metric("top_k_rows_located"), 3);
    assert!(
        query.metric("bytes_scanned")
            < 2 * keys.metric("bytes_scanned") + all.metric("bytes_scanned") / 20
    );
}

#[tokio::test]
async fn top_k_takes_one_pass_if_a_few_small_files_hold_the_winners() {
    let folder = Folder::new();
    for n in 0..8 {
        folder.write(&format!("{n}.parquet"), &rows(800).slice(n * 100, 100));
    }
    let (context, memory) = (folder.open(FastscanExt::with_fastscan).await, session(|it| it));
    memory.register_batch("t", rows(800)).unwrap();
    let table = Table { context, memory, _folder: folder };
    for (clauses, located) in [
        ("ORDER BY id DESC", 0),
        ("ORDER BY ts", 0),
        ("ORDER BY scattered", 3),
        ("WHERE few = 1 ORDER BY id", 3),
    ] {
        let query = table.check(&format!("SELECT body FROM t {clauses} LIMIT 3")).await;
        assert_eq!(query.metric("top_k_rows_located"), located, "{clauses}");
    }
}

#[tokio::test]
async fn top_k_ranks_only_the_best_of_rows_that_keep_improving() {
    let table = Table::small().await;
    for (order, improves) in [
        ("ts DESC", true),
        ("ratio DESC NULLS LAST, id", true),
        ("id / 7 DESC, scattered", true),
        ("nullif(id, 9001) DESC", true),
        ("id", false),
        ("scattered DESC", false),
    ] {
        let query = table.check(&format!("SELECT body FROM t ORDER BY {order} LIMIT 10")).await;
        assert_eq!(query.metric("top_k_rows_displaced") > 0, improves, "{order}");
    }
}

#[tokio::test]
async fn a_large_dictionary_is_not_tested_for_a_few_pages() {
    let table = Table::new(20_000, layout(20_000, 100)).await;
    run(&table.context, "SET datafusion.execution.target_partitions = 1").await;
    for (rows, is_by_code) in [(4000, false), (16_000, true)] {
        let sql = format!("SELECT body FROM t WHERE id < {rows} AND id % 1000 = 7");
        let query = table.check(&sql).await;
        assert_eq!(query.metric("rows_tested_by_code") > 0, is_by_code, "{rows}");
    }
}

#[tokio::test]
async fn dates_and_truncated_times_prune_and_other_filters_say_why_not() {
    let table = Table::small().await;
    for predicate in ["ts::date = '1970-01-02'", "date_trunc('day', ts) = '1970-01-02T00:00:00Z'"] {
        let query = table.check(&format!("SELECT id FROM t WHERE {predicate}")).await;
        assert_eq!(
            (query.rows.len(), query.metric("row_groups_pruned_statistics")),
            (2400, 3),
            "{predicate}"
        );
    }
    for (predicate, reason) in [("id % 2 = 0", "expression"), ("few = 1", "bounds_overlap")] {
        let query = table.check(&format!("SELECT id FROM t WHERE {predicate}")).await;
        assert!(query.metric(&format!("unpruned_{reason}")) > 0, "{predicate}");
    }
}

#[tokio::test]
async fn a_join_on_a_cast_partition_column_prunes_files() {
    let folder = Folder::new();
    for day in 1..=12 {
        folder.write(&format!("day={day}/0.parquet"), &batch([("v", ints([day; 50]))]));
    }
    let context = folder.open(FastscanExt::with_fastscan).await;
    context.register_batch("days", batch([("d", ints([2, 11]))])).unwrap();
    let query = run(&context, "SELECT sum(v) FROM days JOIN t ON d = CAST(day AS BIGINT)").await;
    assert_eq!(
        (query.metric("files_ranges_pruned_statistics"), query.rows),
        (10, vec!["650".into()])
    );
}

#[tokio::test]
async fn both_partitions_read_part_of_one_large_row_group() {
    let table = Table::new(100_000, layout(100_000, 5000)).await;
    run(&table.context, "SET datafusion.optimizer.repartition_file_min_size = 1").await;
    let plan = table
        .context
        .sql("SELECT body FROM t")
        .await
        .unwrap()
        .create_physical_plan()
        .await
        .unwrap();
    let streams =
        [0, 1].map(|partition| plan.execute(partition, table.context.task_ctx()).unwrap());
    let mut counts = Vec::new();
    for mut stream in streams {
        let first = stream.try_next().await.unwrap().unwrap();
        counts.push((first.num_rows(), stream));
    }
    for (first, stream) in counts {
        let rows =
            stream.try_fold(first, async |rows, batch| Ok(rows + batch.num_rows())).await.unwrap();
        assert_eq!(rows, 50_000);
    }
}

#[tokio::test]
async fn survivors_do_not_pin_their_pages_and_buffers_count_against_the_pool() {
    let (folder, pool) = (Folder::new(), Arc::new(GreedyMemoryPool::new(64 << 20)));
    folder.put(
        "0.parquet",
        encode(&rows(50_000), layout(50_000, 5000).set_dictionary_enabled(false)),
    );
    let runtime =
        RuntimeEnvBuilder::new().with_memory_pool(Arc::clone(&pool) as _).build_arc().unwrap();
    let context = folder.open(|builder| builder.with_runtime_env(runtime).with_fastscan()).await;
    run(&context, "SET datafusion.execution.target_partitions = 1").await;
    let frame = context.sql("SELECT body FROM t WHERE body LIKE '%failed%'").await.unwrap();
    let mut batches =
        execute_stream(frame.create_physical_plan().await.unwrap(), context.task_ctx()).unwrap();
    let first = batches.try_next().await.unwrap().unwrap();
    assert!(first.num_rows() == 50 && first.get_array_memory_size() < 20_000);
    let held = pool.reserved();
    drop(batches);
    assert!(held > pool.reserved() + (1 << 20));
}

/// The keys alone are too few bytes to share the row group between partitions, and all columns are not.
#[tokio::test]
async fn top_k_keeps_its_winners_in_a_file_that_partitions_share() {
    let table = Table::new(60_000, layout(60_000, 1000).set_dictionary_enabled(false)).await;
    run(&table.context, "SET datafusion.optimizer.repartition_file_min_size = 1").await;
    for partitions in [2, 3] {
        run(&table.context, &format!("SET datafusion.execution.target_partitions = {partitions}"))
            .await;
        let query = table.check("SELECT * FROM t ORDER BY scattered LIMIT 10").await;
        assert_eq!(query.metric("top_k_rows_located"), 10);
    }
}

#[tokio::test]
async fn row_groups_are_joined_only_while_they_hold_few_values() {
    let folder = Folder::new();
    folder.put("0.parquet", encode(&wide(64, 0..8192), layout(4096, 4096)));
    let context = folder.open(FastscanExt::with_fastscan).await;
    run(&context, "SET datafusion.execution.target_partitions = 1").await;
    for (columns, batches) in [("c0", 1), ("*", 2)] {
        let query = run(&context, &format!("SELECT {columns} FROM t")).await;
        assert_eq!((query.rows.len(), query.metric("output_batches")), (8192, batches));
    }
}
