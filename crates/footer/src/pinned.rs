//! Scans that their parent does not let go of.
//!
//! A node may refuse a changed input. delta-rs does so above files with deletion vectors, because it
//! counts the rows that come out of them. Such a scan keeps DataFusion's source.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::physical_plan::{FileScanConfig, FileSource, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::{ExecutionPlan, replace_children_if_necessary};
use datafusion_fastscan_common::metrics::count_fallback;
use datafusion_fastscan_common::plan::file_scan;
use datafusion_fastscan_common::upstream::dynamic_filters::SoundFilters;

type Plan = Arc<dyn ExecutionPlan>;

/// `plan`, with what `replace` gives for each node in turn, wherever the nodes above accept that.
pub(crate) fn replace_unless_pinned(
    plan: &Plan,
    replace: &mut dyn FnMut(&dyn ExecutionPlan) -> Option<Plan>,
) -> Result<Plan> {
    if let Some(new) = replace(plan.as_ref()) {
        return Ok(new);
    }
    let children = plan.children().into_iter().map(|it| replace_unless_pinned(it, replace));
    let children = children.collect::<Result<_>>()?;
    replace_children_if_necessary(Arc::clone(plan), children).or_else(|refusal| {
        log::debug!("{} keeps its own scans: {refusal}", plan.name());
        left_to_stock(plan).map_err(|cause| {
            cause.context(format!(
                "{} accepts no change to its Parquet scan, whose bounds may be wrong. \
                 SET fastscan.enabled = false runs the scan as it is",
                plan.name()
            ))
        })
    })
}

fn left_to_stock(plan: &Plan) -> Result<Plan> {
    let marked = Arc::clone(plan).transform_down(|node| {
        let scan = file_scan(node.as_ref());
        let source = scan.and_then(|scan| scan.file_source.downcast_ref::<ParquetSource>());
        let Some((scan, source)) = scan.zip(source) else { return Ok(Transformed::no(node)) };
        count_fallback(source.metrics(), 0, "pinned_by_parent");
        let mut scan = without_file_bounds(scan);
        if let Some(source) = without_pruning(source) {
            scan.file_source = Arc::new(source);
        }
        Ok(Transformed::yes(DataSourceExec::from_data_source(scan) as _))
    });
    Ok(marked?.data)
}

/// `source`, if it has a filter, made to skip no rows by bounds or by dynamic filters. Nothing of
/// ours runs in such a scan to judge them.
fn without_pruning(source: &ParquetSource) -> Option<ParquetSource> {
    let filter = source.filter()?;
    let filter = SoundFilters::default().remove_others(&filter).unwrap_or(filter);
    let mut options = source.table_parquet_options().clone();
    options.global.pruning = false;
    options.global.enable_page_index = false;
    options.global.bloom_filter_on_read = false;
    Some(source.with_predicate(filter).with_table_parquet_options(options))
}

/// DataFusion's opener turns a column with equal bounds into a constant, and so loses its NaNs.
fn without_file_bounds(scan: &FileScanConfig) -> FileScanConfig {
    let (mut scan, in_files) = (scan.clone(), scan.file_schema().fields().len());
    for group in &mut scan.file_groups {
        let mut files = std::mem::take(group).into_inner();
        for statistics in files.iter_mut().filter_map(|file| file.statistics.as_mut()) {
            let columns = Arc::make_mut(statistics).column_statistics.iter_mut();
            columns.take(in_files).for_each(|column| *column = Default::default());
        }
        *group = files.into();
    }
    scan
}
