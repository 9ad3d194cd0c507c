//! The files of apache/parquet-testing, which come from many writers of many ages.
//!
//! Stock DataFusion's unfiltered scan gives the rows, and those rows in memory answer the rest.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::array::{Array, RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::{cast, concat_batches, sort};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions::core::expr_ext::FieldAccessor;
use datafusion::functions_aggregate::expr_fn::{count, max, min};
use datafusion::prelude::{DataFrame, Expr, SessionContext, ident, lit};
use datafusion_fastscan_common::leaves::nullable_schema;

use crate::support::{Counts, Plugins, create_statement, execute, oracle, partitions};

/// The few files with more columns repeat one type.
const QUERIED_COLUMNS: usize = 14;

#[tokio::test]
#[ignore = "needs apache/parquet-testing; ci/test.sh runs it when FASTSCAN_TESTDATA is set"]
async fn every_column_that_stock_reads_is_read_the_same() {
    let root = std::env::var_os("FASTSCAN_TESTDATA")
        .expect("set FASTSCAN_TESTDATA to a folder that holds a clone of apache/parquet-testing");
    let folder = PathBuf::from(root).join("parquet-testing/data");
    let entries = folder.read_dir().unwrap_or_else(|e| panic!("{}: {e}", folder.display()));
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.to_string_lossy().contains(".parquet"));
    paths.sort();
    let mut counts = Counts::default();
    for path in paths {
        check_file(&path, &mut counts).await;
    }
    counts.require(&[
        "files",
        "files that stock reads wrongly",
        "columns",
        "filters and aggregates",
        "files_pruned",
        "page_index_rows_pruned",
        "leaves_decoded",
    ]);
}

async fn open(context: SessionContext, path: &Path) -> Result<DataFrame> {
    context.sql(&create_statement(path.display())).await?;
    context.table("t").await
}

async fn read(table: &DataFrame, columns: &[&str]) -> Result<RecordBatch> {
    let run = execute(table.clone().select(columns.iter().map(|name| ident(*name)))?).await?;
    Ok(concat_batches(&run.plan.schema(), &run.batches)?)
}

/// The plug-ins infer every field as nullable.
fn all_nullable(rows: RecordBatch) -> RecordBatch {
    let schema = Arc::new(nullable_schema(&rows.schema()));
    let columns = rows.columns().iter().zip(schema.fields());
    let columns = columns.map(|(column, field)| cast(column, field.data_type()).unwrap()).collect();
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    RecordBatch::try_new_with_options(schema, columns, &options).unwrap()
}

async fn check_file(path: &Path, counts: &mut Counts) {
    let file = path.file_name().unwrap().display();
    let stock = match open(SessionContext::new_with_config(partitions(1)), path).await {
        Ok(stock) => stock,
        Err(error) => return println!("Stock cannot open {file}: {error}"),
    };
    let mut tables = Vec::new();
    for plugins in [Plugins::All, Plugins::Footer] {
        let table = open(plugins.session(partitions(1)), path).await;
        tables.push(table.unwrap_or_else(|error| panic!("{plugins:?}, {file}: {error}")));
    }
    if path.ends_with("repeated_no_annotation.parquet") {
        // Its footer gives a total of no rows. Stock counts the six of its row group, and reads none.
        assert_eq!(stock.clone().count().await.unwrap(), 6);
        assert_eq!(read(&stock, &["id"]).await.unwrap().num_rows(), 0);
        for table in tables {
            let rows = execute(table).await.unwrap().rows();
            assert_eq!(rows.len(), 6);
            assert_eq!(rows[4], "5 | {phone: [{number: 1111111111, kind: home}]}");
        }
        return counts.add("files that stock reads wrongly", 1);
    }
    if path.ends_with("int96_from_spark.parquet") {
        // Stock reads nanoseconds, in which the last days of the year 9999 wrap round to 1816.
        let has_9999 = |rows: Vec<String>| rows.iter().any(|row| row.starts_with("9999-12-31"));
        let first_rows = async |table: DataFrame| {
            execute(table.limit(0, Some(5)).unwrap()).await.unwrap().rows()
        };
        assert!(!has_9999(first_rows(stock).await));
        for table in tables {
            assert!(has_9999(first_rows(table).await));
        }
        return counts.add("files that stock reads wrongly", 1);
    }
    let mut readable = Vec::new();
    for field in stock.schema().fields() {
        match read(&stock, &[field.name()]).await {
            Ok(_) => readable.push(field.name().as_str()),
            Err(error) => println!("Stock cannot read {} of {file}: {error}", field.name()),
        }
    }
    let rows = all_nullable(read(&stock, &readable).await.unwrap());
    counts.add("files", 1);
    counts.add("columns", readable.len());
    for table in &tables {
        assert!(read(table, &readable).await.unwrap() == rows, "{file}");
        for (position, name) in readable.iter().enumerate() {
            let alone = read(table, &[name]).await.unwrap();
            assert!(alone.column(0) == rows.column(position), "{name} of {file}");
        }
    }

    let memory = oracle(rows.clone()).table("t").await.unwrap();
    for (field, values) in rows.schema().fields().iter().zip(rows.columns()).take(QUERIED_COLUMNS) {
        for (leaf, values) in leaves(ident(field.name()), field, values) {
            let expected = questions(&memory, &leaf, values);
            for (ours, expected) in questions(&tables[0], &leaf, values).into_iter().zip(expected) {
                let question = format!("{file}: {}", ours.logical_plan());
                let found = execute(ours).await.unwrap_or_else(|e| panic!("{question}: {e}"));
                assert_eq!(found.rows(), execute(expected).await.unwrap().rows(), "{question}");
                counts.merge(&found.metrics());
                counts.add("filters and aggregates", 1);
            }
        }
    }
}

/// The column, or the fields of its structs, without lists and maps.
fn leaves<'a>(expr: Expr, field: &Field, values: &'a dyn Array) -> Vec<(Expr, &'a dyn Array)> {
    let DataType::Struct(fields) = field.data_type() else {
        return Vec::from_iter((!field.data_type().is_nested()).then_some((expr, values)));
    };
    let children = fields.iter().zip(datafusion::arrow::array::as_struct_array(values).columns());
    children
        .flat_map(|(f, values)| leaves(expr.clone().field(f.name().as_str()), f, values))
        .collect()
}

/// Queries that a wrong bound, null count or bloom filter would answer wrongly.
fn questions(table: &DataFrame, leaf: &Expr, values: &dyn Array) -> Vec<DataFrame> {
    let leaf = || leaf.clone();
    let extremes = vec![min(leaf()), max(leaf()), count(leaf())];
    let mut filters = vec![leaf().is_null()];
    if values.null_count() < values.len() {
        let sorted = sort(values, None).unwrap();
        let value = |at| lit(ScalarValue::try_from_array(&sorted, at).unwrap());
        filters.push(leaf().eq(value(sorted.null_count())));
        filters.push(leaf().gt_eq(value(sorted.len() - 1)));
    }
    let counted = |filter| table.clone().filter(filter)?.aggregate(vec![], vec![count(lit(1))]);
    let frames =
        filters.into_iter().map(counted).chain([table.clone().aggregate(vec![], extremes)]);
    frames.map(Result::unwrap).collect()
}
