//! Which rows of a row group are wanted.

use std::ops::Range;

use arrow::buffer::BooleanBuffer;

use super::bits::{low_bits, word_at, words_in};
use super::kernels::{count_set, set_positions};

/// Some rows of a row group, in order.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Rows<'a> {
    /// All of these.
    Range(Range<usize>),
    /// Those at these positions.
    At(&'a [u32]),
}

impl Rows<'_> {
    /// How many there are.
    pub fn len(&self) -> usize {
        match self {
            Self::Range(range) => range.len(),
            Self::At(at) => at.len(),
        }
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// From the first row to just past the last.
    pub fn span(&self) -> Range<usize> {
        match self {
            Self::Range(range) => range.clone(),
            Self::At([]) => 0..0,
            Self::At(at) => at[0] as usize..at[at.len() - 1] as usize + 1,
        }
    }

    /// Calls `visit` with each row.
    #[inline(always)]
    pub fn for_each(&self, mut visit: impl FnMut(usize)) {
        match self {
            Self::Range(range) => range.clone().for_each(visit),
            Self::At(at) => at.iter().for_each(|at| visit(*at as usize)),
        }
    }

    /// Takes the rows before `row` from the front.
    pub(super) fn split_before(&mut self, row: usize) -> Self {
        match self {
            Self::Range(range) => {
                let (start, end) = (range.start, row.clamp(range.start, range.end));
                range.start = end;
                Self::Range(start..end)
            }
            Self::At(at) => {
                let before;
                (before, *at) = at.split_at(at.partition_point(|at| (*at as usize) < row));
                Self::At(before)
            }
        }
    }
}

/// The values that a builder takes from a page or a dictionary.
pub(super) struct Picks<'a> {
    /// Their positions, which are in no order if they `repeat`.
    pub at: Rows<'a>,
    /// Whether they are too few to be worth any work on all of the values, or keeping those alive.
    pub are_few: bool,
    /// Whether they are dictionary codes.
    pub repeat: bool,
}

/// The wanted rows in a window of a row group, as a bitmap.
#[derive(Debug, Clone)]
pub struct Selection {
    window: Range<usize>,
    words: Vec<u64>,
}

impl Selection {
    /// The most rows that a row group can have.
    pub const MAX_ROWS: usize = u32::MAX as usize;

    /// The rows of `window` that lie in any of `ranges`.
    pub fn new(window: Range<usize>, ranges: impl IntoIterator<Item = Range<usize>>) -> Self {
        let mut selection = Self { words: vec![0; window.len() / 64 + 1], window };
        ranges.into_iter().for_each(|range| selection.update(range, |old, bits| old | bits));
        selection
    }

    /// The rows that it can hold.
    pub fn window(&self) -> Range<usize> {
        self.window.clone()
    }

    /// The bits of the part of `rows` that is in the window.
    fn bits(&self, rows: Range<usize>) -> Range<usize> {
        let bit = |row: usize| row.clamp(self.window.start, self.window.end) - self.window.start;
        bit(rows.start)..bit(rows.end)
    }

    /// The number of selected rows.
    pub fn count(&self) -> usize {
        self.count_in(self.window())
    }

    /// The number of selected rows among `rows`.
    pub fn count_in(&self, rows: Range<usize>) -> usize {
        count_set(&self.words, self.bits(rows))
    }

    /// Whether any of `rows` is selected.
    pub fn any_in(&self, rows: Range<usize>) -> bool {
        words_in(&self.words, self.bits(rows)).any(|(word, _)| word != 0)
    }

    /// From the first selected row to just past the last. It is empty if none is selected.
    pub fn span(&self) -> Range<usize> {
        let is_used = |word: &u64| *word != 0;
        let ends = self.words.iter().position(is_used).zip(self.words.iter().rposition(is_used));
        let bits = ends.map_or(0..0, |(first, last)| {
            let start = first * 64 + self.words[first].trailing_zeros() as usize;
            start..last * 64 + 64 - self.words[last].leading_zeros() as usize
        });
        self.window.start + bits.start..self.window.start + bits.end
    }

    /// The stretches of selected rows.
    pub fn ranges(&self) -> Vec<Range<usize>> {
        let (bits, first) =
            (super::bits::to_arrow(self.words.clone(), self.window.len()), self.window.start);
        bits.set_slices().map(|(start, end)| first + start..first + end).collect()
    }

