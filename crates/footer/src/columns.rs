//! The decoded metadata of the leaves that a scan touches.

use std::ops::Range;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::parquet::basic::Type as Physical;
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::metadata::{
    ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData, SortingColumn,
};
use datafusion_fastscan_common::leaves::could_mean_another_column;
use datafusion_fastscan_common::pruning::Summary;
use datafusion_fastscan_parquet::format::chunk::{PageCounts, RawChunk};
use datafusion_fastscan_parquet::format::splice::decode_row_groups;
use datafusion_fastscan_parquet::{Malformed, Parsed};

use crate::cache::{Key, Weighed};
use crate::footer::Footer;
use crate::layout::Layout;

/// The longest offset index that one page can have without being mistaken for two.
const ONE_PAGE_INDEX_BYTES: i32 = 16;

/// What can be trusted about one column chunk.
#[derive(Debug, Clone)]
pub struct Chunk {
    /// Its bounds and nulls.
    pub summary: Summary,
    /// The writer's count of its distinct values, which may be an estimate.
    pub distinct_count: Option<u64>,
    /// The size of its pages once decompressed.
    pub uncompressed_size: u64,
    data_pages: Option<PageCounts>,
}

impl Chunk {
    fn parse(bytes: &[u8], layout: &Layout, leaf: usize, rows: u64) -> Parsed<Self> {
        let raw = RawChunk::parse(bytes)?;
        Ok(Self {
            summary: layout.trust(leaf).summarise(&raw.statistics, rows),
            distinct_count: raw.distinct_count.and_then(|count| count.try_into().ok()),
            uncompressed_size: raw.uncompressed_size.try_into().unwrap_or(0),
            data_pages: raw.data_pages,
        })
    }

    /// How many data pages the footer claims that it has.
    pub fn data_pages(&self) -> Option<usize> {
        self.data_pages.map(|pages| pages.all as usize)
    }

    /// Whether the footer claims that all its data pages are dictionary-encoded.
    pub fn has_only_codes(&self) -> bool {
        self.data_pages.is_some_and(|pages| pages.all == pages.dictionary_encoded)
    }

    /// How many of its data pages the footer claims to be dictionary-encoded.
    pub fn dictionary_encoded_pages(&self) -> Option<usize> {
        self.data_pages.map(|pages| pages.dictionary_encoded as usize)
    }
}

pub(crate) fn summary_heap_size(summary: &Summary) -> usize {
    summary.min.iter().chain(&summary.max).map(|bound| bound.size() - size_of_val(bound)).sum()
}

/// One file's metadata for the leaves of a [`Layout`].
#[derive(Debug)]
pub struct Columns {
    layout: Arc<Layout>,
    /// As the file has it. Only `chunks` say which of its statistics hold.
    metadata: ParquetMetaData,
    chunks: Vec<Chunk>,
}

impl Weighed for Columns {
    fn weight(&self) -> usize {
        let bounds: usize = self.chunks.iter().map(|chunk| summary_heap_size(&chunk.summary)).sum();
        metadata_weight(&self.metadata, &self.layout) + size_of_val(self.chunks.as_slice()) + bounds
    }
}

/// The bytes of `metadata` without its schema, which is an entry of its own.
pub(crate) fn metadata_weight(metadata: &ParquetMetaData, layout: &Layout) -> usize {
    metadata.memory_size().saturating_sub(layout.parquet_size())
}

impl Columns {
    /// The schema of the leaves.
    pub fn layout(&self) -> &Arc<Layout> {
        &self.layout
    }

    /// The metadata, whose statistics must not be used: see [`Self::chunk`].
    pub fn metadata(&self) -> &ParquetMetaData {
        &self.metadata
    }

    /// The chunk of `leaf` in row group `group`.
    pub fn chunk(&self, group: usize, leaf: usize) -> &Chunk {
        &self.chunks[group * self.layout.file_leaves().len() + leaf]
    }

    /// The bytes that a chunk occupies in the file.
    pub fn byte_range(&self, group: usize, leaf: usize) -> Range<u64> {
        let (start, length) = self.metadata.row_group(group).column(leaf).byte_range();
        start..start + length
    }

    /// How many bytes that is.
    pub fn byte_count(&self, group: usize, leaf: usize) -> u64 {
        self.metadata.row_group(group).column(leaf).byte_range().1
    }

