//! Scans that their parent does not let go of.
//!
//! A node may refuse a changed input. delta-rs does so above files with deletion vectors, because it
//! counts the rows that come out of them. Such a scan keeps DataFusion's source.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::physical_plan::{FileScanConfig, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::{ExecutionPlan, replace_children_if_necessary};
use datafusion_fastscan_common::metrics::count_fallback;
use datafusion_fastscan_common::plan::file_scan;

type Plan = Arc<dyn ExecutionPlan>;

/// `plan`, with what `replace` gives for each node in turn, wherever the nodes above accept that.
pub(crate) fn replace_unless_pinned(
    plan: &Plan,
    replace: &mut dyn FnMut(&dyn ExecutionPlan) -> Option<Plan>,
) -> Plan {
    if let Some(new) = replace(plan.as_ref()) {
        return new;
    }
    let children = plan.children().into_iter().map(|it| replace_unless_pinned(it, replace));
    replace_children_if_necessary(Arc::clone(plan), children.collect()).unwrap_or_else(|refusal| {
        log::debug!("{} keeps its own scans: {refusal}", plan.name());
        left_to_stock(plan).unwrap_or_else(|_| Arc::clone(plan))
    })
}

fn left_to_stock(plan: &Plan) -> Result<Plan> {
    let marked = Arc::clone(plan).transform_down(|node| {
        let scan = file_scan(node.as_ref()).filter(|it| it.file_source.is::<ParquetSource>());
        let Some(scan) = scan else { return Ok(Transformed::no(node)) };
        count_fallback(scan.file_source.metrics(), 0, "pinned_by_parent");
        Ok(Transformed::yes(DataSourceExec::from_data_source(without_file_bounds(scan)) as _))
    });
    Ok(marked?.data)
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
