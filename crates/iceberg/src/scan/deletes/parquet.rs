//! Reads a delete file that is Parquet.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::{Result, exec_err};
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use datafusion_fastscan_common::tasks::blocking;
use datafusion_fastscan_parquet::format::page_header::find_damaged_page;

use crate::scan::snapshot::ListedFile;
use crate::stores::Files;

const BATCH_ROWS: usize = 8192;

/// Folds the rows of `file` into `state`. `columns` picks the top-level columns to read.
pub(super) async fn fold<T: Send + 'static>(
    stores: &Files,
    file: &ListedFile,
    columns: impl FnOnce(&Schema) -> Result<Vec<usize>> + Send + 'static,
    mut state: T,
    add: impl Fn(&mut T, &RecordBatch) -> Result<()> + Send + 'static,
) -> Result<T> {
    file.check_is_parquet()?;
    let (bytes, recorded) = (
        stores.read(&file.at.location).await.map_err(|error| file.at.error(error))?,
        file.metrics.rows,
    );
    // A panic of the parquet crate on a damaged file ends only this task.
    let decoded = blocking(move || {
        // The stored Arrow schema may lack field IDs.
        let builder = ParquetRecordBatchReaderBuilder::try_new_with_options(
            bytes.clone(),
            ArrowReaderOptions::new().with_skip_arrow_metadata(true),
        )?;
        for chunk in builder.metadata().row_groups().iter().flat_map(|group| group.columns()) {
            let (start, length) = chunk.byte_range();
            let pages = bytes.get(start as usize..(start + length) as usize);
            if pages.and_then(find_damaged_page).is_some() {
                return exec_err!("a page of {} does not match its checksum", chunk.column_path());
            }
        }
        let mask = ProjectionMask::roots(builder.parquet_schema(), columns(builder.schema())?);
        let (claimed, mut rows) = (builder.metadata().file_metadata().num_rows(), 0);
        for batch in builder.with_projection(mask).with_batch_size(BATCH_ROWS).build()? {
            let batch = batch?;
            rows += batch.num_rows() as u64;
            add(&mut state, &batch)?;
        }
        // Some writers record too few in the manifest.
        let expected = recorded.max(claimed.try_into().unwrap_or(0));
        if rows < expected { exec_err!("it has {rows} of its {expected} rows") } else { Ok(state) }
    });
    Ok(decoded.await.and_then(|decoded| decoded).map_err(|cause| {
        file.at.error(format!("it is not a valid delete file: {}", cause.message()))
    })?)
}
