//! Checks INT96 values in their pages, before the parquet crate wraps or rounds them.

use datafusion::parquet::basic::Encoding;
use datafusion::parquet::column::page::Page;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::schema::types::ColumnDescriptor;
use datafusion_fastscan_footer::internal::schemas::Int96Check;

const JULIAN_DAY_OF_1970: i128 = 2_440_588;
const NANOSECONDS_PER_DAY: i128 = 86_400_000_000_000;

/// Fails if a value in `page` does not pass `check`.
pub(super) fn check_page(page: &Page, leaf: &ColumnDescriptor, check: Int96Check) -> Result<()> {
    // The decoder reports levels that overrun their page.
    let (values, _) = plain_values(page, leaf).unwrap_or_default().as_chunks::<12>();
    let passes = |[time @ .., a, b, c, d]: &[u8; 12]| {
        let day = i128::from(i32::from_le_bytes([*a, *b, *c, *d])) - JULIAN_DAY_OF_1970;
        check.passes(day * NANOSECONDS_PER_DAY + i128::from(i64::from_le_bytes(*time)))
    };
    match values.iter().all(passes) {
        true => Ok(()),
        false => Err(ParquetError::General(format!("it {}", check.failure(leaf)))),
    }
}

/// The bytes after the levels, unless they are codes into a dictionary that was checked already.
fn plain_values<'a>(page: &'a Page, leaf: &ColumnDescriptor) -> Option<&'a [u8]> {
    match page {
        Page::DictionaryPage { buf, .. } => Some(buf),
        _ if page.encoding() != Encoding::PLAIN => None,
        Page::DataPageV2 { buf, def_levels_byte_len, rep_levels_byte_len, .. } => {
            buf.get(*def_levels_byte_len as usize + *rep_levels_byte_len as usize..)
        }
        Page::DataPage { buf, num_values, def_level_encoding, rep_level_encoding, .. } => {
            let levels = [
                (leaf.max_rep_level(), rep_level_encoding),
                (leaf.max_def_level(), def_level_encoding),
            ];
            levels.into_iter().try_fold(&buf[..], |rest, (highest, encoding)| match encoding {
                _ if highest == 0 => Some(rest),
                Encoding::RLE => rest.get(4 + u32::from_le_bytes(*rest.first_chunk()?) as usize..),
                _ => {
                    rest.get((*num_values as usize * (highest.ilog2() as usize + 1)).div_ceil(8)..)
                }
            })
        }
    }
}
