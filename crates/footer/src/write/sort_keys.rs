//! Records the right sort keys in the files that `COPY` and `INSERT` write.
//!
//! Parquet names a sort key by the position of its leaf. DataFusion writes the position of its
//! top-level column, which is another leaf once a struct comes before it. Other programs would
//! then take the file to be sorted by that leaf.

use std::sync::Arc;

use datafusion::datasource::file_format::parquet::ParquetSink;
use datafusion::parquet::file::metadata::SortingColumn;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_datasource::file_sink_config::FileSink;
use datafusion_datasource::sink::DataSinkExec;
use datafusion_datasource::write::get_writer_schema;
use datafusion_fastscan_common::leaves::leaf_count;

/// `plan`, with its sort keys counted in leaves if it writes sorted Parquet files.
pub(crate) fn with_leaves_as_sort_keys(plan: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
    let Some(exec) = plan.downcast_ref::<DataSinkExec>() else { return plan };
    let (Some(sink), Some(order)) = (exec.sink().downcast_ref::<ParquetSink>(), exec.sort_order())
    else {
        return plan;
    };
    let (input, written) = (sink.config().output_schema(), get_writer_schema(sink.config()));
    let mut keys = Vec::new();
    for key in order.iter() {
        let column = key.expr.downcast_ref::<Column>();
        let Some(field) = column.and_then(|column| input.fields().get(column.index())) else {
            break;
        };
        // A partition column has one value in each file.
        let Some((position, _)) = written.column_with_name(field.name()) else { continue };
        if field.data_type().is_nested() {
            break;
        }
        let leaves_before =
            written.fields()[..position].iter().map(|it| leaf_count(it.data_type()));
        let options = key.options.unwrap_or_default();
        keys.push(SortingColumn {
            column_idx: leaves_before.sum::<usize>() as i32,
            descending: options.descending,
            nulls_first: options.nulls_first,
        });
    }
    let sink = ParquetSink::new(sink.config().clone(), sink.parquet_options().clone())
        .with_sorting_columns((!keys.is_empty()).then_some(keys));
    Arc::new(DataSinkExec::new(Arc::clone(exec.input()), Arc::new(sink), Some(order.clone())))
}
