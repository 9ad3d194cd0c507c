//! Answers statistics requests from the metrics in manifests.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::{Result, ScalarValue};
use datafusion_fastscan_statistics::{
    ColumnPath, StatisticsRequest, StatisticsSource, StatisticsValue,
};
use object_store::ObjectMeta;
use object_store::path::Path;

use super::columns::schema::{check_readable, field_id};
use super::identity::FileEntry;
use super::single_value::decode;

pub(super) struct ManifestStatistics {
    pub schema: SchemaRef,
    pub by_file: Arc<HashMap<Path, FileEntry>>,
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
            check_readable(field).ok()?;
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
            let entry = self.by_file.get(&file.location);
            let known = |question: &Option<_>| answer(question.as_ref()?, file, entry?);
            questions.iter().map(|question| known(question).unwrap_or_default()).collect()
        };
        Ok(files.iter().map(answers).collect())
    }
}

fn answer(
    question: &Question<'_>,
    file: &ObjectMeta,
    entry: &FileEntry,
) -> Option<StatisticsValue> {
    let metrics = entry.file.metrics.as_ref();
    if let Question::Nulls { id } | Question::Bound { id, .. } = *question
        && let Some(value) = entry.identity_value(id)
        && !entry.is_constant(id)
    {
        return answer_in_partition(question, entry, value);
    }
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

/// The metrics describe the column if the file stores it, and the partition `value` does if not.
/// Only the footer tells which, so the answer must hold for both.
fn answer_in_partition(
    question: &Question<'_>,
    entry: &FileEntry,
    value: &ScalarValue,
) -> Option<StatisticsValue> {
    let metrics = entry.file.metrics.as_ref();
    if value.is_null() {
        return None;
    }
    match *question {
        Question::Nulls { id } if metrics.null_count(id) == Some(0) => {
            Some(StatisticsValue::exact(0u64))
        }
        Question::Bound { id, data_type, is_upper } if !is_nan(value) => {
            let recorded = if is_upper { metrics.upper_bound(id) } else { metrics.lower_bound(id) };
            let bound = match recorded.and_then(|bytes| decode(bytes, data_type)) {
                Some(bound) if (bound > *value) == is_upper => bound,
                _ => value.clone(),
            };
            Some(StatisticsValue::inexact(bound))
        }
        _ => None,
    }
}

fn is_nan(value: &ScalarValue) -> bool {
    match value {
        ScalarValue::Float32(Some(number)) => number.is_nan(),
        ScalarValue::Float64(Some(number)) => number.is_nan(),
        _ => false,
    }
}

impl fmt::Debug for ManifestStatistics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ManifestStatistics").field("files", &self.by_file.len()).finish()
    }
}
