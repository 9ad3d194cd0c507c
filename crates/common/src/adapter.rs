//! Matches a table's columns to those of one file, without losing a value on the way.
//!
//! DataFusion's default adapter finds each column by name and casts it to the table's type. Alone
//! it reads `Amount` as a missing `amount`, rounds whatever does not fit, and reports a failed cast
//! without the column's name. Ours finds one column or struct field at a time, converts it with a
//! check wherever a cast could go wrong, and asks DataFusion's only to explain what cannot be read.

mod arrays;
mod convert;
mod error;
mod letter_case;
mod mapping;
mod retyping;

use std::sync::Arc;

use datafusion::arrow::compute::can_cast_types;
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields, SchemaRef};
use datafusion::common::metadata::FieldMetadata;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions::core::get_field;
use datafusion::physical_expr::expressions::{CastExpr, IsNotNullExpr, IsNullExpr, Literal};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_expr_adapter::{
    DefaultPhysicalExprAdapter, PhysicalExprAdapter, PhysicalExprAdapterFactory,
};

pub(crate) use self::convert::Convert;
pub use self::error::UnreadableColumn;
pub use self::letter_case::{case_twins, differs_only_in_case};
pub use self::mapping::{Child, Conform, FieldMapping};
pub use self::retyping::{Retyping, Step, Stepped};
use crate::casts::{always_fits, is_widening};
use crate::leaves::item_of;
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

/// Whether `expr` is one of the conversions that adapters add, which depend on their input alone.
pub fn is_conversion(expr: &dyn PhysicalExpr) -> bool {
    expr.is::<Convert>() || expr.is::<Conform>()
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
        let adapted = expr.transform_down(|node| {
            let Some(path) = ColumnPath::from_physical(node.as_ref()) else {
                return Ok(Transformed::no(node));
            };
            let map_keys = path.segments().len() - struct_depth(&path, self.table.fields());
            if map_keys > 0 && path.is_nested() {
                return self.set_keys_apart(node, map_keys);
            }
            letter_case::check(&path, self.table.fields(), self.file.fields())?;
            let adapted = match self.read(&path)? {
                Some(adapted) => adapted,
                None => self.by_name.rewrite(node)?,
            };
            Ok(Transformed::new(adapted, true, TreeNodeRecursion::Jump))
        })?;
        adapted.data.transform_up(|node| self.skip_cast_in_null_test(node)).data()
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

    /// Whether a struct is NULL shows in any one leaf, but casting it reads them all.
    fn skip_cast_in_null_test(&self, expr: Expr) -> Result<Transformed<Expr>> {
        if !expr.is::<IsNullExpr>() && !expr.is::<IsNotNullExpr>() {
            return Ok(Transformed::no(expr));
        }
        let tested = expr.children()[0];
        let is_cast = tested.is::<CastExpr>() || tested.is::<Convert>();
        if is_cast && matches!(tested.children()[0].data_type(&self.file)?, DataType::Struct(_)) {
            let uncast = Arc::clone(tested.children()[0]);
            return expr.with_new_children(vec![uncast]).map(Transformed::yes);
        }
        Ok(Transformed::no(expr))
    }

    /// The expression that reads `path` in the table's type. `None` if the file cannot supply it.
    fn read(&self, path: &ColumnPath) -> Result<Option<Expr>> {
        let Some(wanted) = path.find(self.table.fields()) else {
            return Ok(None);
        };
        let Some(stored) = path.find(self.file.fields()) else {
            let is_null = wanted.is_nullable() && is_absent(path, self.file.fields());
            let null = ScalarValue::try_new_null(wanted.data_type())?;
            let null = Literal::new_with_metadata(null, Some(FieldMetadata::from(wanted.as_ref())));
            return Ok(is_null.then(|| Arc::new(null) as _));
        };
        let (from, to) = (stored.data_type(), wanted.data_type());
        let input = path.to_physical(&self.file)?;
        Ok(if from == to && stored.metadata() == wanted.metadata() {
            Some(input)
        } else if is_harmless(from, to) {
            // Even a required field is NULL wherever its struct is.
            let nullable = wanted.is_nullable() || path.is_nested();
            let target = Arc::new(wanted.as_ref().clone().with_nullable(nullable));
            Some(Arc::new(CastExpr::new_with_target_field(input, target, None)))
        } else if self.can_convert(from, to) {
            let may_round = self.types == TableTypes::Declared;
            Some(Arc::new(Convert::new(input, Arc::clone(wanted), path.clone(), may_round)))
        } else if to.is_null() && self.types == TableTypes::Inferred {
            return Err(UnreadableColumn::error(format_args!(
                "has {from} values in column {path}, which held only NULLs when the table was \
                 created. Create the table again"
            )));
        } else {
            None
        })
    }

    fn can_convert(&self, from: &DataType, to: &DataType) -> bool {
        let can_convert_field = |from: &FieldRef, to: &FieldRef| {
            (to.is_nullable() || !from.is_nullable())
                && self.can_convert(from.data_type(), to.data_type())
        };
        match (from, to, item_of(from).zip(item_of(to))) {
            (DataType::Struct(from), DataType::Struct(to), _) => {
                // A declared struct that shares no name with the file's is a mistake.
                let is_meant = self.types == TableTypes::Inferred
                    || pairs(from, to).any(|(from, _)| from.is_some());
                is_meant
                    && pairs(from, to).all(|(from, to)| {
                        from.map_or(to.is_nullable(), |from| can_convert_field(from, to))
                    })
            }
            (DataType::Map(..), DataType::Map(..), Some((from, to))) => {
                match (from.data_type(), to.data_type()) {
                    (DataType::Struct(from), DataType::Struct(to)) => from
                        .iter()
                        .zip(to)
                        .all(|(from, to)| self.can_convert(from.data_type(), to.data_type())),
                    _ => false,
                }
            }
            (DataType::Map(..), ..) | (_, DataType::Map(..), _) => from.is_null(),
            (.., Some((from, to))) => can_convert_field(from, to),
            _ => can_cast_types(from, to),
        }
    }
}

/// Each field of `to`, after the field of `from` that has its name.
fn pairs<'a>(
    from: &'a Fields,
    to: &'a Fields,
) -> impl Iterator<Item = (Option<&'a FieldRef>, &'a FieldRef)> {
    let stored = |position, name| arrays::position_of(from, name, position).map(|at| &from[at]);
    to.iter().enumerate().map(move |(position, field)| (stored(position, field.name()), field))
}

/// Whether `fields` lack a name on the way to `path`, rather than hold something else there.
fn is_absent(path: &ColumnPath, mut fields: &Fields) -> bool {
    for name in path.segments() {
        match fields.find(name).map(|(_, field)| field.data_type()) {
            Some(DataType::Struct(children)) => fields = children,
            other => return other.is_none_or(DataType::is_null),
        }
    }
    false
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
    let is_harmless_field = |from: &FieldRef, to: &FieldRef| {
        (to.is_nullable() || !from.is_nullable()) && is_harmless(from.data_type(), to.data_type())
    };
    match (from, to) {
        (DataType::Struct(from), DataType::Struct(to)) => {
            pairs(from, to).any(|(from, _)| from.is_some())
                && pairs(from, to).all(|(from, to)| {
                    from.map_or(to.is_nullable(), |from| is_harmless_field(from, to))
                })
        }
        (DataType::List(from), DataType::List(to))
        | (DataType::LargeList(from), DataType::LargeList(to)) => is_harmless_field(from, to),
        _ => from.is_null() || (always_fits(from, to) && is_widening(from, to)),
    }
}
