//! Prints a query's result while the query runs.
//!
//! datafusion-cli collects a result before it prints it, and keeps only the first few batches
//! whatever the format. Here each batch is encoded and written as it arrives, so an export is
//! whole and needs the memory of one batch. A table needs its rows to find the widths of its
//! columns, so it is printed in pages.

use std::io::{self, IsTerminal};
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::arrow::json::ArrayWriter;
use datafusion::common::{DataFusionError, Result};
use datafusion::config::FormatOptions;
use datafusion::execution::SendableRecordBatchStream;
use datafusion_cli::print_format::PrintFormat;
use datafusion_cli::print_options::{MaxRows, PrintOptions};
use futures::TryStreamExt;

use crate::console::{self, Failure, OutputError};

/// The rows that a table shows on a terminal, unless `--maxrows` is given.
const TERMINAL_ROWS: usize = 40;

/// A table ends with the batch that brings it to this many cells, and another begins.
const PAGE_CELLS: usize = 1_000_000;

/// What kind of result is printed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ResultKind {
    Rows,
    /// Rows from a source that may never end.
    Unbounded,
    /// A plan, a schema or the settings, which no row limit cuts.
    Description,
}

pub struct Printer {
    /// Its `maxrows` stays unlimited, since that cannot say that the user gave none.
    pub options: PrintOptions,
    pub maxrows: Option<MaxRows>,
}

impl Printer {
    /// The chosen format, with `automatic` resolved.
    pub fn format(&self, kind: ResultKind) -> PrintFormat {
        match (self.options.format, kind) {
            (PrintFormat::Automatic, ResultKind::Unbounded) => PrintFormat::Csv,
            (PrintFormat::Automatic, _) => PrintFormat::Table,
            (format, _) => format,
        }
    }

    pub async fn print(
        &self,
        mut batches: SendableRecordBatchStream,
        kind: ResultKind,
        values: &FormatOptions,
        started: Instant,
    ) -> Result<(), Failure> {
        let format = self.format(kind);
        let limit = row_limit(self.maxrows, format, kind, io::stdout().is_terminal());
        let page_cells = if kind == ResultKind::Unbounded { 0 } else { PAGE_CELLS };
        let mut encoder = Encoder::new(format, batches.schema(), values, page_cells);
        let mut rows = 0;
        // A bounded query runs on past the limit, so that its count and its errors are known.
        while let Some(batch) = batches.try_next().await? {
            let wanted = batch.num_rows().min(limit.saturating_sub(rows));
            console::print(&encoder.encode(batch.slice(0, wanted))?)?;
            rows += batch.num_rows();
            if kind == ResultKind::Unbounded && rows > limit {
                break;
            }
        }
        console::print(&encoder.finish()?)?;
        if rows > limit {
            let total = if kind == ResultKind::Unbounded { "" } else { &format!(" of {rows}") };
            console::warn(format_args!(
                "Only the first {limit}{total} rows were printed. Use --maxrows inf to print all."
            ));
        }
        // Given no columns, this prints only the row count, the time and the store's profile.
        let no_columns = Arc::new(Schema::empty());
        self.options.print_batches(no_columns, &[], started, rows, values).map_err(output_failure)
    }
}

/// The failure of a datafusion-cli function whose only I/O is on standard output.
pub fn output_failure(error: DataFusionError) -> Failure {
    match error {
        DataFusionError::IoError(cause) => OutputError(cause).into(),
        other => other.into(),
    }
}

fn row_limit(
    maxrows: Option<MaxRows>,
    format: PrintFormat,
    kind: ResultKind,
    on_terminal: bool,
) -> usize {
    match (maxrows, kind) {
        (_, ResultKind::Description) => usize::MAX,
        (Some(MaxRows::Limited(rows)), _) => rows,
        (None, ResultKind::Rows) if on_terminal && format == PrintFormat::Table => TERMINAL_ROWS,
        _ => usize::MAX,
    }
}

/// Turns the batches of one result into text.
struct Encoder<'a> {
    format: PrintFormat,
    schema: SchemaRef,
    values: &'a FormatOptions,
    page_cells: usize,
    /// The batches that are not yet encoded, and the cells in them.
    pending: Vec<RecordBatch>,
    pending_cells: usize,
    /// One JSON array spans all batches.
    array: ArrayWriter<Vec<u8>>,
    has_begun: bool,
}

