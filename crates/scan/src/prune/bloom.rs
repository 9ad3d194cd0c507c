//! Prunes row groups by the bloom filters of leaves.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::parquet::basic::Type as Physical;
use datafusion::parquet::bloom_filter::Sbbf;
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use datafusion_fastscan_footer::internal::data::DataKey;
use datafusion_fastscan_parquet::format::bloom::{MAX_HEADER_BYTES, bitset_length};
use datafusion_fastscan_parquet::guarded;
use datafusion_fastscan_parquet::ranges::SparseBytes;

use super::leaves::LeafPruner;
use crate::file::OpenFile;

/// With more values than this, some false positive is all but certain.
const MAX_VALUES: usize = 1024;
/// The most bytes of filters that are fetched at once.
const MAX_FETCHED_BYTES: u64 = 16 << 20;

impl OpenFile {
    /// For each of `groups`, whether it must be read. `None` if no bloom filter applies.
    pub async fn prune_by_blooms(
        &self,
        pruner: &LeafPruner,
        groups: &[usize],
    ) -> Result<Option<Vec<bool>>> {
        let chunk = |group: usize, column: usize| {
            self.columns.metadata().row_group(group).column(pruner.leaves[column])
        };
        let looked_up =
            || (0..pruner.leaves.len()).filter(|column| pruner.pruner.looks_up(*column));
        let has_bloom =
            |group: &usize| looked_up().any(|c| chunk(*group, c).bloom_filter_offset().is_some());
        if !groups.iter().any(has_bloom) {
            return Ok(None);
        }
        let chunks = || groups.iter().flat_map(|group| looked_up().map(|at| chunk(*group, at)));
        let unmeasured = chunks().filter(|chunk| chunk.bloom_filter_length().is_none());
        let headers: Vec<_> = unmeasured.filter_map(|it| self.span(it, MAX_HEADER_BYTES)).collect();
        let headers =
            if headers.is_empty() { SparseBytes::default() } else { self.fetch(headers).await? };
        let (mut keep, mut fetched) = (Vec::with_capacity(groups.len()), SparseBytes::default());
        for (at, &group) in groups.iter().enumerate() {
            let mut filters = HashMap::new();
            for column in looked_up() {
                let Some(place) = self.bloom_place(chunk(group, column), &headers) else {
                    continue;
                };
                let mut bloom = self.cached_bloom(&place);
                if bloom.is_none() {
                    if fetched.get(&place).is_none() {
                        let next = groups[at..]
                            .iter()
                            .flat_map(|group| looked_up().map(|column| chunk(*group, column)))
                            .filter_map(|chunk| self.bloom_place(chunk, &headers));
                        fetched = self.fetch(self.next_blooms(place.clone(), next)).await?;
                    }
                    bloom = self.parse_bloom(chunk(group, column), &place, &fetched);
                }
                filters.extend(bloom.map(|bloom| (column, bloom)));
            }
            let lookup = |column: usize, _: usize, values: &ArrayRef| {
                let bloom = filters.get(&column).filter(|_| values.len() <= MAX_VALUES);
                bloom.is_none_or(|bloom| {
                    let values =
                        (0..values.len()).map(|at| ScalarValue::try_from_array(values, at));
                    values
                        .into_iter()
                        .any(|v| v.ok().is_none_or(|v| may_hold(bloom, chunk(group, column), &v)))
                })
            };
            let bounds = match self.scan.options.pruning {
                true => pruner.group_bounds(self, &[group]),
                false => pruner.unknown_bounds(),
            };
            keep.extend(pruner.pruner.prune_with(1, &bounds, &lookup));
        }
        Ok(Some(keep))
    }

    /// The bytes of a chunk's bloom filter. Old writers record only where it starts, and then its
    /// length is among `headers`.
    fn bloom_place(
        &self,
        chunk: &ColumnChunkMetaData,
        headers: &SparseBytes,
    ) -> Option<Range<u64>> {
        let length = match chunk.bloom_filter_length() {
            Some(length) => length.try_into().ok()?,
            None => {
                let header = headers.get(&self.span(chunk, MAX_HEADER_BYTES)?)?;
                bitset_length(&header)? + MAX_HEADER_BYTES
            }
        };
        self.span(chunk, length)
    }

