//! A value in a folder's name is never lost, and never silently replaces another.

use std::sync::Arc;

use datafusion::arrow::array::Int64Array;

use crate::places::{Entry, Place};
use crate::support::{batch, failure, ints, run, wide};

fn create(place: &Place, path: &str, rest: &str) -> String {
    format!("CREATE EXTERNAL TABLE t {rest} STORED AS PARQUET LOCATION '{}'", place.url(path))
}

#[tokio::test]
async fn a_column_that_only_a_folder_holds_is_never_null() {
    for (location, file) in [
        ("t/", "t/day=1/0.parquet"),
        ("t/", "t/x/Day=1/0.parquet"),
        ("t/day=1/", "t/day=1/0.parquet"),
        ("t/day=1/0.parquet", "t/day=1/0.parquet"),
    ] {
        for place in Place::both() {
            let context = place.session();
            run(&context, &create(&place, location, "(c0 BIGINT, day BIGINT)")).await;
            place.write(file, &wide(1, 7..8)).await;
            for sql in ["SELECT * FROM t", "SELECT count(*) FROM t WHERE day = 1"] {
                let error = failure(&context, sql).await;
                assert!(error.contains(file) && error.contains("PARTITIONED BY"), "{error}");
            }
            assert_eq!(run(&context, "SELECT c0 FROM t").await.rows, ["7"]);

            for (day, row) in [(Some(1), "7 1"), (None, "7 NULL")] {
                let day = Arc::new(Int64Array::from(vec![day]));
                place.write(file, &batch([("c0", ints([7])), ("day", day)])).await;
                assert_eq!(run(&context, "SELECT * FROM t").await.rows, [row]);
            }
        }
    }
}

#[tokio::test]
async fn a_file_that_contradicts_its_folder_is_an_error_unless_the_columns_are_declared() {
    for place in Place::both() {
        place.write("t/c0=1/0.parquet", &wide(2, 1..2)).await;
        let context = place.open(Entry::Create, "t/").await.unwrap();
        assert_eq!(run(&context, "SELECT c0 FROM t").await.rows, ["1"]);
        place.write("t/c0=2/0.parquet", &wide(2, 2..4)).await;
        for sql in ["SELECT max(c0) FROM t", "SELECT c1 FROM t WHERE c0 = 2"] {
            let error = failure(&context, sql).await;
            assert!(error.contains("c0=2/0.parquet") && error.contains("'3'"), "{error}");
        }

        let context = place.session();
        run(&context, &create(&place, "t/", "(c1 BIGINT, c0 BIGINT) PARTITIONED BY (c0)")).await;
        assert_eq!(run(&context, "SELECT c0 FROM t").await.sorted(), ["1", "2", "2"]);
    }
}

#[tokio::test]
async fn a_filter_finds_each_spelling_of_a_value() {
    for place in Place::both() {
        for (value, folder) in (1..).zip(["a-b", "a%2Db", "c"]) {
            place.write(&format!("t/k={folder}/0.parquet"), &wide(1, value..value + 1)).await;
        }
        for entry in [Entry::Create, Entry::Cached] {
            let found = place.query(entry, "t/", "SELECT c0 FROM t WHERE k = 'a-b'").await;
            assert_eq!(found.unwrap(), ["1", "2"], "{entry:?}");
        }
    }
}
