//! Reads the wanted rows of one column chunk.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, make_array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::DataType;
use parquet::basic::Type as Physical;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::ColumnDescPtr;

use super::bits::{BitWriter, to_arrow};
use super::builder::{Builder, Keys, new_builder, value_type};
use super::cache::{CachedPage, Decoded, PageCache};
use super::codec::Codec;
use super::kernels::{count_set, set_positions, spread_bits};
use super::page::StoredPage;
use super::page::{Content, DataPage, read_codes};
use super::page_table::{PageIndex, PageTable};
use super::selection::{Picks, Rows, Selection};
use super::values::Values;
use crate::ranges::SparseBytes;
use crate::{Malformed, Parsed};

/// The most rows that are worked on at once, so that their codes stay in the processor's cache.
pub(super) const BLOCK_ROWS: usize = 8192;
/// Values are copied out of their page, rather than keep it alive, below one in this many.
const FEW_VALUES: usize = 2;

/// A bitmap and its length, if an array is to have more rows than were read.
type Places<'a> = Option<(&'a [u64], usize)>;

/// Room for codes and positions, which each thread reuses.
#[derive(Default)]
pub(super) struct Scratch {
    pub positions: Vec<u32>,
    pub codes: [Vec<u32>; 2],
    pub mask: Vec<u64>,
}

impl Scratch {
    pub fn with<R>(work: impl FnOnce(&mut Self) -> R) -> R {
        thread_local!(static SCRATCH: Cell<Scratch> = Cell::default());
        let mut scratch = SCRATCH.take();
        let result = work(&mut scratch);
        SCRATCH.set(scratch);
        result
    }
}

/// What became of a chunk's pages.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PageCounts {
    /// The data pages whose place is known.
    pub listed: usize,
    /// Those of them whose values were needed.
    pub decompressed: usize,
    /// The pages, the dictionary included, that came decompressed from a cache.
    pub recalled: usize,
    /// Whether pages were read without the chunk's dictionary, which none of them needed.
    pub skipped_dictionary: bool,
    /// Whether a page needed the dictionary, although the metadata suggested otherwise.
    pub was_misled: bool,
}

/// Decodes any rows of one column chunk. It is fastest when they are asked for in order.
#[derive(Debug)]
pub struct ChunkDecoder {
    pub(super) leaf: ColumnDescPtr,
    codec: Codec,
    cache: Option<Arc<dyn PageCache>>,
    /// How many pages came from there.
    recalled: usize,
    looks_for_nan: bool,
    pub(super) data_type: DataType,
    pub(super) table: PageTable,
    pub(super) rows: usize,
    /// No row from this one on will be asked for.
    pub(super) wanted_end: usize,
    dictionary: Option<Arc<Values>>,
    /// The dictionary as an array, for a column of dictionary type.
    dictionary_array: Option<ArrayRef>,
    /// The most bytes of decompressed pages that are kept for a later pass over the same rows.
    retained_limit: usize,
    /// The page that was used last.
    current: usize,
}

impl ChunkDecoder {
    /// A decoder for the `rows` rows of `chunk`, for which [`super::can_decode`] holds. Without an
    /// `index` it asks for about `block` bytes at a time.
    pub fn new(
        chunk: &ColumnChunkMetaData,
        rows: usize,
        data_type: DataType,
        index: Option<PageIndex<'_>>,
        block: u64,
    ) -> Self {
        Self {
            leaf: chunk.column_descr_ptr(),
            codec: Codec { compression: chunk.compression(), is_for_keeping: false },
            cache: None,
            recalled: 0,
            looks_for_nan: false,
            data_type,
            table: PageTable::new(chunk, rows, index, block.max(1)),
            rows,
            wanted_end: usize::MAX,
            dictionary: (chunk.column_type() == Physical::BOOLEAN)
                .then(|| Arc::new(Values::Booleans)),
            dictionary_array: None,
            retained_limit: 0,
            current: 0,
        }
    }

    /// Keeps up to `bytes` of pages decompressed until they are released, for a caller that both
    /// filters and reads them.
    #[must_use]
    pub fn retaining(self, bytes: usize) -> Self {
        Self { retained_limit: bytes, ..self }
    }

    /// Says that the caller will stop before `row`, so that fewer rows repay a test of the dictionary.
    #[must_use]
    pub fn ending_at(self, row: usize) -> Self {
        Self { wanted_end: row, ..self }
    }

    /// Takes pages from `cache`, and offers it those that it decompresses.
    pub fn use_cache(&mut self, cache: Arc<dyn PageCache>) {
        (self.cache, self.codec.is_for_keeping) = (Some(cache), true);
    }

