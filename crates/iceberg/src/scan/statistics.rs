//! Answers statistics requests from the metrics in manifests.

use std::collections::HashMap;
use std::fmt;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, SchemaRef, TimeUnit};
use datafusion::catalog::Session;
use datafusion::common::{Result, ScalarValue};
use datafusion_fastscan_statistics::{
    ColumnPath, StatisticsRequest, StatisticsSource, StatisticsValue,
};
use object_store::ObjectMeta;
use object_store::path::Path;

use super::schema::field_id;
use crate::manifest::Metrics;

pub(super) struct ManifestStatistics {
    pub schema: SchemaRef,
    pub by_file: HashMap<Path, Metrics>,
}

/// A request, with its column looked up once for all files.
enum Question<'a> {
    Rows,
    Bytes,
    Nulls { id: i32 },
    Bound { id: i32, data_type: &'a DataType, is_upper: bool },
}

impl ManifestStatistics {
    fn question(&self, request: &StatisticsRequest) -> Option<Question<'_>> {
        let bound = |column, is_upper| {
            let field = ColumnPath::from_column(column).find(self.schema.fields())?;
            Some(Question::Bound { id: field_id(field)?, data_type: field.data_type(), is_upper })
        };
        match request {
            StatisticsRequest::RowCount => Some(Question::Rows),
            StatisticsRequest::TotalByteSize => Some(Question::Bytes),
            StatisticsRequest::Min(column) => bound(column, false),
            StatisticsRequest::Max(column) => bound(column, true),
            StatisticsRequest::NullCount(column) => {
                // Writers disagree on whether a NULL struct counts as a NULL in its fields.
                let path =
                    Some(ColumnPath::from_column(column)).filter(|path| !path.is_nested())?;
                Some(Question::Nulls { id: field_id(path.find(self.schema.fields())?)? })
            }
            _ => None,
        }
    }
}

#[async_trait]
impl StatisticsSource for ManifestStatistics {
    async fn file_statistics(
        &self,
        _: &dyn Session,
        files: &[ObjectMeta],
        requests: &[StatisticsRequest],
    ) -> Result<Vec<Vec<StatisticsValue>>> {
        let questions: Vec<_> = requests.iter().map(|request| self.question(request)).collect();
        let answers = |file: &ObjectMeta| {
            let metrics = self.by_file.get(&file.location);
            let known = |question: &Option<_>| answer(question.as_ref()?, file, metrics?);
            questions.iter().map(|question| known(question).unwrap_or_default()).collect()
        };
        Ok(files.iter().map(answers).collect())
    }
}

fn answer(
    question: &Question<'_>,
    file: &ObjectMeta,
    metrics: &Metrics,
) -> Option<StatisticsValue> {
    Some(match *question {
        Question::Rows => StatisticsValue::exact(metrics.rows),
        Question::Bytes => StatisticsValue::inexact(file.size),
        Question::Nulls { id } => StatisticsValue::exact(metrics.null_count(id)?),
        Question::Bound { id, data_type, is_upper } => {
            let (lower, upper) = (metrics.lower_bound(id), metrics.upper_bound(id));
            let value = decode(if is_upper { upper? } else { lower? }, data_type)?;
            // Bounds that meet cannot have been truncated.
            let is_constant = lower == upper;
            let is_exact = match data_type {
                // Bounds leave out NaN, and PyIceberg does not count it.
                DataType::Float32 | DataType::Float64 => metrics.nan_count(id) == Some(0),
                // The size of a UUID, which Java writers order as two signed numbers.
                DataType::FixedSizeBinary(16) if !is_constant => return None,
                DataType::Boolean => true,
                // The length that strings and binaries were cut to is not recorded.
                other => other.is_primitive() || is_constant,
            };
            if is_exact { StatisticsValue::exact(value) } else { StatisticsValue::inexact(value) }
        }
    })
}

/// Reads Iceberg's single-value encoding. A bound written before its column was widened is
/// still in the narrower type.
fn decode(bytes: &[u8], data_type: &DataType) -> Option<ScalarValue> {
    let int = || bytes.try_into().ok().map(i32::from_le_bytes);
    let long = || bytes.try_into().ok().map(i64::from_le_bytes);
    let float = || bytes.try_into().ok().map(f32::from_le_bytes);
    let double = || bytes.try_into().ok().map(f64::from_le_bytes);
    let text = || str::from_utf8(bytes).ok().map(str::to_owned);
    let value = match data_type {
        DataType::Boolean => ScalarValue::Boolean(bytes.try_into().ok().map(|[b]: [u8; 1]| b != 0)),
        DataType::Int32 => ScalarValue::Int32(int()),
        DataType::Int64 => ScalarValue::Int64(long().or_else(|| int().map(i64::from))),
        DataType::Float32 => ScalarValue::Float32(float()),
        DataType::Float64 => ScalarValue::Float64(double().or_else(|| float().map(f64::from))),
        DataType::Decimal128(digits, scale) => {
            ScalarValue::Decimal128(unscaled(bytes), *digits, *scale)
        }
        DataType::Date32 => ScalarValue::Date32(int()),
        DataType::Time64(TimeUnit::Microsecond) => ScalarValue::Time64Microsecond(long()),
        DataType::Timestamp(TimeUnit::Microsecond, zone) => {
            ScalarValue::TimestampMicrosecond(long(), zone.clone())
        }
        DataType::Utf8 => ScalarValue::Utf8(text()),
        DataType::Utf8View => ScalarValue::Utf8View(text()),
        DataType::Binary => ScalarValue::Binary(Some(bytes.into())),
        DataType::BinaryView => ScalarValue::BinaryView(Some(bytes.into())),
        DataType::FixedSizeBinary(size) if usize::try_from(*size) == Ok(bytes.len()) => {
            ScalarValue::FixedSizeBinary(*size, Some(bytes.into()))
        }
        _ => return None,
    };
    (!value.is_null()).then_some(value)
}

/// Big-endian two's complement, in as few bytes as hold it.
fn unscaled(bytes: &[u8]) -> Option<i128> {
    let mut padded = [if *bytes.first()? >= 0x80 { 0xff } else { 0 }; 16];
    padded[16usize.checked_sub(bytes.len())?..].copy_from_slice(bytes);
    Some(i128::from_be_bytes(padded))
}

impl fmt::Debug for ManifestStatistics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ManifestStatistics").field("files", &self.by_file.len()).finish()
    }
}
