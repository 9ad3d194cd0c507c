//! Carries the settings that workers follow, as notes on a plan's scans.
//!
//! datafusion-distributed would send every `fastscan.*` setting as an HTTP header, and fail
//! each query for an `index_dir` that is not ASCII.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::config::ExtensionOptions;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_fastscan_common::plan::{file_scan, with_source};
use datafusion_fastscan_footer::internal::{note, with_notes};

use crate::FastscanOptions;

fn forwarded(options: &FastscanOptions) -> [(&'static str, String); 2] {
    [("enabled", options.enabled.to_string()), ("row_filter", options.row_filter.to_string())]
}

pub(super) fn attach(
    plan: Arc<dyn ExecutionPlan>,
    options: &FastscanOptions,
) -> Result<Arc<dyn ExecutionPlan>> {
    let notes = forwarded(options);
    if notes == forwarded(&FastscanOptions::default()) {
        return Ok(plan);
    }
    let noted = plan.transform_up(|node| {
        let noted = file_scan(node.as_ref()).and_then(|scan| {
            Some(with_source(scan, with_notes(scan.file_source.as_ref(), &notes)?))
        });
        Ok(noted.map_or(Transformed::no(node), Transformed::yes))
    });
    Ok(noted?.data)
}

/// The defaults, changed by what `plan` carries.
pub(super) fn received(plan: &Arc<dyn ExecutionPlan>) -> Result<FastscanOptions> {
    let mut options = FastscanOptions::default();
    plan.apply(|node| {
        if let Some(scan) = file_scan(node.as_ref()) {
            for (key, _) in forwarded(&options) {
                let value = note(scan.file_source.as_ref(), key);
                value.map_or(Ok(()), |value| options.set(key, value))?;
            }
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(options)
}