    /// Takes from the cache what it has for `selection`, which is then not missing.
    pub fn recall(&mut self, selection: &Selection) -> Parsed<()> {
        if let Some(cache) = &self.cache {
            self.recalled += self.table.recall(selection, cache.as_ref())?;
        }
        Ok(())
    }

    /// Checks each page that it decodes from now on for NaN. The column holds floats.
    pub fn look_for_nan(&mut self) {
        self.looks_for_nan = true;
    }

    /// The rows that were seen to hold no NaN. If the chunk `has_only_codes`, its dictionary tells.
    pub fn nan_free_rows(&self, has_only_codes: bool) -> Vec<Range<usize>> {
        match &self.dictionary {
            _ if !self.looks_for_nan => Vec::new(),
            Some(dictionary) if dictionary.has_nan() => Vec::new(),
            Some(_) if has_only_codes => std::iter::once(0..self.rows).collect(),
            _ => self
                .table
                .pages
                .iter()
                .filter(|page| page.is_nan_free)
                .map(|page| page.rows.clone())
                .collect(),
        }
    }

    /// Appends to `ranges` the next bytes that are needed for the rows of `selection`.
    pub fn missing(&self, selection: &Selection, ranges: &mut Vec<Range<u64>>) {
        self.table.missing(selection, ranges);
    }

    /// The bytes of the dictionary, if its place is known and it has not been supplied.
    pub fn missing_dictionary(&self) -> Option<Range<u64>> {
        self.table.missing_dictionary()
    }

    /// Takes what it needs for `selection` from `bytes`.
    pub fn supply(&mut self, selection: &Selection, bytes: &SparseBytes) -> Parsed<()> {
        self.table.supply(selection, bytes)
    }

    /// Starts afresh on the pages in `table`, which are of the same chunk.
    pub(super) fn replace_pages(&mut self, table: PageTable) {
        (self.rows, self.current, self.table) = (table.listed_rows(), 0, table);
    }

    /// Lets go of the pages that hold only rows before `row`.
    pub fn release_before(&mut self, row: usize) {
        self.table.release_before(row);
    }

    /// The bytes that it holds.
    pub fn memory_size(&self) -> usize {
        let stored = self.table.unreleased().iter().filter_map(|page| page.stored.as_ref());
        let stored: usize = stored.chain(&self.table.dictionary).map(|page| page.body.len()).sum();
        stored + self.decoded_size() + self.dictionary.as_ref().map_or(0, |it| it.memory_size())
    }

    fn decoded_size(&self) -> usize {
        let pages = self.table.unreleased().iter().filter_map(|page| page.decoded.as_ref());
        pages.map(|page| page.memory_size).sum()
    }

    /// What has become of its pages so far.
    pub fn page_counts(&self) -> PageCounts {
        let decompressed = self.table.pages.iter().filter(|page| page.was_decoded).count();
        PageCounts {
            listed: self.table.pages.len(),
            decompressed,
            recalled: self.recalled,
            skipped_dictionary: decompressed > 0 && self.missing_dictionary().is_some(),
            was_misled: self.table.was_misled,
        }
    }

    /// The values of `rows`, whose bytes have been supplied.
    pub fn read(&mut self, rows: &Rows<'_>) -> Parsed<ArrayRef> {
        self.read_into(rows, None)
    }

    /// As [`Self::read`], with the values at the set bits of `places` and NULL at the others.
    pub(super) fn read_into(&mut self, rows: &Rows<'_>, places: Places<'_>) -> Parsed<ArrayRef> {
        // A short stretch says little, so it counts against the rows around it.
        let page = self.table.pages.get(self.table.holding(rows.span().start));
        let around = rows.span().len().max(page.map_or(0, |page| page.rows.len()).min(BLOCK_ROWS));
        self.decode(rows, places, rows.len() * FEW_VALUES < around)
    }

    /// As [`Self::read`], for an array that is dropped soon and so may keep whole pages alive.
    pub fn read_briefly(&mut self, rows: &Rows<'_>) -> Parsed<ArrayRef> {
        self.decode(rows, None, rows.len() * 16 < rows.span().len().max(1024))
    }

    /// The dictionary codes of `rows` as `UInt32`, if all their pages have codes and the dictionary has
    /// at most `max_entries`.
    pub fn read_codes(&mut self, rows: &Rows<'_>, max_entries: usize) -> Parsed<Option<ArrayRef>> {
        self.table.check_listed(&rows.span())?;
        let is_small =
            self.table.dictionary.as_ref().is_some_and(|page| page.header.values <= max_entries);
        (is_small && self.are_all_codes(rows))
            .then(|| self.gather(rows, None, false, Box::new(Keys::default())))
            .transpose()
    }

