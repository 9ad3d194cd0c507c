//! The error for a column that cannot be read as its table describes it.

use std::error::Error;
use std::fmt;

use datafusion::common::DataFusionError;

/// Expressions serve many files, so the opener that meets this error adds the file's name. The
/// text continues the sentence "Parquet file a.parquet …".
#[derive(Debug)]
pub struct UnreadableColumn(String);

impl UnreadableColumn {
    /// An error with the text `cause`.
    pub fn error(cause: impl fmt::Display) -> DataFusionError {
        DataFusionError::External(Box::new(Self(cause.to_string())))
    }

    /// The error of this type that caused `error`, if one did.
    pub fn behind(error: &DataFusionError) -> Option<&Self> {
        let first: &(dyn Error + 'static) = error;
        std::iter::successors(Some(first), |error| (*error).source())
            .find_map(|error| error.downcast_ref())
    }
}

impl fmt::Display for UnreadableColumn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for UnreadableColumn {}
