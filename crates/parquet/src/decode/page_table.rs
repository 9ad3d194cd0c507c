//! Where the pages of a chunk are, and which of their bytes are at hand.
//!
//! With a page index, every page's place is known and only wanted pages are read. Without one,
//! the chunk is read from its start in blocks, and each header leads to the next.

use std::ops::Range;

use bytes::Bytes;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::page_index::offset_index::PageLocation;

use super::cache::PageCache;
use super::page::{DataPage, StoredPage};
use super::selection::Selection;
use crate::format::page_header::{PageHeader, PageKind};
use crate::ranges::SparseBytes;
use crate::{Malformed, Parsed};

/// What a file's metadata says of a chunk's data pages.
#[derive(Debug, Clone, Copy)]
pub struct PageIndex<'a> {
    /// Their places, as [`crate::format::page_index::locations`] returns them.
    pub locations: &'a [PageLocation],
    /// How many of them refer to the dictionary. Writers give up on one that grows too large, so
    /// these come first. If the count is wrong, the dictionary costs a second read.
    pub dictionary_encoded: Option<usize>,
}

#[derive(Debug)]
pub struct PageEntry {
    pub rows: Range<usize>,
    bytes: Range<u64>,
    pub stored: Option<StoredPage>,
    pub decoded: Option<DataPage>,
    pub was_decoded: bool,
    /// Whether it was seen to hold no NaN of its own. Its dictionary may.
    pub is_nan_free: bool,
}

#[derive(Debug, Default)]
pub struct PageTable {
    pub pages: Vec<PageEntry>,
    pub dictionary: Option<StoredPage>,
    /// Where the dictionary is, if the metadata tells.
    pub dictionary_bytes: Range<u64>,
    /// The pages before this one are expected to refer to the dictionary.
    first_plain: usize,
    /// Whether a page has turned out to need the dictionary against that expectation.
    pub was_misled: bool,
    /// The part of the chunk whose pages are not listed yet.
    unlisted: Range<u64>,
    /// How much of that to read at a time.
    block: u64,
    rows: usize,
    /// The pages before this one have been released.
    released: usize,
}

impl PageTable {
    pub fn new(
        chunk: &ColumnChunkMetaData,
        rows: usize,
        index: Option<PageIndex<'_>>,
        block: u64,
    ) -> Self {
        let (start, length) = chunk.byte_range();
        let (end, locations) = (start + length, index.map_or(&[][..], |index| index.locations));
        let ends = locations.iter().skip(1).map(|page| page.first_row_index as usize).chain([rows]);
        let pages = locations.iter().zip(ends).map(|(page, end)| {
            let (offset, size) = (page.offset as u64, page.compressed_page_size as u64);
            PageEntry::new(page.first_row_index as usize..end, offset..offset + size, None)
        });
        let first_page = locations.first().map_or(chunk.data_page_offset(), |page| page.offset);
        Self {
            pages: pages.collect(),
            dictionary: None,
            dictionary_bytes: start..u64::try_from(first_page).unwrap_or(0).clamp(start, end),
            first_plain: index.and_then(|index| index.dictionary_encoded).unwrap_or(usize::MAX),
            was_misled: false,
            unlisted: if locations.is_empty() { start..end } else { end..end },
            block,
            rows,
            released: 0,
        }
    }

    /// The pages in `parts`, each of which is some whole pages after their place in the file. A
    /// page has as many rows here as it has values.
    pub fn of_pages(parts: impl Iterator<Item = (u64, Bytes)>) -> Parsed<Self> {
        let mut table = Self { rows: Selection::MAX_ROWS / 2, ..Self::default() };
        for (start, part) in parts {
            table.unlisted = start..start + part.len() as u64;
            table.list(part, 0)?;
        }
        Ok(table)
    }

    /// Numbers every row `more` higher.
    pub fn renumber(&mut self, more: usize) {
        self.pages
            .iter_mut()
            .for_each(|page| page.rows = page.rows.start + more..page.rows.end + more);
    }

    pub fn listed_rows(&self) -> usize {
        self.pages.last().map_or(0, |page| page.rows.end)
    }

