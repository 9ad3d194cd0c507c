//! Makes `COPY` and `INSERT` write all of their rows or none, and keep NULL partition values.
//!
//! When its input fails, a DataFusion file sink closes its files as if the input had ended, and
//! only then reports the error. A `COPY` so replaces the previous file with the rows so far. A
//! physical rule therefore wraps each file sink. The sink still encodes the files, but it writes
//! them to a [`Staging`] area, which publishes them once the whole statement has succeeded.

mod partitioned;
pub(crate) mod sort_keys;
mod staging;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::datasource::file_format::csv::CsvSink;
use datafusion::datasource::file_format::json::JsonSink;
use datafusion::datasource::file_format::parquet::ParquetSink;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan};
use datafusion_datasource::file_sink_config::FileSink;
use datafusion_datasource::sink::{DataSink, DataSinkExec};
use datafusion_fastscan_common::FastscanOptions;
use datafusion_fastscan_common::upstream::debug_text::is_arrow_sink;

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
