//! Finds and describes pages that fail their checksums, among the bytes that others decode.

use std::ops::Range;

use bytes::Bytes;
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion_fastscan_parquet::format::page_header::{damage, find_damaged_page};

/// Where the first page in `parts` that fails its checksum lies in the file.
pub(crate) fn first_damaged_page(ranges: &[Range<u64>], parts: &[Bytes]) -> Option<u64> {
    let mut parts = ranges.iter().zip(parts);
    parts.find_map(|(range, bytes)| Some(range.start + find_damaged_page(bytes)? as u64))
}

/// What is wrong with the page at byte `page`, continuing a sentence about its file.
pub(crate) fn describe_damage(metadata: Option<&ParquetMetaData>, page: u64) -> String {
    let mut chunks = metadata.iter().flat_map(|m| m.row_groups()).flat_map(|group| group.columns());
    let chunk = chunks.find(|chunk| {
        let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
        (start..start.saturating_add(chunk.compressed_size())).contains(&page.cast_signed())
    });
    damage(chunk.map(|chunk| chunk.column_descr()), page)
}