    /// The position of the page that holds `row`, or of the next page to be listed.
    pub fn holding(&self, row: usize) -> usize {
        self.pages.partition_point(|page| page.rows.end <= row)
    }

    /// The positions of the listed pages that hold any of `rows`.
    pub fn covering(&self, rows: &Range<usize>) -> Range<usize> {
        self.holding(rows.start)..self.pages.partition_point(|page| page.rows.start < rows.end)
    }

    pub fn missing_dictionary(&self) -> Option<Range<u64>> {
        (self.dictionary.is_none() && !self.dictionary_bytes.is_empty())
            .then(|| self.dictionary_bytes.clone())
    }

    /// Appends the next bytes that reading `selection` needs.
    pub fn missing(&self, selection: &Selection, ranges: &mut Vec<Range<u64>>) {
        let (span, mut needs_dictionary) = (selection.span(), false);
        if span.is_empty() {
            return;
        }
        for at in self.covering(&span).filter(|at| selection.any_in(self.pages[*at].rows.clone())) {
            let page = &self.pages[at];
            match &page.stored {
                Some(stored) => needs_dictionary |= stored.header.has_codes(),
                None => {
                    ranges.push(page.bytes.clone());
                    needs_dictionary |= at < self.first_plain;
                }
            }
        }
        if needs_dictionary {
            ranges.extend(self.missing_dictionary());
        }
        if self.listed_rows() < span.end && !self.unlisted.is_empty() {
            let Range { start, end } = self.unlisted;
            // A short last block is not worth a read of its own.
            ranges
                .push(start..if (end - start) / 2 < self.block { end } else { start + self.block });
        }
    }

    /// Takes from `bytes` the dictionary, and the pages from the first row of `selection` on.
    pub fn supply(&mut self, selection: &Selection, bytes: &SparseBytes) -> Parsed<()> {
        let span = selection.span();
        for at in self.covering(&span) {
            let page = &self.pages[at];
            if page.stored.is_none()
                && let Some(bytes) = bytes.get(&page.bytes)
            {
                self.place(at, whole_page(bytes, page.bytes.start)?)?;
            }
        }
        if !self.unlisted.is_empty() {
            if let Some(block) = bytes.from(self.unlisted.start) {
                self.list(block, span.start)?;
            }
        } else if let Some(bytes) = self.missing_dictionary().and_then(|range| bytes.get(&range)) {
            self.place_dictionary(whole_page(bytes, self.dictionary_bytes.start)?)?;
        }
        Ok(())
    }

    /// Takes from `cache` the dictionary and the pages of `selection`, and returns how many it had.
    pub fn recall(&mut self, selection: &Selection, cache: &dyn PageCache) -> Parsed<usize> {
        let (span, mut count) = (selection.span(), 0);
        let mut recall = |offset| {
            cache.get(offset).map(|page| StoredPage::recalled(offset, page)).inspect(|_| count += 1)
        };
        for at in self.covering(&span) {
            let page = &self.pages[at];
            if page.stored.is_none()
                && selection.any_in(page.rows.clone())
                && let Some(stored) = recall(page.bytes.start)
            {
                self.place(at, stored)?;
            }
        }
        if self.unlisted.is_empty()
            && let Some(stored) = self.missing_dictionary().and_then(|range| recall(range.start))
        {
            self.place_dictionary(stored)?;
        }
        while !self.unlisted.is_empty()
            && (self.listed_rows() < span.end || self.missing_dictionary().is_some())
            && let Some(stored) = recall(self.unlisted.start)
        {
            self.add(stored, span.start)?;
        }
        Ok(count)
    }

    fn place(&mut self, at: usize, stored: StoredPage) -> Parsed<()> {
        if stored.header.values != self.pages[at].rows.len() {
            return Err(Malformed::new("its pages and its page index differ in rows"));
        }
        self.was_misled |= stored.header.has_codes() && at >= self.first_plain;
        (self.pages[at].stored, self.released) = (Some(stored), self.released.min(at));
        Ok(())
    }

