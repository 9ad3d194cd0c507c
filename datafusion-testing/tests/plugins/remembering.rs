//! What earlier scans learnt saves work, and never costs a row.

use std::sync::Arc;

use datafusion::arrow::array::{Float64Array, RecordBatch, TimestampSecondArray};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::SessionContext;
use datafusion_fastscan::{FastscanExt, FastscanOptions};

use crate::support::{Folder, batch, encode, failure, ints, layout, run, session};

const ROWS: i64 = 4096;

/// `x` is scattered, so no statistics prune by it. `f` has one outlier, and `at` counts minutes.
fn rows(odd_one: f64) -> RecordBatch {
    let floats = (0..ROWS).map(|n| if n == 7 { odd_one } else { (n % 100) as f64 });
    batch([
        ("id", ints(0..ROWS)),
        ("x", ints((0..ROWS).map(|n| n * 1237 % ROWS))),
        ("f", Arc::new(Float64Array::from_iter_values(floats))),
        ("at", Arc::new(TimestampSecondArray::from_iter_values((0..ROWS).map(|n| n * 60)))),
    ])
}

async fn open(folder: &Folder) -> SessionContext {
    folder.put("0.parquet", encode(&rows(5000.0), layout(2048, 256)));
    folder.open(FastscanExt::with_fastscan).await
}

#[tokio::test]
async fn a_repeated_conjunct_skips_what_failed_it_even_in_another_window() {
    let folder = Folder::new();
    let context = open(&folder).await;
    let first = run(&context, "SELECT id FROM t WHERE x % 4096 = 1237").await;
    assert_eq!((first.metric("rows_pruned_earlier_scans"), first.rows), (0, vec!["1".into()]));
    let moved = run(&context, "SELECT f FROM t WHERE id < 2048 AND x % 4096 = 1237").await;
    assert_eq!((moved.metric("rows_pruned_earlier_scans"), moved.rows), (2047, vec!["1.0".into()]));

    let later = run(&context, "SELECT id FROM t WHERE x > 1000 AND x % 4096 = 1237").await;
    assert!(later.metric("rows_pruned_earlier_scans") >= 4095 && later.rows == ["1"]);

    let again = run(&context, "SELECT id FROM t WHERE x % 4096 = 1237").await;
    assert_eq!(
        (again.metric("rows_tested_by_code") + again.metric("rows_tested_by_value"), again.rows),
        (0, vec!["1".into()])
    );

    folder.put("0.parquet", encode(&rows(5000.0).slice(1, 4095), layout(2048, 256)));
    let changed = run(&context, "SELECT id FROM t WHERE x % 4096 = 1237").await;
    assert_eq!((changed.metric("rows_pruned_earlier_scans"), changed.rows), (0, vec!["1".into()]));
}

/// Each later query would lose rows if what the first one dropped counted against its conjunct.
#[tokio::test]
async fn rows_that_a_conjunct_did_not_itself_drop_are_not_remembered() {
    let count = |filter: &str| format!("SELECT count(*) FROM t WHERE {filter}");
    let (in_memory, folder) = (session(|builder| builder), Folder::new());
    in_memory.register_batch("t", rows(5000.0)).unwrap();
    let (subquery, hour) = (
        "x = (SELECT max(n) FROM other)",
        "date_part('hour', CAST(at AS TIMESTAMPTZ) AT TIME ZONE 'UTC') = 5",
    );
    let cases = [
        ("another filter", count("id % 4096 = 9 AND x % 2 = 0"), "SELECT 1", count("x % 2 = 0")),
        ("a sample", count("random() < 0.001 AND x % 2 = 0"), "SELECT 1", count("x % 2 = 0")),
        (
            "a limit",
            "SELECT id FROM t WHERE x % 2 = 0 LIMIT 1".into(),
            "SELECT 1",
            count("x % 2 = 0"),
        ),
        (
            "a top-k",
            "SELECT * FROM t WHERE x % 2 = 0 ORDER BY x LIMIT 1".into(),
            "SELECT 1",
            count("x % 2 = 0"),
        ),
        (
            "a join",
            "SELECT id FROM t JOIN other ON x = n".into(),
            "INSERT INTO other VALUES (3000)",
            "SELECT id FROM t JOIN other ON x = n".into(),
        ),
        ("a subquery", count(subquery), "INSERT INTO other VALUES (3000)", count(subquery)),
        ("a time zone", count(hour), "SET datafusion.execution.time_zone = '+09:00'", count(hour)),
    ];
    for (trap, first, change, later) in cases {
        let context = open(&folder).await;
        let mut results = Vec::new();
        for context in [&context, &in_memory] {
            for statement in [
                "SET datafusion.execution.time_zone = '+00:00'",
                "CREATE OR REPLACE TABLE other (n BIGINT) AS VALUES (5)",
                &first,
                &first,
                change,
            ] {
                run(context, statement).await;
            }
            results.push(run(context, &later).await.sorted());
        }
        assert!(results[0] == results[1] && results[0] != ["0"], "{trap}: {results:?}");
    }
}

