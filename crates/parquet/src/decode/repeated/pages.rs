//! Finds the pages of a list's leaves that hold some rows, and lines their entries up.

use std::ops::Range;

use parquet::file::metadata::ColumnChunkMetaData;

use super::entries::Entries;
use super::wrong_levels;
use crate::decode::bits::BitWriter;
use crate::decode::chunk::ChunkDecoder;
use crate::decode::kernels::count_set;
use crate::decode::page_table::{PageIndex, PageTable};
use crate::ranges::SparseBytes;
use crate::{Malformed, Parsed};

/// The places at which a leaf's chunk can be cut between rows. Only a page index reveals any,
/// since a row may otherwise go on in the next page.
#[derive(Debug)]
pub(super) struct LeafPages {
    dictionary: Range<u64>,
    /// A row and the byte at which its page starts, ending with the chunk's end.
    cuts: Vec<(usize, u64)>,
    /// The pages from this byte on are expected to do without the dictionary.
    plain_from: u64,
}

impl LeafPages {
    pub fn new(chunk: &ColumnChunkMetaData, index: Option<PageIndex<'_>>, rows: usize) -> Self {
        let (start, length) = chunk.byte_range();
        let pages = index.iter().flat_map(|index| index.locations);
        let mut cuts: Vec<_> =
            pages.map(|page| (page.first_row_index as usize, page.offset as u64)).collect();
        if cuts.is_empty() {
            cuts.push((0, start));
        }
        cuts.push((rows, start + length));
        let first_plain = index.and_then(|index| cuts.get(index.dictionary_encoded?));
        Self {
            dictionary: start..cuts[0].1,
            plain_from: first_plain.map_or(u64::MAX, |cut| cut.1),
            cuts,
        }
    }

    /// The rows and the bytes of the fewest pages that hold `rows`.
    fn around(&self, rows: &Range<usize>) -> (Range<usize>, Range<u64>) {
        let first = self.cuts[self.cuts.partition_point(|(row, _)| *row <= rows.start) - 1];
        let last = self.cuts[self.cuts.partition_point(|(row, _)| *row < rows.end)];
        (first.0..last.0, first.1..last.1)
    }

    pub fn ranges(&self, rows: &Range<usize>) -> impl Iterator<Item = Range<u64>> + use<> {
        let pages = self.around(rows).1;
        let dictionary = if pages.start < self.plain_from { self.dictionary.clone() } else { 0..0 };
        // Pages that claim no bytes are read all the same, and so are found to be damaged.
        let pages = pages.start..pages.end.max(pages.start + 1);
        [dictionary, pages].into_iter().filter(|range| !range.is_empty())
    }
}

/// Gives each of `leaves` its pages for `rows`, numbered so that their entries line up. `None` if
/// a page turns out to need a dictionary that was left out, and which is missing from now on.
pub(super) fn load(
    leaves: &mut [ChunkDecoder],
    pages: &mut [LeafPages],
    rows: Range<usize>,
    bytes: &SparseBytes,
) -> Parsed<Option<Entries>> {
    for (leaf, pages) in leaves.iter_mut().zip(&mut *pages) {
        let parts = pages.ranges(&rows).map(|range| Some((range.start, bytes.get(&range)?)));
        let parts = parts
            .collect::<Option<Vec<_>>>()
            .ok_or_else(|| Malformed::new("one of its pages was not read"))?;
        let mut table = PageTable::of_pages(parts.into_iter())?;
        if pages.around(&rows).1.start >= pages.plain_from {
            if table.pages.iter().flat_map(|page| &page.stored).any(|page| page.header.has_codes())
            {
                (pages.plain_from, leaf.table.was_misled) = (u64::MAX, true);
                return Ok(None);
            }
            table.dictionary_bytes = pages.dictionary.clone();
        }
        table.was_misled = leaf.table.was_misled;
        leaf.replace_pages(table);
    }
    let held = pages[0].around(&rows).0;
    let starts = row_starts(&mut leaves[0], rows.end - held.start, held.len())?;
    let [first, end] = [rows.start, rows.end].map(|row| nth_set(&starts, row - held.start));
    let mut skipped = Vec::with_capacity(leaves.len());
    for (leaf, pages) in leaves.iter_mut().zip(pages) {
        let own = pages.around(&rows).0;
        skipped.push(match rows.start - own.start {
            0 => 0,
            _ if own.start == held.start => first,
            row => nth_set(&row_starts(leaf, row, own.len())?, row),
        });
    }
    let most = skipped.iter().copied().max().unwrap_or(0);
    for (leaf, skipped) in leaves.iter_mut().zip(skipped) {
        leaf.table.renumber(most - skipped);
        leaf.rows = leaf.table.listed_rows();
    }
    Ok(Some(Entries::new(rows, most, &starts, first..end)))
}

/// Which entries start a row, at least as far as the start of row `last`. The pages must hold
/// `rows` rows, and their end counts as the start of one more.
fn row_starts(leaf: &mut ChunkDecoder, last: usize, rows: usize) -> Parsed<Vec<u64>> {
    let (mut starts, mut found) = (BitWriter::default(), 0);
    for at in 0..leaf.table.pages.len() {
        let entries = 0..leaf.table.pages[at].rows.len();
        let own = leaf.page(at)?.0.levels.row_starts()?;
        found += count_set(own, entries.clone());
        if found > rows || (at == 0 && own[0] & 1 == 0) {
            return Err(wrong_levels());
        }
        starts.extend(own, entries);
        if found > last {
            return Ok(starts.into_words());
        }
    }
    starts.push(1, 1);
    if found == rows { Ok(starts.into_words()) } else { Err(wrong_levels()) }
}

/// The place of the set bit that has `rank` set bits before it. There is one.
fn nth_set(words: &[u64], mut rank: usize) -> usize {
    for (at, word) in words.iter().enumerate() {
        match rank.checked_sub(word.count_ones() as usize) {
            Some(left) => rank = left,
            None => {
                return at * 64
                    + (0..rank).fold(*word, |word, _| word & (word - 1)).trailing_zeros() as usize;
            }
        }
    }
    words.len() * 64
}
