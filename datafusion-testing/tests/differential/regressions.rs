//! What the generated queries, the fuzzers and reading the code have found, each at its smallest.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, Float64Array, Int32Array, Int64Array, RecordBatch, StructArray,
};
use datafusion::arrow::compute::{cast, concat_batches};
use datafusion::arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion::prelude::ParquetReadOptions;
use tempfile::TempDir;

use crate::support::{Plugins, create_statement, encode, layout, partitions, run};

/// Runs `sql` on a table whose column `x` is `declared`, over a row group for each of `stored`.
async fn assert_rows(stored: ArrayRef, declared: DataType, sql: &str, expected: &[&str]) {
    let ids = Arc::new(Int64Array::from_iter_values(0..stored.len() as i64));
    let table = |x| RecordBatch::try_from_iter([("x", x), ("id", Arc::clone(&ids) as _)]).unwrap();
    let schema = table(cast(&stored, &declared).unwrap()).schema();
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("t.parquet"), encode(&table(stored), layout(1, 1))).unwrap();
    for plugins in [Plugins::All, Plugins::Footer, Plugins::Statistics, Plugins::Nested] {
        let context = plugins.session(partitions(1));
        let options = ParquetReadOptions::new().schema(&schema);
        context.register_parquet("t", folder.path().to_str().unwrap(), options).await.unwrap();
        assert_eq!(run(&context, sql).await.unwrap().sorted(), expected, "{plugins:?}: {sql}");
    }
}

#[tokio::test]
async fn a_dynamic_filter_drops_no_row_that_its_operator_needs() {
    let source = "SELECT value * 2 AS a, value AS b, value % 10 AS k, value AS id,
        CAST(150000 - value AS DOUBLE) AS f, CASE WHEN value > 140000 THEN value END AS late
        FROM range(150000)";
    let (folder, writer) = (TempDir::new().unwrap(), Plugins::Stock.session(partitions(1)));
    let batches = run(&writer, source).await.unwrap().batches;
    let rows = concat_batches(batches[0].schema_ref(), &batches).unwrap();
    std::fs::write(folder.path().join("t.parquet"), encode(&rows, layout(10_000, 5_000))).unwrap();
    let cases = [
        ("SELECT id FROM t ORDER BY k IN (1, 2, 3, 4), f LIMIT 1", "149999", 0),
        ("SELECT id FROM t ORDER BY b - a, b LIMIT 1", "149999", 1),
        ("SELECT max(k), max(id + 1) FROM t", "9 | 150000", 1),
        ("SELECT min(id), min(late) FROM t WHERE k <> 5", "0 | 140001", 1),
        ("SELECT max(id) FROM t WHERE k <> 9", "149998", 0),
    ];
    for plugins in [Plugins::All, Plugins::Footer] {
        for (sql, expected, removed) in cases {
            // Only a partial aggregation has a filter, and that takes two partitions.
            let config = partitions(if sql.contains("ORDER") { 1 } else { 2 });
            let context = plugins.session(config);
            context.sql(&create_statement(folder.path().display())).await.unwrap();
            let found = run(&context, sql).await.unwrap();
            assert_eq!(found.rows(), [expected], "{plugins:?}: {sql}");
            assert_eq!(found.metrics().get("fallback_unsound_dynamic_filter"), removed, "{sql}");
        }
    }
}

#[tokio::test]
async fn a_join_matches_the_two_zeros() {
    let zeros = Arc::new(Float64Array::from(vec![-0.0, 0.0, 1.0]));
    let sql = "SELECT b.id FROM (SELECT x FROM t WHERE id = 0) a JOIN t b ON a.x = b.x";
    assert_rows(zeros, DataType::Float64, sql, &["0", "1"]).await;
}

#[tokio::test]
async fn an_integer_zero_is_compared_as_the_float_that_it_becomes() {
    let zero = || Arc::new(Int32Array::from(vec![0]));
    let minus_zero = "arrow_cast('-0.0', 'Float64')";
    // `=` takes the zeros as equal, and a long list does not.
    for test in [format!("x = {minus_zero}"), format!("x NOT IN ({minus_zero}, 1, 2, 3, 4)")] {
        let sql = format!("SELECT id FROM t WHERE {test}");
        assert_rows(zero(), DataType::Float64, &sql, &["0"]).await;
    }
}

