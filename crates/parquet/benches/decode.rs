//! Filters one column and reads the rows that pass, beside the parquet crate.
//!
//! Each case is a type, an encoding, a share of NULLs and a selectivity. `parquet` is the parquet
//! crate decoding everything and filtering afterwards, `parquet_pushdown` is its row filter, and
//! `decompress` only decompresses both columns' pages, which is the floor unless pages can be skipped.

#![allow(missing_docs, reason = "criterion's macros define public functions")]

use std::convert::Infallible;
use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, Scalar, StringArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::lt;
use arrow::compute::{cast, filter, prep_null_mask_filter};
use arrow::datatypes::DataType;
use bytes::Bytes;
use criterion::{Criterion, criterion_group, criterion_main};
use datafusion_fastscan_parquet::decode::{ChunkDecoder, Predicate, Selection, Verdicts};
use datafusion_fastscan_parquet::ranges::SparseBytes;
use parquet::arrow::arrow_reader::{
    ArrowPredicateFn, ArrowReaderMetadata, ParquetRecordBatchReaderBuilder, RowFilter,
};
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use parquet::file::serialized_reader::SerializedPageReader;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const ROWS: usize = 1 << 19;
const DISTINCT: i64 = 10_000;
const BATCH: usize = 8192;

/// Values that sort as their numbers do.
fn values(numbers: impl Iterator<Item = Option<i64>>, data_type: &DataType) -> ArrayRef {
    let plain: ArrayRef = match data_type {
        DataType::Utf8View => Arc::new(StringArray::from_iter(
            numbers.map(|n| Some(format!("{:05}-customer-name", n?))),
        )),
        _ => Arc::new(Int64Array::from_iter(numbers)),
    };
    cast(&plain, data_type).unwrap()
}

#[derive(Debug, Clone)]
struct Below(ArrayRef);

impl Below {
    fn mask(&self, values: &ArrayRef) -> BooleanArray {
        let mask = lt(values, &Scalar::new(&self.0)).unwrap();
        if values.null_count() > 0 { prep_null_mask_filter(&mask) } else { mask }
    }
}

impl Predicate for Below {
    type Error = Infallible;

    fn test(&self, values: ArrayRef) -> Result<BooleanBuffer, Infallible> {
        Ok(self.mask(&values).into_parts().0)
    }
}

/// Two columns alike: one to filter, and one to read.
struct File(Bytes, ArrowReaderMetadata);

impl File {
    fn new(data_type: &DataType, has_dictionary: bool, null_share: f64) -> Self {
        let random = &mut StdRng::seed_from_u64(1);
        let mut number =
            |_| (!random.random_bool(null_share)).then(|| random.random_range(0..DISTINCT));
        let columns = ["tested", "read"]
            .map(|name| (name, values((0..ROWS).map(&mut number), data_type), true));
        let rows = RecordBatch::try_from_iter_with_nullable(columns).unwrap();
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_dictionary_enabled(has_dictionary);
        let mut writer =
            ArrowWriter::try_new(Vec::new(), rows.schema(), Some(properties.build())).unwrap();
        writer.write(&rows).unwrap();
        let bytes = Bytes::from(writer.into_inner().unwrap());
        Self(bytes.clone(), ArrowReaderMetadata::load(&bytes, Default::default()).unwrap())
    }

    fn ours(&self, predicate: &Below) -> usize {
        let bytes =
            SparseBytes::new(std::slice::from_ref(&(0..self.0.len() as u64)), vec![self.0.clone()]);
        let open = |leaf: usize, selection: &Selection| {
            let (chunk, field) =
                (self.1.metadata().row_group(0).column(leaf), self.1.schema().field(leaf));
            let mut decoder =
                ChunkDecoder::new(chunk, ROWS, field.data_type().clone(), None, u64::MAX);
            decoder.supply(selection, &bytes).unwrap();
            decoder
        };
        let mut selection = Selection::new(0..ROWS, std::iter::once(0..ROWS));
        open(0, &selection).filter(&mut selection, predicate, &mut Verdicts::default()).unwrap();
        let (mut decoder, mut rest, room, mut count) =
            (open(1, &selection), 0..ROWS, &mut Vec::new(), 0);
        while !rest.is_empty() {
            count += black_box(decoder.read(&selection.next_rows(&mut rest, BATCH, room)).unwrap())
                .len();
        }
        count
    }

    fn reader(&self) -> ParquetRecordBatchReaderBuilder<Bytes> {
        ParquetRecordBatchReaderBuilder::new_with_metadata(self.0.clone(), self.1.clone())
            .with_batch_size(BATCH)
    }

    fn filter_afterwards(&self, predicate: &Below) -> usize {
        let batches = self.reader().build().unwrap().map(Result::unwrap);
        batches
            .map(|batch| {
                black_box(filter(batch.column(1), &predicate.mask(batch.column(0))).unwrap()).len()
            })
            .sum()
    }

    fn push_down(&self, predicate: &Below) -> usize {
        let (leaf, predicate) =
            (|at| ProjectionMask::leaves(self.1.parquet_schema(), [at]), predicate.clone());
        let test = ArrowPredicateFn::new(leaf(0), move |batch| Ok(predicate.mask(batch.column(0))));
        let reader = self
            .reader()
            .with_projection(leaf(1))
            .with_row_filter(RowFilter::new(vec![Box::new(test)]));
        reader.build().unwrap().map(|batch| black_box(batch.unwrap()).num_rows()).sum()
    }

    fn decompress(&self) -> usize {
        let chunks = self.1.metadata().row_group(0).columns().iter();
        let pages = chunks.flat_map(|chunk| {
            SerializedPageReader::new(Arc::new(self.0.clone()), chunk, ROWS, None).unwrap()
        });
        pages.map(|page| page.unwrap().buffer().len()).sum()
    }
}

fn decode(criterion: &mut Criterion) {
    let types = [
        ("int64", DataType::Int64),
        ("float64", DataType::Float64),
        ("decimal", DataType::Decimal128(24, 2)),
        ("string", DataType::Utf8View),
    ];
    for (name, data_type) in types {
        for (encoding, nulls) in
            [("dictionary", 0), ("dictionary", 20), ("plain", 0), ("plain", 20)]
        {
            let file = File::new(&data_type, encoding == "dictionary", f64::from(nulls) / 100.0);
            let mut group = criterion.benchmark_group(format!("{name}_{encoding}_{nulls}%_null"));
            group
                .sample_size(10)
                .warm_up_time(Duration::from_millis(30))
                .measurement_time(Duration::from_millis(150));
            group.bench_function("decompress", |bencher| bencher.iter(|| file.decompress()));
            for percent in [0.01, 1.0, 20.0, 100.0] {
                let limit = (DISTINCT as f64 * percent / 100.0) as i64;
                let predicate = &Below(values([Some(limit)].into_iter(), &data_type));
                assert_eq!(file.ours(predicate), file.filter_afterwards(predicate));
                group.bench_function(format!("{percent}%/fastscan"), |it| {
                    it.iter(|| file.ours(predicate))
                });
                group.bench_function(format!("{percent}%/parquet"), |it| {
                    it.iter(|| file.filter_afterwards(predicate))
                });
                group.bench_function(format!("{percent}%/parquet_pushdown"), |it| {
                    it.iter(|| file.push_down(predicate))
                });
            }
        }
    }
}

criterion_group!(benches, decode);
criterion_main!(benches);