    /// Which of `rows` have a definition level of at least `level`.
    pub(super) fn defined(&mut self, rows: &Rows<'_>, level: u32) -> Parsed<BooleanBuffer> {
        self.table.check_listed(&rows.span())?;
        if level == 0 {
            return Ok(BooleanBuffer::new_set(rows.len()));
        }
        let (mut rest, mut bits) = (rows.clone(), BitWriter::default());
        while !rest.is_empty() {
            let at = self.table.holding(rest.span().start);
            let Range { start, end } = self.table.pages[at].rows;
            let defined = self.page(at)?.0.levels.defined(level)?;
            match rest.split_before(end) {
                Rows::Range(range) => bits.extend(defined, range.start - start..range.end - start),
                Rows::At(at) => {
                    let bit = |row: &u32| {
                        defined[(*row as usize - start) / 64] >> ((*row as usize - start) % 64) & 1
                    };
                    for rows in at.chunks(64) {
                        bits.push(
                            rows.iter().rev().fold(0, |word, row| word << 1 | bit(row)),
                            rows.len(),
                        );
                    }
                }
            }
        }
        Ok(to_arrow(bits.into_words(), rows.len()))
    }

    fn decode(&mut self, rows: &Rows<'_>, places: Places<'_>, are_few: bool) -> Parsed<ArrayRef> {
        self.table.check_listed(&rows.span())?;
        if matches!(self.data_type, DataType::Dictionary(..)) && self.are_all_codes(rows) {
            let keys = self.gather(rows, places, are_few, Box::new(Keys::default()))?;
            // The dictionary may have more entries than the type has keys.
            if let Ok(array) = self.with_dictionary(&keys) {
                return Ok(array);
            }
        }
        let values = self.gather(rows, places, are_few, self.builder(rows.len())?)?;
        self.in_own_type(values)
    }

    fn are_all_codes(&self, rows: &Rows<'_>) -> bool {
        let pages = self.table.pages[self.table.covering(&rows.span())].iter();
        !rows.is_empty() && pages.flat_map(|page| &page.stored).all(|page| page.header.has_codes())
    }

    fn builder(&self, capacity: usize) -> Parsed<Box<dyn Builder>> {
        new_builder(&self.leaf, value_type(&self.data_type), capacity)
            .ok_or_else(|| Malformed::new(format_args!("it cannot be read as {}", self.data_type)))
    }

    fn in_own_type(&self, values: ArrayRef) -> Parsed<ArrayRef> {
        if *values.data_type() == self.data_type {
            Ok(values)
        } else {
            cast(&values, &self.data_type)
        }
    }

    fn gather(
        &mut self,
        rows: &Rows<'_>,
        places: Places<'_>,
        are_few: bool,
        mut builder: Box<dyn Builder>,
    ) -> Parsed<ArrayRef> {
        Scratch::with(|Scratch { positions, codes, .. }| {
            let (mut rest, mut valid) = (rows.clone(), BitWriter::default());
            while !rest.is_empty() {
                let start = rest.span().start;
                let at = self.table.holding(start);
                let page_rows = self.table.pages[at].rows.clone();
                let is_sparse = rest.len() * 16 < rest.span().len();
                let end =
                    if is_sparse { page_rows.end } else { page_rows.end.min(start + BLOCK_ROWS) };
                let block = rest.split_before(end);

                let (page, dictionary) = self.page(at)?;
                let found = page.locate(&block, page_rows.start, &mut valid, positions);

                match (&mut page.content, dictionary) {
                    _ if found.is_empty() => {}
                    (Content::Plain(values), _) => {
                        builder.append(values, &Picks { at: found, are_few, repeat: false })?;
                    }
                    (Content::Codes(page), Some(dictionary)) => {
                        let at = Rows::At(read_codes(page, &found, dictionary.len(), codes)?);
                        let are_few = are_few && rows.len() * FEW_VALUES < dictionary.len();
                        builder.append(dictionary, &Picks { at, are_few, repeat: true })?;
                    }
                    (Content::Codes(_), None) => return Err(no_dictionary()),
                }
            }
            let (len, words) = match places {
                Some((places, len)) => (len, spread_bits(&valid.into_words(), places, false)),
                None => (valid.len(), valid.into_words()),
            };
            if count_set(&words, 0..len) == len {
                return builder.finish(None);
            }
            positions.clear();
            set_positions(&words, 0..len, 0, positions);
            builder.finish(Some((NullBuffer::new(to_arrow(words, len)), positions)))
        })
    }

