//! The demo's table: four columns that queries touch, among many sparse ones.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, Float64Array, Int32Array, Int64Array, RecordBatch, StringArray,
};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::file::properties::WriterProperties;
use futures::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::console::Failure;

const ROWS: usize = 4_000;
const ROW_GROUPS: usize = 4;

pub async fn write(folder: &Path, files: usize, columns: usize) -> Result<(), Failure> {
    let style = ProgressStyle::with_template("{bar:40} {pos}/{len} files, {eta} left")?;
    let progress = ProgressBar::new(files as u64).with_style(style);
    let writes = stream::iter(0..files).map(|number| {
        let path = folder.join(format!("part-{number:05}.parquet"));
        tokio::task::spawn_blocking(move || write_file(&path, number, columns))
    });
    let mut writes = writes.buffer_unordered(std::thread::available_parallelism()?.get().min(8));
    while let Some(written) = writes.next().await {
        written??;
        progress.inc(1);
    }
    progress.finish_and_clear();
    Ok(())
}

fn write_file(path: &Path, number: usize, width: usize) -> Result<(), Failure> {
    let mut random = SmallRng::seed_from_u64(number as u64);
    let rows = || 0..ROWS as i64;
    let ids = Int64Array::from_iter_values(rows().map(|row| (number * ROWS) as i64 + row));
    let services = StringArray::from_iter_values(
        rows().map(|_| format!("service-{:02}", random.random_range(0..40))),
    );
    let statuses = Int32Array::from_iter_values(
        rows().map(|_| if random.random_bool(0.01) { 500 } else { 200 }),
    );
    let latencies = Float64Array::from_iter_values(rows().map(|_| random.random_range(1.0..400.0)));
    let sparse: ArrayRef =
        Arc::new(Int64Array::from_iter(rows().map(|row| (row % 1000 < 100).then_some(row % 8))));

    let touched: [(&str, ArrayRef); 4] = [
        ("id", Arc::new(ids)),
        ("service", Arc::new(services)),
        ("status", Arc::new(statuses)),
        ("latency", Arc::new(latencies)),
    ];
    let mut columns: Vec<_> =
        (touched.len()..width).map(|at| (format!("attr_{at:04}"), Arc::clone(&sparse))).collect();
    for (position, (name, values)) in touched.into_iter().enumerate() {
        columns.insert(position * width / 4, (name.to_owned(), values));
    }
    let batch = RecordBatch::try_from_iter(columns)?;
    let properties =
        WriterProperties::builder().set_max_row_group_row_count(Some(ROWS / ROW_GROUPS)).build();
    let file =
        File::create(path).map_err(|cause| format!("cannot write {}: {cause}", path.display()))?;
    let mut writer = ArrowWriter::try_new(file, batch.schema(), Some(properties))?;
    writer.write(&batch)?;
    writer.close()?;
    Ok(())
}
