//! The encoding and the checksum in a page's header, read without decompressing the page.

use datafusion::parquet::schema::types::ColumnDescriptor;

use super::thrift::{Cursor, I32, STRUCT};

const DICTIONARY_PAGE: i64 = 2;

/// `PLAIN_DICTIONARY` and `RLE_DICTIONARY`.
pub(super) const DICTIONARY_ENCODINGS: [i64; 2] = [2, 8];

/// Whether `page` starts with the header of a data page that does not refer to a dictionary.
pub fn needs_no_dictionary(page: &[u8]) -> bool {
    let mut encoding = None;
    let parsed = Cursor::new(page).fields(|cursor, id, kind| {
        // The headers of version 1 and 2 data pages.
        let encoding_field = match (id, kind) {
            (5, STRUCT) => 2,
            (8, STRUCT) => 4,
            _ => return Ok(false),
        };
        cursor.fields(|cursor, id, kind| {
            let is_encoding = (id, kind) == (encoding_field, I32);
            if is_encoding {
                encoding = Some(cursor.int()?);
            }
            Ok(is_encoding)
        })?;
        Ok(true)
    });
    parsed.is_ok() && encoding.is_some_and(|encoding| !DICTIONARY_ENCODINGS.contains(&encoding))
}

/// The position in `pages` of the first page that fails its checksum.
///
/// `pages` should start with a page header. Anything else, such as a bloom filter or an encrypted
/// page, has nothing to verify. The parquet crate's own `crc` feature is of no use: it hashes an
/// encrypted page after decrypting it, and so refuses sound files.
pub fn find_damaged_page(pages: &[u8]) -> Option<usize> {
    let mut cursor = Cursor::new(pages);
    loop {
        let start = cursor.position();
        // The page's type, its two sizes and its checksum.
        let mut numbers = [None; 4];
        let header = cursor.fields(|cursor, id, kind| {
            let is_number = matches!((id, kind), (1..=4, I32));
            if is_number {
                numbers[id as usize - 1] = Some(cursor.int()?);
            }
            Ok(is_number)
        });
        let (Ok(()), [Some(page_type), Some(_), Some(size), checksum]) = (header, numbers) else {
            return None;
        };
        let body = cursor.take(size.try_into().ok()?).ok()?;
        match checksum {
            Some(checksum) if crc32fast::hash(body) != checksum as u32 => return Some(start),
            // Some writers leave out only the dictionary's. Otherwise all pages have one, or none.
            None if page_type != DICTIONARY_PAGE => return None,
            _ => {}
        }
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
