//! Rewrites a scan's expressions for one data file, matching columns by field ID.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::physical_expr::expressions::{CastExpr, Column, lit};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_expr_adapter::{PhysicalExprAdapter, PhysicalExprAdapterFactory};
use datafusion_fastscan_statistics::ColumnPath;

use super::conform::{Conform, Layout};
use super::field_ids::{FieldIds, Siblings};
use super::schema::field_id;

type Expr = Arc<dyn PhysicalExpr>;

#[derive(Debug)]
pub(super) struct ByFieldId(pub Arc<FieldIds>);

impl PhysicalExprAdapterFactory for ByFieldId {
    fn create(&self, table: SchemaRef, file: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        let columns = Siblings::new(file.fields());
        Ok(Arc::new(FileAdapter { ids: Arc::clone(&self.0), table, file, columns }))
    }
}

#[derive(Debug)]
struct FileAdapter {
    ids: Arc<FieldIds>,
    table: SchemaRef,
    file: SchemaRef,
    columns: Siblings,
}

impl PhysicalExprAdapter for FileAdapter {
    fn rewrite(&self, expr: Expr) -> Result<Expr> {
        let rewrite = |expr: Expr| {
            Ok(match self.rewrite_access(&expr)? {
                // What replaces it has the file's names, which must not be translated again.
                Some(rewritten) => Transformed::new(rewritten, true, TreeNodeRecursion::Jump),
                None => Transformed::no(expr),
            })
        };
        expr.transform_down(rewrite).data()
    }
}

impl FileAdapter {
    /// Rewrites a column, or a path through structs as a whole. A path must stay a plain
    /// `get_field` on a column: the reader decodes one leaf only for that shape, and silently
    /// drops a pushed-down filter that needs a whole struct.
    fn rewrite_access(&self, expr: &Expr) -> Result<Option<Expr>> {
        let Some(path) = ColumnPath::from_physical(expr.as_ref()) else {
            return Ok(None);
        };
        // A lookup in a map is no path. Its input is rewritten in turn.
        let Some(target) = path.find(self.table.fields()) else {
            return Ok(None);
        };
        let mut wanted = &self.table.fields()[self.table.index_of(path.root())?];
        if field_id(wanted).is_none() && !path.is_nested() {
            // A virtual column, which the reader makes up.
            return Ok(Some(Arc::new(Column::new_with_schema(path.root(), &self.file)?)));
        }
        let null = || Ok(Some(lit(ScalarValue::try_new_null(target.data_type())?)));
        let Some((position, found)) = self.ids.find(wanted, &self.columns)? else {
            return null();
        };
        let mut found = Arc::clone(found);
        let mut args: Vec<Expr> = vec![Arc::new(Column::new(found.name(), position))];
        for name in &path.segments()[1..] {
            let (DataType::Struct(children), DataType::Struct(present)) =
                (wanted.data_type(), found.data_type())
            else {
                return exec_err!("column {} is not a struct in a data file", wanted.name());
            };
            wanted = children.find(name).map_or(target, |(_, child)| child);
            found = match self.ids.find(wanted, &Siblings::new(present))? {
                Some((_, child)) => Arc::clone(child),
                None => return null(),
            };
            args.push(lit(found.name().as_str()));
        }
        let input = match expr.downcast_ref::<ScalarFunctionExpr>() {
            None => args.remove(0),
            Some(call) => {
                let (function, options) = (call.fun().clone(), call.config_options().clone());
                let (function, options) = (Arc::new(function), Arc::new(options));
                Arc::new(ScalarFunctionExpr::try_new(function, args, &self.file, options)?)
            }
        };
        // Even a required field is NULL wherever its struct is.
        let nullable = target.is_nullable() || path.is_nested();
        let target = Arc::new(target.as_ref().clone().with_nullable(nullable));
        self.convert(input, &found, target).map(Some)
    }

    fn convert(&self, input: Expr, found: &FieldRef, target: FieldRef) -> Result<Expr> {
        // Nested types are equal only if their fields' IDs are.
        if found.data_type() == target.data_type() {
            return Ok(input);
        }
        Ok(match Layout::new(&self.ids, &target, found)? {
            Layout::Leaf => Arc::new(CastExpr::new_with_target_field(input, target, None)),
            layout => Arc::new(Conform { input, layout, target }),
        })
    }
}
