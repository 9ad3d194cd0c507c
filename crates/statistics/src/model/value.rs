//! Answers to statistics requests, and who may give them.

use std::fmt::Debug;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::stats::Precision;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::statistics::StatisticsRequest;
use object_store::ObjectMeta;

/// The answer to one [`StatisticsRequest`].
///
/// Counts and sizes are `UInt64`. Bounds have the column's type, or its value type if it is a
/// dictionary.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub enum StatisticsValue {
    /// One value, exact or not.
    Scalar(Precision<ScalarValue>),
    /// Not known, or not cheap to find out.
    #[default]
    Absent,
}

impl StatisticsValue {
    /// A value that queries may be answered from.
    pub fn exact(value: impl Into<ScalarValue>) -> Self {
        Precision::Exact(value.into()).into()
    }

    /// An estimate. For `Min` and `Max` it is still a bound: files are pruned by it.
    pub fn inexact(value: impl Into<ScalarValue>) -> Self {
        Precision::Inexact(value.into()).into()
    }

    /// The scalar, unless this is another kind of answer.
    pub(crate) fn into_scalar(self) -> Precision<ScalarValue> {
        match self {
            Self::Scalar(value) if value.get_value().is_some_and(|value| !value.is_null()) => value,
            _ => Precision::Absent,
        }
    }
}

impl From<Precision<ScalarValue>> for StatisticsValue {
    fn from(value: Precision<ScalarValue>) -> Self {
        match value.get_value() {
            Some(scalar) if !scalar.is_null() => Self::Scalar(value),
            _ => Self::Absent,
        }
    }
}

impl From<Precision<usize>> for StatisticsValue {
    fn from(count: Precision<usize>) -> Self {
        Precision::<ScalarValue>::from(count).into()
    }
}

/// Per-file statistics from somewhere cheaper than the files, such as a catalog.
///
/// Files are pruned by these answers before any footer is opened. Footers then fill what is
/// [`StatisticsValue::Absent`] for the files that remain. Answers are not cached.
#[async_trait]
pub trait StatisticsSource: Debug + Send + Sync {
    /// For each of `files`, the answer to each of `requests`, both in the order given.
    ///
    /// Answer what is cheap and leave the rest absent. [`crate::ColumnPath::from_column`] gives
    /// the column or struct field that a request names.
    ///
    /// An inexact `Min` or `Max` must still bound every value other than NaN. On a float
    /// column, giving both as exact promises that the file holds no NaN.
    async fn file_statistics(
        &self,
        session: &dyn Session,
        files: &[ObjectMeta],
        requests: &[StatisticsRequest],
    ) -> Result<Vec<Vec<StatisticsValue>>>;
}
