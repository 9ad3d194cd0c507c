//! Carries the settings that workers follow, as notes on a plan's scans.
//!
//! datafusion-distributed would send every `fastscan.*` setting as an HTTP header, and fail
//! each query for an `index_dir` that is not ASCII.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::config::ExtensionOptions;
use datafusion::datasource::physical_plan::ParquetSource;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_fastscan_common::notes::{get_note, put_note};
use datafusion_fastscan_common::plan::{file_scan, with_source};
use datafusion_fastscan_scan::internal::with_stock_source;

use crate::FastscanOptions;

fn forwarded(options: &FastscanOptions) -> [(&'static str, String); 4] {
    [
        ("assume_no_nan", options.assume_no_nan.to_string()),
        ("enabled", options.enabled.to_string()),
        ("row_filter", options.row_filter.to_string()),
        ("decoder", options.decoder.to_string()),
    ]
}

pub(super) fn attach(
    plan: Arc<dyn ExecutionPlan>,
    options: &FastscanOptions,
) -> Result<Arc<dyn ExecutionPlan>> {
    let notes = forwarded(options);
    if notes == forwarded(&FastscanOptions::default()) {
        return Ok(plan);
    }
    let with_notes = |source: ParquetSource| {
        let mut options = source.table_parquet_options().clone();
        notes.iter().for_each(|(key, value)| put_note(&mut options, key, value));
        source.with_table_parquet_options(options)
    };
    let noted = plan.transform_up(|node| {
        let noted = file_scan(node.as_ref()).and_then(|scan| {
            Some(with_source(scan, with_stock_source(scan.file_source.as_ref(), with_notes)?))
        });
        Ok(noted.map_or(Transformed::no(node), Transformed::yes))
    });
    Ok(noted?.data)
}

/// `options`, changed by what `plan` carries.
pub(super) fn received(
    plan: &Arc<dyn ExecutionPlan>,
    mut options: FastscanOptions,
) -> Result<FastscanOptions> {
    plan.apply(|node| {
        if let Some(source) = file_scan(node.as_ref())
            .and_then(|scan| scan.file_source.downcast_ref::<ParquetSource>())
        {
            for (key, _) in forwarded(&options) {
                let value = get_note(source.table_parquet_options(), key);
                value.map_or(Ok(()), |value| options.set(key, value))?;
            }
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(options)
}
