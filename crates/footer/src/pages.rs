//! Page indexes, loaded for the columns and row groups that can use them.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::Result;
use datafusion::parquet::file::page_index::offset_index::PageLocation;
use datafusion_fastscan_common::pruning::Summary;
use datafusion_fastscan_parquet::format::chunk::RawStatistics;
use datafusion_fastscan_parquet::format::page_index;

use crate::cache::{Key, Weighed};
use crate::columns::{Columns, summary_heap_size};
use crate::footer::Footer;

/// The pages of one chunk.
#[derive(Debug, Clone)]
pub struct ChunkPages {
    /// Where each data page lies.
    pub locations: Vec<PageLocation>,
    /// What can be trusted about each page. Empty if not asked for or not usable.
    pub summaries: Vec<Summary>,
}

impl ChunkPages {
    /// The position of the page that holds `row`.
    pub fn holding(&self, row: usize) -> usize {
        self.locations.partition_point(|page| page.first_row_index as usize <= row) - 1
    }
}

/// The pages of one row group, by leaf. A chunk without a usable index has `None`.
#[derive(Debug)]
pub struct GroupPages(pub Vec<Option<ChunkPages>>);

impl Weighed for GroupPages {
    fn weight(&self) -> usize {
        let chunk = |pages: &ChunkPages| {
            size_of_val(pages.locations.as_slice())
                + size_of_val(pages.summaries.as_slice())
                + pages.summaries.iter().map(summary_heap_size).sum::<usize>()
        };
        size_of_val(self.0.as_slice()) + self.0.iter().flatten().map(chunk).sum::<usize>()
    }
}

/// The raw indexes of one chunk.
#[derive(Default)]
pub(crate) struct IndexBytes {
    offsets: Option<Bytes>,
    statistics: Option<Bytes>,
}

impl IndexBytes {
    /// A damaged index is ignored: the pages themselves can still be read in order.
    pub fn locations(
        &self,
        columns: &Columns,
        group: usize,
        leaf: usize,
    ) -> Option<Vec<PageLocation>> {
        let rows = columns.metadata().row_group(group).num_rows() as u64;
        page_index::locations(self.offsets.as_ref()?, &columns.byte_range(group, leaf), rows).ok()
    }

    /// What the index claims about each page, and what that proves.
    pub fn judged(
        &self,
        columns: &Columns,
        (group, leaf): (usize, usize),
        locations: &[PageLocation],
    ) -> Option<Vec<(RawStatistics<'_>, Summary)>> {
        let claims = page_index::statistics(self.statistics.as_ref()?, locations.len()).ok()?;
        let chunk = &columns.chunk(group, leaf).summary;
        let rows = columns.metadata().row_group(group).num_rows();
        let ends = locations.iter().skip(1).map(|page| page.first_row_index).chain([rows]);
        let page_rows = ends.zip(locations).map(|(end, page)| (end - page.first_row_index) as u64);
        let judge = |(claims, rows)| {
            let mut summary = columns.layout().trust(leaf).summarise(&claims, rows);
            summary.nan_free |= chunk.nan_free;
            (claims, summary)
        };
        let judged: Vec<_> = claims.into_iter().zip(page_rows).map(judge).collect();
        // Some writers count a struct leaf's NULLs by page without those of its parents.
        let nulls: Option<u64> = judged.iter().map(|(_, summary)| summary.null_count).sum();
        nulls.zip(chunk.null_count).is_none_or(|(pages, chunk)| pages == chunk).then_some(judged)
    }
}

impl Footer {
    /// The page locations of each leaf in row group `group`, with the page statistics of the
    /// leaves in `filtered`.
    pub async fn pages(
        &self,
        columns: &Arc<Columns>,
        group: usize,
        filtered: &Arc<[usize]>,
    ) -> Result<Arc<GroupPages>> {
        let key =
            Key::Pages(Arc::clone(self.id()), columns.layout().id(), group, Arc::clone(filtered));
        self.cached(key, |footer| {
            let (columns, filtered) = (Arc::clone(columns), Arc::clone(filtered));
            async move {
                let wanted = |leaf| columns.has_several_pages(group, leaf);
                let raw = footer.index_bytes(
                    &columns,
                    group..group + 1,
                    |_, leaf| wanted(leaf),
                    &filtered,
                );
                let raw = raw.await?;
                let decode = |(leaf, raw): (usize, &IndexBytes)| {
                    let locations = raw.locations(&columns, group, leaf)?;
                    let judged =
                        raw.judged(&columns, (group, leaf), &locations).unwrap_or_default();
                    let summaries = judged.iter().map(|(_, summary)| summary.clone()).collect();
                    Some(ChunkPages { locations, summaries })
                };
                Ok(GroupPages(raw.iter().enumerate().map(decode).collect()))
            }
        })
        .await
    }

    /// For each leaf of each of `groups`, its offset index if `wanted`, and then its column
    /// index too if the leaf is `filtered`.
    pub(crate) async fn index_bytes(
        &self,
        columns: &Columns,
        groups: Range<usize>,
        wanted: impl Fn(usize, usize) -> bool,
        filtered: &[usize],
    ) -> Result<Vec<IndexBytes>> {
        let size = self.id().meta().size;
        let place = |start: Option<i64>, length: Option<i32>| {
            let start = u64::try_from(start?).ok()?;
            Some(start..start + u64::try_from(length?).ok()?)
                .filter(|r| !r.is_empty() && r.end <= size)
        };
        let mut places = Vec::new();
        for group in groups {
            for (leaf, chunk) in columns.metadata().row_group(group).columns().iter().enumerate() {
                let offsets = place(chunk.offset_index_offset(), chunk.offset_index_length());
                let offsets = offsets.filter(|_| wanted(group, leaf));
                let statistics = place(chunk.column_index_offset(), chunk.column_index_length());
                let statistics =
                    statistics.filter(|_| offsets.is_some() && filtered.contains(&leaf));
                places.push([offsets, statistics]);
            }
        }
        let ranges: Vec<_> = places.iter().flatten().flatten().cloned().collect();
        let mut read = self.read(&ranges).await?.into_iter();
        let mut fill = |place: Option<Range<u64>>| place.and_then(|_| read.next());
        let chunks = places.into_iter().map(|[offsets, statistics]| IndexBytes {
            offsets: fill(offsets),
            statistics: fill(statistics),
        });
        Ok(chunks.collect())
    }
}