    /// Whether a chunk has an offset index that may let some of its pages be skipped.
    pub fn has_several_pages(&self, group: usize, leaf: usize) -> bool {
        let index_length = self.metadata.row_group(group).column(leaf).offset_index_length();
        match (index_length, self.chunk(group, leaf).data_pages) {
            (None, _) => false,
            (_, Some(pages)) => pages.all > 1,
            (Some(length), None) => length > ONE_PAGE_INDEX_BYTES,
        }
    }

    /// The metadata with statistics that hold under any filter, after `adjust` on each chunk.
    ///
    /// DataFusion's opener takes bounds to cover NaN and a missing null count to be zero.
    pub(crate) fn sanitised(
        &self,
        mut adjust: impl FnMut(
            usize,
            usize,
            ColumnChunkMetaData,
        ) -> Result<ColumnChunkMetaData, ParquetError>,
    ) -> Result<Vec<RowGroupMetaData>, ParquetError> {
        let mut groups = self.metadata.row_groups().to_vec();
        for (position, group) in groups.iter_mut().enumerate() {
            for (leaf, column) in group.columns_mut().iter_mut().enumerate() {
                let safe = sanitise(column.clone(), &self.chunk(position, leaf).summary)?;
                *column = adjust(position, leaf, safe)?;
            }
        }
        Ok(groups)
    }
}

pub(crate) fn sanitise(
    column: ColumnChunkMetaData,
    summary: &Summary,
) -> Result<ColumnChunkMetaData, ParquetError> {
    let written = column.statistics();
    let bounds_hold = written.is_none_or(|written| {
        written.min_bytes_opt().is_some() == summary.min.is_some()
            && written.max_bytes_opt().is_some() == summary.max.is_some()
    });
    let counts_hold = written.is_none_or(|written| {
        summary.null_count.is_some()
            && written.null_count_opt().unwrap_or(0) == summary.null_count.unwrap_or(0)
    });
    let is_float = matches!(column.column_type(), Physical::FLOAT | Physical::DOUBLE);
    let is_flat = column.column_descr().max_rep_level() == 0;
    let pages_hold = is_flat && summary.nan_free && (summary.min.is_some() || summary.all_null);
    let mut builder = column.into_builder();
    if !(bounds_hold && counts_hold && summary.nan_free) {
        builder = builder.clear_statistics();
    }
    if !pages_hold {
        builder = builder.set_column_index_offset(None).set_column_index_length(None);
    }
    if is_float {
        // The two zeros are equal but hash differently.
        builder = builder.set_bloom_filter_offset(None).set_bloom_filter_length(None);
    }
    builder.build()
}

impl Footer {
    /// The metadata of the leaves in `layout`, which comes from [`Footer::narrow`].
    pub async fn columns(&self, layout: &Arc<Layout>) -> Result<Arc<Columns>> {
        let key = Key::Columns(Arc::clone(self.id()), layout.id());
        self.cached(key, |footer| {
            let layout = Arc::clone(layout);
            async move { footer.load_columns(layout).await }
        })
        .await
    }

    /// The chunks of the file's sorted `leaves` in each row group in turn. Nothing is cached.
    pub async fn chunks(&self, leaves: &[usize]) -> Result<Vec<Chunk>> {
        let bytes = self.chunk_bytes(leaves).await?;
        let chunks = self.parse_chunks(self.layout(), leaves, &bytes);
        chunks.map_err(|cause| self.corrupt(cause))
    }

    pub(crate) async fn load_columns(&self, layout: Arc<Layout>) -> Result<Columns> {
        let bytes = self.chunk_bytes(layout.file_leaves()).await?;
        self.decode_columns(layout, &bytes).map_err(|cause| self.corrupt(cause))
    }

    fn parse_chunks(
        &self,
        layout: &Layout,
        leaves: &[usize],
        bytes: &[bytes::Bytes],
    ) -> Parsed<Vec<Chunk>> {
        let mut chunks = Vec::with_capacity(bytes.len());
        let places =
            self.group_rows().flat_map(|rows| leaves.iter().map(move |leaf| (rows, *leaf)));
        for ((rows, leaf), bytes) in places.zip(bytes) {
            chunks.push(Chunk::parse(bytes, layout, leaf, rows)?);
        }
        Ok(chunks)
    }

