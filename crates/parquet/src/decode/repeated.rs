//! Reads a list or a map, or one part of it, from the leaves under it.
//!
//! A leaf under a list has an *entry* for each item, and one for each row whose list is empty or
//! NULL. Entries line up across the leaves of one list, so each leaf is read by a [`ChunkDecoder`]
//! as if its entries were rows. Only the first leaf's repetition levels say where rows start.
//!
//! ```text
//! row      0           1    2
//! starts   1   0   0   1    1   0
//! key      a   b   c   -    b   c      tested by code
//! picked   0   1   0   0    1   0      m['b']: at most one entry in each row
//! value    .   x   .   .    y   .      only the picked entries are decoded
//! ```
//!
//! Lists within lists are left to the parquet crate.

mod entries;
mod pages;
mod whole;

use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt64Array, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;
use parquet::file::metadata::ColumnChunkMetaData;

use self::entries::Entries;
use self::pages::LeafPages;
pub use self::whole::can_decode_whole;
use super::bits::to_arrow;
use super::chunk::{BLOCK_ROWS, ChunkDecoder};
use super::filter::{FilterError, Predicate, Verdicts};
use super::page_table::PageIndex;
use super::selection::{Rows, Selection};
use crate::ranges::SparseBytes;
use crate::{Malformed, Parsed};

/// The most bytes of one leaf that stay decompressed between its levels and its values.
const RETAINED_BYTES: usize = 16 << 20;

/// A condition on one item or key. NULL must not pass it.
pub type ItemTest = Arc<dyn Predicate<Error = Infallible> + Send + Sync>;

/// What is read of each row's list or map.
#[derive(Debug, Clone)]
pub enum Reading {
    /// All of it, as this type, which has the leaves that are given.
    Whole(DataType),
    /// The one leaf of the item at this position, counted from 1, or from -1 at the end.
    Item(i64),
    /// The second leaf of the first entry whose first leaf passes.
    ValueOf(ItemTest),
    /// The number of items, as `UInt64`.
    Length,
    /// Whether the one leaf of any item passes.
    AnyItem(ItemTest),
}

/// One leaf's chunk, the type to read it as, and its page index if that is at hand.
pub type RepeatedLeaf<'a> = (&'a ColumnChunkMetaData, DataType, Option<PageIndex<'a>>);

/// Decodes any rows of a list or map in one row group. It holds the compressed pages from the first
/// selected row to the last.
pub struct RepeatedDecoder {
    reading: Reading,
    leaves: Vec<ChunkDecoder>,
    pages: Vec<LeafPages>,
    entries: Entries,
    /// The entry that the reading picks in each row, if there is one.
    picked: Option<Selection>,
    /// The rows whose pages were supplied.
    supplied: Selection,
    item_verdicts: Verdicts,
}

