//! Checks a file's INT96 values before DataFusion's opener decodes them.
//!
//! That opener has no hook between a page and its array, and a wrapped value looks like any
//! other. So the leaves are decoded once more here, in microseconds.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, make_array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::config::ParquetOptions;
use datafusion::datasource::physical_plan::parquet::Int96Coercer;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use datafusion::parquet::basic::Type as Physical;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::parquet::schema::types::{ColumnDescriptor, SchemaDescriptor};
use datafusion_fastscan_common::AccessTree;
use datafusion_fastscan_common::adapter::{TableTypes, UnreadableColumn};
use datafusion_fastscan_common::leaves::leaf_types;
use datafusion_fastscan_common::upstream::required_fields::inherit_nulls;
use datafusion_fastscan_parquet::format::skim::SPARK_KEYS;
use futures::{Stream, TryStreamExt};

use crate::int96::{Int96Check, MICROSECONDS, has_int96, int96_as};

type Reader = Box<dyn AsyncFileReader>;

/// How one scan decodes INT96.
#[derive(Debug)]
pub(super) struct Int96Values {
    /// The columns that the scan reads, or `None` if it may read any.
    pub columns: Option<AccessTree>,
    /// The type that the opener is told to decode, which `options` need not have asked for.
    pub coerced: Option<DataType>,
    pub options: ParquetOptions,
    pub types: TableTypes,
}

impl Int96Values {
    pub async fn check(
        &self,
        metadata: &Arc<ParquetMetaData>,
        new_reader: impl Fn() -> Result<Reader>,
    ) -> Result<()> {
        let parquet = metadata.file_metadata().schema_descr();
        if !has_int96(parquet) {
            return Ok(());
        }
        let plain = ArrowReaderMetadata::try_new(Arc::clone(metadata), ArrowReaderOptions::new())?;
        self.refuse_dictionaries(parquet, plain.schema())?;
        let checks = self.checks(metadata, plain.schema());
        if checks.iter().all(Option::is_none) {
            return Ok(());
        }
        let in_microseconds = int96_as(parquet, plain.schema().as_ref().clone(), &MICROSECONDS);
        let options = ArrowReaderOptions::new().with_schema(Arc::new(in_microseconds));
        let coarse = ArrowReaderMetadata::try_new(Arc::clone(metadata), options)?;

        let root_of = |leaf: &usize| parquet.get_column_root_idx(*leaf);
        let leaves: Vec<_> = (0..checks.len()).collect();
        for leaves in leaves.chunk_by(|a, b| root_of(a) == root_of(b)) {
            if leaves.iter().all(|leaf| checks[*leaf].is_none()) {
                continue;
            }
            let root = root_of(&leaves[0]);
            let mut coarse = Box::pin(read_leaves(new_reader()?, &coarse, root)?);
            let mut fine = Box::pin(read_leaves(new_reader()?, &plain, root)?);
            while let Some((coarse, fine)) = coarse.try_next().await?.zip(fine.try_next().await?) {
                for ((leaf, coarse), fine) in leaves.iter().zip(coarse).zip(fine) {
                    if let Some(check) = checks[*leaf]
                        && !passes(check, &coarse, &fine)?
                    {
                        let cause = UnreadableColumn::error(check.failure(&parquet.column(*leaf)));
                        return Err(ParquetError::External(Box::new(cause)));
                    }
                }
            }
        }
        Ok(())
    }

    fn reads(&self, leaf: &ColumnDescriptor) -> bool {
        self.columns.as_ref().is_none_or(|columns| columns.touches(&leaf.path().parts()[0]))
    }

    /// The opener follows the writer's Arrow schema, and panics on a dictionary of INT96.
    fn refuse_dictionaries(&self, parquet: &SchemaDescriptor, plain: &Schema) -> Result<()> {
        for (leaf, hinted) in parquet.columns().iter().zip(leaf_types(plain.fields())) {
            let is_dictionary = matches!(hinted, DataType::Dictionary(..));
            if is_dictionary && leaf.physical_type() == Physical::INT96 && self.reads(leaf) {
                return Err(ParquetError::External(Box::new(UnreadableColumn::error(
                    format_args!(
                        "has column {} as a dictionary of INT96 times, which DataFusion's opener \
                     cannot decode. Read it with the scan plug-in, or write it as plain timestamps",
                        leaf.path().string()
                    ),
                ))));
            }
        }
        Ok(())
    }

    /// The check for each leaf of the file, given the type that the opener will decode.
    fn checks(&self, metadata: &ParquetMetaData, plain: &Schema) -> Vec<Option<Int96Check>> {
        let file = metadata.file_metadata();
        let coerced = match &self.coerced {
            Some(DataType::Timestamp(unit, _)) => {
                Int96Coercer::new(file.schema_descr(), plain, unit).coerce()
            }
            _ => None,
        };
        let mut pairs = file.key_value_metadata().into_iter().flatten();
        let is_by_spark = pairs.any(|pair| SPARK_KEYS.contains(&pair.key.as_str()));
        let decoded = leaf_types(coerced.as_ref().unwrap_or(plain).fields());
        let leaves =
            file.schema_descr().columns().iter().zip(decoded).zip(leaf_types(plain.fields()));
        let check = leaves.map(|((leaf, decoded), hinted)| {
            // A writer that gave the leaf a type of its own wrote nothing that it cannot hold.
            let is_plain =
                matches!(hinted, DataType::Timestamp(_, None)) && *hinted != MICROSECONDS;
            match Int96Check::of(leaf, decoded, self.types, &self.options) {
                Some(Int96Check::WholeMicroseconds) if is_by_spark => None,
                check if self.reads(leaf) && is_plain => check,
                _ => None,
            }
        });
        check.collect()
    }
}

/// Each batch of the column `root`, as its leaves.
fn read_leaves(
    reader: Reader,
    metadata: &ArrowReaderMetadata,
    root: usize,
) -> Result<impl Stream<Item = Result<Vec<ArrayRef>>> + use<>> {
    let batches = ParquetRecordBatchStreamBuilder::new_with_metadata(reader, metadata.clone())
        .with_projection(ProjectionMask::roots(metadata.parquet_schema(), [root]))
        .build()?;
    Ok(batches.and_then(async |batch| {
        let (mut pending, mut leaves) = (vec![inherit_nulls(Arc::clone(batch.column(0)))?], vec![]);
        while let Some(array) = pending.pop() {
            match array.data_type().is_nested() {
                true => pending
                    .extend(array.to_data().child_data().iter().rev().cloned().map(make_array)),
                false => leaves.push(array),
            }
        }
        Ok(leaves)
    }))
}

/// Nanoseconds wrap, but still differ from microseconds by just the last three digits.
fn passes(check: Int96Check, microseconds: &ArrayRef, nanoseconds: &ArrayRef) -> Result<bool> {
    let numbers =
        |times| -> Result<Int64Array> { Ok(cast(times, &DataType::Int64)?.as_primitive().clone()) };
    let (coarse, fine) = (numbers(microseconds)?, numbers(nanoseconds)?);
    let mut pairs = coarse.iter().zip(&fine).filter_map(|(coarse, fine)| coarse.zip(fine));
    Ok(pairs.all(|(coarse, fine)| {
        let last_digits = fine.wrapping_sub(coarse.wrapping_mul(1000));
        check.passes(i128::from(coarse) * 1000 + i128::from(last_digits))
    }))
}
