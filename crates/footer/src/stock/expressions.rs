//! Expressions that keep DataFusion's opener from drawing wrong conclusions.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::functions::core::get_field;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::expressions::{Column, IsNullExpr, lit};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion_fastscan_common::ColumnPath;
use datafusion_fastscan_common::leaves::item_of;
use datafusion_fastscan_common::upstream::required_fields::{inherit_nulls, struct_field};

type Expr = Arc<dyn PhysicalExpr>;

/// An expression that the opener evaluates but neither simplifies nor prunes by.
#[derive(Debug, Eq)]
pub(super) struct Opaque {
    input: Expr,
    /// Set if the value is not the input's own, but lies at this path in the input's column.
    read: Option<(ColumnPath, FieldRef)>,
}

impl Opaque {
    pub fn hiding(input: Expr) -> Expr {
        Arc::new(Self { input, read: None })
    }

    /// Reads `path` as `field`, NULL wherever a struct around it is.
    ///
    /// The opener chooses leaves, and accepts a row filter, only for a `get_field` of a flat type.
    /// It is shown one as this expression's child, which is never evaluated. It accepts a filter on
    /// a list only if that has an `IS NULL` left after simplifying, so a list is shown under one.
    pub fn reading(path: ColumnPath, field: &FieldRef, file: &Schema) -> Result<Expr> {
        let mut input: Expr = Arc::new(Column::new_with_schema(path.root(), file)?);
        if path.is_nested() {
            let names = path.segments()[1..].iter().map(|name| lit(name.as_str()));
            let arguments = std::iter::once(input).chain(names).collect();
            let flat = Arc::new(Field::new(field.name(), DataType::Boolean, true));
            let call =
                ScalarFunctionExpr::new("get_field", get_field(), arguments, flat, Arc::default());
            input = Arc::new(call);
        } else if item_of(field.data_type()).is_some() {
            input = Arc::new(IsNullExpr::new(input));
        }
        let field = Arc::new(field.as_ref().clone().with_nullable(true));
        Ok(Arc::new(Self { input, read: Some((path, field)) }))
    }

    fn read_path(&self, path: &ColumnPath, batch: &RecordBatch) -> Result<ArrayRef> {
        let root = self.input.children().first().copied().unwrap_or(&self.input);
        let mut array = root.evaluate(batch)?.into_array(batch.num_rows())?;
        for name in &path.segments()[1..] {
            let missing = || internal_datafusion_err!("{path} was not decoded");
            let parent = array.as_struct_opt().ok_or_else(missing)?;
            array = struct_field(parent, parent.fields().find(name).ok_or_else(missing)?.0)?;
        }
        Ok(inherit_nulls(array)?)
    }
}

impl PartialEq for Opaque {
    fn eq(&self, other: &Self) -> bool {
        (&self.input, &self.read) == (&other.input, &other.read)
    }
}

impl Hash for Opaque {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.input, &self.read).hash(state);
    }
}

impl fmt::Display for Opaque {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.input, f)
    }
}

impl PhysicalExpr for Opaque {
    fn return_field(&self, schema: &Schema) -> Result<FieldRef> {
        match &self.read {
            Some((_, field)) => Ok(Arc::clone(field)),
            None => self.input.return_field(schema),
        }
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        match &self.read {
            Some((path, _)) => self.read_path(path, batch).map(ColumnarValue::Array),
            None => self.input.evaluate(batch),
        }
    }

    fn children(&self) -> Vec<&Expr> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Expr>) -> Result<Expr> {
        Ok(Arc::new(Self { input: children.remove(0), read: self.read.clone() }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.input.fmt_sql(f)
    }
}
