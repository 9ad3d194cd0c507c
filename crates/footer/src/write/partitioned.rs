//! Sends each row of a partitioned write to the file in its partition's folder.
//!
//! DataFusion's own routing does not look at validity, so it files a NULL under 0, the empty
//! string or 1970-01-01. See <https://github.com/apache/datafusion/issues/18083> for the
//! reading side of NULL partitions.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{CastOptions, cast_with_options, take_record_batch};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion_datasource::file_sink_config::FileSink;
use datafusion_fastscan_common::file_names::NULL_PARTITION;
use datafusion_fastscan_common::pruning::value_type;
use futures::TryStreamExt;
use object_store::path::Path;
use rand::distr::{Alphanumeric, SampleString};
use tokio::sync::mpsc::{self, Receiver, UnboundedSender};

/// Writes through `sink`, with our own routing of rows to files.
pub(super) struct Partitioner<'a> {
    sink: &'a dyn FileSink,
    router: Router,
}

struct Router {
    root: Path,
    file_name: String,
    /// The name and position of each partition column.
    keys: Vec<(String, usize)>,
    /// The positions of the columns that the files hold.
    stored: Vec<usize>,
}

impl<'a> Partitioner<'a> {
    /// `None` if the write has no partitions, or is one that DataFusion refuses.
    pub fn new(sink: &'a dyn FileSink) -> Option<Self> {
        let (config, fields) = (sink.config(), sink.config().output_schema().fields());
        let mut keys = Vec::new();
        for (name, _) in &config.table_partition_cols {
            let (position, _) = fields.find(name).filter(|(_, it)| !it.data_type().is_nested())?;
            keys.push((name.clone(), position));
        }
        let is_stored = |position: &usize| {
            config.keep_partition_by_columns || keys.iter().all(|(_, key)| key != position)
        };
        let stored: Vec<_> = (0..fields.len()).filter(is_stored).collect();
        if keys.is_empty() || stored.is_empty() {
            return None;
        }
        let root = config.table_paths.first()?.prefix().clone();
        let stem = Alphanumeric.sample_string(&mut rand::rng(), 16);
        let file_name = format!("{stem}.{}", config.file_extension);
        Some(Self { sink, router: Router { root, file_name, keys, stored } })
    }

    pub async fn write_all(
        self,
        rows: SendableRecordBatchStream,
        context: &Arc<TaskContext>,
    ) -> Result<u64> {
        let store = context.runtime_env().object_store(&self.sink.config().object_store_url)?;
        let options = &context.session_config().options().execution;
        let backlog = options.max_buffered_batches_per_output_file.get();
        let (new_files, files) = mpsc::unbounded_channel();
        let routing = SpawnedTask::spawn(self.router.route(rows, new_files, backlog));
        self.sink.spawn_writer_tasks_and_join(context, routing, files, store).await
    }
}

impl Router {
    async fn route(
        self,
        mut rows: SendableRecordBatchStream,
        new_files: UnboundedSender<(Path, Receiver<RecordBatch>)>,
        backlog: usize,
    ) -> Result<()> {
        let stopped = || exec_datafusion_err!("A writer under {} has stopped", self.root);
        let mut writers = HashMap::new();
        while let Some(batch) = rows.try_next().await? {
            let stored = batch.project(&self.stored)?;
            for (path, positions) in self.split(&batch)? {
                let writer = match writers.entry(path) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => {
                        let (writer, batches) = mpsc::channel(backlog);
                        new_files.send((new.key().clone(), batches)).map_err(|_| stopped())?;
                        new.insert(writer)
                    }
                };
                writer
                    .send(take_record_batch(&stored, &positions)?)
                    .await
                    .map_err(|_| stopped())?;
            }
        }
        Ok(())
    }

    /// The files that `batch` adds to, each with the positions of its rows.
    fn split(&self, batch: &RecordBatch) -> Result<Vec<(Path, UInt32Array)>> {
        let texts = self.keys.iter().map(|(_, position)| as_text(batch.column(*position)));
        let texts = texts.collect::<Result<Vec<_>>>()?;
        let mut groups: HashMap<Vec<Option<&str>>, Vec<u32>> = HashMap::new();
        let mut columns: Vec<_> = texts.iter().map(|it| it.as_string::<i32>().iter()).collect();
        for row in 0..batch.num_rows() as u32 {
            let values = columns.iter_mut().map(|column| column.next().flatten()).collect();
            groups.entry(values).or_default().push(row);
        }
        let mut files = Vec::with_capacity(groups.len());
        for (values, positions) in groups {
            let mut path = self.root.clone();
            for ((name, position), value) in self.keys.iter().zip(values) {
                path = path.join(folder_name(name, batch.column(*position).data_type(), value)?);
            }
            files.push((path.join(self.file_name.as_str()), positions.into()));
        }
        Ok(files)
    }
}

fn as_text(values: &ArrayRef) -> Result<ArrayRef> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let values = match values.data_type() {
        DataType::Date64 => cast_with_options(values, &DataType::Date32, &strict)?,
        _ => Arc::clone(values),
    };
    Ok(cast_with_options(&values, &DataType::Utf8, &strict)?)
}

/// The name before percent-encoding, which `Path::join` does.
fn folder_name(key: &str, data_type: &DataType, value: Option<&str>) -> Result<String> {
    let value = match value {
        None => NULL_PARTITION,
        Some(NULL_PARTITION) => {
            return exec_err!(
                "Partition column {key} has the value {NULL_PARTITION}, which a folder's name \
                 reserves for NULL. Replace the value, or partition by another column"
            );
        }
        // DataFusion files 1.0 under `1`.
        Some(text) if value_type(data_type).is_floating() => text.trim_end_matches(".0"),
        Some(text) => text,
    };
    Ok(format!("{key}={value}"))
}