impl<'a> Encoder<'a> {
    fn new(
        format: PrintFormat,
        schema: SchemaRef,
        values: &'a FormatOptions,
        page_cells: usize,
    ) -> Self {
        Self {
            format,
            schema,
            values,
            page_cells,
            pending: Vec::new(),
            pending_cells: 0,
            array: ArrayWriter::new(Vec::new()),
            has_begun: false,
        }
    }

    /// The text that can be written now that `batch` has arrived.
    fn encode(&mut self, batch: RecordBatch) -> Result<Vec<u8>> {
        if batch.num_rows() == 0 {
            return Ok(Vec::new());
        }
        if self.format == PrintFormat::Json {
            self.has_begun = true;
            self.array.write(&batch)?;
            return Ok(mem::take(self.array.get_mut()));
        }
        self.pending_cells += batch.num_rows() * batch.num_columns();
        self.pending.push(batch);
        if self.format == PrintFormat::Table && self.pending_cells < self.page_cells {
            return Ok(Vec::new());
        }
        self.encode_pending()
    }

    /// The text that ends the result.
    fn finish(mut self) -> Result<Vec<u8>> {
        if self.format == PrintFormat::Json && self.has_begun {
            self.array.finish()?;
            self.array.get_mut().push(b'\n');
            return Ok(self.array.into_inner());
        }
        if self.has_begun && self.pending.is_empty() {
            return Ok(Vec::new());
        }
        self.encode_pending()
    }

    fn encode_pending(&mut self) -> Result<Vec<u8>> {
        let (mut text, schema) = (Vec::new(), Arc::clone(&self.schema));
        let (batches, with_header) = (mem::take(&mut self.pending), !self.has_begun);
        let all = MaxRows::Unlimited;
        self.format.print_batches(&mut text, schema, &batches, all, with_header, self.values)?;
        self.pending_cells = 0;
        self.has_begun = true;
        Ok(text)
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{ArrayRef, Int32Array};

    use super::*;

    /// The text after each batch, and at the end.
    fn pieces(format: PrintFormat, batches: &[&[i32]]) -> Vec<String> {
        let batch = |numbers: &[i32]| {
            let column: ArrayRef = Arc::new(Int32Array::from(numbers.to_vec()));
            RecordBatch::try_from_iter([("a", column)]).unwrap()
        };
        let values = FormatOptions::default();
        let mut encoder = Encoder::new(format, batch(&[]).schema(), &values, 2);
        let mut pieces: Vec<_> = batches.iter().map(|rows| encoder.encode(batch(rows))).collect();
        pieces.push(encoder.finish());
        pieces.into_iter().map(|text| String::from_utf8(text.unwrap()).unwrap()).collect()
    }

    #[test]
    fn an_export_is_written_batch_by_batch_as_one_document() {
        let batches: &[&[i32]] = &[&[], &[1], &[2]];
        assert_eq!(pieces(PrintFormat::Csv, batches), ["", "a\n1\n", "2\n", ""]);
        assert_eq!(pieces(PrintFormat::NdJson, batches), ["", "{\"a\":1}\n", "{\"a\":2}\n", ""]);
        assert_eq!(pieces(PrintFormat::Json, batches), ["", "[{\"a\":1}", ",{\"a\":2}", "]\n"]);
    }

    #[test]
    fn a_long_table_is_printed_in_pages() {
        let page = |rows: &str| format!("+---+\n| a |\n+---+\n{rows}+---+\n");
        let found = pieces(PrintFormat::Table, &[&[1], &[2], &[3]]);
        assert_eq!(found, ["", &page("| 1 |\n| 2 |\n"), "", &page("| 3 |\n")]);
        assert_eq!(pieces(PrintFormat::Table, &[]), [page("")]);
    }

    #[test]
    fn only_a_table_on_a_terminal_is_cut_by_default() {
        use {PrintFormat::*, ResultKind::*};
        assert_eq!(row_limit(None, Table, Rows, true), TERMINAL_ROWS);
        assert_eq!(row_limit(None, Table, Rows, false), usize::MAX);
        assert_eq!(row_limit(None, Csv, Rows, true), usize::MAX);
        assert_eq!(row_limit(Some(MaxRows::Limited(7)), Csv, Rows, false), 7);
        assert_eq!(row_limit(Some(MaxRows::Limited(7)), Table, Description, true), usize::MAX);
    }
}
