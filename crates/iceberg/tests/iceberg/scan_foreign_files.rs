//! Data files that do not have the table's own schema: imported, migrated or from other engines.

use serde_json::json;

use crate::scan::{SETUPS, Setup, assert_matches_pyiceberg, files_opened, filtered, open, rows};
use crate::support::*;

#[tokio::test]
async fn fields_without_ids_beside_fields_with_them() {
    let mut queries = filtered(&["true", "north = 11", "point.north = 11", "point.north IS NULL"]);
    queries.push("SELECT min(north), max(point.north), count(north) FROM t".into());
    assert_matches_pyiceberg("partial_ids", &queries).await;

    let lake = Lake::with(&["partial_ids"]).await;
    lake.edit_metadata(latest("partial_ids"), |metadata| metadata["properties"] = json!({})).await;
    let context = open(&lake, latest("partial_ids"), Setup::WithOtherPlugins).await.unwrap();
    assert_eq!(rows(&context, "SELECT max(point.x) FROM t").await.unwrap(), ["2"]);
    for column in ["north", "point.north", "point", "path", "places"] {
        let error = rows(&context, &format!("SELECT {column} FROM t")).await.unwrap_err();
        assert_mentions(error, &["no field IDs", "schema.name-mapping.default"]);
    }
}

#[tokio::test]
async fn ids_that_the_stored_arrow_schema_lacks() {
    let mut queries = filtered(&["true", "a = 2", "s.a = 4"]);
    queries.push("SELECT min(a), max(c), min(s.c) FROM t".into());
    assert_matches_pyiceberg("hint_without_ids", &queries).await;
}

#[tokio::test]
async fn partitions_of_every_type_that_no_file_stores() {
    let mut queries = filtered(&[
        "true",
        "flag",
        "small = 2",
        "big < 0",
        "single = 0.5",
        "wide > 100",
        "price = -1.25",
        "day < '1970-01-01'",
        "clock = '14:00:00'",
        "wall > '1970-01-02'",
        "instant < '1970-01-01T00:00:00Z'",
        "text = 'é/2'",
        "text IS NULL",
        "blob = X'81'",
        "key IS NOT NULL",
        // Only the files with metrics are left.
        "small < 2",
    ]);
    let columns = "flag small big single wide price day clock wall instant text blob code key";
    for column in columns.split(' ') {
        queries.push(format!("SELECT min({column}), max({column}), count({column}) FROM t"));
    }
    assert_matches_pyiceberg("hive_types", &queries).await;
}

#[tokio::test]
async fn partitions_across_specs_and_inside_structs() {
    let mut queries = filtered(&[
        "true",
        "k = 3",
        "k = 4",
        "k = 6",
        "k <> 5",
        "k IS NULL",
        "k IS NOT NULL",
        "point.x = 70",
        "point.x > 70",
        "point.x IS NULL",
        "point IS NULL",
    ]);
    queries.extend(
        [
            "SELECT min(k), max(k), count(k), count(*) FROM t",
            "SELECT min(point.x), max(point.x), count(point.x), count(point) FROM t",
            "SELECT point.x, point.y, k + 1 FROM t",
            "SELECT k, count(*) FROM t GROUP BY k",
            "SELECT k FROM t ORDER BY k DESC NULLS LAST LIMIT 4",
            "SELECT point.x FROM t ORDER BY point.x DESC NULLS LAST LIMIT 1",
            "SELECT l.id, r.id FROM t l JOIN t r ON l.id = r.k WHERE l.id IN (3, 4)",
        ]
        .map(String::from),
    );
    assert_matches_pyiceberg("hive_evolved", &queries).await;
}

#[tokio::test]
async fn partition_values_prune_files_and_answer_aggregates() {
    let lake = Lake::with(&["hive_types", "partitioned"]).await;
    for setup in SETUPS {
        // The second file is the one whose partition is NULL and that has no metrics.
        let query = "SELECT max(id) FROM t WHERE small = 2";
        let actual = files_opened(&lake, "hive_types", setup, query).await;
        assert_eq!(actual, (vec!["7".to_owned()], 2), "{setup:?}");
    }
    let query = "SELECT min(region), count(region) FROM t";
    let actual = files_opened(&lake, "partitioned", Setup::WithOtherPlugins, query).await;
    assert_eq!(actual, (vec!["100%|17".to_owned()], 0));
}

fn timestamp_queries() -> Vec<String> {
    let mut queries = filtered(&["true"]);
    for column in ["wall", "instant", "renamed"] {
        let moment = "arrow_cast('2024-12-31T23:59:59.000500', 'Timestamp(Microsecond, None)')";
        queries.push(format!("SELECT {column} FROM t WHERE {column} >= {moment}"));
        queries.push(format!("SELECT {column} FROM t WHERE {column} < {moment}"));
        queries.push(format!("SELECT min({column}), max({column}) FROM t"));
    }
    queries
}

#[tokio::test]
async fn timestamps_in_other_units() {
    assert_matches_pyiceberg("millis", &timestamp_queries()).await;
    assert_matches_pyiceberg("nanos", &timestamp_queries()).await;
}

#[tokio::test]
async fn int96_timestamps_do_not_wrap() {
    assert_matches_pyiceberg("int96", &timestamp_queries()).await;
}
