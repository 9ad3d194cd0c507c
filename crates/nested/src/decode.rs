//! Fetches the pages that a run needs and decodes them with the parquet crate.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Fields};
use datafusion::common::Result;
use datafusion::parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups, RowSelection};
use datafusion::parquet::arrow::{FieldLevels, ProjectionMask, parquet_to_arrow_field_levels};
use datafusion::parquet::column::page::{PageIterator, PageReader};
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use datafusion::parquet::file::page_index::offset_index::PageLocation;
use datafusion::parquet::file::reader::{ChunkReader, Length};
use datafusion::parquet::file::serialized_reader::SerializedPageReader;
use datafusion_fastscan_common::{AccessTree, ColumnPath};
use datafusion_fastscan_footer::internal::{Columns, Layout};

use crate::file_reader::OpenFile;
use crate::lift::{lift, lifted_pages};
use crate::selection::{Part, Rows, Run};
use crate::slots::Extractor;

/// Below 32 rows for each select or skip, the parquet reader decodes across skipped rows and
/// masks them. Every page in between must then be there. This leaves a margin.
const MIN_ROWS_PER_SKIP: usize = 64;

/// Decodes some slots from files of one layout.
#[derive(Debug)]
pub(crate) struct Decoder {
    pub leaves: Vec<usize>,
    pub yields_dictionaries: bool,
    levels: FieldLevels,
    output: Output,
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
    pub fn new(paths: &[ColumnPath], layout: &Layout, fields: &Fields) -> Result<Self> {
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
        Ok(Self {
            levels,
            output,
            yields_dictionaries: resolved
                .fields
                .iter()
                .any(|field| has_dictionary(field.data_type())),
            leaves: resolved.leaves,
        })
    }

    /// Reads the bytes of `run`, in one request.
    pub async fn open(&self, file: &OpenFile, run: &Run) -> Result<Batches> {
        let selected = run.selected();
        let remaining = selected.count();
        let batch_size = file.scan.batch_size.min(remaining).max(1);
        let output = self.output.clone();
        if self.leaves.is_empty() || remaining == 0 {
            return Ok(Batches { reader: None, output, remaining, batch_size });
        }
        let ranges = self.byte_ranges(&file.columns, run, &selected);
        let data = Arc::new(file.fetch(ranges).await?);
        let groups = Groups { columns: &file.columns, output: &output, run, data };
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

    fn byte_ranges(&self, columns: &Columns, run: &Run, selected: &Rows) -> Vec<Range<u64>> {
        let all = selected.ranges();
        let span =
            all.first().map_or(0, |first| first.start)..all.last().map_or(0, |last| last.end);
        let dense = span.len() < (2 * all.len() + 1) * MIN_ROWS_PER_SKIP;
        let mut ranges = Vec::with_capacity(run.0.len() * self.leaves.len());
        let mut start = 0;
        for part in &run.0 {
            let in_span = span.start.saturating_sub(start)..span.end.saturating_sub(start);
            let rows = if dense { std::slice::from_ref(&in_span) } else { part.selected.ranges() };
            for &leaf in &self.leaves {
                let chunk = columns.byte_range(part.group, leaf);
                match locations(part, leaf) {
                    Some(pages) => push_pages(&mut ranges, chunk, pages, rows),
                    None => ranges.push(chunk),
                }
            }
            start += part.group_rows;
        }
        ranges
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

fn locations(part: &Part, leaf: usize) -> Option<&Vec<PageLocation>> {
    let pages = part.pages.as_ref().filter(|_| !part.is_whole())?;
    Some(&pages.0[leaf].as_ref()?.locations)
}

/// Adds the dictionary page, and the data pages that hold any of `rows`.
fn push_pages(
    ranges: &mut Vec<Range<u64>>,
    chunk: Range<u64>,
    pages: &[PageLocation],
    rows: &[Range<usize>],
) {
    ranges.push(chunk.start..pages.first().map_or(chunk.end, |first| first.offset as u64));
    let ends = pages.iter().skip(1).map(|page| page.first_row_index as usize).chain([usize::MAX]);
    for (page, end) in pages.iter().zip(ends) {
        let next = rows.partition_point(|range| range.end <= page.first_row_index as usize);
        if rows.get(next).is_some_and(|range| range.start < end) {
            ranges.push(page.offset as u64..page.offset as u64 + page.compressed_page_size as u64);
        }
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

    /// Reads `ranges`, joining those that touch.
    pub async fn fetch(&self, mut ranges: Vec<Range<u64>>) -> Result<Fetched> {
        ranges.retain(|range| !range.is_empty());
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|next, joined| {
            let touches = next.start <= joined.end;
            if touches {
                joined.end = joined.end.max(next.end);
            }
            touches
        });
        let parts = self.footer.read(&ranges).await?;
        self.scan.metrics.parquet.bytes_scanned.add(parts.iter().map(Bytes::len).sum());
        Ok(Fetched(ranges.iter().map(|range| range.start).zip(parts).collect()))
    }
}

/// Parts of a file, ascending, each with its position.
pub(crate) struct Fetched(Vec<(u64, Bytes)>);

impl Fetched {
    /// The bytes from `start` to the end of the part that holds it.
    pub fn from(&self, start: u64) -> ParquetResult<Bytes> {
        let part = self.0[..self.0.partition_point(|(at, _)| *at <= start)].last();
        let part = part.filter(|(at, bytes)| start - at <= bytes.len() as u64);
        part.map(|(at, bytes)| bytes.slice((start - at) as usize..)).ok_or_else(|| outside(start))
    }
}

fn outside(start: u64) -> ParquetError {
    ParquetError::General(format!("the page at byte {start} lies outside its column chunk"))
}

impl Length for Fetched {
    fn len(&self) -> u64 {
        self.0.last().map_or(0, |(at, bytes)| at + bytes.len() as u64)
    }
}

impl ChunkReader for Fetched {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> ParquetResult<Self::T> {
        Ok(self.from(start)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        let mut bytes = self.from(start)?;
        bytes.truncate(length);
        if bytes.len() == length { Ok(bytes) } else { Err(outside(start)) }
    }
}

struct Groups<'a> {
    columns: &'a Columns,
    output: &'a Output,
    run: &'a Run,
    data: Arc<Fetched>,
}

impl RowGroups for Groups<'_> {
    fn num_rows(&self) -> usize {
        self.run.0.iter().map(|part| part.group_rows).sum()
    }

    fn column_chunks(&self, column: usize) -> ParquetResult<Box<dyn PageIterator>> {
        let (leaf, lifted) = match self.output {
            Output::Roots(_) => (column, false),
            Output::Lifted(leaves) => (leaves[column], true),
        };
        let pages = self.run.0.iter().map(|part| {
            let chunk = self.metadata().row_group(part.group).column(leaf);
            let (data, locations) = (Arc::clone(&self.data), locations(part, leaf).cloned());
            let reader = SerializedPageReader::new(data, chunk, part.group_rows, locations)?;
            let (reader, highest) = (Box::new(reader), chunk.column_descr().max_def_level());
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
