//! An expression adapter whose effect shows in the rows.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr_adapter::{PhysicalExprAdapter, PhysicalExprAdapterFactory};

/// Reads every column from each file's `c1`.
#[derive(Debug)]
pub struct Renamed;

impl PhysicalExprAdapterFactory for Renamed {
    fn create(&self, _: SchemaRef, _: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        Ok(Arc::new(Self))
    }
}

impl PhysicalExprAdapter for Renamed {
    fn rewrite(&self, expr: Arc<dyn PhysicalExpr>) -> Result<Arc<dyn PhysicalExpr>> {
        let renamed = expr.transform(|node| match node.is::<Column>() {
            true => Ok(Transformed::yes(Arc::new(Column::new("c1", 1)) as _)),
            false => Ok(Transformed::no(node)),
        });
        Ok(renamed?.data)
    }
}
