//! Names for columns and for the struct fields inside them.

use std::fmt;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::{DataType, FieldRef, Fields, Schema};
use datafusion::common::{Column, Result, ScalarValue, TableReference};
use datafusion::config::ConfigOptions;
use datafusion::functions::core::get_field;
use datafusion::functions::core::getfield::GetFieldFunc;
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::expressions::{self, Literal};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};

/// The relation of a [`Column`] that names a struct field. It tells the field `s.a` from a
/// top-level column with the same spelling.
const STRUCT_FIELD: &str = "fastscan struct field";

/// A top-level column, or a field reached from one through structs.
///
/// A path is a list of names, never a joined string: the column `"a.b"` and the field `b` of
/// the struct `a` are different paths.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ColumnPath(Vec<String>);

impl ColumnPath {
    /// The top-level column `name`.
    pub fn new(name: impl Into<String>) -> Self {
        Self(vec![name.into()])
    }

    /// The field `name` of the struct at this path.
    #[must_use]
    pub fn field(mut self, name: impl Into<String>) -> Self {
        self.0.push(name.into());
        self
    }

    /// The column's name, then the name of each field on the way down.
    pub fn segments(&self) -> &[String] {
        &self.0
    }

    /// The name of the top-level column.
    pub fn root(&self) -> &str {
        &self.0[0]
    }

    /// Whether the path leads into a struct.
    pub fn is_nested(&self) -> bool {
        self.0.len() > 1
    }

    /// Reads `a.b`, `a['b']` or `"a.b".c`. Case is kept. Quotes are doubled to escape them.
    pub fn parse(text: &str) -> Option<Self> {
        let (root, mut rest) = take_name(text)?;
        let mut path = Self::new(root);
        while !rest.is_empty() {
            let name;
            (name, rest) = match rest.strip_prefix('[') {
                Some(inside) => {
                    let (name, after) = take_quoted(inside, '\'')?;
                    (name, after.strip_prefix(']')?)
                }
                None => take_name(rest.strip_prefix('.')?)?,
            };
            path = path.field(name);
        }
        Some(path)
    }

    /// The field at this path, if every step before it is a struct.
    pub fn find<'a>(&self, fields: &'a Fields) -> Option<&'a FieldRef> {
        let mut field = fields.find(self.root())?.1;
        for name in &self.0[1..] {
            let DataType::Struct(children) = field.data_type() else {
                return None;
            };
            field = children.find(name)?.1;
        }
        Some(field)
    }

    /// This path as the column of a `StatisticsRequest`.
    pub fn to_column(&self) -> Arc<Column> {
        Arc::new(match self.is_nested() {
            true => Column::new(Some(TableReference::bare(STRUCT_FIELD)), self.to_string()),
            false => Column::new_unqualified(self.root()),
        })
    }

    /// The path that the column of a `StatisticsRequest` names.
    pub fn from_column(column: &Column) -> Self {
        let nested = column.relation.as_ref().is_some_and(|r| r.table() == STRUCT_FIELD);
        let parsed = nested.then(|| Self::parse(&column.name)).flatten();
        parsed.unwrap_or_else(|| Self::new(&column.name))
    }

    /// The path that `expr` reads, if it is a column or a chain of field accesses on one.
    ///
    /// A lookup in a map looks the same: only a schema tells them apart.
    #[doc(hidden)]
    pub fn from_physical(expr: &dyn PhysicalExpr) -> Option<Self> {
        if let Some(column) = expr.downcast_ref::<expressions::Column>() {
            return Some(Self::new(column.name()));
        }
        let call = ScalarFunctionExpr::try_downcast_func::<GetFieldFunc>(expr)?;
        let (base, keys) = call.args().split_first()?;
        let keys = keys.iter().map(|key| key.downcast_ref::<Literal>().map(Literal::value));
        Self::from_physical(base.as_ref())?.extended(keys)
    }

    /// The expression that reads this path from `schema`.
    #[doc(hidden)]
    pub fn to_physical(&self, schema: &Schema) -> Result<Arc<dyn PhysicalExpr>> {
        // `get_field` reads no option, and the defaults are slow to build.
        static OPTIONS: LazyLock<Arc<ConfigOptions>> = LazyLock::new(Arc::default);
        let column = expressions::col(self.root(), schema)?;
        if !self.is_nested() {
            return Ok(column);
        }
        let names = self.0[1..].iter().map(|name| expressions::lit(name.as_str()));
        let arguments = std::iter::once(column).chain(names).collect();
        Ok(Arc::new(ScalarFunctionExpr::try_new(
            get_field(),
            arguments,
            schema,
            Arc::clone(&OPTIONS),
        )?))
    }

    /// As [`Self::from_physical`], with the column that the path starts at.
    #[doc(hidden)]
    pub fn from_logical(expr: &Expr) -> Option<(&Column, Self)> {
        match expr {
            Expr::Column(column) => Some((column, Self::new(&column.name))),
            Expr::Alias(alias) => Self::from_logical(&alias.expr),
            Expr::ScalarFunction(call) if call.func.inner().is::<GetFieldFunc>() => {
                let (base, keys) = call.args.split_first()?;
                let (column, path) = Self::from_logical(base)?;
                Some((column, path.extended(keys.iter().map(Expr::as_literal))?))
            }
            _ => None,
        }
    }

    fn extended<'a>(self, mut keys: impl Iterator<Item = Option<&'a ScalarValue>>) -> Option<Self> {
        keys.try_fold(self, |path, key| Some(path.field(key?.try_as_str()??)))
    }
}

impl fmt::Display for ColumnPath {
    /// The form that [`ColumnPath::parse`] reads back.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, name) in self.0.iter().enumerate() {
            if position > 0 {
                f.write_str(".")?;
            }
            if name.is_empty() || name.contains(['.', '[', '"']) {
                write!(f, "\"{}\"", name.replace('"', "\"\""))?;
            } else {
                f.write_str(name)?;
            }
        }
        Ok(())
    }
}

fn take_name(text: &str) -> Option<(String, &str)> {
    if text.starts_with('"') {
        return take_quoted(text, '"');
    }
    let (name, rest) = text.split_at(text.find(['.', '[']).unwrap_or(text.len()));
    (!name.is_empty()).then(|| (name.to_owned(), rest))
}

fn take_quoted(text: &str, quote: char) -> Option<(String, &str)> {
    let mut rest = text.strip_prefix(quote)?;
    let mut name = String::new();
    loop {
        let (part, after) = rest.split_once(quote)?;
        name.push_str(part);
        match after.strip_prefix(quote) {
            Some(more) => rest = more,
            None => return Some((name, after)),
        }
        name.push(quote);
    }
}
