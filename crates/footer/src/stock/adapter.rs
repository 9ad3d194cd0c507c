//! The expression adapter that DataFusion's opener is given.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef, SchemaRef};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::datasource::physical_plan::parquet::can_expr_be_pushed_down_with_schemas;
use datafusion::physical_expr::expressions::{CastExpr, LambdaVariable, TryCastExpr};
use datafusion::physical_expr::{PhysicalExpr, split_conjunction};
use datafusion::physical_expr_adapter::{PhysicalExprAdapter, PhysicalExprAdapterFactory};
use datafusion_fastscan_common::ColumnPath;
use datafusion_fastscan_common::adapter::{TableTypes, UnreadableColumn};
use datafusion_fastscan_common::casts::{is_widening, keeps_order};
use datafusion_fastscan_common::leaves::item_of;
use datafusion_fastscan_common::upstream::required_fields::has_required_field;

use super::expressions::Opaque;
use crate::narrowing::NarrowedTable;

type Expr = Arc<dyn PhysicalExpr>;

#[derive(Debug)]
pub(super) struct StockAdapterFactory {
    pub user: Option<Arc<dyn PhysicalExprAdapterFactory>>,
    pub narrowed: Option<Arc<NarrowedTable>>,
    pub types: TableTypes,
    /// Whether no operator above the scan applies its filter.
    pub owns_filter: bool,
}

impl PhysicalExprAdapterFactory for StockAdapterFactory {
    fn create(&self, table: SchemaRef, file: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        let seen = match &self.narrowed {
            Some(narrowed) => narrowed.as_seen_in(&table, &file),
            None => Arc::clone(&table),
        };
        let inner = self.user.as_deref().unwrap_or(&self.types).create(seen, Arc::clone(&file))?;
        let (is_users, owns_filter) = (self.user.is_some(), self.owns_filter);
        Ok(Arc::new(StockAdapter { inner, table, file, is_users, owns_filter }))
    }
}

#[derive(Debug)]
struct StockAdapter {
    inner: Arc<dyn PhysicalExprAdapter>,
    table: SchemaRef,
    file: SchemaRef,
    is_users: bool,
    owns_filter: bool,
}

impl PhysicalExprAdapter for StockAdapter {
    fn rewrite(&self, expr: Expr) -> Result<Expr> {
        let may_be_filter = self.owns_filter
            && matches!(expr.data_type(&self.table), Ok(DataType::Boolean))
            && split_conjunction(&expr).into_iter().all(|part| is_row_filter(part, &self.table));
        let adapted = self.inner.rewrite(Arc::clone(&expr))?;
        let adapted = adapted.transform_down(|node| self.guard_access(node)).data()?;
        let adapted = adapted.transform_up(|node| self.guard_operation(node)).data()?;
        // The opener would leave such a conjunct out, and return the rows that fail it.
        if may_be_filter
            && !split_conjunction(&adapted).into_iter().all(|part| is_row_filter(part, &self.file))
        {
            return Err(UnreadableColumn::error(format_args!(
                "cannot be filtered by {expr} while it is decoded. \
                 Set datafusion.execution.parquet.pushdown_filters to false"
            )));
        }
        Ok(adapted)
    }
}

fn is_row_filter(conjunct: &Expr, schema: &SchemaRef) -> bool {
    can_expr_be_pushed_down_with_schemas(conjunct, schema)
}

impl StockAdapter {
    /// Replaces a read of a column or struct field that the opener would get wrong.
    fn guard_access(&self, node: Expr) -> Result<Transformed<Expr>> {
        let path = ColumnPath::from_physical(node.as_ref());
        let Some((path, steps)) = path.and_then(|path| self.steps(&path).map(|s| (path, s))) else {
            return Ok(Transformed::no(node));
        };
        let field = steps[steps.len() - 1];
        let hides_required =
            steps.iter().skip_while(|f| !f.is_nullable()).any(|f| !f.is_nullable());
        // It reads the whole column for a nested field, and applies no filter to it.
        let is_nested_field = path.is_nested() && field.data_type().is_nested();
        let is_filtered_list = self.owns_filter && item_of(field.data_type()).is_some();
        let is_wrong = hides_required
            || is_nested_field
            || is_filtered_list
            || has_required_field(field.data_type());
        let read = if is_wrong { Opaque::reading(path, field, &self.file)? } else { node };
        Ok(Transformed::new(read, is_wrong, TreeNodeRecursion::Jump))
    }

    /// The field at each step of `path`, if all of it leads through the file's structs.
    fn steps(&self, path: &ColumnPath) -> Option<Vec<&FieldRef>> {
        let mut steps = vec![self.file.fields().find(path.root())?.1];
        for name in &path.segments()[1..] {
            let DataType::Struct(children) = steps.last()?.data_type() else { return None };
            steps.push(children.find(name)?.1);
        }
        Some(steps)
    }

    fn guard_operation(&self, node: Expr) -> Result<Transformed<Expr>> {
        // A lambda's variables must come after all columns, and were numbered for fewer.
        if let Some(variable) = node.downcast_ref::<LambdaVariable>() {
            let index = variable.index() + self.file.fields().len();
            let moved = LambdaVariable::new(index, Arc::clone(variable.field()));
            return Ok(Transformed::yes(Arc::new(moved)));
        }
        // The opener prunes through any cast, and moves one from a column to the constant beside it.
        let is_misleading = match node.downcast_ref::<CastExpr>() {
            Some(cast) => {
                let (from, to) = (cast.expr().data_type(&self.file)?, cast.cast_type());
                let is_safe = is_widening(&from, to) || (keeps_order(&from, to) && !self.is_users);
                !is_safe && !to.is_nested()
            }
            None => node.is::<TryCastExpr>(),
        };
        Ok(if is_misleading {
            Transformed::yes(Opaque::hiding(node))
        } else {
            Transformed::no(node)
        })
    }
}
