//! A row group that is being read, one window of rows at a time.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion_fastscan_footer::internal::metadata::ChunkPages;
use datafusion_fastscan_parquet::decode::{ChunkDecoder, PageIndex, Selection, Verdicts};

use crate::file::OpenFile;
use crate::prune::row_groups::Candidate;

/// How much of a local chunk without a page index is read at a time.
const LOCAL_BLOCK: u64 = 1 << 20;
/// The most bytes of one chunk that stay decompressed between the filter and the output.
const RETAINED_BYTES: usize = 16 << 20;

pub(super) struct GroupReader {
    pub file: Arc<OpenFile>,
    pub candidate: Candidate,
    /// The rows of the present window that are still wanted.
    pub selection: Selection,
    /// The decoder of each slot that has been needed.
    pub decoders: Vec<Option<Box<ChunkDecoder>>>,
    /// What each condition makes of its slot's dictionary.
    pub verdicts: HashMap<u64, Verdicts>,
}

impl GroupReader {
    pub fn new(file: Arc<OpenFile>, candidate: Candidate) -> Self {
        let decoders = file.plan.slots.iter().map(|_| None).collect();
        Self {
            file,
            candidate,
            selection: Selection::new(0..0, []),
            decoders,
            verdicts: HashMap::new(),
        }
    }

    pub fn rows(&self) -> usize {
        self.file.group_rows(self.candidate.group)
    }

    /// The rows after the present window, from the first that may pass to the last.
    pub fn rest(&self) -> std::ops::Range<usize> {
        let end = self.candidate.rows.span().end;
        let next = self.candidate.rows.within(self.selection.window().end..end).next();
        next.map_or(end, |next| next.start)..end
    }

    /// Moves on to a window of about `rows` rows.
    pub fn advance(&mut self, rows: usize) {
        let rest = self.rest();
        // A short last window is not worth a turn of its own.
        let end =
            if rest.len() < rows.saturating_add(rows / 2) { rest.end } else { rest.start + rows };
        self.selection =
            Selection::new(rest.start..end, self.candidate.rows.within(rest.start..end));
        self.release_before(rest.start);
    }

    pub fn release_before(&mut self, row: usize) {
        self.decoders.iter_mut().flatten().for_each(|decoder| decoder.release_before(row));
    }

    /// The page index of `leaf`, if it is loaded.
    pub fn index(&self, leaf: usize) -> Option<&ChunkPages> {
        self.candidate.pages.as_ref()?.0[leaf].as_ref()
    }

    /// Loads the page index, if it may let some pages of `slots` be left unread.
    pub async fn load_index(&mut self, slots: &[usize]) -> Result<()> {
        let (window, selected) = (self.selection.window(), self.selection.count());
        let is_sparse =
            selected * 2 < window.len() || self.candidate.rows.count() * 2 <= self.rows();
        if self.candidate.pages.is_none() && selected > 0 && is_sparse {
            let unopened = slots.iter().filter(|slot| self.decoders[**slot].is_none());
            let leaves: Vec<_> =
                unopened.flat_map(|slot| self.file.plan.slots[*slot].leaves()).collect();
            self.candidate.pages =
                self.file.page_index(self.candidate.group, leaves.into_iter()).await?;
        }
        Ok(())
    }

    /// Gives `slot` its decoder, unless it has one.
    pub fn open(&mut self, slot: usize) {
        if self.decoders[slot].is_some() {
            return;
        }
        let (planned, group) = (&self.file.plan.slots[slot], self.candidate.group);
        let (leaf, columns) = (planned.slot.first_leaf, &self.file.columns);
        let dictionary_encoded = columns.chunk(group, leaf).dictionary_encoded_pages();
        let index =
            self.index(leaf).map(|it| PageIndex { locations: &it.locations, dictionary_encoded });
        let block = if self.file.is_local() { LOCAL_BLOCK } else { u64::MAX };
        let (chunk, data_type) =
            (columns.metadata().row_group(group).column(leaf), planned.slot.field.data_type());
        let decoder = ChunkDecoder::new(chunk, self.rows(), data_type.clone(), index, block);
        self.decoders[slot] =
            Some(Box::new(decoder.retaining(if planned.is_reused { RETAINED_BYTES } else { 0 })));
    }

    pub fn memory_size(&self) -> usize {
        self.decoders.iter().flatten().map(|decoder| decoder.memory_size()).sum()
    }
}

/// A limit can end a scan at any time, so the counts are taken when the reader goes.
impl Drop for GroupReader {
    fn drop(&mut self) {
        let (metrics, plan) = (&self.file.metrics, &self.file.plan);
        for verdicts in self.verdicts.values() {
            metrics.tested_by_code.add(verdicts.rows_by_code);
            metrics.tested_by_value.add(verdicts.rows_by_value);
        }
        for (planned, decoder) in
            plan.slots.iter().zip(&self.decoders).filter(|(it, _)| it.has_decoder)
        {
            let counts = decoder.as_ref().map(|decoder| decoder.page_counts()).unwrap_or_default();
            let claimed =
                self.file.columns.chunk(self.candidate.group, planned.slot.first_leaf).data_pages();
            if !self.candidate.is_shared {
                metrics
                    .pages_skipped
                    .add(counts.listed.max(claimed.unwrap_or(0)) - counts.decompressed);
            }
            metrics.decoded_flat.add(usize::from(counts.decompressed > 0));
            metrics.dictionaries_skipped.add(counts.skipped_dictionary.into());
            if counts.was_misled {
                metrics.count_fallback("dictionary_needed");
            }
        }
    }
}
