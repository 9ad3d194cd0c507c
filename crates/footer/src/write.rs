//! Makes `COPY` and `INSERT` write all of their rows or none, and keep NULL partition values.
//!
//! When its input fails, a DataFusion file sink closes its files as if the input had ended, and
//! only then reports the error. A `COPY` so replaces the previous file with the rows so far. A
//! physical rule therefore wraps each file sink. The sink still encodes the files, but it writes
//! them to a [`Staging`] area, which publishes them once the whole statement has succeeded.

mod partitioned;
pub(crate) mod sort_keys;
mod staging;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, exec_err, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::file_format::csv::CsvSink;
use datafusion::datasource::file_format::json::JsonSink;
use datafusion::datasource::file_format::parquet::ParquetSink;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan};
use datafusion_datasource::file_sink_config::FileSink;
use datafusion_datasource::sink::{DataSink, DataSinkExec};
use datafusion_fastscan_common::FastscanOptions;
use datafusion_fastscan_common::file_names::literal_url;
use datafusion_fastscan_common::upstream::debug_text::is_arrow_sink;
use futures::TryStreamExt;
use parking_lot::Mutex;

use self::partitioned::Partitioner;
use self::staging::Staging;

/// Wraps DataFusion's own file sinks in an [`AtomicSink`].
#[derive(Debug)]
pub(crate) struct AtomicWrites;

impl PhysicalOptimizerRule for AtomicWrites {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if !FastscanOptions::of(config).enabled {
            return Ok(plan);
        }
        let wrapped = plan.transform_down(|plan| {
            let Some(exec) = plan.downcast_ref::<DataSinkExec>() else {
                return Ok(Transformed::no(plan));
            };
            if file_sink(exec.sink()).is_none() && !is_arrow_sink(exec.sink()) {
                return Ok(Transformed::no(plan));
            }
            // DataFusion would write a file of a random name, in the folder before the pattern.
            if let Some(config) = file_sink(exec.sink()).map(FileSink::config)
                && let Some(url) = literal_url(&config.original_url)
            {
                return plan_err!(
                    "Cannot write to the glob {}. If that is its name, write to {url}",
                    config.original_url
                );
            }
            let (input, order) = (Arc::clone(exec.input()), exec.sort_order().clone());
            let sink = Arc::new(AtomicSink { owner: exec.clone() });
            Ok(Transformed::yes(Arc::new(DataSinkExec::new(input, sink, order)) as _))
        });
        Ok(wrapped?.data)
    }

    fn name(&self) -> &str {
        "fastscan_atomic_writes"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn file_sink(sink: &dyn DataSink) -> Option<&dyn FileSink> {
    (sink.downcast_ref::<ParquetSink>().map(|sink| sink as &dyn FileSink))
        .or_else(|| sink.downcast_ref::<CsvSink>().map(|sink| sink as _))
        .or_else(|| sink.downcast_ref::<JsonSink>().map(|sink| sink as _))
}

/// This sink hides its partition columns, so only its files' paths show whether one held a NULL.
async fn write_arrow(
    sink: &dyn DataSink,
    rows: SendableRecordBatchStream,
    context: &Arc<TaskContext>,
    staging: &Staging,
) -> Result<u64> {
    let (schema, with_nulls) = (rows.schema(), Arc::new(Mutex::new(BTreeSet::new())));
    let found = Arc::clone(&with_nulls);
    let rows = rows.inspect_ok(move |batch| {
        let columns = batch.columns().iter().enumerate();
        found
            .lock()
            .extend(columns.filter(|(_, it)| it.logical_null_count() > 0).map(|(at, _)| at));
    });
    let rows = Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&schema), rows));
    let count = sink.write_all(rows, context).await?;
    let mut names =
        std::mem::take(&mut *with_nulls.lock()).into_iter().map(|at| schema.field(at).name());
    match names.find(|name| staging.has_partition_folder(name)) {
        Some(name) => exec_err!(
            "Partition column {name} has a NULL, which Arrow files would lose. Replace it, or write Parquet"
        ),
        None => Ok(count),
    }
}

#[derive(Debug)]
struct AtomicSink {
    /// Holds the wrapped sink, which a `DataSinkExec` only lends.
    owner: DataSinkExec,
}

impl DisplayAs for AtomicSink {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.owner.sink().fmt_as(format, f)
    }
}

#[async_trait]
impl DataSink for AtomicSink {
    fn metrics(&self) -> Option<MetricsSet> {
        self.owner.sink().metrics()
    }

    fn schema(&self) -> &SchemaRef {
        self.owner.sink().schema()
    }

    async fn write_all(
        &self,
        rows: SendableRecordBatchStream,
        context: &Arc<TaskContext>,
    ) -> Result<u64> {
        let (sink, staging) = (self.owner.sink(), Staging::default());
        let context = staging.context(context);
        let count = match file_sink(sink).and_then(Partitioner::new) {
            Some(partitioner) => partitioner.write_all(rows, &context).await?,
            None if is_arrow_sink(sink) => write_arrow(sink, rows, &context, &staging).await?,
            None => sink.write_all(rows, &context).await?,
        };
        staging.publish().await?;
        Ok(count)
    }

    #[cfg(feature = "proto")]
    fn try_to_proto(
        &self,
        exec: &DataSinkExec,
        context: &datafusion_physical_plan::proto::ExecutionPlanEncodeCtx<'_>,
    ) -> Result<Option<datafusion_proto_models::protobuf::PhysicalPlanNode>> {
        self.owner.sink().try_to_proto(exec, context)
    }
}
