//! A `NOT NULL` that DataFusion inferred does not outlive its files.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, NullArray, RecordBatch, StructArray};
use datafusion::prelude::{ParquetReadOptions, col};
use datafusion_fastscan::FastscanExt;

use crate::places::{Entry, Place};
use crate::support::{Folder, batch, failure, ints, run, wide};

#[tokio::test]
async fn later_nulls_in_a_required_column_are_seen() {
    for entry in [Entry::Register, Entry::Read] {
        let [place, _] = Place::both();
        place.write("t/a.parquet", &wide(1, 1..3)).await;
        let context = place.open(entry, "t/").await.unwrap();
        let with_null = Arc::new(Int64Array::from(vec![Some(3), None]));
        place.write("t/b.parquet", &batch([("c0", with_null)])).await;
        place.write("t/c.parquet", &batch([("other", ints([1]))])).await;
        for (sql, expected) in [
            ("SELECT count(*) FROM t WHERE c0 IS NULL", "2"),
            ("SELECT count(*) FROM t WHERE c0 = c0", "3"),
            ("SELECT count(c0), sum(coalesce(c0, 10)) FROM t", "3 26"),
            (
                "SELECT count(*) FROM (SELECT c0 AS x FROM t UNION ALL SELECT 1) WHERE x IS NULL",
                "2",
            ),
            ("SELECT count(*) FROM (SELECT DISTINCT c0 FROM t) WHERE c0 IS NULL", "1"),
            ("SELECT count(*) FROM range(9) WHERE value NOT IN (SELECT c0 FROM t)", "0"),
            ("SELECT (SELECT count(*) FROM t WHERE c0 IS NULL)", "2"),
            ("SELECT count(*) FROM t WHERE EXISTS (SELECT 1 FROM range(1) WHERE c0 IS NULL)", "2"),
            ("SELECT c0 FROM t ORDER BY c0 NULLS FIRST LIMIT 1", "NULL"),
        ] {
            assert_eq!(run(&context, sql).await.rows, [expected], "{entry:?}: {sql}");
        }
        run(&context, "CREATE TABLE copied AS SELECT * FROM t").await;
        assert_eq!(run(&context, "SELECT count(*) FROM copied WHERE c0 IS NULL").await.rows, ["2"]);
    }
}

#[tokio::test]
async fn a_registered_table_refuses_a_later_value_that_it_would_round() {
    let [place, _] = Place::both();
    place.write("t/a.parquet", &wide(1, 1..3)).await;
    let context = place.open(Entry::Register, "t/").await.unwrap();
    let fraction = datafusion::arrow::array::Float64Array::from(vec![2.5]);
    place.write("t/b.parquet", &batch([("c0", Arc::new(fraction))])).await;
    let error = crate::support::failure(&context, "SELECT c0 FROM t").await;
    assert!(error.contains("b.parquet") && error.contains("c0"), "{error}");
}

#[tokio::test]
async fn a_data_frame_sees_them_too() {
    let [place, _] = Place::both();
    place.write("t/a.parquet", &wide(1, 1..3)).await;
    let context = place.session();
    let frame = context.read_parquet(place.url("t/"), ParquetReadOptions::default()).await.unwrap();
    place.write("t/b.parquet", &batch([("c0", Arc::new(Int64Array::from(vec![None])))])).await;
    let frame = frame.filter(col("c0").is_null()).unwrap();
    assert_eq!(frame.cache().await.unwrap().count().await.unwrap(), 1);
}

#[tokio::test]
async fn every_kind_of_plan_gives_the_rows_that_memory_gives() {
    let [place, _] = Place::both();
    place.write("t/a.parquet", &wide(1, 1..3)).await;
    let context = place.open(Entry::Register, "t/").await.unwrap();
    place.write("t/b.parquet", &batch([("c0", Arc::new(Int64Array::from(vec![None])))])).await;
    let memory = place.session();
    run(&memory, "CREATE TABLE t (c0 BIGINT) AS VALUES (1), (2), (NULL)").await;
    for context in [&context, &memory] {
        run(context, "CREATE VIEW v AS SELECT c0 + 1 AS x FROM t").await;
        run(context, "PREPARE p(BIGINT) AS SELECT c0 FROM t WHERE c0 = $1 OR c0 IS NULL").await;
    }
    for sql in [
        "SELECT x IS NULL, count(*) FROM v GROUP BY x",
        "SELECT c0, count(c0) FROM t GROUP BY ROLLUP (c0)",
        "SELECT w IS NULL, count(*) FROM (SELECT first_value(c0) OVER (PARTITION BY c0) AS w \
         FROM t) GROUP BY w",
        "SELECT c0, count(*) FROM t a FULL JOIN t b USING (c0) GROUP BY c0",
        "SELECT c0, count(*) FROM (SELECT * FROM t INTERSECT SELECT * FROM t) GROUP BY c0",
        "SELECT c0, count(*) FROM (SELECT 1 AS c0 UNION BY NAME SELECT * FROM t) GROUP BY c0",
        "SELECT c0, count(*) FROM (SELECT DISTINCT ON (c0) c0 FROM t) GROUP BY c0",
        "SELECT c0, count(*) FROM (SELECT c0, unnest([1, 2]) FROM t) GROUP BY c0",
        "SELECT s, count(*) FROM (SELECT {a: c0} AS s FROM t UNION ALL SELECT {a: 1}) GROUP BY s",
        "WITH RECURSIVE r AS (SELECT c0 FROM t UNION ALL SELECT c0 + 1 FROM r WHERE c0 < 3) \
         SELECT c0 IS NULL, count(*) FROM r GROUP BY c0",
        "WITH RECURSIVE r AS (SELECT 1 AS n, 0 AS x UNION ALL SELECT n + 1, c0 FROM r, t \
         WHERE n < 3) SELECT x IS NULL, count(*) FROM r GROUP BY x",
    ] {
        assert_eq!(run(&context, sql).await.sorted(), run(&memory, sql).await.sorted(), "{sql}");
    }
    assert_eq!(run(&context, "EXECUTE p(1)").await.sorted(), ["1", "NULL"]);
}

#[tokio::test]
async fn later_nulls_in_a_required_struct_field_are_seen() {
    let [place, _] = Place::both();
    let nest = |rows| {
        let column: ArrayRef = Arc::new(StructArray::from(rows));
        RecordBatch::try_from_iter([("s", column)]).unwrap()
    };
    place.write("t/a.parquet", &nest(wide(1, 1..3))).await;
    let context = place.open(Entry::Register, "t/").await.unwrap();
    let with_null = batch([("c0", Arc::new(Int64Array::from(vec![None])))]);
    place.write("t/b.parquet", &nest(with_null)).await;
    assert_eq!(run(&context, "SELECT count(*) FROM t WHERE s.c0 IS NULL").await.rows, ["1"]);
    let all = run(&context, "SELECT s FROM t").await.sorted();
    assert_eq!(all, ["{c0: 1}", "{c0: 2}", "{c0: NULL}"]);
}

#[tokio::test]
async fn values_in_a_column_that_was_inferred_from_nulls_are_an_error_with_a_way_out() {
    let folder = Folder::new();
    folder.write("a.parquet", &batch([("x", Arc::new(NullArray::new(1)) as _)]));
    let context = folder.open(FastscanExt::with_fastscan).await;
    folder.write("b.parquet", &batch([("x", ints([5]))]));
    let error = failure(&context, "SELECT x FROM t").await;
    assert!(error.contains("b.parquet") && error.contains("Create the table again"), "{error}");
}
