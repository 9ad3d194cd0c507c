use std::sync::Arc;

use datafusion::prelude::SessionContext;
use datafusion_fastscan::{FastscanExt, StatisticsExt};
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use object_store::path::Path;
use url::Url;

use crate::support::{Folder, batch, encode, execute, failure, ints, layout, run, session, wide};

const SUMMARY: &str = "SELECT count(*), min(c0), max(c0) FROM t";

async fn two_files() -> (Folder, SessionContext) {
    let folder = Folder::new();
    folder.write("a.parquet", &wide(2, 0..3));
    folder.write("b.parquet", &wide(2, 10..13));
    let context = folder.open(StatisticsExt::with_fastscan_statistics).await;
    assert_eq!(run(&context, SUMMARY).await.rows, ["6 0 12"]);
    (folder, context)
}

#[tokio::test]
async fn an_appended_file_is_seen_and_only_it_is_read() {
    let (folder, context) = two_files().await;
    folder.write("aa.parquet", &wide(2, 20..23));
    for loaded in [1, 0] {
        let query = run(&context, "SELECT c0 FROM t WHERE c0 >= 12").await;
        assert_eq!(query.sorted(), ["12", "20", "21", "22"]);
        let counts = ["files_listed", "files_pruned", "statistics_files_loaded"]
            .map(|name| query.metric(name));
        assert_eq!(counts, [3, 1, loaded]);
    }
}

#[tokio::test]
async fn a_deleted_file_is_missed() {
    let (folder, context) = two_files().await;
    std::fs::remove_file(folder.path().join("a.parquet")).unwrap();
    assert_eq!(run(&context, SUMMARY).await.rows, ["3 10 12"]);
    std::fs::remove_file(folder.path().join("b.parquet")).unwrap();
    assert_eq!(run(&context, SUMMARY).await.rows, ["0 NULL NULL"]);
    std::fs::remove_dir(folder.path()).unwrap();
    let error = failure(&context, SUMMARY).await;
    assert!(error.contains(&format!("{} is gone", folder.path().display())), "{error}");
}

#[tokio::test]
async fn a_file_replaced_by_a_rename_is_read_again() {
    let (folder, context) = two_files().await;
    std::fs::rename(folder.write("new.tmp", &wide(2, 50..55)), folder.path().join("b.parquet"))
        .unwrap();
    assert_eq!(run(&context, SUMMARY).await.rows, ["8 0 54"]);
}

#[tokio::test]
async fn a_rewrite_with_the_same_size_and_time_is_read_again() {
    let (folder, context) = two_files().await;
    for start in [40, 50, 60] {
        folder.rewrite_in_disguise("b.parquet", &wide(2, start..start + 3));
        assert_eq!(run(&context, SUMMARY).await.rows, [format!("6 0 {}", start + 2)]);
    }
}

#[tokio::test]
async fn a_file_replaced_after_planning_gives_an_error_and_then_right_rows() {
    for install in [StatisticsExt::with_fastscan_statistics, FastscanExt::with_fastscan] {
        let (folder, _) = two_files().await;
        let context = folder.open(install).await;
        let sql = "SELECT sum(c0) FROM t";
        run(&context, sql).await;
        let plan = context.sql(sql).await.unwrap().create_physical_plan().await.unwrap();
        folder.rewrite_in_disguise("b.parquet", &wide(2, 40..43));
        let error = execute(&context, plan).await.err().unwrap().to_string();
        assert!(error.contains("b.parquet was changed or deleted"), "{error}");
        assert_eq!(run(&context, sql).await.rows, ["126"]);
    }
}

#[tokio::test]
async fn a_time_to_live_keeps_the_listing_until_an_insert() {
    let (folder, context) = two_files().await;
    run(&context, "SET datafusion.runtime.list_files_cache_ttl = '60m'").await;
    run(&context, SUMMARY).await;
    folder.write("c.parquet", &wide(2, 20..23));
    assert_eq!(run(&context, SUMMARY).await.rows, ["6 0 12"]);
    run(&context, "INSERT INTO t VALUES (99, 0)").await;
    assert_eq!(run(&context, SUMMARY).await.rows, ["10 0 99"]);
}

