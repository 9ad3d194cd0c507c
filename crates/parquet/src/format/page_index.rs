//! The offset index and column index of one chunk. The parquet crate only decodes them for a
//! whole file at once.

use std::ops::Range;

use parquet::file::page_index::offset_index::PageLocation;

use super::chunk::RawStatistics;
use super::thrift::{BINARY, Cursor, I32, I64, LIST, STRUCT, TRUE};
use crate::{Malformed, Parsed};

/// The pages of a chunk that occupies `chunk` in the file and holds `rows` rows.
pub fn locations(bytes: &[u8], chunk: &Range<u64>, rows: u64) -> Parsed<Vec<PageLocation>> {
    let mut pages = Vec::new();
    Cursor::new(bytes).fields(|cursor, id, kind| {
        if (id, kind) == (1, LIST) {
            pages = cursor.list_of(STRUCT, location)?;
        }
        Ok((id, kind) == (1, LIST))
    })?;
    let end = |page: &PageLocation| page.offset.saturating_add(page.compressed_page_size.into());
    let plausible = pages.first().is_some_and(|first| first.first_row_index == 0)
        && pages.iter().all(|page| {
            page.compressed_page_size > 0
                && (chunk.start as i64..chunk.end as i64).contains(&page.offset)
                && end(page) <= chunk.end as i64
                && page.first_row_index < rows as i64
        })
        && pages.windows(2).all(|pair| {
            end(&pair[0]) <= pair[1].offset && pair[0].first_row_index < pair[1].first_row_index
        });
    pages.shrink_to_fit();
    plausible.then_some(pages).ok_or_else(|| Malformed::new("its pages do not fit their chunk"))
}

fn location(cursor: &mut Cursor<'_>) -> Parsed<PageLocation> {
    let mut page = PageLocation { offset: -1, compressed_page_size: 0, first_row_index: -1 };
    cursor.fields(|cursor, id, kind| {
        match (id, kind) {
            (1, I64) => page.offset = cursor.int()?,
            (2, I32) => page.compressed_page_size = cursor.int()? as i32,
            (3, I64) => page.first_row_index = cursor.int()?,
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    Ok(page)
}

/// What a column index says about each of `pages` pages.
pub fn statistics(bytes: &[u8], pages: usize) -> Parsed<Vec<RawStatistics<'_>>> {
    let (mut null_pages, mut mins, mut maxes) = (Vec::new(), Vec::new(), Vec::new());
    let (mut null_counts, mut nan_counts) = (None, None);
    Cursor::new(bytes).fields(|cursor, id, kind| {
        match (id, kind) {
            (1, LIST) => null_pages = cursor.list_of(TRUE, |cursor| Ok(cursor.byte()? == TRUE))?,
            (2, LIST) => mins = cursor.list_of(BINARY, Cursor::binary)?,
            (3, LIST) => maxes = cursor.list_of(BINARY, Cursor::binary)?,
            (5, LIST) => null_counts = Some(cursor.list_of(I64, Cursor::int)?),
            (8, LIST) => nan_counts = Some(cursor.list_of(I64, Cursor::int)?),
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    let counts = null_counts.iter().chain(&nan_counts).map(Vec::len);
    if counts.chain([null_pages.len(), mins.len(), maxes.len()]).any(|len| len != pages) {
        return Err(Malformed::new("its indexes disagree on the number of pages"));
    }
    // `null_pages` only says that the bounds are meaningless: some writers set it on pages that
    // hold values. The null count says whether a page is all NULL.
    let page = |page: usize| RawStatistics {
        min: (!null_pages[page]).then_some(mins[page]),
        max: (!null_pages[page]).then_some(maxes[page]),
        deprecated: false,
        has_dictionary: false,
        min_exact: Some(false),
        max_exact: Some(false),
        null_count: null_counts.as_ref().map(|counts| counts[page]),
        nan_count: nan_counts.as_ref().map(|counts| counts[page]),
    };
    Ok((0..pages).map(page).collect())
}