    /// The first `length` bytes of a chunk's bloom filter, as far as the file has them.
    fn span(&self, chunk: &ColumnChunkMetaData, length: u64) -> Option<Range<u64>> {
        let (start, size) =
            (u64::try_from(chunk.bloom_filter_offset()?).ok()?, self.footer.id().meta().size);
        (start < size).then(|| start..size.min(start + length))
    }

    /// `first`, and as many of the `next` filters as are fetched along with it.
    fn next_blooms(
        &self,
        first: Range<u64>,
        next: impl Iterator<Item = Range<u64>>,
    ) -> Vec<Range<u64>> {
        let places = next.filter(|it| self.cached_bloom(it).is_none());
        let mut bytes = 0;
        let affordable = places.take_while(|place| {
            bytes += place.end - place.start;
            bytes <= MAX_FETCHED_BYTES
        });
        affordable.chain([first]).collect()
    }

    fn cached_bloom(&self, place: &Range<u64>) -> Option<Arc<Sbbf>> {
        self.footer.data_cache()?.get(Some(self.footer.id()), DataKey::Bloom(place.start))
    }

    /// A damaged filter is ignored, since the row group can still be read.
    fn parse_bloom(
        &self,
        chunk: &ColumnChunkMetaData,
        place: &Range<u64>,
        bytes: &SparseBytes,
    ) -> Option<Arc<Sbbf>> {
        let bloom = guarded(|| Sbbf::read_from_column_chunk(chunk, bytes)).ok()?;
        let (bloom, file) =
            (Arc::new(bloom.filter(|bloom| bloom.num_blocks() > 0)?), self.footer.id());
        if let Some(cache) = self.footer.data_cache()
            && cache.is_scanned_again(file, place.start, self.scan.settings.query)
        {
            cache.put(
                Some(file),
                DataKey::Bloom(place.start),
                Arc::clone(&bloom),
                (place.end - place.start) as usize,
            );
        }
        Some(bloom)
    }
}

/// A bloom filter holds hashes of values as the file stores them.
fn may_hold(bloom: &Sbbf, chunk: &ColumnChunkMetaData, value: &ScalarValue) -> bool {
    use ScalarValue::*;
    match (chunk.column_type(), value) {
        (Physical::INT32, Int32(Some(v)) | Date32(Some(v))) => bloom.check(v),
        (Physical::INT32, UInt32(Some(v))) => bloom.check(v),
        (Physical::INT32, Decimal128(Some(v), ..)) => {
            i32::try_from(*v).is_ok_and(|v| bloom.check(&v))
        }
        (Physical::INT64, Decimal128(Some(v), ..)) => {
            i64::try_from(*v).is_ok_and(|v| bloom.check(&v))
        }
        (Physical::INT64, UInt64(Some(v))) => bloom.check(v),
        (
            Physical::INT64,
            Int64(Some(v))
            | TimestampMillisecond(Some(v), _)
            | TimestampMicrosecond(Some(v), _)
            | TimestampNanosecond(Some(v), _),
        ) => bloom.check(v),
        // The two zeros are equal but hash differently.
        (Physical::FLOAT, Float32(Some(v))) => *v == 0.0 || bloom.check(v),
        (Physical::DOUBLE, Float64(Some(v))) => *v == 0.0 || bloom.check(v),
        (Physical::BYTE_ARRAY, Utf8(Some(v)) | LargeUtf8(Some(v)) | Utf8View(Some(v))) => {
            bloom.check(&v.as_str())
        }
        (Physical::BYTE_ARRAY, Binary(Some(v)) | LargeBinary(Some(v)) | BinaryView(Some(v)))
        | (Physical::FIXED_LEN_BYTE_ARRAY, FixedSizeBinary(_, Some(v))) => bloom.check(v),
        (Physical::FIXED_LEN_BYTE_ARRAY, Decimal128(Some(v), ..)) => {
            let unused = 16usize.checked_sub(chunk.column_descr().type_length() as usize);
            unused.is_none_or(|unused| bloom.check(&v.to_be_bytes()[unused..].to_vec()))
        }
        _ => true,
    }
}