#[tokio::test]
async fn the_same_path_in_two_stores_is_two_files() {
    let context = session(StatisticsExt::with_fastscan_statistics);
    let path = Path::from("table/file.parquet");
    let mut stores = Vec::new();
    for (name, start) in [("one", 10), ("two", 20)] {
        let store = Arc::new(InMemory::new());
        store.put(&path, encode(&wide(1, start..start + 3), layout(3, 3)).into()).await.unwrap();
        context.register_object_store(
            &Url::parse(&format!("memory://{name}")).unwrap(),
            Arc::clone(&store) as _,
        );
        run(
            &context,
            &format!(
                "CREATE EXTERNAL TABLE {name} STORED AS PARQUET LOCATION 'memory://{name}/table/'"
            ),
        )
        .await;
        stores.push(store);
    }
    let both = "SELECT max(c0) FROM one UNION ALL SELECT max(c0) FROM two UNION ALL SELECT c0 FROM two WHERE c0 < 21";
    assert_eq!(run(&context, both).await.sorted(), ["12", "20", "22"]);
    stores[1].put(&path, encode(&wide(1, 15..18), layout(3, 3)).into()).await.unwrap();
    assert_eq!(run(&context, both).await.sorted(), ["12", "15", "16", "17", "17"]);
}

#[tokio::test]
async fn an_unnamed_table_takes_its_schema_from_the_files_as_they_are() {
    let folder = Folder::new();
    let context = session(StatisticsExt::with_fastscan_statistics).enable_url_table();
    let (describe, select) =
        ["DESCRIBE", "SELECT * FROM"].map(|verb| format!("{verb} '{}'", folder.url())).into();
    for round in 0..4 {
        let name = format!("column_{round}");
        let file = folder.write(&format!("{round}.parquet"), &batch([(&name, ints([round]))]));
        if round % 2 == 0 {
            let frame = context.read_parquet(folder.url(), Default::default()).await.unwrap();
            assert_eq!(frame.collect().await.unwrap()[0].schema().field(0).name(), &name);
        }
        assert_eq!(run(&context, &select).await.rows, [round.to_string()]);
        assert_eq!(run(&context, &describe).await.rows, [format!("{name} Int64 YES")]);
        std::fs::remove_file(file).unwrap();
    }
}

#[tokio::test]
async fn a_later_file_is_not_rounded_to_an_inferred_type() {
    let cases = [
        ("1", "2.5", "x as Float64"),
        ("CAST(1 AS FLOAT)", "0.1", "x as Float64"),
        ("CAST(1 AS DECIMAL(9, 1))", "CAST(0.25 AS DECIMAL(9, 2))", "x as Decimal128(9, 2)"),
        ("to_timestamp_millis(1)", "to_timestamp_nanos(1)", "x as Timestamp(ns)"),
        ("named_struct('a', [1])", "named_struct('a', [2.5])", "x.a as Float64"),
    ];
    for (first, later, message) in cases {
        let (folder, context) = (Folder::new(), session(StatisticsExt::with_fastscan_statistics));
        let copy = |value, name| format!("COPY (SELECT {value} AS x) TO '{}{name}'", folder.url());
        run(&context, &copy(first, "first.parquet")).await;
        run(&context, &folder.create_statement()).await;
        run(&context, &copy(later, "later.parquet")).await;
        let error = failure(&context, "SELECT x FROM t").await;
        assert!(error.contains(&format!("later.parquet has column {message}")), "{error}");

        run(&context, "DROP TABLE t").await;
        run(
            &context,
            &format!(
                "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{}l*.parquet'",
                folder.url()
            ),
        )
        .await;
        run(&context, &copy(first, "lesser.parquet")).await;
        assert_eq!(run(&context, "SELECT x FROM t").await.rows.len(), 2);
    }
}
