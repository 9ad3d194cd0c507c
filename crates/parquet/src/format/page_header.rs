//! The header before each page, which is read without decompressing the page.

use parquet::schema::types::ColumnDescriptor;

use super::thrift::{Cursor, FALSE, I32, STRUCT, TRUE};
use crate::{Malformed, Parsed};

/// Parquet's numbers for the encodings of values and levels.
pub mod encoding {
    pub const PLAIN: i64 = 0;
    pub const PLAIN_DICTIONARY: i64 = 2;
    pub const RLE: i64 = 3;
    pub const BIT_PACKED: i64 = 4;
    pub const DELTA_BINARY_PACKED: i64 = 5;
    pub const DELTA_LENGTH_BYTE_ARRAY: i64 = 6;
    pub const DELTA_BYTE_ARRAY: i64 = 7;
    pub const RLE_DICTIONARY: i64 = 8;
    pub const BYTE_STREAM_SPLIT: i64 = 9;
}

pub(super) const DICTIONARY_ENCODINGS: [i64; 2] =
    [encoding::PLAIN_DICTIONARY, encoding::RLE_DICTIONARY];

/// What a page holds, and for a data page how it stores its repetition and definition levels.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PageKind {
    Dictionary,
    /// The levels are compressed along with the values.
    DataV1 {
        level_encodings: [i64; 2],
    },
    /// The levels come first, and are never compressed.
    DataV2 {
        level_bytes: [usize; 2],
        is_compressed: bool,
    },
    /// A kind of page that holds no values.
    Other,
}

#[derive(Debug, Clone, Copy)]
pub struct PageHeader {
    pub kind: PageKind,
    /// The bytes of the header itself.
    pub length: usize,
    pub compressed_size: usize,
    pub uncompressed_size: usize,
    pub checksum: Option<u32>,
    /// The number of values, NULLs included.
    pub values: usize,
    pub encoding: i64,
}

impl PageHeader {
    /// The header at the start of `bytes`.
    pub fn parse(bytes: &[u8]) -> Parsed<Self> {
        let mut cursor = Cursor::new(bytes);
        // The numbers in the header, and in the structure for each kind of page, by field id.
        let (mut outer, mut inner, mut is_compressed) = ([None; 5], [[None; 7]; 4], true);
        cursor.fields(|cursor, id, kind| {
            match (id, kind) {
                (1..=4, I32) => outer[id as usize] = Some(cursor.int()?),
                (5..=8, STRUCT) => cursor.fields(|cursor, field, kind| {
                    match (id, field, kind) {
                        (_, 1..=6, I32) => {
                            inner[id as usize - 5][field as usize] = Some(cursor.int()?)
                        }
                        (8, 7, TRUE | FALSE) => is_compressed = kind == TRUE,
                        _ => return Ok(false),
                    }
                    Ok(true)
                })?,
                _ => return Ok(false),
            }
            Ok(true)
        })?;
        let incomplete = || Malformed::new("a page header lacks a field, or has a negative size");
        let number = |field: Option<i64>| field.ok_or_else(incomplete);
        let size = |field: Option<i64>| match field {
            Some(size @ 0..=0x7fff_ffff) => Ok(size as usize),
            _ => Err(incomplete()),
        };
        let [v1, _, dictionary, v2] = inner;
        let (kind, values, encoding) = match number(outer[1])? {
            0 => {
                let level_encodings = [number(v1[4])?, number(v1[3])?];
                (PageKind::DataV1 { level_encodings }, v1[1], v1[2])
            }
            2 => (PageKind::Dictionary, dictionary[1], dictionary[2]),
            3 => {
                let level_bytes = [size(v2[6])?, size(v2[5])?];
                (PageKind::DataV2 { level_bytes, is_compressed }, v2[1], v2[4])
            }
            _ => (PageKind::Other, Some(0), Some(encoding::PLAIN)),
        };
        Ok(Self {
            kind,
            length: cursor.position(),
            uncompressed_size: size(outer[2])?,
            compressed_size: size(outer[3])?,
            checksum: outer[4].map(|checksum| checksum as u32),
            values: size(values)?,
            encoding: number(encoding)?,
        })
    }

    pub fn is_data(&self) -> bool {
        matches!(self.kind, PageKind::DataV1 { .. } | PageKind::DataV2 { .. })
    }

    /// Whether the page holds codes into its chunk's dictionary.
    pub fn has_codes(&self) -> bool {
        self.is_data() && DICTIONARY_ENCODINGS.contains(&self.encoding)
    }

    /// Whether `body` fails the page's checksum.
    pub fn is_damaged(&self, body: &[u8]) -> bool {
        self.checksum.is_some_and(|checksum| crc32fast::hash(body) != checksum)
    }
}

/// The position in `pages` of the first page that fails its checksum.
///
/// `pages` should start with a page header. Anything else, such as a bloom filter or an encrypted
/// page, has nothing to verify. The parquet crate's own `crc` feature is of no use: it hashes an
/// encrypted page after decrypting it, and so refuses sound files.
pub fn find_damaged_page(pages: &[u8]) -> Option<usize> {
    let mut start = 0;
    loop {
        let header = PageHeader::parse(&pages[start..]).ok()?;
        let body = pages[start + header.length..].get(..header.compressed_size)?;
        if header.is_damaged(body) {
            return Some(start);
        }
        // Some writers leave out only the dictionary's. Otherwise all pages have one, or none.
        if header.checksum.is_none() && header.kind != PageKind::Dictionary {
            return None;
        }
        start += header.length + body.len();
    }
}

/// What is wrong with the page of `leaf` at byte `page`, continuing a sentence about its file.
pub fn damage(leaf: Option<&ColumnDescriptor>, page: u64) -> String {
    let column =
        leaf.map(|leaf| format!(" of column {}", leaf.path().string())).unwrap_or_default();
    format!(
        "is damaged: the page{column} at byte {page} does not match its checksum. \
         Restore the file, or write it again"
    )
}
