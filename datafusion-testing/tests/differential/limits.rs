//! Files of extreme shape work, or meet a stated limit. All run on threads with default stacks.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StructArray};
use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema};
use datafusion::common::Result;
use datafusion::parquet::arrow::arrow_writer::{ArrowWriter, ArrowWriterOptions};
use datafusion::parquet::arrow::{ArrowSchemaConverter, add_encoded_arrow_schema_to_metadata};
use datafusion::parquet::data_type::Int64Type;
use datafusion::parquet::file::writer::SerializedFileWriter;
use datafusion::prelude::SessionContext;
use tempfile::TempDir;

use crate::support::{Plugins, create_statement, layout, oracle, partitions, run};

async fn open(plugins: Plugins, file: &[u8]) -> Result<(SessionContext, TempDir)> {
    let (context, folder) = (plugins.session(partitions(1)), TempDir::new()?);
    let path = folder.path().join("extreme.parquet");
    std::fs::write(&path, file)?;
    context.sql(&create_statement(path.display())).await?;
    Ok((context, folder))
}

/// One row in each row group, holding `group + column` in the column `c<column>`.
fn grid(groups: i64, columns: i64) -> Vec<u8> {
    let field = |column| Field::new(format!("c{column}"), DataType::Int64, false);
    let schema = Schema::new((0..columns).map(field).collect::<Fields>());
    let mut properties = layout(1, 1).set_dictionary_enabled(false).build();
    add_encoded_arrow_schema_to_metadata(&schema, &mut properties);
    let root = ArrowSchemaConverter::new().convert(&schema).unwrap().root_schema_ptr();
    let mut file = SerializedFileWriter::new(Vec::new(), root, Arc::new(properties)).unwrap();
    for group in 0..groups {
        let mut writer = file.next_row_group().unwrap();
        for value in group..group + columns {
            let mut column = writer.next_column().unwrap().unwrap();
            column.typed::<Int64Type>().write_batch(&[value], None, None).unwrap();
            column.close().unwrap();
        }
        writer.close().unwrap();
    }
    file.into_inner().unwrap()
}

#[tokio::test]
async fn a_hundred_thousand_columns() {
    let (context, _folder) = open(Plugins::All, &grid(1, 100_000)).await.unwrap();
    let found = run(&context, "SELECT c7, c99999 FROM t WHERE c50000 > 1").await.unwrap();
    assert_eq!(found.rows(), ["7 | 99999"]);
    assert_eq!(found.metrics().get("leaves_decoded"), 100_000 - 3);
}

#[tokio::test]
async fn ten_thousand_row_groups() {
    let file = grid(10_000, 2);
    for plugins in [Plugins::All, Plugins::Footer] {
        let (context, _folder) = open(plugins, &file).await.unwrap();
        let point = run(&context, "SELECT c1 FROM t WHERE c0 = 9876").await.unwrap();
        assert_eq!(point.rows(), ["9877"]);
        assert_eq!(point.metrics().get("row_groups_pruned_statistics"), 9_999);
        let top = run(&context, "SELECT c0 FROM t ORDER BY c1 DESC LIMIT 2").await.unwrap();
        assert_eq!(top.rows(), ["9999", "9998"]);
        assert_eq!(run(&context, "SELECT sum(c0) FROM t").await.unwrap().rows(), ["49995000"]);
    }
}

/// The column `s`: `depth` structs, each with the next one as `s` and a number as `n`.
fn nest(depth: usize, with_arrow_schema: bool) -> (RecordBatch, Vec<u8>) {
    let write = move || {
        let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(0..8));
        let wrap = |inner, _| -> ArrayRef {
            let fields = vec![("s", inner), ("n", Arc::clone(&numbers))];
            Arc::new(StructArray::try_from(fields).unwrap())
        };
        let column = (0..depth).fold(Arc::clone(&numbers), wrap);
        let rows = RecordBatch::try_from_iter([("s", column)]).unwrap();
        let options = ArrowWriterOptions::new()
            .with_properties(layout(4, 4).build())
            .with_skip_arrow_metadata(!with_arrow_schema);
        let mut writer =
            ArrowWriter::try_new_with_options(Vec::new(), rows.schema(), options).unwrap();
        writer.write(&rows).unwrap();
        (rows, writer.into_inner().unwrap())
    };
    // The writer is not under test, and needs more stack than the reader may use.
    std::thread::Builder::new().stack_size(256 << 20).spawn(write).unwrap().join().unwrap()
}

async fn read_nest(depth: usize, with_arrow_schema: bool) {
    let (rows, file) = nest(depth, with_arrow_schema);
    let (leaf, memory) = (format!("s{}", "['s']".repeat(depth)), oracle(rows));
    for plugins in [Plugins::All, Plugins::Footer] {
        let (context, _folder) = open(plugins, &file).await.unwrap();
        let filtered = format!("SELECT s['n'] FROM t WHERE {leaf} = 6");
        for sql in ["SELECT s FROM t", &filtered, &format!("SELECT max({leaf}) FROM t")] {
            let found = run(&context, sql).await.unwrap();
            assert_eq!(found.sorted(), run(&memory, sql).await.unwrap().sorted());
            if plugins == Plugins::All && sql == filtered {
                assert_eq!(found.metrics().get("row_groups_pruned_statistics"), 1);
            }
        }
    }
}

#[tokio::test]
async fn structs_64_deep() {
    read_nest(64, false).await;
}

#[tokio::test]
async fn structs_at_the_limits() {
    read_nest(60, true).await;
    read_nest(99, false).await;
}

#[tokio::test]
async fn deeper_structs_are_refused() {
    let cases = [(61, true, "more than 60 deep"), (100, false, "more than 100 deep")];
    for (depth, with_arrow_schema, limit) in cases {
        let error = open(Plugins::All, &nest(depth, with_arrow_schema).1).await.err().unwrap();
        let text = error.to_string();
        assert!(text.contains("extreme.parquet") && text.contains(limit), "{text}");
    }
}
