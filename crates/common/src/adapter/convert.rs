//! The expression that gives a file's values their table's type.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::common::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;

use super::arrays::Conversion;
use crate::path::ColumnPath;

/// A cast that names its column when it fails, and that can refuse to round. DataFusion does not
/// know it, and so never moves it to the other side of a comparison.
#[derive(Debug, Clone, Eq)]
pub(crate) struct Convert {
    input: Arc<dyn PhysicalExpr>,
    pub(super) target: FieldRef,
    pub(super) column: ColumnPath,
    may_round: bool,
}

impl Convert {
    pub fn new(
        input: Arc<dyn PhysicalExpr>,
        target: FieldRef,
        column: ColumnPath,
        may_round: bool,
    ) -> Self {
        Self { input, target, column, may_round }
    }

    pub fn input(&self) -> &Arc<dyn PhysicalExpr> {
        &self.input
    }

    pub fn target_type(&self) -> &DataType {
        self.target.data_type()
    }

    pub fn may_round(&self) -> bool {
        self.may_round
    }
}

impl PartialEq for Convert {
    fn eq(&self, other: &Self) -> bool {
        (&self.input, &self.target, self.may_round)
            == (&other.input, &other.target, other.may_round)
    }
}

impl Hash for Convert {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.input, &self.target, self.may_round).hash(state);
    }
}

impl fmt::Display for Convert {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CONVERT({} AS {})", self.input, self.target_type())
    }
}

impl PhysicalExpr for Convert {
    fn return_field(&self, schema: &Schema) -> Result<FieldRef> {
        let nullable = self.target.is_nullable() || self.input.nullable(schema)?;
        Ok(Arc::new(self.target.as_ref().clone().with_nullable(nullable)))
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let stored = self.input.evaluate(batch)?.into_array(batch.num_rows())?;
        let conversion = Conversion { column: self.column.clone(), may_round: self.may_round };
        conversion.apply(&stored, self.target_type()).map(ColumnarValue::Array)
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        vec![&self.input]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn PhysicalExpr>>,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        Ok(Arc::new(Self { input: children.remove(0), ..self.as_ref().clone() }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
