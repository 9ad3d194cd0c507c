//! Matches a table's columns to those of one file, without losing a value on the way.
//!
//! DataFusion's default adapter finds each column by name and casts it to the table's type. Alone
//! it reads `Amount` as a missing `amount`, rounds whatever does not fit, and reports a failed cast
//! without the column's name. [`FileAdapter`] runs it on one column or struct field at a time,
//! and replaces each cast that could go wrong with a [`Convert`].

mod arrays;
mod convert;
mod error;
mod letter_case;

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Fields, SchemaRef};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::functions::core::get_field;
use datafusion::physical_expr::expressions::CastExpr;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_expr_adapter::{
    DefaultPhysicalExprAdapter, PhysicalExprAdapter, PhysicalExprAdapterFactory,
};

pub(crate) use self::convert::Convert;
pub use self::error::UnreadableColumn;
pub use self::letter_case::{case_twins, differs_only_in_case};
use crate::casts::{always_fits, is_widening};
use crate::path::ColumnPath;

type Expr = Arc<dyn PhysicalExpr>;

/// Where a table's types came from, which decides what happens to a value that they cannot hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TableTypes {
    /// From its files. Nobody has asked for a cast, so one that changes a value is an error.
    Inferred,
    /// From its user, who gets the values as `CAST` would give them.
    Declared,
}

impl PhysicalExprAdapterFactory for TableTypes {
    fn create(&self, table: SchemaRef, file: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        let by_name = DefaultPhysicalExprAdapter::new(Arc::clone(&table), Arc::clone(&file));
        Ok(Arc::new(FileAdapter { table, file, by_name, types: *self }))
    }
}

#[derive(Debug)]
struct FileAdapter {
    table: SchemaRef,
    file: SchemaRef,
    by_name: DefaultPhysicalExprAdapter,
    types: TableTypes,
}

impl PhysicalExprAdapter for FileAdapter {
    fn rewrite(&self, expr: Expr) -> Result<Expr> {
        expr.transform_down(|node| {
            let Some(path) = ColumnPath::from_physical(node.as_ref()) else {
                return Ok(Transformed::no(node));
            };
            let map_keys = path.segments().len() - struct_depth(&path, self.table.fields());
            if map_keys > 0 && path.is_nested() {
                return self.set_keys_apart(node, map_keys);
            }
            letter_case::check(&path, self.table.fields(), self.file.fields())?;
            let adapted = self.by_name.rewrite(node)?.transform_up(|part| self.check_cast(part))?;
            Ok(Transformed::new(adapted.data, true, TreeNodeRecursion::Jump))
        })
        .data()
    }
}

impl FileAdapter {
    /// Turns `get_field(s, 'map', 'key')` into `get_field(get_field(s, 'map'), 'key')`, so that
    /// the map is adapted on its own.
    fn set_keys_apart(&self, lookup: Expr, map_keys: usize) -> Result<Transformed<Expr>> {
        let mut to_map: Vec<Expr> = lookup.children().into_iter().cloned().collect();
        if to_map.len() <= map_keys + 1 {
            return Ok(Transformed::no(lookup));
        }
        let keys = to_map.split_off(to_map.len() - map_keys);
        let map = ScalarFunctionExpr::try_new(get_field(), to_map, &self.table, Arc::default())?;
        let arguments = std::iter::once(Arc::new(map) as Expr).chain(keys).collect();
        lookup.with_new_children(arguments).map(Transformed::yes)
    }

    fn check_cast(&self, expr: Expr) -> Result<Transformed<Expr>> {
        let Some(cast) = expr.downcast_ref::<CastExpr>() else {
            return Ok(Transformed::no(expr));
        };
        let (input, target) = (cast.expr(), cast.target_field());
        let stored = input.return_field(&self.file)?;
        if stored.data_type() == target.data_type() && stored.metadata() == target.metadata() {
            return Ok(Transformed::yes(Arc::clone(input)));
        }
        if is_harmless(stored.data_type(), target.data_type()) {
            return Ok(Transformed::no(expr));
        }
        let column = ColumnPath::from_physical(input.as_ref());
        let column = column.unwrap_or_else(|| ColumnPath::new(target.name()));
        let may_round = self.types == TableTypes::Declared;
        let convert = Convert::new(Arc::clone(input), Arc::clone(target), column, may_round);
        Ok(Transformed::yes(Arc::new(convert)))
    }
}

/// How many of the names in `path` lead through structs. The others are keys of a map.
fn struct_depth(path: &ColumnPath, mut fields: &Fields) -> usize {
    for (depth, name) in path.segments().iter().enumerate() {
        match fields.find(name).map(|(_, field)| field.data_type()) {
            Some(DataType::Struct(children)) => fields = children,
            Some(_) => return depth + 1,
            None => return depth,
        }
    }
    path.segments().len()
}

/// Whether DataFusion's own cast is right for every value. Under a map, or between two kinds of
/// list, it may match struct fields by position.
fn is_harmless(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (DataType::Struct(from), DataType::Struct(to)) => {
            to.iter().enumerate().all(|(position, to)| {
                arrays::position_of(from, to.name(), position)
                    .is_none_or(|at| is_harmless(from[at].data_type(), to.data_type()))
            })
        }
        (DataType::List(from), DataType::List(to))
        | (DataType::LargeList(from), DataType::LargeList(to)) => {
            is_harmless(from.data_type(), to.data_type())
        }
        _ => from.is_null() || (always_fits(from, to) && is_widening(from, to)),
    }
}
