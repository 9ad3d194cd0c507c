//! Columns, ways to write them, and selections.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, BooleanArray, Int64Array, StringArray};
use arrow::compute::{cast, nullif};
use arrow::datatypes::{DataType, TimeUnit};
use datafusion_fastscan_parquet::decode::Selection;
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder, WriterVersion};
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

pub fn pick<T: Clone>(random: &mut StdRng, choices: &[T]) -> T {
    choices.choose(random).unwrap().clone()
}

pub fn data_type(random: &mut StdRng) -> DataType {
    use DataType::*;
    let numbers = [Boolean, Int8, UInt16, Int32, UInt32, Int64, UInt64, Float32, Float64, Date32];
    let others = [
        Timestamp(TimeUnit::Microsecond, None),
        Decimal128(9, 2),
        Decimal128(18, 2),
        Decimal128(30, 4),
        Decimal256(50, 1),
    ];
    let bytes = [
        Utf8,
        Utf8View,
        Utf8View,
        LargeUtf8,
        Binary,
        BinaryView,
        FixedSizeBinary(8),
        Dictionary(Int32.into(), Utf8.into()),
    ];
    pick(random, &[&numbers[..], &others, &bytes].concat())
}

/// Flags of which `share` are set, alone or in stretches.
pub fn flags(random: &mut StdRng, count: usize, share: f64) -> Vec<bool> {
    let (change, mut flag) = (pick(random, &[1.0, 1.0, 0.01]), false);
    let next = |at| {
        if at == 0 || random.random_bool(change) {
            flag = random.random_bool(share);
        }
        flag
    };
    (0..count).map(next).collect()
}

pub fn values(
    random: &mut StdRng,
    data_type: &DataType,
    count: usize,
    is_optional: bool,
) -> ArrayRef {
    let (distinct, mut last) = (pick(random, &[1, 3, 100, 40_000]), 0);
    let changes = flags(random, count, 0.7);
    let numbers = changes.into_iter().map(|changes| {
        last = if changes { random.random_range(0..distinct) } else { last };
        last
    });
    let numbers: Vec<i64> = numbers.collect();
    let plain: ArrayRef = match data_type {
        DataType::FixedSizeBinary(_) => {
            Arc::new(BinaryArray::from_iter_values(numbers.iter().map(|n| n.to_le_bytes())))
        }
        DataType::Boolean => Arc::new(BooleanArray::from_iter(numbers.iter().map(|n| n % 2 == 1))),
        it if it.is_primitive() => {
            let (limit, below) = (
                if *it == DataType::Int8 { 128 } else { i64::MAX },
                if it.is_unsigned_integer() { 0 } else { 50 },
            );
            Arc::new(Int64Array::from_iter_values(numbers.iter().map(|n| n % limit - below)))
        }
        _ => Arc::new(StringArray::from_iter_values(
            numbers.iter().map(|n| format!("{n}é").repeat((n % 5 * (n % 7)) as usize)),
        )),
    };
    let share = if is_optional { pick(random, &[0.0, 0.02, 0.5, 0.98, 1.0]) } else { 0.0 };
    cast(&nullif(&plain, &flags(random, count, share).into()).unwrap(), data_type).unwrap()
}

pub fn properties(random: &mut StdRng, data_type: &DataType) -> WriterPropertiesBuilder {
    use Compression::*;
    let codecs = [
        UNCOMPRESSED,
        SNAPPY,
        LZ4,
        LZ4_RAW,
        GZIP(Default::default()),
        ZSTD(Default::default()),
        BROTLI(Default::default()),
    ];
    let page = pick(random, &[37, 500, 20_000]);
    let properties = WriterProperties::builder()
        .set_compression(pick(random, &codecs))
        .set_writer_version(pick(random, &[WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0]))
        .set_dictionary_enabled(random.random_bool(0.7))
        .set_dictionary_page_size_limit(pick(random, &[600, 1 << 20, 1 << 20]))
        .set_data_page_row_count_limit(page)
        .set_write_batch_size(page);
    match data_type {
        DataType::Float32 | DataType::Int64 if random.random() => {
            properties.set_encoding(Encoding::BYTE_STREAM_SPLIT)
        }
        DataType::Utf8 if random.random() => {
            properties.set_encoding(Encoding::DELTA_LENGTH_BYTE_ARRAY)
        }
        _ => properties,
    }
}

pub fn selection(random: &mut StdRng, window: Range<usize>) -> Selection {
    let share = pick(random, &[0.001, 0.03, 0.5, 0.99, 1.0]);
    let rows = window.clone().zip(flags(random, window.len(), share));
    Selection::new(
        window,
        rows.filter(|(_, is_selected)| *is_selected).map(|(row, _)| row..row + 1),
    )
}
