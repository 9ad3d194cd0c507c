//! Keeps a query's filters from running on rows that equality deletes remove.
//!
//! DataFusion merges a filter into the one below it, and evaluates the upper one first. That is
//! harmless unless it can fail, as a cast can on a bad value that has since been deleted.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, Operator};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

type Plan = Arc<dyn ExecutionPlan>;

/// `remaining`, behind a node that lets no filter through if one of `filters` may fail.
pub(in crate::scan) fn fence(remaining: Plan, filters: &[Expr]) -> Result<Plan> {
    for filter in filters {
        if filter.exists(|node| Ok(!cannot_fail(node)))? {
            return Ok(Arc::new(DeletesFirstExec(remaining)));
        }
    }
    Ok(remaining)
}

fn cannot_fail(node: &Expr) -> bool {
    match node {
        Expr::BinaryExpr(binary) => matches!(
            binary.op,
            Operator::And
                | Operator::Or
                | Operator::Eq
                | Operator::NotEq
                | Operator::Lt
                | Operator::LtEq
                | Operator::Gt
                | Operator::GtEq
        ),
        Expr::ScalarFunction(call) => call.name() == "get_field",
        Expr::Like(like) => like.pattern.as_literal().is_some(),
        _ => matches!(
            node,
            Expr::Column(_)
                | Expr::Literal(..)
                | Expr::InList(_)
                | Expr::Between(_)
                | Expr::Not(_)
                | Expr::IsNull(_)
                | Expr::IsNotNull(_)
                | Expr::TryCast(_)
        ),
    }
}

#[derive(Debug)]
struct DeletesFirstExec(Plan);

impl DisplayAs for DeletesFirstExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for DeletesFirstExec {
    fn name(&self) -> &str {
        "DeletesFirstExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.0]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self(children.swap_remove(0))))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.0.execute(partition, context)
    }
}
