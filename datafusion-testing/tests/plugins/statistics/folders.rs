use std::sync::Arc;

use datafusion::arrow::array::{Float32Array, Float64Array, Int32Array, StringArray, StructArray};
use datafusion_fastscan::StatisticsExt;

use crate::support::{Folder, batch, failure, ints, run, session, wide};

#[tokio::test]
async fn hidden_and_temporary_entries_are_not_data() {
    let folder = Folder::new();
    folder.write("_day=1/a.parquet", &wide(1, 0..2));
    folder.write("_day=2/a.parquet", &wide(1, 2..4));
    let litter = [
        "_SUCCESS",
        "_metadata",
        "_checkpoints/0.parquet",
        "_temporary/0/_day=1/a.parquet",
        ".staging/a.parquet",
        "_day=1/.a.parquet.crc",
        "_day=1/._a.parquet",
        "_day=1/b.parquet.tmp",
        "_day=1/b.parquet#1",
        "_day=1/b.parquet._COPYING_",
    ];
    litter.iter().for_each(|name| drop(folder.put(name, "this is not a Parquet file")));
    folder.put("_day=2/empty.parquet", "");
    let declared = folder.create_statement().replace("TABLE t", "TABLE t (c0 BIGINT, _day INT)")
        + " PARTITIONED BY (_day)";
    for statement in [folder.create_statement(), declared] {
        let context = session(StatisticsExt::with_fastscan_statistics);
        run(&context, &statement).await;
        assert_eq!(
            run(&context, "SELECT c0, _day FROM t").await.sorted(),
            ["0 1", "1 1", "2 2", "3 2"]
        );
    }
}

#[tokio::test]
async fn a_hidden_file_is_read_when_it_is_named() {
    let folder = Folder::new();
    let path = folder.write("_part.parquet", &wide(1, 7..8));
    let context = session(StatisticsExt::with_fastscan_statistics).enable_url_table();
    for location in [path.display().to_string(), folder.url() + "_p*.parquet"] {
        assert_eq!(run(&context, &format!("SELECT c0 FROM '{location}'")).await.rows, ["7"]);
    }
}

#[tokio::test]
async fn partition_filters_open_no_other_file() {
    let folder = Folder::new();
    folder.write("region=eu/month=01/a.parquet", &wide(1, 0..1));
    folder.write("region=eu/month=02/a.parquet", &wide(1, 1..2));
    folder.put("region=us/month=01/a.parquet", "not Parquet, so opening it would fail");
    let context = session(StatisticsExt::with_fastscan_statistics);
    let columns = "TABLE t (c0 BIGINT, region VARCHAR, month INT)";
    run(
        &context,
        &(folder.create_statement().replace("TABLE t", columns)
            + " PARTITIONED BY (region, month)"),
    )
    .await;
    let query = run(&context, "SELECT c0 FROM t WHERE region = 'eu' AND month = 1").await;
    assert_eq!(
        (query.metric("files_listed"), query.metric("files_pruned"), query.rows),
        (2, 1, vec!["0".into()])
    );
}

#[tokio::test]
async fn added_columns_merge_and_numbers_widen() {
    let folder = Folder::new();
    let narrow = Arc::new(StructArray::from(batch([("n", Arc::new(Int32Array::from(vec![1])))])));
    let (int, float) =
        (Arc::new(Int32Array::from(vec![1])), Arc::new(Float32Array::from(vec![0.5])));
    folder.write("a.parquet", &batch([("i", int), ("f", float), ("s", narrow)]));
    let wider = Arc::new(StructArray::from(batch([("added", ints([2])), ("n", ints([1 << 40]))])));
    let double = Arc::new(Float64Array::from(vec![0.1]));
    folder.write(
        "b.parquet",
        &batch([("s", wider), ("f", double), ("i", ints([1 << 40])), ("extra", ints([3]))]),
    );
    let context = folder.open(StatisticsExt::with_fastscan_statistics).await;
    let rows = run(&context, "SELECT * FROM t").await.sorted();
    assert_eq!(
        rows,
        ["1 0.5 {n: 1, added: NULL} NULL", "1099511627776 0.1 {n: 1099511627776, added: 2} 3"]
    );
    assert_eq!(
        run(&context, "SELECT min(i), max(i), count(extra) FROM t").await.rows,
        ["1 1099511627776 1"]
    );
}

#[tokio::test]
async fn a_type_conflict_names_the_column_and_both_files() {
    let folder = Folder::new();
    let nest = |name, values| batch([("s", Arc::new(StructArray::from(batch([(name, values)]))))]);
    folder.write("a.parquet", &nest("unrelated", ints([1])));
    let numbers = folder.write("b.parquet", &nest("x", ints([1])));
    let words = folder.write("c.parquet", &nest("x", Arc::new(StringArray::from(vec!["one"]))));
    let error =
        failure(&session(StatisticsExt::with_fastscan_statistics), &folder.create_statement())
            .await;
    let expected =
        format!("Column s.x is Int64 in {} but Utf8 in {}", numbers.display(), words.display());
    assert!(error.contains(&expected), "{error}");
}

#[tokio::test]
async fn a_half_written_file_is_named_until_it_is_finished() {
    let folder = Folder::new();
    let whole = std::fs::read(folder.write("a.parquet", &wide(1, 0..2))).unwrap();
    let context = folder.open(StatisticsExt::with_fastscan_statistics).await;
    let path = folder.put("b.parquet", &whole[..whole.len() / 2]);
    let error = failure(&context, "SELECT count(*) FROM t").await;
    assert!(
        error.contains(&format!("{} is truncated, still being written", path.display())),
        "{error}"
    );
    folder.put("b.parquet", &whole);
    assert_eq!(run(&context, "SELECT count(*) FROM t").await.rows, ["4"]);
}

#[cfg(unix)]
#[tokio::test]
async fn links_are_followed_and_a_loop_is_an_error() {
    use std::os::unix::fs::symlink;
    let (folder, elsewhere) = (Folder::new(), Folder::new());
    symlink(elsewhere.write("a.parquet", &wide(1, 0..2)), folder.path().join("linked.parquet"))
        .unwrap();
    symlink(folder.path().join("gone"), folder.path().join("dangling")).unwrap();
    let context = folder.open(StatisticsExt::with_fastscan_statistics).await;
    assert_eq!(run(&context, "SELECT count(*) FROM t").await.rows, ["2"]);
    symlink(folder.path(), folder.path().join("loop")).unwrap();
    assert!(failure(&context, "SELECT count(*) FROM t").await.contains("links back"));
}
