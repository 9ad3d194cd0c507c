//! Prunes row groups by the bloom filters of leaves.

use std::collections::HashMap;
use std::ops::Range;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::parquet::basic::Type as Physical;
use datafusion::parquet::bloom_filter::Sbbf;
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use datafusion_fastscan_parquet::format::bloom::{MAX_HEADER_BYTES, bitset_length};
use datafusion_fastscan_parquet::guarded;

use super::leaves::LeafPruner;
use crate::file::OpenFile;

/// With more values than this, some false positive is all but certain.
const MAX_VALUES: usize = 1024;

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
        // One group's filters at a time, since each may be megabytes.
        let mut keep = Vec::with_capacity(groups.len());
        for &group in groups {
            let mut filters = HashMap::new();
            for column in looked_up() {
                filters
                    .extend(self.bloom(chunk(group, column)).await?.map(|bloom| (column, bloom)));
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
                true => pruner.group_bounds(&self.columns, &[group]),
                false => pruner.unknown_bounds(),
            };
            keep.extend(pruner.pruner.prune_with(1, &bounds, &lookup));
        }
        Ok(Some(keep))
    }

    /// A damaged filter is ignored, since the row group can still be read.
    async fn bloom(&self, chunk: &ColumnChunkMetaData) -> Result<Option<Sbbf>> {
        let size = self.footer.id().meta().size;
        let start = chunk.bloom_filter_offset().and_then(|start| u64::try_from(start).ok());
        let Some(start) = start.filter(|start| *start < size) else {
            return Ok(None);
        };
        let first = |length: u64| -> Vec<Range<u64>> {
            std::iter::once(start..size.min(start + length)).collect()
        };
        let length = match chunk.bloom_filter_length() {
            Some(length) => u64::try_from(length).ok(),
            None => {
                let header =
                    self.fetch(first(MAX_HEADER_BYTES)).await?.from(start).unwrap_or_default();
                bitset_length(&header).map(|length| length + MAX_HEADER_BYTES)
            }
        };
        let Some(length) = length else {
            return Ok(None);
        };
        let bytes = self.fetch(first(length)).await?;
        let bloom = guarded(|| Sbbf::read_from_column_chunk(chunk, &bytes));
        Ok(bloom.ok().flatten().filter(|bloom| bloom.num_blocks() > 0))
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
