//! The header of a bloom filter.

use super::thrift::{Cursor, I32};

/// More than the length of any header that is in use.
pub const MAX_HEADER_BYTES: u64 = 64;

/// The length of the bits that follow `header`. Older footers do not record it.
pub fn bitset_length(header: &[u8]) -> Option<u64> {
    let mut length = None;
    let parsed = Cursor::new(header).fields(|cursor, id, kind| {
        if (id, kind) == (1, I32) {
            length = Some(cursor.count("a bloom filter's length")?);
        }
        Ok((id, kind) == (1, I32))
    });
    parsed.ok().and(length)
}
