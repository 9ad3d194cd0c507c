//! Takes arbitrary bytes through every step from a footer to decoded row groups and page indexes.

#![no_main]

use datafusion_fastscan_parquet::Parsed;
use datafusion_fastscan_parquet::format::chunk::RawChunk;
use datafusion_fastscan_parquet::format::skim::{self, Skim};
use datafusion_fastscan_parquet::format::{page_index, splice};

libfuzzer_sys::fuzz_target!(
    // libFuzzer's hook would abort on the parquet crate's panics, which `guarded` makes errors
    // of. A panic that escapes the target still aborts.
    init: std::panic::set_hook(Box::new(|panic| eprintln!("{panic}"))),
    |bytes: &[u8]| {
        let _ = footer(bytes);
        let _ = page_indexes(bytes);
    }
);

fn footer(bytes: &[u8]) -> Parsed<()> {
    let skim = Skim::new(bytes)?;
    if let Some(range) = skim.key_values.clone() {
        skim::key_values(&bytes[range]).expect("the skim walked these pairs");
    }
    assert!(skim.arrow_hint.iter().all(|hint| bytes.get(hint.clone()).is_some()));
    let places = (0..skim.groups.len()).flat_map(|g| (0..skim.leaves).map(move |leaf| (g, leaf)));
    let ranges: Vec<_> = places.map(|(group, leaf)| skim.chunk(group, leaf)).collect();
    assert!(ranges.windows(2).all(|pair| pair[0].end <= pair[1].start));
    assert!(ranges.iter().all(|r| skim.chunks().start <= r.start && r.end <= skim.chunks().end));
    let chunks: Vec<_> = ranges.into_iter().map(|range| &bytes[range]).collect();
    chunks.iter().for_each(|chunk| drop(RawChunk::parse(chunk)));

    let orders = skim.column_orders.clone().map(|range| &bytes[range]);
    orders.map(skim::column_order_ids).transpose()?;
    let decoded = splice::decode_schema(&bytes[skim.schema.clone()], orders)?;
    let schema = decoded.file_metadata().schema_descr_ptr();
    let orders = decoded.file_metadata().column_orders();
    assert!(orders.is_none_or(|orders| orders.len() == schema.num_columns()));
    if schema.num_columns() == skim.leaves {
        // Callers index the decoded row groups with positions from the skim.
        let groups = splice::decode_row_groups(&skim, &schema, &chunks)?;
        let shapes = groups.iter().map(|group| (group.num_rows() as u64, group.num_columns()));
        assert!(shapes.eq(skim.groups.iter().map(|group| (group.rows, skim.leaves))));
    }
    Ok(())
}

fn page_indexes(bytes: &[u8]) -> Parsed<()> {
    for pages in 0..4 {
        assert!(page_index::statistics(bytes, pages).map_or(true, |found| found.len() == pages));
    }
    let (chunk, rows) = (4..1 << 20, 1 << 20);
    for page in page_index::locations(bytes, &chunk, rows)? {
        let last_byte = page.offset as u64 + page.compressed_page_size as u64 - 1;
        assert!(chunk.contains(&last_byte) && (page.first_row_index as u64) < rows);
    }
    Ok(())
}
