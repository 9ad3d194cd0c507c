//! Decodes the pages of a run with the parquet crate.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Fields};
use datafusion::common::Result;
use datafusion::parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups, RowSelection};
use datafusion::parquet::arrow::{FieldLevels, ProjectionMask, parquet_to_arrow_field_levels};
use datafusion::parquet::column::page::{PageIterator, PageReader};
use datafusion::parquet::errors::Result as ParquetResult;
use datafusion::parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use datafusion_fastscan_common::leaves::leaf_types;
use datafusion_fastscan_common::{AccessTree, ColumnPath};
use datafusion_fastscan_footer::internal::{Columns, Int96Check, Layout};

use crate::fetch::RunPages;
use crate::file_reader::OpenFile;
use crate::int96::check_page;
use crate::lift::{lift, lifted_pages};
use crate::opener::Scan;
use crate::pages::visit_pages;
use crate::selection::Run;
use crate::slots::Extractor;

/// Decodes some slots from files of one layout.
#[derive(Debug)]
pub(crate) struct Decoder {
    pub leaves: Vec<usize>,
    pub yields_dictionaries: bool,
    levels: FieldLevels,
    output: Output,
    int96_checks: Vec<(usize, Int96Check)>,
}

/// How the decoder's columns relate to the slots.
#[derive(Debug, Clone)]
enum Output {
    /// They are the file's own, and the slots lie in them.
    Roots(Arc<Extractor>),
    /// They are the slots, read from these leaves.
    Lifted(Arc<[usize]>),
}

impl Decoder {
    /// `fields` are those of `layout`, with the types that the decoder should produce.
    pub fn new(
        paths: &[ColumnPath],
        layout: &Layout,
        fields: &Fields,
        scan: &Scan,
    ) -> Result<Self> {
        let resolved = paths.iter().cloned().collect::<AccessTree>().resolve(fields);
        let (levels, output) = match lift(paths, &resolved.leaves, layout, fields) {
            Some((levels, leaves)) => (levels, Output::Lifted(leaves.into())),
            None => {
                let mask =
                    ProjectionMask::leaves(layout.parquet(), resolved.leaves.iter().copied());
                let levels = parquet_to_arrow_field_levels(layout.parquet(), mask, Some(fields))?;
                (levels, Output::Roots(Arc::new(Extractor::new(paths, &resolved.fields))))
            }
        };
        let int96_check = |(leaf, decoded): (&usize, &DataType)| {
            let column = &layout.parquet().columns()[*leaf];
            Some((*leaf, Int96Check::of(column, decoded, scan.types, &scan.options)?))
        };
        let int96_checks = resolved.leaves.iter().zip(leaf_types(&resolved.fields));
        Ok(Self {
            int96_checks: int96_checks.filter_map(int96_check).collect(),
            levels,
            output,
            yields_dictionaries: resolved
                .fields
                .iter()
                .any(|field| has_dictionary(field.data_type())),
            leaves: resolved.leaves,
        })
    }

    /// Reads the bytes of `run`.
    pub async fn open(&self, file: &OpenFile, run: &Run) -> Result<Batches> {
        let selected = run.selected();
        let remaining = selected.count();
        let batch_size = file.scan.batch_size.min(remaining).max(1);
        let output = self.output.clone();
        if self.leaves.is_empty() || remaining == 0 {
            return Ok(Batches { reader: None, output, remaining, batch_size });
        }
        let pages = RunPages::fetch(file, &self.leaves, run, &selected).await?;
        let groups = Groups { columns: &file.columns, decoder: self, run, pages };
        if let Output::Lifted(leaves) = &output {
            file.scan.metrics.decoded_flat.add(leaves.len() * run.0.len());
        }
        let total = groups.num_rows();
        let selection = (remaining < total).then(|| {
            RowSelection::from_consecutive_ranges(selected.ranges().iter().cloned(), total)
        });
        let reader = file.decoding(|| {
            ParquetRecordBatchReader::try_new_with_row_groups(
                &self.levels,
                &groups,
                batch_size,
                selection,
            )
        })?;
        Ok(Batches { reader: Some(reader), output, remaining, batch_size })
    }
}

