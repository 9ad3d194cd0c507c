//! The encoding in a page's header. The parquet crate only tells it after decompressing the page.

use super::thrift::{Cursor, I32, STRUCT};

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
