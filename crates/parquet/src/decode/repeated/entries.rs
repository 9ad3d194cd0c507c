//! Which entries of a list's leaves belong to which row.

use std::ops::Range;
use std::sync::OnceLock;

use crate::decode::bits::{BitWriter, word_at};
use crate::decode::kernels::{set_positions, vectorised};
use crate::decode::ranked::RankedBits;
use crate::decode::selection::{Rows, Selection};

/// From one selected row in this many, all entries are tested rather than sought row by row.
const DENSE_ROWS: usize = 4;

/// The entries of some consecutive rows. A selection of entries has the window `0..all.end`.
#[derive(Debug)]
pub(super) struct Entries {
    rows: Range<usize>,
    all: Range<usize>,
    /// The first entry of each row, and then `all.end`.
    starts: RankedBits,
    /// The places of those bits.
    start_places: OnceLock<Vec<u32>>,
}

impl Default for Entries {
    fn default() -> Self {
        Self::new(0..0, 0, &[], 0..0)
    }
}

impl Entries {
    /// The part `range` of `starts` marks the first entry of each of `rows`. Entries are numbered
    /// from `first`.
    pub fn new(rows: Range<usize>, first: usize, starts: &[u64], range: Range<usize>) -> Self {
        let (all, mut bits) = (first..first + range.len(), BitWriter::default());
        bits.push_same(false, first);
        bits.extend(starts, range);
        bits.push(1, 1);
        Self {
            rows,
            all,
            starts: RankedBits::new(bits.into_words()),
            start_places: OnceLock::new(),
        }
    }

    pub fn memory_size(&self) -> usize {
        self.starts.words.len() * 12 + self.start_places.get().map_or(0, |places| places.len() * 4)
    }

    fn places(&self) -> &[u32] {
        self.start_places.get_or_init(|| {
            let mut places = Vec::with_capacity(self.rows.len() + 1);
            set_positions(&self.starts.words, 0..self.all.end + 1, 0, &mut places);
            places
        })
    }

    /// The first entry of `row`, or zero if finding it would take work.
    pub fn known_start(&self, row: usize) -> usize {
        let place = row.clamp(self.rows.start, self.rows.end) - self.rows.start;
        self.start_places.get().map_or(0, |places| places[place] as usize)
    }

    /// Calls `visit` with the entries of each of `rows`.
    #[inline(always)]
    pub fn for_each(&self, rows: &Rows<'_>, mut visit: impl FnMut(u32, u32)) {
        let (places, first) = (self.places(), self.rows.start);
        rows.for_each(
            #[inline(always)]
            |row| visit(places[row - first], places[row - first + 1]),
        );
    }

    /// The first entry of each of `rows`.
    pub fn first_of(&self, rows: &Rows<'_>) -> Vec<u32> {
        let mut firsts = Vec::with_capacity(rows.len());
        self.for_each(rows, |start, _| firsts.push(start));
        firsts
    }

    /// At least the entries of the rows in `selection`.
    pub fn of(&self, selection: &Selection) -> Selection {
        if selection.count() * DENSE_ROWS >= self.rows.len() {
            return Selection::new(0..self.all.end, [self.all.clone()]);
        }
        let start = |row: usize| self.places()[row - self.rows.start] as usize;
        Selection::new(
            0..self.all.end,
            selection.ranges().into_iter().map(|rows| start(rows.start)..start(rows.end)),
        )
    }

    /// The rows in `window` that have any of `entries`.
    pub fn rows_of(&self, entries: &Selection, window: Range<usize>) -> Selection {
        let skipped = self.rows.start - window.start;
        let mut rows = Selection::new(window, []);
        let words = rows.words_mut();
        vectorised(
            #[inline(always)]
            |_| {
                for (at, mut word) in entries.words().iter().copied().enumerate() {
                    while word != 0 {
                        let entry = at * 64 + word.trailing_zeros() as usize;
                        let bit = skipped + self.starts.set_before(entry + 1) - 1;
                        words[bit / 64] |= 1 << (bit % 64);
                        word &= word - 1;
                    }
                }
            },
        );
        rows
    }

    /// The entry at `position` in each row that has as many.
    pub fn at_position(&self, position: i64) -> Selection {
        let mut picked = Selection::new(0..self.all.end, [self.all.clone()]);
        if position == 1 {
            picked
                .words_mut()
                .iter_mut()
                .zip(&self.starts.words)
                .for_each(|(word, starts)| *word &= starts);
            return picked;
        }
        let words = picked.words_mut();
        words.fill(0);
        self.for_each(&Rows::Range(self.rows.clone()), |start, end| {
            let (start, end) = (i64::from(start), i64::from(end));
            let entry =
                if position < 0 { end + position } else { (start - 1).saturating_add(position) };
            if (start..end).contains(&entry) {
                words[entry as usize / 64] |= 1 << (entry % 64);
            }
        });
        picked
    }

    /// The first of `entries` in each row.
    ///
    /// Adding one at a row's start carries through the entries that are neither among these nor the
    /// row's last, and stops on the first that is. That treats 64 entries at a time.
    pub fn first_in_each_row(&self, mut entries: Selection) -> Selection {
        let (starts, mut carry) = (&self.starts.words, false);
        for (at, word) in entries.words_mut().iter_mut().enumerate() {
            let passed_over = !(*word | word_at(starts, at * 64 + 1));
            let sum;
            (sum, carry) = passed_over.carrying_add(starts[at], carry);
            *word &= sum;
        }
        entries
    }

    /// The entries among `picked` that `rows` have, and which of the rows have one.
    pub fn find(&self, picked: &Selection, rows: &Rows<'_>) -> (Vec<u32>, Vec<u64>) {
        let (mut found, mut has_one) = (vec![0; rows.len()], vec![0; rows.len() / 64 + 1]);
        let (picked, mut count, mut row) = (picked.words(), 0, 0);
        vectorised(
            #[inline(always)]
            |_| {
                self.for_each(
                    rows,
                    #[inline(always)]
                    |mut start, end| {
                        let mut word = word_at(picked, start as usize);
                        while end - start > 64 && word == 0 {
                            start += 64;
                            word = word_at(picked, start as usize);
                        }
                        found[count] = start + word.trailing_zeros();
                        let is_found = found[count] < end;
                        has_one[row / 64] |= u64::from(is_found) << (row % 64);
                        (count, row) = (count + usize::from(is_found), row + 1);
                    },
                );
            },
        );
        found.truncate(count);
        (found, has_one)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Rows 10 to 13 have the entries 2..5, 5..6, 6..136 and 136..138.
    fn entries() -> Entries {
        Entries::new(10..14, 2, &[0b1_1001, 0, 1 << 6], 0..136)
    }

    #[test]
    fn a_repeated_key_counts_only_once() {
        let entries = entries();
        let picked = entries.first_in_each_row(Selection::new(0..138, [3..5, 130..136, 137..138]));
        assert_eq!(picked.ranges(), [3..4, 130..131, 137..138]);
        assert_eq!(entries.find(&picked, &Rows::Range(10..14)), (vec![3, 130, 137], vec![0b1101]));
        assert_eq!(entries.rows_of(&picked, 8..20).ranges(), [10..11, 12..14]);
    }

    #[test]
    fn positions_count_from_either_end() {
        let at = |position| entries().at_position(position).ranges();
        assert_eq!(at(1), [2..3, 5..7, 136..137]);
        assert_eq!(at(-3), [2..3, 133..134]);
        assert!([0, 131, i64::MAX, i64::MIN].iter().all(|position| at(*position).is_empty()));
    }
}