    fn place_dictionary(&mut self, stored: StoredPage) -> Parsed<()> {
        if stored.header.kind != PageKind::Dictionary {
            return Err(Malformed::new("its page index leaves out a page"));
        }
        self.dictionary = Some(stored);
        Ok(())
    }

    /// Lists the whole pages in `block`, and keeps those that hold `first_row` or later rows.
    fn list(&mut self, mut block: Bytes, first_row: usize) -> Parsed<()> {
        block.truncate((self.unlisted.end - self.unlisted.start).try_into().unwrap_or(usize::MAX));
        let (is_last, length) =
            (block.len() as u64 == self.unlisted.end - self.unlisted.start, block.len());
        while !block.is_empty() && self.listed_rows() < self.rows {
            let offset = self.unlisted.start;
            let stored = match whole_page(block.clone(), offset) {
                Ok(stored) => stored,
                Err(cause) if is_last => return Err(cause),
                // The page goes on past this block. If it began the block, blocks are too small.
                Err(_) if block.len() == length && length as u64 >= self.block => {
                    self.block = self.block.saturating_mul(4);
                    return Ok(());
                }
                Err(_) => return Ok(()),
            };
            block = block.slice(stored.size()..);
            self.add(stored, first_row)?;
        }
        Ok(())
    }

    /// Lists the next page, and keeps it if it holds `first_row` or later rows.
    fn add(&mut self, stored: StoredPage, first_row: usize) -> Parsed<()> {
        let bytes = stored.offset..stored.offset + stored.size() as u64;
        self.unlisted.start = bytes.end;
        let rows = self.listed_rows()..self.listed_rows() + stored.header.values;
        match stored.header.kind {
            PageKind::Dictionary if self.dictionary.is_some() || !self.pages.is_empty() => {
                return Err(Malformed::new("it has a dictionary after its first page"));
            }
            PageKind::Dictionary => self.dictionary = Some(stored),
            _ if rows.is_empty() => {}
            _ if rows.end > self.rows => return Err(wrong_rows()),
            _ => {
                // The metadata may place a dictionary where there is none.
                self.dictionary_bytes = 0..0;
                let stored = (rows.end > first_row).then_some(stored);
                self.pages.push(PageEntry::new(rows, bytes, stored));
            }
        }
        if self.listed_rows() == self.rows {
            self.unlisted.start = self.unlisted.end;
        }
        Ok(())
    }

    /// Fails unless `rows` lie in listed pages.
    pub fn check_listed(&self, rows: &Range<usize>) -> Parsed<()> {
        if rows.is_empty() || rows.end <= self.listed_rows() { Ok(()) } else { Err(wrong_rows()) }
    }

    /// Lets go of the pages that end at or before `row`.
    pub fn release_before(&mut self, row: usize) {
        while let Some(page) = self.pages.get_mut(self.released).filter(|page| page.rows.end <= row)
        {
            (page.stored, page.decoded) = (None, None);
            self.released += 1;
        }
    }

    /// The pages that may hold bytes.
    pub fn unreleased(&self) -> &[PageEntry] {
        &self.pages[self.released..]
    }
}

impl PageEntry {
    fn new(rows: Range<usize>, bytes: Range<u64>, stored: Option<StoredPage>) -> Self {
        Self { rows, bytes, stored, decoded: None, was_decoded: false, is_nan_free: false }
    }
}

fn wrong_rows() -> Malformed {
    Malformed::new("its pages and its footer differ in rows")
}

/// The page at the start of `bytes`, which are at `offset` in the file.
fn whole_page(bytes: Bytes, offset: u64) -> Parsed<StoredPage> {
    let header = PageHeader::parse(&bytes).map_err(|cause| {
        Malformed::new(format_args!("the page header at byte {offset} is corrupt: {cause}"))
    })?;
    if header.compressed_size > bytes.len() - header.length {
        return Err(Malformed::new(format_args!(
            "the page at byte {offset} is longer than its place"
        )));
    }
    let body = bytes.slice(header.length..header.length + header.compressed_size);
    Ok(StoredPage { header, body, offset, recalled: None })
}
