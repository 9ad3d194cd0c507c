//! Rewrites a scan's expressions for one data file, matching columns by field ID.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::datatypes::{DataType, FieldRef, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::physical_expr::expressions::{CastExpr, Column, lit};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_expr_adapter::{PhysicalExprAdapter, PhysicalExprAdapterFactory};
use datafusion_fastscan_common::adapter::{Conform, FieldMapping};
use datafusion_fastscan_statistics::ColumnPath;

use super::absent::{AbsentFields, PartitionValues};
use super::field_ids::{FieldIds, Siblings};
use super::matcher::Matcher;
use super::or_partition::take_values;
use super::schema::{check_readable, field_id};

type Expr = Arc<dyn PhysicalExpr>;

#[derive(Debug)]
pub(crate) struct ByFieldId {
    pub ids: Arc<FieldIds>,
    pub absent: Arc<AbsentFields>,
}

impl PhysicalExprAdapterFactory for ByFieldId {
    fn create(&self, table: SchemaRef, file: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        let columns = Siblings::new(file.fields());
        let (ids, absent) = (Arc::clone(&self.ids), Arc::clone(&self.absent));
        Ok(Arc::new(FileAdapter { ids, absent, table, file, columns }))
    }
}

#[derive(Debug)]
struct FileAdapter {
    ids: Arc<FieldIds>,
    absent: Arc<AbsentFields>,
    table: SchemaRef,
    file: SchemaRef,
    columns: Siblings,
}

impl PhysicalExprAdapter for FileAdapter {
    fn rewrite(&self, expr: Expr) -> Result<Expr> {
        let (expr, partition) = take_values(expr)?;
        let rewrite = |expr: Expr| {
            Ok(match self.rewrite_access(&expr, &partition)? {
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
    fn rewrite_access(&self, expr: &Expr, partition: &PartitionValues) -> Result<Option<Expr>> {
        let Some(path) = ColumnPath::from_physical(expr.as_ref()) else {
            return Ok(None);
        };
        // A lookup in a map is no path. Its input is rewritten in turn.
        let Some(target) = path.find(self.table.fields()) else {
            return Ok(None);
        };
        check_readable(target)?;
        let mut wanted = &self.table.fields()[self.table.index_of(path.root())?];
        if field_id(wanted).is_none() && !path.is_nested() {
            // A virtual column, which the reader makes up.
            return Ok(Some(Arc::new(Column::new_with_schema(path.root(), &self.file)?)));
        }
        // The path's value in a file that lacks the field at its segment `depth`.
        let absent = |field: &FieldRef, depth: usize| -> Result<Option<Expr>> {
            let value = self.absent.value(field, partition)?;
            Ok(Some(lit(part_of(value, &path.segments()[depth + 1..], target)?)))
        };
        let Some((position, found)) = self.ids.find(wanted, &self.columns)? else {
            return absent(wanted, 0);
        };
        let mut found = Arc::clone(found);
        let mut args: Vec<Expr> = vec![Arc::new(Column::new(found.name(), position))];
        for (depth, name) in path.segments().iter().enumerate().skip(1) {
            let (DataType::Struct(children), DataType::Struct(present)) =
                (wanted.data_type(), found.data_type())
            else {
                return exec_err!("column {} is not a struct in a data file", wanted.name());
            };
            wanted = children.find(name).map_or(target, |(_, child)| child);
            found = match self.ids.find(wanted, &Siblings::new(present))? {
                Some((_, child)) => Arc::clone(child),
                None => return absent(wanted, depth),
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
        let matcher = Matcher { ids: &self.ids, absent: &self.absent, partition };
        convert(&matcher, input, &found, target).map(Some)
    }
}

/// The field `target`, which is at `path` within `value`.
fn part_of(mut value: ScalarValue, path: &[String], target: &FieldRef) -> Result<ScalarValue> {
    for name in path {
        let row = value.to_array()?;
        value = match row.as_struct_opt().and_then(|row| row.column_by_name(name)) {
            Some(child) if row.is_valid(0) => ScalarValue::try_from_array(child, 0)?,
            _ => return ScalarValue::try_new_null(target.data_type()),
        };
    }
    Ok(value)
}

fn convert(matcher: &Matcher<'_>, input: Expr, found: &FieldRef, target: FieldRef) -> Result<Expr> {
    // Nested types are equal only if their fields' IDs are.
    if found.data_type() == target.data_type() {
        return Ok(input);
    }
    // DataFusion moves a cast between units to the other side of a comparison, which rounds it.
    let changes_unit = matches!(
        (found.data_type(), target.data_type()),
        (DataType::Timestamp(from, _), DataType::Timestamp(to, _)) if from != to
    );
    Ok(match matcher.mapping(&target, found)? {
        FieldMapping::Leaf if !changes_unit => {
            Arc::new(CastExpr::new_with_target_field(input, target, None))
        }
        mapping => Arc::new(Conform { input, mapping, target }),
    })
}
