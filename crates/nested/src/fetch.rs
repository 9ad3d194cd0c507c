//! Fetches the pages that hold a run's selected rows.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use datafusion::common::Result;
use datafusion::parquet::column::page::PageReader;
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::page_index::offset_index::PageLocation;
use datafusion::parquet::file::reader::{ChunkReader, Length};
use datafusion::parquet::file::serialized_reader::SerializedPageReader;
use datafusion_fastscan_footer::internal::{
    Columns, damage, find_damaged_page, needs_no_dictionary,
};

use crate::file_reader::OpenFile;
use crate::selection::{Part, Rows, Run};

/// Below 32 rows for each select or skip, the parquet reader decodes across skipped rows and
/// masks them. Every page in between must then be there. This leaves a margin.
const MIN_ROWS_PER_SKIP: usize = 64;

/// The pages of some leaves in a run.
pub(crate) struct RunPages {
    data: Arc<Fetched>,
    /// The row group and leaf of each chunk whose dictionary was left out.
    without_dictionary: BTreeSet<(usize, usize)>,
}

impl RunPages {
    /// Reads the pages that hold `selected`, normally in one request.
    ///
    /// Writers give up on a dictionary that grows too large, so a chunk's later pages often do
    /// without it. The footer suggests which those are, and their own headers must agree.
    pub async fn fetch(
        file: &OpenFile,
        leaves: &[usize],
        run: &Run,
        selected: &Rows,
    ) -> Result<Self> {
        let mut request = Request::new(&file.columns, leaves, run, selected, true);
        let mut data = file.fetch(request.ranges()).await?;
        let is_plain = |at: &u64| data.from(*at).is_ok_and(|page| needs_no_dictionary(&page));
        if !request.presumed_plain.iter().all(is_plain) {
            file.scan.metrics.count_fallback("dictionary_needed");
            request = Request::new(&file.columns, leaves, run, selected, false);
            data = file.fetch(request.ranges()).await?;
        }
        for (leaf, range) in request.pages.iter().filter(|(_, range)| !range.is_empty()) {
            let pages = data.get_bytes(range.start, (range.end - range.start) as usize)?;
            if let Some(page) = find_damaged_page(&pages) {
                let column = &file.columns.layout().parquet().columns()[*leaf];
                return Err(file.footer.error(damage(Some(column), range.start + page as u64)));
            }
        }
        file.scan.metrics.dictionaries_skipped.add(request.without_dictionary.len());
        Ok(Self { data: Arc::new(data), without_dictionary: request.without_dictionary })
    }

    pub fn reader(
        &self,
        columns: &Columns,
        part: &Part,
        leaf: usize,
    ) -> ParquetResult<Box<dyn PageReader>> {
        let chunk = columns.metadata().row_group(part.group).column(leaf);
        let (data, locations) = (Arc::clone(&self.data), locations(part, leaf).cloned());
        let mut reader = SerializedPageReader::new(data, chunk, part.group_rows, locations)?;
        if self.without_dictionary.contains(&(part.group, leaf)) {
            reader.skip_next_page()?;
        }
        Ok(Box::new(reader))
    }
}

#[derive(Default)]
struct Request {
    /// Stretches of whole pages, each with its leaf.
    pages: Vec<(usize, Range<u64>)>,
    without_dictionary: BTreeSet<(usize, usize)>,
    /// Where the pages that are read from those chunks start.
    presumed_plain: Vec<u64>,
}

impl Request {
    fn ranges(&self) -> Vec<Range<u64>> {
        self.pages.iter().map(|(_, range)| range.clone()).collect()
    }

    fn new(
        columns: &Columns,
        leaves: &[usize],
        run: &Run,
        selected: &Rows,
        skip_dictionaries: bool,
    ) -> Self {
        let span = selected.span();
        let dense = span.len() < (2 * selected.ranges().len() + 1) * MIN_ROWS_PER_SKIP;
        let (mut request, mut start) = (Self::default(), 0);
        for part in &run.0 {
            let in_span = span.start.saturating_sub(start)..span.end.saturating_sub(start);
            let rows = if dense { std::slice::from_ref(&in_span) } else { part.selected.ranges() };
            for &leaf in leaves {
                let chunk = columns.byte_range(part.group, leaf);
                let Some(pages @ [first, ..]) = locations(part, leaf).map(Vec::as_slice) else {
                    request.pages.push((leaf, chunk));
                    continue;
                };
                let dictionary = chunk.start..first.offset as u64;
                let first_plain = columns.chunk(part.group, leaf).dictionary_encoded_pages();
                let first_plain = first_plain.and_then(|position| pages.get(position));
                let wanted = pages_holding(pages, rows);
                let all_plain = first_plain
                    .zip(wanted.first())
                    .is_some_and(|(plain, wanted)| plain.offset as u64 <= wanted.start);
                if skip_dictionaries && all_plain && !dictionary.is_empty() {
                    request.without_dictionary.insert((part.group, leaf));
                    request.presumed_plain.extend(wanted.iter().map(|page| page.start));
                } else {
                    request.pages.push((leaf, dictionary));
                }
                request.pages.extend(wanted.into_iter().map(|page| (leaf, page)));
            }
            start += part.group_rows;
        }
        request
    }
}

fn locations(part: &Part, leaf: usize) -> Option<&Vec<PageLocation>> {
    part.index(leaf).filter(|_| !part.is_whole()).map(|index| &index.locations)
}

/// The bytes of each data page that holds any of `rows`.
fn pages_holding(pages: &[PageLocation], rows: &[Range<usize>]) -> Vec<Range<u64>> {
    let ends = pages.iter().skip(1).map(|page| page.first_row_index as usize).chain([usize::MAX]);
    let holding = pages.iter().zip(ends).filter(|(page, end)| {
        let next = rows.partition_point(|range| range.end <= page.first_row_index as usize);
        rows.get(next).is_some_and(|range| range.start < *end)
    });
    let bytes = |page: &PageLocation| {
        page.offset as u64..page.offset as u64 + page.compressed_page_size as u64
    };
    holding.map(|(page, _)| bytes(page)).collect()
}

impl OpenFile {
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
