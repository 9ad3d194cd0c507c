//! Finds the column under the casts that let its bounds through.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Fields};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::CastExpr;

use crate::adapter::Convert;
use crate::casts::{is_lossless, keeps_order, value_type};
use crate::path::ColumnPath;

/// If `expr` is a column or struct leaf under casts that keep order and keep NULLs apart from
/// values: its path, and the value types that it passes through, its own first.
pub fn ordered_operand(
    expr: &Arc<dyn PhysicalExpr>,
    fields: &Fields,
) -> Option<(ColumnPath, Vec<DataType>)> {
    let (input, to, may_round) = if let Some(cast) = expr.downcast_ref::<CastExpr>() {
        if cast.cast_options().safe {
            return None;
        }
        (cast.expr(), cast.cast_type(), true)
    } else if let Some(convert) = expr.downcast_ref::<Convert>() {
        (convert.input(), convert.target_type(), convert.may_round())
    } else {
        let path = ColumnPath::from_physical(expr.as_ref())?;
        let data_type = value_type(path.find(fields)?.data_type()).clone();
        return (!data_type.is_nested()).then(|| (path, vec![data_type]));
    };
    let (path, mut types) = ordered_operand(input, fields)?;
    let (from, to) = (types.last()?, value_type(to));
    // Rounded bounds would hide the very values that the conversion must refuse.
    if !keeps_order(from, to) || !(may_round || is_lossless(from, to)) {
        return None;
    }
    if from != to {
        types.push(to.clone());
    }
    Some((path, types))
}
