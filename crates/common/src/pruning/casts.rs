//! Which casts let bounds through.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Fields};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::CastExpr;

use crate::ColumnPath;

/// The type of a column's values, which for a dictionary is not the column's type.
pub fn value_type(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => value_type(values),
        _ => data_type,
    }
}

/// Whether `a <= b` implies `cast(a) <= cast(b)`, so that cast bounds are still bounds.
pub fn keeps_order(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    let exact_number = |t: &DataType| t.is_integer() || t.is_decimal();
    let bytes = |t: &DataType| t.is_string() || matches!(t, Binary | LargeBinary | BinaryView);
    match (value_type(from), value_type(to)) {
        (from, to) if from == to => !from.is_nested(),
        (Float32, Float64) => true,
        (from, to) if exact_number(from) => exact_number(to) || matches!(to, Float32 | Float64),
        (from, to) if bytes(from) => bytes(to),
        // Local time runs backwards when daylight saving ends.
        (Timestamp(_, from), Timestamp(_, to)) => from.is_some() || to.is_none(),
        (Date32 | Date64 | Timestamp(_, None), Date32) | (Date32, Date64 | Timestamp(_, None)) => {
            true
        }
        _ => false,
    }
}

/// Whether a cast only changes how values are held, so that they compare as they did before.
///
/// DataFusion moves other casts from a column to the constant beside it too, which is wrong:
/// `CAST(1.5 AS INT) = 1` holds, and `1.5 = 1.0` does not.
pub fn is_widening(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    let (from, to) = (value_type(from), value_type(to));
    let both = |test: fn(&DataType) -> bool| test(from) && test(to);
    match (from, to) {
        (Float32, Float64) => true,
        (Decimal128(_, from), Decimal128(_, to)) => from == to,
        _ => {
            from == to
                || both(DataType::is_integer)
                || both(|t| t.is_string() || matches!(t, Binary | LargeBinary | BinaryView))
        }
    }
}

/// If `expr` is a column or struct leaf under casts that keep order and keep NULLs apart from
/// values: its path, and the value types that it passes through, its own first.
pub fn ordered_operand(
    expr: &Arc<dyn PhysicalExpr>,
    fields: &Fields,
) -> Option<(ColumnPath, Vec<DataType>)> {
    let Some(cast) = expr.downcast_ref::<CastExpr>() else {
        let path = ColumnPath::from_physical(expr.as_ref())?;
        let data_type = value_type(path.find(fields)?.data_type()).clone();
        return (!data_type.is_nested()).then(|| (path, vec![data_type]));
    };
    let (path, mut types) = ordered_operand(cast.expr(), fields)?;
    let (from, to) = (types.last()?, value_type(cast.cast_type()));
    if cast.cast_options().safe || !keeps_order(from, to) {
        return None;
    }
    if from != to {
        types.push(to.clone());
    }
    Some((path, types))
}
