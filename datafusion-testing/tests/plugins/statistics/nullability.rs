//! A `NOT NULL` that DataFusion inferred does not outlive its files.

use std::sync::Arc;

use datafusion::arrow::array::Int64Array;
use datafusion::prelude::{ParquetReadOptions, col};

use super::places::{Entry, Place};
use crate::support::{batch, ints, run, wide};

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
async fn a_data_frame_sees_them_too() {
    let [place, _] = Place::both();
    place.write("t/a.parquet", &wide(1, 1..3)).await;
    let context = place.session();
    let frame = context.read_parquet(place.url("t/"), ParquetReadOptions::default()).await.unwrap();
    place.write("t/b.parquet", &batch([("c0", Arc::new(Int64Array::from(vec![None])))])).await;
    let frame = frame.filter(col("c0").is_null()).unwrap();
    assert_eq!(frame.cache().await.unwrap().count().await.unwrap(), 1);
}