    /// The first `limit` selected rows among `rows`, which then starts after them. `positions` is
    /// room for them.
    pub fn next_rows<'a>(
        &self,
        rows: &mut Range<usize>,
        limit: usize,
        positions: &'a mut Vec<u32>,
    ) -> Rows<'a> {
        let (first, mut bits) = (self.window.start, self.bits(rows.clone()));
        positions.clear();
        while positions.len() < limit && !bits.is_empty() {
            let block = bits.start..bits.end.min(bits.start.saturating_add(limit.max(1024)));
            let wanted = block.start..block.end.min(block.start.saturating_add(limit));
            let is_full = |(word, count)| word == low_bits(count);
            if positions.is_empty() && words_in(&self.words, wanted.clone()).all(is_full) {
                rows.start = first + wanted.end;
                return Rows::Range(first + wanted.start..first + wanted.end);
            }
            set_positions(&self.words, block.clone(), (first + block.start) as u32, positions);
            bits.start = block.end;
        }
        rows.start = positions.get(limit).map_or(first + bits.start, |next| *next as usize);
        positions.truncate(limit);
        match Rows::At(positions).span() {
            span if span.len() == positions.len() => Rows::Range(span),
            _ => Rows::At(positions),
        }
    }

    /// Of `rows`, keeps only those whose bit in `mask` is set.
    pub fn retain(&mut self, rows: &Rows<'_>, mask: &BooleanBuffer) {
        self.retain_words(rows, &mask.bit_chunks().iter_padded().collect::<Vec<_>>());
    }

    /// Of `rows`, keeps only those that `test` passes. It is given up to `limit` at a time.
    pub fn retain_by<E>(
        &mut self,
        mut rows: Range<usize>,
        limit: usize,
        mut test: impl FnMut(&Rows<'_>) -> Result<BooleanBuffer, E>,
    ) -> Result<(), E> {
        let positions = &mut Vec::new();
        loop {
            let tested = self.next_rows(&mut rows, limit, positions);
            if tested.is_empty() {
                return Ok(());
            }
            let mask = test(&tested)?;
            self.retain(&tested, &mask);
        }
    }

    pub(super) fn words(&self) -> &[u64] {
        &self.words
    }

    /// The bitmap, in which no bit past the window may be set.
    pub(super) fn words_mut(&mut self) -> &mut [u64] {
        &mut self.words
    }

    pub(super) fn retain_words(&mut self, rows: &Rows<'_>, mask: &[u64]) {
        match rows {
            Rows::Range(range) => {
                let bits = self.bits(range.clone());
                let mut done = 0;
                while done < bits.len() {
                    let (word, shift) = ((bits.start + done) / 64, (bits.start + done) % 64);
                    let count = (64 - shift).min(bits.len() - done);
                    self.words[word] &= !((!word_at(mask, done) & low_bits(count)) << shift);
                    done += count;
                }
            }
            Rows::At(at) => {
                // Only the rows that stay, or only those that go, need a visit.
                let span = rows.span();
                let few_stay = count_set(mask, 0..at.len()) * 2 < at.len()
                    && self.count_in(span.clone()) == at.len();
                if few_stay {
                    self.remove(span);
                }
                for (at, word) in at.chunks(64).zip(mask) {
                    let mut word = (if few_stay { *word } else { !word }) & low_bits(at.len());
                    while word != 0 {
                        let bit = at[word.trailing_zeros() as usize] as usize - self.window.start;
                        self.words[bit / 64] ^= 1 << (bit % 64);
                        word &= word - 1;
                    }
                }
            }
        }
    }

    /// Drops `rows`.
    pub fn remove(&mut self, rows: Range<usize>) {
        self.update(rows, |old, bits| old & !bits);
    }

    /// Drops the rows of `other`, which has the same window.
    pub fn subtract(&mut self, other: &Self) {
        self.words.iter_mut().zip(&other.words).for_each(|(word, other)| *word &= !other);
    }

    /// Keeps only the rows of `other`, which has the same window.
    pub fn intersect(&mut self, other: &Self) {
        self.words.iter_mut().zip(&other.words).for_each(|(word, other)| *word &= other);
    }

    /// Sets the bits of its rows in `marks`, which has one for each row of the row group.
    pub fn mark_in(&self, marks: &mut [u64]) {
        let (first, shift, mut before) = (self.window.start / 64, self.window.start % 64, 0);
        for (mark, word) in marks.iter_mut().skip(first).zip(self.words.iter().chain(&[0])) {
            *mark |= ((u128::from(*word) << 64 | u128::from(before)) << shift >> 64) as u64;
            before = *word;
        }
    }

    /// Drops the rows that are set in `marks`.
    pub fn remove_marked(&mut self, marks: &[u64]) {
        for (word, row) in self.words.iter_mut().zip(self.window.clone().step_by(64)) {
            *word &= !word_at(marks, row);
        }
    }

    /// Whether all of its rows are set in `marks`.
    pub fn is_all_marked(&self, marks: &[u64]) -> bool {
        self.words
            .iter()
            .zip(self.window().step_by(64))
            .all(|(word, row)| word & !word_at(marks, row) == 0)
    }

    /// One bit for each granule of the row group, up to the window's end. It is set if all of the
    /// granule's rows are in this selection, and none of them is in `passing`. `rows` ends the last.
    pub fn granules_without(&self, passing: &Self, rows: usize) -> Vec<u64> {
        let Range { start, end } = self.window;
        let mut granules = vec![0; end.div_ceil(64 * 64)];
        for granule in start.div_ceil(64)..end.div_ceil(64) {
            let (bit, all) = (granule * 64 - start, low_bits(rows - granule * 64));
            let is_without =
                word_at(&self.words, bit) & all == all && word_at(&passing.words, bit) == 0;
            granules[granule / 64] |= u64::from(is_without) << (granule % 64);
        }
        granules
    }

    /// Drops the rows of `granules`, which has one bit for each 64 rows of the row group.
    pub fn remove_granules(&mut self, granules: &[u64]) {
        let (first, shift) = (self.window.start / 64, self.window.start % 64);
        let rows = |granule: usize| u128::from((word_at(granules, granule) & 1).wrapping_neg());
        for (at, word) in self.words.iter_mut().enumerate() {
            *word &= !((rows(first + at) | rows(first + at + 1) << 64) >> shift) as u64;
        }
    }

    /// Changes each word that holds some of `rows`, given the bits of those rows.
    fn update(&mut self, rows: Range<usize>, change: impl Fn(u64, u64) -> u64) {
        let bits = self.bits(rows);
        for at in bits.start / 64..bits.end.div_ceil(64) {
            let (from, to) = (bits.start.saturating_sub(at * 64), bits.end - at * 64);
            self.words[at] = change(self.words[at], low_bits(to) & !low_bits(from));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_come_in_batches_and_as_ranges_where_they_can() {
        let selection = Selection::new(100..400, [0..103, 150..151, 160..290]);
        assert_eq!((selection.count(), selection.span()), (134, 100..290));
        let (mut rest, room) = (selection.window(), &mut Vec::new());
        assert_eq!(selection.next_rows(&mut rest, 5, room), Rows::At(&[100, 101, 102, 150, 160]));
        assert_eq!(selection.next_rows(&mut rest, 100, room), Rows::Range(161..261));
        assert_eq!(selection.next_rows(&mut rest, 100, room), Rows::Range(261..290));
        assert!(selection.next_rows(&mut rest, 100, room).is_empty());
    }

    #[test]
    fn a_granule_has_no_match_only_if_all_of_it_was_tested() {
        let (tested, passing) = (
            Selection::new(10..300, [10..140, 141..300]),
            Selection::new(10..300, [0..0, 255..256]),
        );
        assert_eq!(tested.granules_without(&passing, 300), [0b10010]);
        assert_eq!(tested.granules_without(&passing, 301), [0b00010]);
        let mut selection = Selection::new(70..400, [0..0, 70..400]);
        selection.remove_granules(&[0b10010]);
        assert_eq!(selection.ranges(), [128..256, 320..400]);
    }

    #[test]
    fn marks_are_in_the_row_groups_own_places() {
        let (marked, mut marks) = (Selection::new(70..197, [70..71, 127..130, 196..197]), [0; 4]);
        marked.mark_in(&mut marks);
        assert_eq!(marks, [0, 1 << 6 | 1 << 63, 0b11, 1 << 4]);
        let mut other = Selection::new(100..200, [126..131, 195..200]);
        assert!(marked.is_all_marked(&marks) && !other.is_all_marked(&marks));
        other.remove_marked(&marks);
        assert_eq!(other.ranges(), [126..127, 130..131, 195..196, 197..200]);
    }

    #[test]
    fn a_mask_speaks_only_of_its_own_rows() {
        let mut selection = Selection::new(10..200, [10..100, 100..200]);
        selection.retain_words(&Rows::Range(70..140), &[0b110, 1 << 5]);
        selection.retain_words(&Rows::At(&[10, 12, 14]), &[0b010]);
        selection.retain_words(&Rows::At(&[197, 198, 199]), &[0b100]);
        assert_eq!(selection.ranges(), [11..14, 15..70, 71..73, 139..197, 199..200]);
    }
}
