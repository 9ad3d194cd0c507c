//! Narrows a selection by a predicate on one column, by dictionary codes where it can.

use std::ops::Range;

use arrow::array::{ArrayRef, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType;
use memchr::memmem::Finder;
use parquet::basic::Type as Physical;

use super::bits::{BitWriter, to_arrow};
use super::chunk::{BLOCK_ROWS, ChunkDecoder, Scratch, no_dictionary};
use super::kernels::{CodeSet, set_positions, spread_bits, vectorised};
use super::page::{Content, read_codes};
use super::selection::{Rows, Selection};
use super::values::Values;
use crate::{Malformed, Parsed};

/// From one selected row in this many, testing a whole block costs less than picking rows.
const DENSE_ROWS: usize = 10;

/// A condition on the values of one column. It must give the same answer for equal values.
pub trait Predicate: std::fmt::Debug {
    /// Why it could not be evaluated.
    type Error;

    /// Which of `values` pass.
    fn test(&self, values: ArrayRef) -> Result<BooleanBuffer, Self::Error>;

    /// Whether a NULL of `data_type` passes, unless that fails. Each chunk asks this.
    fn passes_null(&self, data_type: &DataType) -> Option<bool> {
        self.test(new_null_array(data_type, 1)).ok().map(|mask| mask.value(0))
    }

    /// Bytes that every passing value contains. Pages are searched for them first.
    fn required_substring(&self) -> Option<&[u8]> {
        None
    }
}

/// Why rows could not be filtered.
#[derive(Debug)]
pub enum FilterError<E> {
    /// The file is damaged.
    Page(Malformed),
    /// The predicate failed on a selected row.
    Predicate(E),
}

impl<E> From<Malformed> for FilterError<E> {
    fn from(cause: Malformed) -> Self {
        Self::Page(cause)
    }
}

/// What one predicate makes of one chunk's dictionary. Keep it for the chunk's next rows.
#[derive(Debug, Default)]
pub struct Verdicts {
    known: Option<Passing>,
    /// Whether the predicate failed on an entry, which no selected row need hold.
    has_failed: bool,
    /// The rows that were tested by their codes.
    pub rows_by_code: usize,
    /// The rows that were tested by their values.
    pub rows_by_value: usize,
}

/// The codes that pass.
#[derive(Debug)]
struct Passing {
    codes: CodeSet,
    entries: usize,
    null_passes: bool,
    /// The verdict, if it is the same for all of them.
    unanimous: Option<bool>,
}

impl ChunkDecoder {
    /// Drops from `selection` the rows that fail `predicate`. Their bytes have been supplied.
    pub fn filter<P: Predicate + ?Sized>(
        &mut self,
        selection: &mut Selection,
        predicate: &P,
        verdicts: &mut Verdicts,
    ) -> Result<(), FilterError<P::Error>> {
        let span = selection.span();
        self.table.check_listed(&span)?;
        // The rest of the chunk is likely to be selected at the same rate.
        let rows_left = self.rows.min(self.wanted_end).saturating_sub(selection.window().start);
        let windows_left = rows_left / selection.window().len().max(1);
        let expected_rows = selection.count().saturating_mul(windows_left.max(1));
        for at in self.table.covering(&span) {
            let page = &self.table.pages[at];
            let rows = page.rows.start.max(span.start)..page.rows.end.min(span.end);
            let selected = selection.count_in(rows.clone());
            if selected == 0 {
                continue;
            }
            let has_codes = self.leaf.physical_type() == Physical::BOOLEAN
                || page.stored.as_ref().is_some_and(|page| page.header.has_codes());
            if has_codes && self.dictionary_suits(expected_rows) {
                self.judge_dictionary(predicate, verdicts)?;
            }
            if let Some(passing) = verdicts.known.as_ref().filter(|_| has_codes) {
                verdicts.rows_by_code += selected;
                match passing.unanimous {
                    Some(true) => {}
                    Some(false) => selection.remove(rows),
                    None => self.test_codes(at, rows, selection, passing)?,
                }
                continue;
            }
            verdicts.rows_by_value += selected;
            if let Some(needle) = predicate.required_substring()
                && selected * DENSE_ROWS >= rows.len()
            {
                self.search(at, rows.clone(), selection, needle)?;
            }
            selection.retain_by(rows, BLOCK_ROWS, |tested| {
                predicate.test(self.read_briefly(tested)?).map_err(FilterError::Predicate)
            })?;
        }
        Ok(())
    }

    /// Whether testing each entry of the dictionary is no more work than testing `rows` rows.
    pub fn dictionary_suits(&self, rows: usize) -> bool {
        self.table
            .dictionary
            .as_ref()
            .is_none_or(|page| page.header.values <= rows.saturating_mul(2))
    }

    /// Whether the dictionary has been supplied, and neither NULL nor any of its entries passes.
    pub fn dictionary_rules_out<P: Predicate + ?Sized>(
        &mut self,
        predicate: &P,
        verdicts: &mut Verdicts,
    ) -> Parsed<bool> {
        self.judge_dictionary(predicate, verdicts)?;
        Ok(verdicts.known.as_ref().is_some_and(|passing| passing.unanimous == Some(false)))
    }

    fn judge_dictionary<P: Predicate + ?Sized>(
        &mut self,
        predicate: &P,
        verdicts: &mut Verdicts,
    ) -> Parsed<()> {
        if verdicts.known.is_some() || verdicts.has_failed {
            return Ok(());
        }
        let Some(entries) = self.dictionary()?.map(Values::len) else { return Ok(()) };
        let null_passes = match self.leaf.max_def_level() {
            0 => Some(None),
            _ => predicate.passes_null(&self.data_type).map(Some),
        };
        // Testing by value meets the same error again if a selected row is to blame.
        let Some((mask, null_passes)) = self.test_entries(predicate).zip(null_passes) else {
            verdicts.has_failed = true;
            return Ok(());
        };
        let unanimous = match mask.count_set_bits() {
            0 if null_passes != Some(true) => Some(false),
            passed if passed == entries && null_passes != Some(false) => Some(true),
            _ => None,
        };
        let codes = CodeSet::from_mask(&mask);
        verdicts.known =
            Some(Passing { codes, entries, null_passes: null_passes == Some(true), unanimous });
        Ok(())
    }

    /// Which entries of the dictionary pass, unless that fails.
    fn test_entries<P: Predicate + ?Sized>(&mut self, predicate: &P) -> Option<BooleanBuffer> {
        let (Some(needle), Some(Values::Variable(values))) =
            (predicate.required_substring(), self.dictionary().ok()?)
        else {
            return predicate.test(self.read_dictionary().ok()?).ok();
        };
        let (entries, mut found) = (values.len(), Vec::new());
        values.search(0..entries, &Finder::new(needle), |entry| found.push(entry as u32));
        let mut words = vec![0; entries.div_ceil(64)];
        for nth in predicate.test(self.read_entries(&found).ok()?).ok()?.set_indices() {
            words[found[nth] as usize / 64] |= 1 << (found[nth] % 64);
        }
        Some(to_arrow(words, entries))
    }

    fn test_codes(
        &mut self,
        position: usize,
        rows: Range<usize>,
        selection: &mut Selection,
        passing: &Passing,
    ) -> Parsed<()> {
        let first = self.table.pages[position].rows.start;
        let (page, _) = self.page(position)?;
        let picked = &mut Vec::new();
        Scratch::with(|Scratch { positions, codes: room, mask }| {
            for start in rows.clone().step_by(BLOCK_ROWS) {
                let mut block = start..rows.end.min(start + BLOCK_ROWS);
                let tested = match selection.count_in(block.clone()) {
                    0 => continue,
                    count if count * DENSE_ROWS >= block.len() => Rows::Range(block),
                    count => selection.next_rows(&mut block, count, picked),
                };
                let mut valid = BitWriter::default();
                let found = page.locate(&tested, first, &mut valid, positions);
                let Content::Codes(codes) = &mut page.content else { return Err(no_dictionary()) };
                let codes = read_codes(codes, &found, passing.entries, room)?;
                vectorised(
                    #[inline(always)]
                    |simd| simd.test(codes, &passing.codes, mask),
                );
                if codes.len() < tested.len() {
                    *mask = spread_bits(mask, &valid.into_words(), passing.null_passes);
                }
                selection.retain_words(&tested, mask);
            }
            Ok(())
        })
    }

    /// Drops those of `rows` that do not hold `needle`, if their page has plain strings.
    fn search(
        &mut self,
        position: usize,
        rows: Range<usize>,
        selection: &mut Selection,
        needle: &[u8],
    ) -> Parsed<()> {
        let first = self.table.pages[position].rows.start;
        let (page, _) = self.page(position)?;
        let Content::Plain(values) = &page.content else { return Ok(()) };
        let Values::Variable(values) = values.as_ref() else { return Ok(()) };
        let (mut valid, mut with_values) = (BitWriter::default(), Vec::new());
        let among =
            page.locate(&Rows::Range(rows.clone()), first, &mut valid, &mut Vec::new()).span();
        if among.len() < rows.len() {
            set_positions(&valid.into_words(), 0..rows.len(), 0, &mut with_values);
        }
        let mut mask = vec![0; rows.len().div_ceil(64)];
        values.search(among.clone(), &Finder::new(needle), |index| {
            let nth = index - among.start;
            let row = with_values.get(nth).map_or(nth, |row| *row as usize);
            mask[row / 64] |= 1 << (row % 64);
        });
        selection.retain_words(&Rows::Range(rows), &mask);
        Ok(())
    }
}
