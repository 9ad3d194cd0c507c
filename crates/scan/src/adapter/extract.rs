//! Takes slots out of the structs in which the parquet crate returns them.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::error::ArrowError;
use datafusion_fastscan_common::upstream::required_fields::{inherit_nulls, struct_field};

/// For each slot, the position of each field on the way to it.
#[derive(Debug)]
pub struct Extractor(pub(super) Vec<Vec<usize>>);

impl Extractor {
    /// The slots in `batch`.
    pub fn extract(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>, ArrowError> {
        let slot = |positions: &Vec<usize>| {
            let mut array = Arc::clone(batch.column(positions[0]));
            for position in &positions[1..] {
                array = struct_field(array.as_struct(), *position)?;
            }
            inherit_nulls(array)
        };
        self.0.iter().map(slot).collect()
    }
}
