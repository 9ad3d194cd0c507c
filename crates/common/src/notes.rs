//! Notes that travel with a Parquet scan, through the optimizer and to other processes.
//!
//! They are kept in the scan's `column_specific_options`, which only Parquet writers look at. The
//! more fitting `key_value_metadata` is dropped when a plan is decoded.

use datafusion::config::{ParquetColumnOptions, TableParquetOptions};
use datafusion::datasource::physical_plan::ParquetSource;

use crate::adapter::TableTypes;

const INFERRED: &str = "inferred";

/// Puts the note `value` at `key`.
pub fn put_note(options: &mut TableParquetOptions, key: &str, value: &str) {
    let note = ParquetColumnOptions { encoding: Some(value.to_owned()), ..Default::default() };
    options.column_specific_options.insert(format!("fastscan.{key}"), note);
}

pub fn get_note<'a>(options: &'a TableParquetOptions, key: &str) -> Option<&'a str> {
    options.column_specific_options.get(&format!("fastscan.{key}"))?.encoding.as_deref()
}

/// Notes that the table's types came from its files.
pub fn note_inferred(options: &mut TableParquetOptions) {
    put_note(options, INFERRED, "true");
}

/// Where the types of the table that `source` reads came from.
pub fn table_types(source: &ParquetSource) -> TableTypes {
    match get_note(source.table_parquet_options(), INFERRED) {
        Some(_) => TableTypes::Inferred,
        None => TableTypes::Declared,
    }
}