    /// The page at `position`, decompressed, and the dictionary if the page refers to one.
    pub(super) fn page(&mut self, position: usize) -> Parsed<(&mut DataPage, Option<&Values>)> {
        let left = std::mem::replace(&mut self.current, position);
        if left < position
            && (self.retained_limit == 0 || self.decoded_size() > self.retained_limit)
        {
            self.table.pages[left].decoded = None;
        }
        let unsupplied = || Malformed::new("one of its pages was not read");
        if self.table.pages[position].stored.as_ref().ok_or_else(unsupplied)?.header.has_codes() {
            self.dictionary()?;
        }
        let entry = &mut self.table.pages[position];
        if let (None, Some(stored)) = (&entry.decoded, &entry.stored)
            && let Decoded::Data(page) =
                decode(stored, &self.leaf, self.codec, self.cache.as_deref(), &mut self.recalled)?
        {
            entry.is_nan_free = self.looks_for_nan
                && match &page.content {
                    Content::Plain(values) => !values.has_nan(),
                    Content::Codes(_) => self.dictionary.is_some(),
                };
            (entry.decoded, entry.was_decoded) = (Some(page), true);
        }
        Ok((entry.decoded.as_mut().ok_or_else(unsupplied)?, self.dictionary.as_deref()))
    }

    pub(super) fn dictionary(&mut self) -> Parsed<Option<&Values>> {
        if let (None, Some(stored)) = (&self.dictionary, &self.table.dictionary)
            && let Decoded::Dictionary(values) =
                decode(stored, &self.leaf, self.codec, self.cache.as_deref(), &mut self.recalled)?
        {
            self.dictionary = Some(values);
        }
        Ok(self.dictionary.as_deref())
    }

    /// Every entry of the dictionary, in the type of the column's values.
    fn entries(&mut self) -> Parsed<ArrayRef> {
        let count = self.dictionary()?.ok_or_else(no_dictionary)?.len();
        let mut builder = self.builder(count)?;
        let picks = Picks { at: Rows::Range(0..count), are_few: false, repeat: false };
        builder.append(self.dictionary.as_ref().ok_or_else(no_dictionary)?, &picks)?;
        builder.finish(None)
    }

    /// Every entry of the dictionary, in the column's type.
    pub fn read_dictionary(&mut self) -> Parsed<ArrayRef> {
        let entries = self.entries()?;
        self.in_own_type(entries)
    }

    /// The entries of the dictionary with these `codes`, in the column's type.
    pub(super) fn read_entries(&mut self, codes: &[u32]) -> Parsed<ArrayRef> {
        let (mut builder, picks) = (
            self.builder(codes.len())?,
            Picks { at: Rows::At(codes), are_few: true, repeat: false },
        );
        builder.append(self.dictionary()?.ok_or_else(no_dictionary)?, &picks)?;
        self.in_own_type(builder.finish(None)?)
    }

    fn with_dictionary(&mut self, keys: &ArrayRef) -> Parsed<ArrayRef> {
        let entries = self.dictionary_array.take().map_or_else(|| self.entries(), Ok)?;
        let entries = self.dictionary_array.insert(entries).to_data();
        let DataType::Dictionary(key_type, _) = &self.data_type else {
            return Err(no_dictionary());
        };
        let keys = cast(keys, key_type)?.into_data().into_builder();
        let array = keys.data_type(self.data_type.clone()).child_data(vec![entries]);
        array.build().map(make_array).map_err(Malformed::new)
    }
}

/// `stored`, decompressed. If `cache` has it so already, that is counted in `recalled`.
fn decode(
    stored: &StoredPage,
    leaf: &ColumnDescPtr,
    codec: Codec,
    cache: Option<&dyn PageCache>,
    recalled: &mut usize,
) -> Parsed<Decoded> {
    if let Some(content) = &stored.recalled {
        return Ok(content.clone());
    }
    if let Some(page) = cache.and_then(|cache| cache.get(stored.offset)) {
        *recalled += 1;
        return Ok(page.content);
    }
    let content = stored.decode(leaf, codec)?;
    cache.inspect(|cache| {
        cache.put(stored.offset, CachedPage { header: stored.header, content: content.clone() })
    });
    Ok(content)
}

fn cast(array: &ArrayRef, to: &DataType) -> Parsed<ArrayRef> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    cast_with_options(array, to, &strict).map_err(Malformed::new)
}

pub(super) fn no_dictionary() -> Malformed {
    Malformed::new("a page refers to a dictionary that the column lacks")
}
