//! The windows of rows that are filtered and decoded together, and the fetching of their pages.

use std::ops::Range;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion_fastscan_parquet::ranges::SparseBytes;

use super::decoder::Decoder;
use super::fallback::FallbackBatches;
use super::fallback_pages::{PageRequest, WantedGroup};
use super::group::GroupReader;
use crate::file::OpenFile;
use crate::read_plan::fallback_columns::FallbackColumns;

/// A remote chunk up to this size is fetched whole if it will be cached, since the next query will
/// want other pages of it. That takes little longer than one page does. The second limit is for all
/// the chunks of one request.
const MAX_WHOLE_CHUNK: u64 = 1 << 20;
const MAX_WHOLE_CHUNKS: u64 = 8 << 20;

pub(super) struct Run {
    pub file: Arc<OpenFile>,
    pub groups: Vec<GroupReader>,
    /// Bytes that were fetched ahead of their use, to save requests, or that may be used again.
    prefetched: SparseBytes,
}

impl Run {
    pub fn new(file: Arc<OpenFile>, groups: Vec<GroupReader>) -> Self {
        Self { file, groups, prefetched: SparseBytes::default() }
    }

    pub fn selected_rows(&self) -> usize {
        self.groups.iter().map(|group| group.selection.count()).sum()
    }

    /// The groups that still have a selected row.
    pub fn live(&mut self) -> impl Iterator<Item = &mut GroupReader> {
        self.groups.iter_mut().filter(|group| !group.selection.span().is_empty())
    }

    /// The bytes that `slots` take in the file, in the groups of this run.
    pub fn stored_size(&self, slots: impl Iterator<Item = usize>) -> u64 {
        let leaves = slots.flat_map(|slot| self.file.plan.slots[slot].slot.leaves());
        let sizes = |leaf| {
            self.groups.iter().map(move |it| self.file.columns.byte_count(it.candidate.group, leaf))
        };
        leaves.flat_map(sizes).sum()
    }

    pub fn memory_size(&self) -> usize {
        self.groups.iter().map(GroupReader::memory_size).sum::<usize>().max(self.prefetched.size())
    }

    /// Readies the decoders of `slots`, and returns the next bytes that they need.
    async fn missing(&mut self, slots: &[usize]) -> Result<Vec<Range<u64>>> {
        let (mut ranges, plan) = (Vec::new(), Arc::clone(&self.file.plan));
        let is_kept = !self.file.is_local() && self.file.footer.data_cache().is_some();
        let mut spare = if is_kept { MAX_WHOLE_CHUNKS } else { 0 };
        for group in self.groups.iter_mut().filter(|group| !group.selection.span().is_empty()) {
            group.load_index(slots).await?;
            for &slot in slots.iter().filter(|slot| plan.slots[**slot].has_decoder) {
                group.open(slot);
                let Some(decoder) = &mut group.decoders[slot] else { continue };
                if let Decoder::Flat(decoder) = decoder {
                    decoder
                        .recall(&group.selection)
                        .map_err(|cause| self.file.damaged_slot(slot, cause))?;
                }
                let before = ranges.len();
                decoder.missing(&group.selection, &mut ranges);
                if ranges.len() > before {
                    let chunks = plan.slots[slot]
                        .slot
                        .leaves()
                        .map(|leaf| self.file.columns.byte_range(group.candidate.group, leaf));
                    for chunk in chunks.filter(|chunk| chunk.end - chunk.start <= MAX_WHOLE_CHUNK) {
                        if let Some(left) = spare.checked_sub(chunk.end - chunk.start) {
                            spare = left;
                            ranges.push(chunk);
                        }
                    }
                }
            }
        }
        Ok(ranges)
    }

    /// Fetches in one go what `slots` need from a remote file, if `fallbacks` read some of them.
    pub async fn prefetch(
        &mut self,
        slots: &[usize],
        fallbacks: &[&FallbackColumns],
    ) -> Result<()> {
        if !self.file.is_local() {
            let mut ranges = self.missing(slots).await?;
            for columns in fallbacks {
                ranges.extend(
                    PageRequest::new(&self.file.columns, &columns.leaves, &self.wanted(), true)
                        .ranges(),
                );
            }
            self.prefetched = self.file.fetch_more(&self.prefetched, ranges).await?;
        }
        Ok(())
    }

    /// Gives the decoders of `slots` the pages of the selected rows.
    pub async fn supply(&mut self, slots: &[usize]) -> Result<()> {
        loop {
            let ranges = self.missing(slots).await?;
            if ranges.is_empty() {
                return Ok(());
            }
            let (bytes, file) =
                (self.file.fetch_more(&self.prefetched, ranges).await?, Arc::clone(&self.file));
            for group in self.live() {
                for &slot in slots {
                    if let Some(decoder) = &mut group.decoders[slot] {
                        decoder
                            .supply(&group.selection, &bytes)
                            .map_err(|cause| file.damaged_slot(slot, cause))?;
                    }
                }
            }
            // Other parts of the same list or map need the same leaves.
            if slots.iter().any(|slot| file.plan.slots[*slot].repeated.is_some()) {
                self.prefetched = bytes;
            }
        }
    }

    fn wanted(&self) -> Vec<WantedGroup> {
        let wanted = self.groups.iter().map(|group| WantedGroup {
            group: group.candidate.group,
            group_rows: group.rows(),
            selected: group.selection.ranges().into_iter().collect(),
            pages: group.candidate.pages.clone(),
        });
        wanted.filter(|group| !group.selected.is_empty()).collect()
    }

    /// Has the parquet crate start on the selected rows of `columns`.
    pub async fn open_fallback(&self, columns: &FallbackColumns) -> Result<FallbackBatches> {
        FallbackBatches::open(&self.file, columns, &self.wanted(), &self.prefetched).await
    }
}
