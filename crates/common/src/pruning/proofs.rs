//! Tells a table what its scans have found out about its files.

use std::fmt::Debug;
use std::sync::Arc;

use crate::path::ColumnPath;

/// Is told that a float column holds no NaN in a file, so that its bounds cover all its values.
pub trait NanProofSink: Debug + Send + Sync {
    /// Notes that for `column` of the planned version of `file`.
    fn proved(&self, file: &str, column: &ColumnPath);
}

/// A `PartitionedFile` extension: who would like to know.
#[derive(Debug, Clone)]
pub struct WantsNanProofs(pub Arc<dyn NanProofSink>);
