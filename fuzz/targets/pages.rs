//! Filters and decodes arbitrary bytes as the pages of a column chunk.
//!
//! The first byte picks the column's type, and whether it is in a list. The second picks its codec,
//! and the third which of its rows are wanted. `seeds.py` writes inputs of this form.

#![no_main]

use std::convert::Infallible;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field, Schema};
use bytes::Bytes;
use datafusion_fastscan_parquet::Parsed;
use datafusion_fastscan_parquet::decode::{
    ChunkDecoder, Predicate, Reading, RepeatedDecoder, Rows, Selection, Verdicts,
};
use datafusion_fastscan_parquet::ranges::SparseBytes;
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::Compression;
use parquet::file::metadata::ColumnChunkMetaData;

const ROWS: usize = 200;

#[derive(Debug)]
struct EveryOther;

impl Predicate for EveryOther {
    type Error = Infallible;

    fn test(&self, values: ArrayRef) -> Result<BooleanBuffer, Infallible> {
        Ok((0..values.len()).map(|at| at % 2 == 0).collect())
    }

    fn required_substring(&self) -> Option<&[u8]> {
        Some(b"1")
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some((choices, pages)) = bytes.split_first_chunk() {
        let _ = decode(choices.map(usize::from), Bytes::copy_from_slice(pages));
    }
});

fn decode([kind, codec, step]: [usize; 3], pages: Bytes) -> Parsed<()> {
    use DataType::*;
    let leaf =
        [Boolean, Int32, Int64, Float64, Utf8View, Binary, FixedSizeBinary(3), Decimal128(30, 2)]
            [kind % 8]
            .clone();
    let column = if kind & 8 == 0 { leaf.clone() } else { DataType::new_list(leaf.clone(), true) };
    let schema = ArrowSchemaConverter::new()
        .convert(&Schema::new(vec![Field::new("c", column.clone(), true)]))
        .unwrap();
    let codecs = [
        Compression::UNCOMPRESSED,
        Compression::SNAPPY,
        Compression::ZSTD(Default::default()),
        Compression::LZ4,
    ];
    let chunk = ColumnChunkMetaData::builder(Arc::clone(&schema.columns()[0]))
        .set_compression(codecs[codec % 4]);
    let chunk = chunk
        .set_total_compressed_size(pages.len() as i64)
        .set_num_values(ROWS as i64)
        .build()
        .unwrap();
    let bytes = SparseBytes::new(std::slice::from_ref(&(0..pages.len() as u64)), vec![pages]);
    let mut selection =
        Selection::new(0..ROWS, (0..ROWS).step_by(step % 32 + 1).map(|row| row..row + 1));
    if kind & 8 != 0 {
        let mut decoder =
            RepeatedDecoder::new(vec![(&chunk, leaf, None)], ROWS, Reading::Whole(column));
        decoder.supply(&selection, &bytes)?;
        return read(&selection, |rows| decoder.read(rows));
    }
    let mut decoder = ChunkDecoder::new(&chunk, ROWS, leaf, None, u64::MAX);
    decoder.supply(&selection, &bytes)?;
    read(&selection, |rows| decoder.read(rows))?;
    let _ = decoder.filter(&mut selection, &EveryOther, &mut Verdicts::default());
    read(&selection, |rows| decoder.read(rows))
}

/// Whatever is decoded must be a valid array of the wanted length.
fn read(
    selection: &Selection,
    mut decode: impl FnMut(&Rows<'_>) -> Parsed<ArrayRef>,
) -> Parsed<()> {
    let (mut rest, room) = (selection.window(), &mut Vec::new());
    while let rows = selection.next_rows(&mut rest, 64, room)
        && !rows.is_empty()
    {
        let array = decode(&rows)?;
        array.to_data().validate_full().unwrap();
        assert_eq!(array.len(), rows.len());
    }
    Ok(())
}
