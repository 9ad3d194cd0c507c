//! A row group that is being read, one window of rows at a time.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;
use datafusion_fastscan_footer::internal::metadata::ChunkPages;
use datafusion_fastscan_parquet::decode::Rows;
use datafusion_fastscan_parquet::decode::{
    ChunkDecoder, PageIndex, RepeatedDecoder, Selection, Verdicts,
};

use super::decoder::Decoder;
use crate::file::OpenFile;
use crate::prune::row_groups::Candidate;
use crate::read_plan::per_entry::PerEntry;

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
    pub decoders: Vec<Option<Decoder>>,
    /// What each condition makes of its slot's dictionary.
    pub verdicts: HashMap<u64, Verdicts>,
    /// What each output makes of it, or `None` if that has failed.
    results: HashMap<usize, Option<ArrayRef>>,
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
            results: HashMap::new(),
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
        self.file.skip_known_failures(self.candidate.group, &mut self.selection);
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
                unopened.flat_map(|slot| self.file.plan.slots[*slot].slot.leaves()).collect();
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
        let (planned, group, columns) =
            (&self.file.plan.slots[slot], self.candidate.group, &self.file.columns);
        let (chunks, leaf) = (columns.metadata().row_group(group), planned.slot.first_leaf);
        let index = |leaf| {
            let dictionary_encoded = columns.chunk(group, leaf).dictionary_encoded_pages();
            self.index(leaf).map(|it| PageIndex { locations: &it.locations, dictionary_encoded })
        };
        let mut decoder = if let Some((reading, types)) = &planned.repeated {
            let leaves = planned
                .slot
                .leaves()
                .zip(types)
                .map(|(leaf, it)| (chunks.column(leaf), it.clone(), index(leaf)));
            Decoder::Repeated(Box::new(RepeatedDecoder::new(
                leaves.collect(),
                self.rows(),
                reading.clone(),
            )))
        } else {
            let (block, data_type) = (
                if self.file.is_local() { LOCAL_BLOCK } else { u64::MAX },
                planned.slot.field.data_type(),
            );
            let decoder = ChunkDecoder::new(
                chunks.column(leaf),
                self.rows(),
                data_type.clone(),
                index(leaf),
                block,
            )
            .ending_at(self.candidate.rows.span().end);
            Decoder::Flat(Box::new(decoder.retaining(if planned.is_reused {
                RETAINED_BYTES
            } else {
                0
            })))
        };
        for (decoder, leaf) in decoder.leaves().iter_mut().zip(planned.slot.leaves()) {
            if let Some(cache) = self.file.page_cache(group, leaf) {
                decoder.use_cache(cache);
            }
            if self.file.looks_for_nan(group, leaf) {
                decoder.look_for_nan();
            }
        }
        self.decoders[slot] = Some(decoder);
    }

    /// The values of `output` in `rows`, if they can be looked up by dictionary codes.
    pub fn look_up(&mut self, output: &PerEntry, rows: &Rows<'_>) -> Result<Option<ArrayRef>> {
        let (known, damaged) =
            (self.results.get(&output.output), |cause| self.file.damaged_slot(output.slot, cause));
        let Some(Decoder::Flat(decoder)) = &mut self.decoders[output.slot] else { return Ok(None) };
        let max_entries = match known {
            Some(None) => return Ok(None),
            Some(Some(_)) => usize::MAX,
            None => self.selection.count(),
        };
        let Some(codes) = decoder.read_codes(rows, max_entries).map_err(damaged)? else {
            return Ok(None);
        };
        let compute = || output.results(&decoder.read_dictionary().ok()?);
        let Some(results) = self.results.entry(output.output).or_insert_with(compute) else {
            return Ok(None);
        };
        self.file.metrics.computed_by_code.add(rows.len());
        PerEntry::look_up(results, &codes).map(Some)
    }

    pub fn memory_size(&self) -> usize {
        self.decoders.iter().flatten().map(|decoder| decoder.memory_size()).sum()
    }
}

/// A limit can end a scan at any time, so the counts are taken when the reader goes.
impl Drop for GroupReader {
    fn drop(&mut self) {
        let (metrics, plan) = (&self.file.metrics, &self.file.plan);
        let of_items = self.decoders.iter().filter_map(|decoder| match decoder {
            Some(Decoder::Repeated(decoder)) => Some(decoder.item_verdicts()),
            _ => None,
        });
        for verdicts in self.verdicts.values().chain(of_items) {
            metrics.tested_by_code.add(verdicts.rows_by_code);
            metrics.tested_by_value.add(verdicts.rows_by_value);
        }
        for (planned, decoder) in
            plan.slots.iter().zip(&mut self.decoders).filter(|(it, _)| it.has_decoder)
        {
            let decoders = decoder.as_mut().map(Decoder::leaves).unwrap_or_default();
            for (nth, leaf) in planned.slot.leaves().enumerate() {
                let counts = decoders.get(nth).map(ChunkDecoder::page_counts).unwrap_or_default();
                let claimed = self.file.columns.chunk(self.candidate.group, leaf).data_pages();
                if !self.candidate.is_shared {
                    metrics
                        .pages_skipped
                        .add(counts.listed.max(claimed.unwrap_or(0)) - counts.decompressed);
                }
                let decoded = if planned.repeated.is_some() {
                    &metrics.decoded_repeated
                } else {
                    &metrics.decoded_flat
                };
                decoded.add(usize::from(counts.decompressed > 0));
                metrics.pages_from_cache.add(counts.recalled);
                if let Some(decoder) = decoders.get(nth) {
                    let has_only_codes =
                        self.file.columns.chunk(self.candidate.group, leaf).has_only_codes();
                    self.file.note_nan_free(
                        self.candidate.group,
                        leaf,
                        decoder.nan_free_rows(has_only_codes),
                    );
                }
                metrics.dictionaries_skipped.add(counts.skipped_dictionary.into());
                if counts.was_misled {
                    metrics.count_fallback("dictionary_needed");
                }
            }
        }
    }
}
