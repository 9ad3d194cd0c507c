//! Fetches the pages that the parquet crate needs for the selected rows of a run.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::parquet::column::page::PageReader;
use datafusion::parquet::errors::Result as ParquetResult;
use datafusion::parquet::file::page_index::offset_index::PageLocation;
use datafusion::parquet::file::serialized_reader::SerializedPageReader;
use datafusion_fastscan_footer::internal::metadata::{Columns, GroupPages};
use datafusion_fastscan_parquet::format::page_header::{PageHeader, damage, find_damaged_page};
use datafusion_fastscan_parquet::ranges::SparseBytes;

use crate::file::OpenFile;
use crate::ranges::RowRanges;

/// Below 32 rows for each select or skip, the parquet reader decodes across skipped rows and
/// masks them. Every page in between must then be there. This leaves a margin.
const MIN_ROWS_PER_SKIP: usize = 64;

/// The rows that are wanted from one row group.
pub(super) struct WantedGroup {
    pub group: usize,
    pub group_rows: usize,
    pub selected: RowRanges,
    pub pages: Option<Arc<GroupPages>>,
}

/// The selected rows, counted from the start of the first of `groups`.
pub(super) fn selected_in_all(groups: &[WantedGroup]) -> RowRanges {
    let starts =
        groups.iter().scan(0, |start, it| Some(std::mem::replace(start, *start + it.group_rows)));
    let shifted = groups.iter().zip(starts).flat_map(|(it, start)| {
        it.selected.ranges().iter().map(move |range| start + range.start..start + range.end)
    });
    shifted.collect()
}

/// The pages of some leaves in a run.
pub(super) struct FetchedPages {
    data: Arc<SparseBytes>,
    /// The row group and leaf of each chunk whose dictionary was left out.
    without_dictionary: BTreeSet<(usize, usize)>,
}

impl FetchedPages {
    /// Reads the pages that hold the selected rows, normally in one request.
    ///
    /// Writers give up on a dictionary that grows too large, so a chunk's later pages often do
    /// without it. The footer suggests which those are, and their own headers must agree.
    pub async fn fetch(
        file: &OpenFile,
        leaves: &[usize],
        groups: &[WantedGroup],
        at_hand: &SparseBytes,
    ) -> Result<Self> {
        let mut request = PageRequest::new(&file.columns, leaves, groups, true);
        let mut data = file.fetch_more(at_hand, request.ranges()).await?;
        let header = |at: &u64| PageHeader::parse(&data.from(*at)?).ok();
        if !request
            .presumed_plain
            .iter()
            .map(header)
            .all(|it| it.is_some_and(|it| it.is_data() && !it.has_codes()))
        {
            file.metrics.count_fallback("dictionary_needed");
            request = PageRequest::new(&file.columns, leaves, groups, false);
            data = file.fetch_more(&data, request.ranges()).await?;
        }
        for (leaf, range) in &request.pages {
            if let Some(page) = data.get(range).and_then(|pages| find_damaged_page(&pages)) {
                let column = &file.columns.layout().parquet().columns()[*leaf];
                return Err(file.footer.error(damage(Some(column), range.start + page as u64)));
            }
        }
        file.metrics.dictionaries_skipped.add(request.without_dictionary.len());
        Ok(Self { data: Arc::new(data), without_dictionary: request.without_dictionary })
    }

    pub fn size(&self) -> usize {
        self.data.size()
    }

    pub fn reader(
        &self,
        columns: &Columns,
        group: &WantedGroup,
        leaf: usize,
    ) -> ParquetResult<Box<dyn PageReader>> {
        let chunk = columns.metadata().row_group(group.group).column(leaf);
        let (data, locations) = (Arc::clone(&self.data), locations(group, leaf).cloned());
        let mut reader = SerializedPageReader::new(data, chunk, group.group_rows, locations)?;
        if self.without_dictionary.contains(&(group.group, leaf)) {
            reader.skip_next_page()?;
        }
        Ok(Box::new(reader))
    }
}

#[derive(Default)]
pub(super) struct PageRequest {
    /// Stretches of whole pages, each with its leaf.
    pages: Vec<(usize, Range<u64>)>,
    without_dictionary: BTreeSet<(usize, usize)>,
    /// Where the pages that are read from those chunks start.
    presumed_plain: Vec<u64>,
}

impl PageRequest {
    pub fn ranges(&self) -> Vec<Range<u64>> {
        self.pages.iter().map(|(_, range)| range.clone()).collect()
    }

    pub fn new(
        columns: &Columns,
        leaves: &[usize],
        groups: &[WantedGroup],
        skip_dictionaries: bool,
    ) -> Self {
        let selected = selected_in_all(groups);
        let span = selected.span();
        let dense = span.len() < (2 * selected.ranges().len() + 1) * MIN_ROWS_PER_SKIP;
        let (mut request, mut start) = (Self::default(), 0);
        for group in groups {
            let in_span = span.start.saturating_sub(start)..span.end.saturating_sub(start);
            let rows = if dense { std::slice::from_ref(&in_span) } else { group.selected.ranges() };
            for &leaf in leaves {
                let chunk = columns.byte_range(group.group, leaf);
                let Some(pages @ [first, ..]) = locations(group, leaf).map(Vec::as_slice) else {
                    request.pages.push((leaf, chunk));
                    continue;
                };
                let dictionary = chunk.start..first.offset as u64;
                let first_plain = columns.chunk(group.group, leaf).dictionary_encoded_pages();
                let first_plain = first_plain.and_then(|position| pages.get(position));
                let wanted = pages_holding(pages, rows);
                let all_plain = first_plain
                    .zip(wanted.first())
                    .is_some_and(|(plain, wanted)| plain.offset as u64 <= wanted.start);
                if skip_dictionaries && all_plain && !dictionary.is_empty() {
                    request.without_dictionary.insert((group.group, leaf));
                    request.presumed_plain.extend(wanted.iter().map(|page| page.start));
                } else {
                    request.pages.push((leaf, dictionary));
                }
                request.pages.extend(wanted.into_iter().map(|page| (leaf, page)));
            }
            start += group.group_rows;
        }
        request
    }
}

fn locations(group: &WantedGroup, leaf: usize) -> Option<&Vec<PageLocation>> {
    let is_whole =
        group.selected.span().len() == group.group_rows && group.selected.ranges().len() == 1;
    let index = group.pages.as_ref()?.0[leaf].as_ref()?;
    (!is_whole).then_some(&index.locations)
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
