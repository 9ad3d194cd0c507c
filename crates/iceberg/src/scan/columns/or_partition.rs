//! The expression in which an identity partition's value reaches the adapter of each file.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{FieldRef, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Literal;

use super::absent::PartitionValues;

type Expr = Arc<dyn PhysicalExpr>;

/// Takes every `or_partition` out of `expr`, and returns the values that they held.
pub(super) fn take_values(expr: Expr) -> Result<(Expr, PartitionValues)> {
    let mut values = PartitionValues::new();
    let take = |expr: Expr| {
        let Some(OrPartition { id, children: [column, value] }) = expr.downcast_ref() else {
            return Ok(Transformed::no(expr));
        };
        let Some(value) = value.downcast_ref::<Literal>() else {
            return internal_err!("{expr} was not given its partition value");
        };
        values.insert(*id, value.value().clone());
        Ok(Transformed::yes(Arc::clone(column)))
    };
    Ok((expr.transform_up(take).data()?, values))
}

/// A column, and the value of its field `id` in a file that lacks that field.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct OrPartition {
    pub id: i32,
    pub children: [Expr; 2],
}

impl PhysicalExpr for OrPartition {
    fn return_field(&self, schema: &Schema) -> Result<FieldRef> {
        self.children[0].return_field(schema)
    }

    /// DataFusion skips the adapter only for a file with the table's own schema, which lacks
    /// nothing.
    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        self.children[0].evaluate(batch)
    }

    fn children(&self) -> Vec<&Expr> {
        self.children.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Expr>) -> Result<Expr> {
        match children.try_into() {
            Ok(children) => Ok(Arc::new(Self { id: self.id, children })),
            Err(_) => internal_err!("or_partition takes two inputs"),
        }
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for OrPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [column, value] = &self.children;
        write!(f, "or_partition({column}, {value})")
    }
}
