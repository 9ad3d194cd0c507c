//! The error that a caller can act on.

use std::error::Error;
use std::fmt;

use datafusion::common::DataFusionError;

/// A file was replaced or deleted while a query was using it. Running the query again reads the
/// table as it is then.
#[derive(Debug)]
pub struct FileChanged {
    file: String,
}

impl FileChanged {
    pub(crate) fn error(file: String) -> DataFusionError {
        DataFusionError::External(Box::new(Self { file }))
    }

    /// The error of this type that caused `error`, if one did.
    pub fn behind(error: &DataFusionError) -> Option<&Self> {
        let first: &(dyn Error + 'static) = error;
        std::iter::successors(Some(first), |error| (*error).source())
            .find_map(|error| error.downcast_ref())
    }

    /// The file's path, and its store unless that is local.
    pub fn file(&self) -> &str {
        &self.file
    }
}

impl fmt::Display for FileChanged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = "was changed or deleted after the query was planned; run the query again";
        write!(f, "Parquet file {} {cause}", self.file)
    }
}

impl Error for FileChanged {}
