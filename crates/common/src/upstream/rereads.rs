//! Lets a scan be executed twice, where DataFusion does that without resetting it.
//!
//! A nested-loop join that runs out of memory executes its left input again, to spill it. The
//! partitions of a scan take their files from one queue, which the first attempt has drained.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_plan::joins::NestedLoopJoinExec;
use datafusion::physical_plan::{ExecutionPlan, replace_children_if_necessary};

use crate::plan::file_scan;

type Plan = Arc<dyn ExecutionPlan>;

/// `plan`, in which each partition of such a scan keeps to its own files.
pub fn allow_rereads(plan: Plan) -> Result<Plan> {
    let without_queue = |node: Plan| {
        let scan = file_scan(node.as_ref()).and_then(|_| node.with_preserve_order(true));
        Ok(scan.map_or(Transformed::no(node), Transformed::yes))
    };
    let mended = plan.transform_up(|node| {
        let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() else {
            return Ok(Transformed::no(node));
        };
        let left = Arc::clone(join.left()).transform_up(without_queue)?.data;
        let children = vec![left, Arc::clone(join.right())];
        replace_children_if_necessary(node, children).map(Transformed::yes)
    });
    Ok(mended?.data)
}