#[tokio::test]
async fn a_filter_sees_values_as_the_table_converts_them() {
    let prices = cast(&Float64Array::from(vec![1.5, 2.0]), &DataType::Decimal128(9, 2)).unwrap();
    assert_rows(prices, DataType::Int64, "SELECT id FROM t WHERE x = 1", &["0"]).await;

    let [seconds, milliseconds] =
        [TimeUnit::Second, TimeUnit::Millisecond].map(|unit| DataType::Timestamp(unit, None));
    let times = cast(&Int64Array::from(vec![1, 2]), &seconds).unwrap();
    let sql = "SELECT id FROM t WHERE x < arrow_cast(1500, 'Timestamp(ms)')";
    assert_rows(times, milliseconds, sql, &["0"]).await;
}

#[tokio::test]
async fn a_field_of_an_extension_type_is_pruned_by_its_own_bounds() {
    let number = |value: i32| Arc::new(Int32Array::from(vec![value])) as ArrayRef;
    let point = StructArray::try_from(vec![("x", number(1)), ("y", number(2))]).unwrap();
    let field = Field::new("p", DataType::Struct(point.fields().clone()), false)
        .with_metadata([("ARROW:extension:name".into(), "geoarrow.point".into())].into());
    let rows = RecordBatch::try_new(Arc::new(Schema::new(vec![field])), vec![Arc::new(point)]);
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("points.parquet");
    std::fs::write(&path, encode(&rows.unwrap(), layout(1, 1))).unwrap();
    let context = Plugins::All.session(partitions(1));
    context.sql(&create_statement(path.display())).await.unwrap();
    for sql in ["SELECT p['y'] FROM t WHERE p['y'] = 2", "SELECT max(p['y']) FROM t"] {
        assert_eq!(run(&context, sql).await.unwrap().rows(), ["2"], "{sql}");
    }
    let none = run(&context, "SELECT p['y'] FROM t WHERE p['y'] = 1").await.unwrap();
    assert_eq!(none.metrics().get("files_pruned"), 1);
}

#[tokio::test]
async fn a_map_in_a_struct_that_has_gained_a_field_is_read() {
    let (folder, writer) = (TempDir::new().unwrap(), Plugins::Stock.session(partitions(1)));
    let source = "SELECT named_struct('m', map(['k'], [7])) AS s, 1 AS id";
    let rows = run(&writer, source).await.unwrap().batches.remove(0);
    std::fs::write(folder.path().join("t.parquet"), encode(&rows, layout(1, 1))).unwrap();
    let gained = run(&writer, &source.replace("]))", "]), 'new', 0)")).await.unwrap().plan.schema();
    for plugins in [Plugins::All, Plugins::Footer] {
        let context = plugins.session(partitions(1));
        let options = ParquetReadOptions::new().schema(&gained);
        context.register_parquet("t", folder.path().to_str().unwrap(), options).await.unwrap();
        let found = run(&context, "SELECT s['m']['k'], id FROM t").await.unwrap();
        assert_eq!(found.rows(), ["7 | 1"]);
    }
}

#[tokio::test]
async fn a_field_of_the_wrong_type_cannot_smuggle_in_row_groups() {
    // Read as the number that the field should be, the rest of this string ends the chunk and
    // its row group, and asks for room for two billion more.
    let smuggled = b"\x18\x0e\x00\x16\x00\x16\x02\x00\x09\x08\xfc\xff\xff\xff\xff\x07";
    let footer = [
        &b"\x15\x02\x19\x2c\x48\x01r\x15\x02\x00\x15\x04\x25\x00\x18\x01x\x00"[..], // schema
        b"\x16\x02\x19\x1c\x19\x1c\x26\x00",                                        // a chunk
        b"\x1c\x15\x04\x19\x15\x00\x25\x00\x16\x02\x16\x00\x16\x00\x26\x08\x00",    // its metadata
        smuggled,
        b"\x00\x16\x00\x16\x02\x00\x00",
    ]
    .concat();
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("bad.parquet");
    let length = (footer.len() as u32).to_le_bytes();
    std::fs::write(&path, [b"PAR1", &footer[..], &length, b"PAR1"].concat()).unwrap();
    let context = Plugins::All.session(partitions(1));
    context.sql(&create_statement(path.display())).await.unwrap();
    let error = run(&context, "SELECT x FROM t").await.err().unwrap().to_string();
    assert!(error.contains("bad.parquet") && error.contains("has the wrong type"), "{error}");
}