    fn decode_columns(&self, layout: Arc<Layout>, bytes: &[bytes::Bytes]) -> Parsed<Columns> {
        let skim = &self.index.skim;
        let parts: Vec<&[u8]> = bytes.iter().map(AsRef::as_ref).collect();
        let mut groups = Vec::with_capacity(skim.groups.len());
        for (group, skimmed) in
            decode_row_groups(skim, layout.parquet(), &parts)?.into_iter().zip(&skim.groups)
        {
            for column in group.columns() {
                check_place(column, self.id().meta().size)?;
            }
            let sorted_by = sort_prefix(&skimmed.sorted_by, layout.file_leaves());
            groups.push(
                group
                    .into_builder()
                    .set_sorting_columns(sorted_by)
                    .build()
                    .map_err(Malformed::new)?,
            );
        }
        let file = layout.file_metadata(skim, None);
        Ok(Columns {
            chunks: self.parse_chunks(self.layout(), layout.file_leaves(), bytes)?,
            metadata: ParquetMetaData::new(file, groups),
            layout,
        })
    }

    /// The keys by which all the file's rows are provably sorted, as leaves of the file.
    ///
    /// `sorting_columns` only speaks of each row group alone, so bounds must order the groups.
    pub async fn sort_order(&self) -> Result<Vec<SortingColumn>> {
        let (layout, groups) = (self.layout(), &self.index.skim.groups);
        let filled = || groups.iter().filter(|group| group.rows > 0);
        let declared = filled().next().map_or(&[][..], |group| &group.sorted_by);
        let usable = |(position, key): &(usize, &SortingColumn)| {
            let leaf = usize::try_from(key.column_idx).ok();
            leaf.is_some_and(|leaf| {
                leaf < layout.file_leaves().len()
                    && layout.trust(leaf).sorts_alike()
                    && !could_mean_another_column(leaf, layout.arrow().fields())
            }) && filled().all(|group| group.sorted_by.get(*position) == Some(key))
        };
        let mut keys: Vec<_> =
            declared.iter().enumerate().take_while(usable).map(|(_, key)| key.clone()).collect();
        let Some(first) = keys.first().filter(|_| filled().count() > 1).cloned() else {
            return Ok(keys);
        };
        let chunks = self.chunks(&[first.column_idx as usize]).await?;
        let summaries = chunks.iter().zip(groups).filter(|(_, group)| group.rows > 0);
        let mut summaries: Vec<_> = summaries.map(|(chunk, _)| &chunk.summary).collect();
        if first.descending {
            summaries.reverse();
        }
        for pair in summaries.windows(2) {
            let null_free = pair.iter().all(|summary| summary.null_count == Some(0));
            match (&pair[0].max, &pair[1].min) {
                (Some(max), Some(min)) if null_free && max < min => {}
                // Rows that tie across the boundary are not ordered by the later keys.
                (Some(max), Some(min)) if null_free && max == min => keys.truncate(1),
                _ => keys.clear(),
            }
        }
        Ok(keys)
    }
}

/// The parquet crate panics on a chunk at a negative position.
fn check_place(column: &ColumnChunkMetaData, file_size: u64) -> Parsed<()> {
    let start = column.dictionary_page_offset().unwrap_or(column.data_page_offset());
    let end = start.checked_add(column.compressed_size()).filter(|end| 0 <= start && start <= *end);
    match end.is_some_and(|end| end as u64 <= file_size) {
        true => Ok(()),
        false => Err(Malformed::new(format_args!(
            "column {} lies outside the file",
            column.column_path()
        ))),
    }
}

/// The keys up to the first that is not among `leaves`: sorted by (a, b) is not sorted by b.
fn sort_prefix(keys: &[SortingColumn], leaves: &[usize]) -> Option<Vec<SortingColumn>> {
    let kept = keys.iter().map_while(|key| {
        let position = leaves.binary_search(&usize::try_from(key.column_idx).ok()?).ok()?;
        Some(SortingColumn { column_idx: position as i32, ..key.clone() })
    });
    Some(kept.collect::<Vec<_>>()).filter(|keys| !keys.is_empty())
}