impl RepeatedDecoder {
    /// `leaves` are under one list or map with no other above or below it, in a row group of `rows`
    /// rows. [`super::can_decode`] holds for each.
    pub fn new(leaves: Vec<RepeatedLeaf<'_>>, rows: usize, reading: Reading) -> Self {
        let pages =
            leaves.iter().map(|(chunk, _, index)| LeafPages::new(chunk, *index, rows)).collect();
        let decoder = |(chunk, data_type, _): RepeatedLeaf<'_>| {
            ChunkDecoder::new(chunk, Selection::MAX_ROWS, data_type, None, u64::MAX)
                .retaining(RETAINED_BYTES)
        };
        Self {
            leaves: leaves.into_iter().map(decoder).collect(),
            pages,
            reading,
            entries: Entries::default(),
            picked: None,
            supplied: Selection::new(0..0, []),
            item_verdicts: Verdicts::default(),
        }
    }

    /// Appends to `ranges` the bytes that are needed for the rows of `selection`. Within one
    /// window, a selection may only shrink once its bytes have been supplied.
    pub fn missing(&self, selection: &Selection, ranges: &mut Vec<Range<u64>>) {
        let span = selection.span();
        if !span.is_empty() && selection.window() != self.supplied.window() {
            ranges.extend(self.pages.iter().flat_map(|pages| pages.ranges(&span)));
        }
    }

    /// Takes what it needs for `selection` from `bytes`.
    pub fn supply(&mut self, selection: &Selection, bytes: &SparseBytes) -> Parsed<()> {
        let span = selection.span();
        if !span.is_empty()
            && selection.window() != self.supplied.window()
            && let Some(entries) = pages::load(&mut self.leaves, &mut self.pages, span, bytes)?
        {
            (self.entries, self.picked, self.supplied) = (entries, None, selection.clone());
        }
        Ok(())
    }

    /// The decoder of each leaf, to supply its dictionary to or to ask for its counts.
    pub fn leaves(&mut self) -> &mut [ChunkDecoder] {
        &mut self.leaves
    }

    /// Lets go of the pages that hold only rows before `row`.
    pub fn release_before(&mut self, row: usize) {
        let entry = self.entries.known_start(row);
        self.leaves.iter_mut().for_each(|leaf| leaf.release_before(entry));
    }

    /// The bytes that it holds.
    pub fn memory_size(&self) -> usize {
        self.entries.memory_size()
            + self.leaves.iter().map(ChunkDecoder::memory_size).sum::<usize>()
    }

    /// How the keys or items were tested.
    pub fn item_verdicts(&self) -> &Verdicts {
        &self.item_verdicts
    }

    /// The values of `rows`, whose bytes have been supplied.
    pub fn read(&mut self, rows: &Rows<'_>) -> Parsed<ArrayRef> {
        self.pick()?;
        let (leaves, entries) = (&mut self.leaves[..], &self.entries);
        let Some(picked) = &self.picked else {
            let shape = whole::Shape::read(&mut leaves[0], entries, rows)?;
            return match &self.reading {
                Reading::Whole(data_type) => shape.build(data_type, leaves),
                _ => {
                    let lengths = shape.lengths.iter().map(|length| u64::from(*length)).collect();
                    Ok(Arc::new(UInt64Array::new(lengths, shape.nulls)))
                }
            };
        };
        let (found, has_one) = entries.find(picked, rows);
        if let Reading::AnyItem(_) = self.reading {
            let nulls = whole::list_nulls(&mut leaves[0], &entries.first_of(rows))?;
            return Ok(Arc::new(BooleanArray::new(to_arrow(has_one, rows.len()), nulls)));
        }
        let last = leaves.len() - 1;
        leaves[last].read_into(&Rows::At(&found), Some((&has_one, rows.len())))
    }

    /// Drops from `selection` the rows that fail `predicate`. Their bytes have been supplied.
    pub fn filter<P: Predicate>(
        &mut self,
        selection: &mut Selection,
        predicate: &P,
        verdicts: &mut Verdicts,
    ) -> Result<(), FilterError<P::Error>> {
        self.pick()?;
        let passes_without = self.passes_without_entry(predicate);
        let (Some(picked), Some(passes_without)) = (&self.picked, passes_without) else {
            verdicts.rows_by_value += selection.count();
            return selection.retain_by(selection.window(), BLOCK_ROWS, |rows| {
                predicate.test(self.read(rows)?).map_err(FilterError::Predicate)
            });
        };
        let mut tested = self.entries.of(selection);
        tested.intersect(picked);
        let mut passing = tested.clone();
        if !matches!(self.reading, Reading::AnyItem(_)) {
            let last = self.leaves.len() - 1;
            self.leaves[last].filter(&mut passing, predicate, verdicts)?;
        }
        if passes_without {
            tested.subtract(&passing);
            selection.subtract(&self.entries.rows_of(&tested, selection.window()));
        } else {
            selection.intersect(&self.entries.rows_of(&passing, selection.window()));
        }
        Ok(())
    }

    /// Whether the dictionary of `leaf`, if it has been supplied, shows that no row passes.
    pub fn dictionary_rules_out<P: Predicate>(
        &mut self,
        leaf: usize,
        predicate: &P,
        verdicts: &mut Verdicts,
    ) -> Parsed<bool> {
        match (&self.reading, leaf) {
            _ if self.passes_without_entry(predicate) != Some(false) => Ok(false),
            (Reading::ValueOf(test) | Reading::AnyItem(test), 0) => {
                self.leaves[0].dictionary_rules_out(test.as_ref(), &mut self.item_verdicts)
            }
            _ => self.leaves[leaf].dictionary_rules_out(predicate, verdicts),
        }
    }

    /// Whether a row without a picked entry passes, if rows can be tested by their picked entries.
    fn passes_without_entry<P: Predicate>(&self, predicate: &P) -> Option<bool> {
        match self.reading {
            Reading::Whole(_) | Reading::Length => None,
            Reading::AnyItem(_) => {
                let answers = BooleanArray::from(vec![Some(true), Some(false), None]);
                predicate
                    .test(Arc::new(answers))
                    .ok()?
                    .iter()
                    .eq([true, false, false])
                    .then_some(false)
            }
            _ => Some(
                predicate.test(new_null_array(&self.leaves.last()?.data_type, 1)).ok()?.value(0),
            ),
        }
    }

    fn pick(&mut self) -> Parsed<()> {
        self.picked = match &self.reading {
            _ if self.picked.is_some() => return Ok(()),
            Reading::Whole(_) | Reading::Length => None,
            Reading::Item(position) => Some(self.entries.at_position(*position)),
            Reading::ValueOf(test) | Reading::AnyItem(test) => {
                let mut passing = self.entries.of(&self.supplied);
                let tested =
                    self.leaves[0].filter(&mut passing, test.as_ref(), &mut self.item_verdicts);
                tested.map_err(|FilterError::Page(cause)| cause)?;
                Some(self.entries.first_in_each_row(passing))
            }
        };
        Ok(())
    }
}

fn as_nulls(valid: arrow::buffer::BooleanBuffer) -> Option<NullBuffer> {
    Some(NullBuffer::new(valid)).filter(|nulls| nulls.null_count() > 0)
}

fn wrong_levels() -> Malformed {
    Malformed::new("its levels do not match its rows")
}