#[tokio::test]
async fn pages_are_kept_from_the_second_scan_until_they_are_cleared() {
    let folder = Folder::new();
    let context = open(&folder).await;
    let mut recalled = Vec::new();
    for sql in ["SELECT 1", "SELECT 1", "SELECT 1", "SELECT * FROM fastscan_clear_caches()"] {
        run(&context, sql).await;
        let query = run(&context, "SELECT sum(x) FROM t").await;
        recalled.push((query.metric("pages_from_cache") > 0, query.metric("bytes_scanned") > 0));
        assert_eq!(query.rows, ["8386560"]);
    }
    assert_eq!(recalled, [(false, true), (false, true), (true, false), (false, true)]);
    let hits =
        "SELECT hits > 0, hit_rate < 1, capacity FROM fastscan_cache_stats() WHERE cache = 'data'";
    assert_eq!(run(&context, hits).await.rows, ["true true 268435456"]);
}

#[tokio::test]
async fn floats_prune_once_they_are_proved_free_of_nan() {
    let (folder, index) = (Folder::new(), Folder::new());
    for (name, odd_one) in [("0", 5000.0), ("1", 1.0), ("2", f64::NAN)] {
        folder.put(
            &format!("{name}.parquet"),
            encode(&rows(odd_one), layout(4096, 256).set_dictionary_enabled(false)),
        );
    }
    let open = async |setting: &str| {
        let context = session(FastscanExt::with_fastscan);
        for statement in [setting, &folder.create_statement()] {
            run(&context, statement).await;
        }
        context
    };
    let indexed = format!("SET fastscan.index_dir = '{}'", index.url());
    let (first, mut pruned) = (open(&indexed).await, Vec::new());
    for limit in [1000, 2000] {
        let query = run(&first, &format!("SELECT f FROM t WHERE f > {limit}")).await;
        assert_eq!(query.sorted(), ["5000.0", "NaN"]);
        pruned.push(query.metric("files_pruned"));
    }
    assert_eq!(run(&first, "SELECT max(f) FROM t").await.rows, ["NaN"]);
    let restarted = run(&open(&indexed).await, "SELECT f FROM t WHERE f > 3000").await;
    assert_eq!(
        (pruned, restarted.metric("files_pruned"), restarted.rows.len()),
        (vec![0, 1], 1, 2)
    );

    let assumed =
        run(&open("SET fastscan.assume_no_nan = true").await, "SELECT f FROM t WHERE f > 1000")
            .await;
    assert_eq!((assumed.metric("files_pruned"), assumed.rows), (2, vec!["5000.0".into()]));
}

#[tokio::test]
async fn the_caches_keep_within_the_memory_limit() {
    let (folder, runtime) = (
        Folder::new(),
        RuntimeEnvBuilder::new().with_memory_limit(1 << 20, 1.0).build_arc().unwrap(),
    );
    folder.put("0.parquet", encode(&rows(1.0), layout(2048, 256)));
    let context = folder.open(|builder| builder.with_runtime_env(runtime).with_fastscan()).await;
    for _ in 0..3 {
        run(&context, "SELECT sum(x + id + f) FROM t").await;
    }
    let sizes =
        "SELECT sum(capacity), sum(bytes) BETWEEN 1 AND sum(capacity) FROM fastscan_cache_stats()";
    assert_eq!(run(&context, sizes).await.rows, ["524288 true"]);
}

#[tokio::test]
async fn locked_caches_cannot_be_resized_moved_or_cleared() {
    let context = session(FastscanExt::with_fastscan);
    context
        .state_ref()
        .write()
        .config_mut()
        .options_mut()
        .extensions
        .get_mut::<FastscanOptions>()
        .unwrap()
        .lock_caches = true;
    for option in [
        "footer_cache_size",
        "statistics_cache_size",
        "data_cache_size",
        "data_cache_dir",
        "data_cache_dir_size",
        "index_dir",
    ] {
        assert!(
            failure(&context, &format!("SET fastscan.{option} = '1G'")).await.contains("locked")
        );
    }
    failure(&context, "SET fastscan.lock_caches = false").await;
    assert!(failure(&context, "SELECT * FROM fastscan_clear_caches()").await.contains("locked"));
    run(&context, "SET fastscan.row_filter = 'never'").await;
}
