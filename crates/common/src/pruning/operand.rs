//! Finds the column under the casts and functions that let its bounds through.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Fields};
use datafusion::functions::datetime::date_trunc::DateTruncFunc;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::expressions::{CastExpr, Column, Literal};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};

use crate::adapter::Convert;
use crate::casts::{has_steady_clock, is_lossless, keeps_order, value_type};
use crate::path::ColumnPath;

type Expr = Arc<dyn PhysicalExpr>;

/// A cast or a call that keeps order, and keeps NULLs apart from values.
#[derive(Debug, Clone, PartialEq)]
pub struct Step {
    /// The type of its results.
    pub to: DataType,
    /// The call, on the first column of a batch, if it is not a cast.
    pub(super) call: Option<Arc<dyn PhysicalExpr>>,
}

impl Step {
    /// `None` if a bound overflows, which proves nothing.
    pub(super) fn apply(&self, bounds: ArrayRef) -> Option<ArrayRef> {
        let rows = bounds.len();
        let result = match &self.call {
            Some(call) => call.evaluate(&RecordBatch::try_from_iter([("bound", bounds)]).ok()?),
            None => ColumnarValue::Array(bounds).cast_to(&self.to, None),
        };
        result.ok()?.into_array(rows).ok()
    }
}

/// A column or struct leaf, and the steps that lead from it to an expression.
#[derive(Debug)]
pub struct OrderedOperand {
    /// The column or leaf.
    pub path: ColumnPath,
    /// The type of its values.
    pub data_type: DataType,
    /// The steps, from the innermost.
    pub steps: Vec<Step>,
}

impl OrderedOperand {
    /// The type of the expression's values.
    pub fn result_type(&self) -> &DataType {
        self.steps.last().map_or(&self.data_type, |step| &step.to)
    }

    /// The column's type and then each type that it is cast to, if every step is a cast.
    pub fn cast_types(self) -> Option<Vec<DataType>> {
        let casts = self.steps.into_iter().map(|step| step.call.is_none().then_some(step.to));
        std::iter::once(Some(self.data_type)).chain(casts).collect()
    }
}

/// The column from whose bounds those of `expr` follow, if there is one.
pub fn ordered_operand(expr: &Expr, fields: &Fields) -> Option<OrderedOperand> {
    let (input, to, may_round) = if let Some(cast) = expr.downcast_ref::<CastExpr>() {
        if cast.cast_options().safe {
            return None;
        }
        (cast.expr(), cast.cast_type(), true)
    } else if let Some(convert) = expr.downcast_ref::<Convert>() {
        (convert.input(), convert.target_type(), convert.may_round())
    } else if let Some(call) = ScalarFunctionExpr::try_downcast_func::<DateTruncFunc>(expr.as_ref())
    {
        return truncated(expr, call, fields);
    } else {
        let path = ColumnPath::from_physical(expr.as_ref())?;
        let data_type = value_type(path.find(fields)?.data_type()).clone();
        return (!data_type.is_nested()).then(|| OrderedOperand {
            path,
            data_type,
            steps: Vec::new(),
        });
    };
    let mut operand = ordered_operand(input, fields)?;
    let (from, to) = (operand.result_type(), value_type(to));
    // Rounded bounds would hide the very values that the conversion must refuse.
    if !keeps_order(from, to) || !(may_round || is_lossless(from, to)) {
        return None;
    }
    if from != to {
        operand.steps.push(Step { to: to.clone(), call: None });
    }
    Some(operand)
}

fn truncated(expr: &Expr, call: &ScalarFunctionExpr, fields: &Fields) -> Option<OrderedOperand> {
    let [unit, input] = call.args() else { return None };
    let mut operand = ordered_operand(input, fields)?;
    if !unit.is::<Literal>() || !has_steady_clock(operand.result_type()) {
        return None;
    }
    let arguments = vec![Arc::clone(unit), Arc::new(Column::new("bound", 0))];
    let on_bounds = Arc::clone(expr).with_new_children(arguments).ok()?;
    operand.steps.push(Step { to: call.return_type().clone(), call: Some(on_bounds) });
    Some(operand)
}
