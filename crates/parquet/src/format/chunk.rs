//! The statistics in a column chunk's metadata, as written.
//!
//! The parquet crate's decoder drops what trust depends on: NaN counts, and whether a bound
//! was flagged as exact or merely not flagged.

use super::page_header::DICTIONARY_ENCODINGS;
use super::shape::wrong_type;
use super::thrift::{BINARY, Cursor, FALSE, I16, I32, I64, LIST, STRUCT, TRUE};
use crate::Parsed;

const DATA_PAGE_TYPES: [i64; 2] = [0, 3];

/// The statistics of a chunk or a page, before anyone has judged them.
#[derive(Debug, Default, Clone, Copy)]
pub struct RawStatistics<'a> {
    pub min: Option<&'a [u8]>,
    pub max: Option<&'a [u8]>,
    /// Whether the bounds come from the fields that compare everything as signed.
    pub deprecated: bool,
    /// Whether the chunk has a dictionary page.
    pub has_dictionary: bool,
    pub min_exact: Option<bool>,
    pub max_exact: Option<bool>,
    pub null_count: Option<i64>,
    pub nan_count: Option<i64>,
}

#[derive(Debug, Default)]
pub struct RawChunk<'a> {
    pub statistics: RawStatistics<'a>,
    pub distinct_count: Option<i64>,
    pub uncompressed_size: i64,
    pub data_pages: Option<PageCounts>,
}

/// What the footer says of a chunk's data pages.
#[derive(Debug, Default, Clone, Copy)]
pub struct PageCounts {
    pub all: u32,
    pub dictionary_encoded: u32,
}

impl<'a> RawChunk<'a> {
    pub fn parse(bytes: &'a [u8]) -> Parsed<Self> {
        let mut chunk = Self::default();
        Cursor::new(bytes).fields(|cursor, id, kind| match (id, kind) {
            (3, STRUCT) => chunk.column_metadata(cursor).map(|()| true),
            _ => Ok(false),
        })?;
        Ok(chunk)
    }

    fn column_metadata(&mut self, cursor: &mut Cursor<'a>) -> Parsed<()> {
        cursor.fields(|cursor, id, kind| {
            match (id, kind) {
                (6, I64) => self.uncompressed_size = cursor.int()?,
                (2, LIST) => {
                    let (count, kind) = cursor.list()?;
                    for _ in 0..count {
                        if !(I16..=I64).contains(&kind) {
                            return Err(wrong_type());
                        }
                        self.statistics.has_dictionary |=
                            DICTIONARY_ENCODINGS.contains(&cursor.int()?);
                    }
                }
                (12, STRUCT) => self.statistics(cursor)?,
                (13, LIST) => drop(cursor.list_of(STRUCT, |cursor| self.count_pages(cursor))?),
                _ => return Ok(false),
            }
            Ok(true)
        })
    }

    fn statistics(&mut self, cursor: &mut Cursor<'a>) -> Parsed<()> {
        let statistics = &mut self.statistics;
        let (mut old_min, mut old_max) = (None, None);
        cursor.fields(|cursor, id, kind| {
            match (id, kind) {
                (1, BINARY) => old_max = Some(cursor.binary()?),
                (2, BINARY) => old_min = Some(cursor.binary()?),
                (3, I64) => statistics.null_count = Some(cursor.int()?),
                (4, I64) => self.distinct_count = Some(cursor.int()?),
                (5, BINARY) => statistics.max = Some(cursor.binary()?),
                (6, BINARY) => statistics.min = Some(cursor.binary()?),
                (7, TRUE | FALSE) => statistics.max_exact = Some(kind == TRUE),
                (8, TRUE | FALSE) => statistics.min_exact = Some(kind == TRUE),
                (9, I64) => statistics.nan_count = Some(cursor.int()?),
                _ => return Ok(false),
            }
            Ok(true)
        })?;
        if statistics.min.is_none() && statistics.max.is_none() {
            (statistics.min, statistics.max, statistics.deprecated) = (old_min, old_max, true);
        }
        Ok(())
    }

    fn count_pages(&mut self, cursor: &mut Cursor<'_>) -> Parsed<()> {
        let (mut page_type, mut encoding, mut count) = (-1, -1, 0);
        cursor.fields(|cursor, id, kind| {
            match (id, kind) {
                (1, I32) => page_type = cursor.int()?,
                (2, I32) => encoding = cursor.int()?,
                (3, I32) => count = u32::try_from(cursor.int()?).unwrap_or(0),
                _ => return Ok(false),
            }
            Ok(true)
        })?;
        if DATA_PAGE_TYPES.contains(&page_type) {
            let pages = self.data_pages.get_or_insert_default();
            pages.all = pages.all.saturating_add(count);
            if DICTIONARY_ENCODINGS.contains(&encoding) {
                pages.dictionary_encoded = pages.dictionary_encoded.saturating_add(count);
            }
        }
        Ok(())
    }
}