fn has_dictionary(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(..) => true,
        DataType::Struct(fields) => fields.iter().any(|field| has_dictionary(field.data_type())),
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::FixedSizeList(item, _)
        | DataType::Map(item, _) => has_dictionary(item.data_type()),
        _ => false,
    }
}

/// The decoded slots of a run.
pub(crate) struct Batches {
    reader: Option<ParquetRecordBatchReader>,
    output: Output,
    remaining: usize,
    batch_size: usize,
}

impl Batches {
    /// The next slots, and their number of rows.
    pub fn next(&mut self, file: &OpenFile) -> Result<Option<(Vec<ArrayRef>, usize)>> {
        if self.remaining == 0 {
            return Ok(None);
        }
        let (slots, rows) = match &mut self.reader {
            None => (Vec::new(), self.remaining.min(self.batch_size)),
            Some(reader) => {
                let batch = file.decoding(|| reader.next().transpose())?;
                let batch = batch.filter(|batch| (1..=self.remaining).contains(&batch.num_rows()));
                let mismatch =
                    || file.footer.error("is corrupt: its pages and its footer differ in rows");
                let batch = batch.ok_or_else(mismatch)?;
                match &self.output {
                    Output::Roots(extractor) => (extractor.extract(&batch)?, batch.num_rows()),
                    Output::Lifted(_) => (batch.columns().to_vec(), batch.num_rows()),
                }
            }
        };
        self.remaining -= rows;
        Ok(Some((slots, rows)))
    }
}

impl OpenFile {
    /// Runs the parquet crate's decoder, which panics on some damaged pages.
    pub fn decoding<T, E: std::fmt::Display>(
        &self,
        decode: impl FnOnce() -> Result<T, E>,
    ) -> Result<T> {
        match catch_unwind(AssertUnwindSafe(decode)) {
            Ok(result) => {
                result.map_err(|e| self.footer.error(format_args!("cannot be decoded: {e}")))
            }
            Err(_) => Err(self.footer.error("cannot be decoded: one of its pages is corrupt")),
        }
    }
}

struct Groups<'a> {
    columns: &'a Columns,
    decoder: &'a Decoder,
    run: &'a Run,
    pages: RunPages,
}

impl RowGroups for Groups<'_> {
    fn num_rows(&self) -> usize {
        self.run.0.iter().map(|part| part.group_rows).sum()
    }

    fn column_chunks(&self, column: usize) -> ParquetResult<Box<dyn PageIterator>> {
        let (leaf, lifted) = match &self.decoder.output {
            Output::Roots(_) => (column, false),
            Output::Lifted(leaves) => (leaves[column], true),
        };
        let pages = self.run.0.iter().map(|part| {
            let chunk = self.metadata().row_group(part.group).column(leaf);
            let mut reader = self.pages.reader(self.columns, part, leaf)?;
            if let Some(&(_, check)) = self.decoder.int96_checks.iter().find(|(at, _)| *at == leaf)
            {
                let column = chunk.column_descr_ptr();
                reader = visit_pages(reader, move |page| check_page(page, &column, check));
            }
            let highest = chunk.column_descr().max_def_level();
            Ok(if lifted { lifted_pages(reader, highest) } else { reader })
        });
        Ok(Box::new(Chunks(pages.collect::<Vec<_>>().into_iter())))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(self.run.0.iter().map(|part| self.metadata().row_group(part.group)))
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.columns.metadata()
    }
}

struct Chunks(std::vec::IntoIter<ParquetResult<Box<dyn PageReader>>>);

impl Iterator for Chunks {
    type Item = ParquetResult<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next()
    }
}

impl PageIterator for Chunks {}
