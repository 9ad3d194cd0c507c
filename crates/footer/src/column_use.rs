//! How a filter uses each column, which decides what DataFusion's opener may prune it by.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, InListExpr, Literal};

/// The most demanding way in which a filter uses a column.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum ColumnUse {
    /// Equality with values other than NaN and zero. Neither NULL nor NaN can pass.
    Equality,
    /// Comparison with a value. NULL cannot pass.
    Comparison,
    /// Anything else.
    Other,
}

/// How `predicate` uses each top-level column.
pub(crate) fn column_uses(predicate: &Arc<dyn PhysicalExpr>) -> HashMap<String, ColumnUse> {
    let mut uses = HashMap::new();
    let mut pending = vec![(predicate, true)];
    while let Some((expr, plain)) = pending.pop() {
        let binary = expr.downcast_ref::<BinaryExpr>();
        let found = match expr.downcast_ref::<Column>() {
            Some(column) => Some((column, ColumnUse::Other)),
            None => simple_test(expr.as_ref()).filter(|_| plain),
        };
        if let Some((column, found)) = found {
            let known = uses.entry(column.name().to_owned()).or_insert(found);
            *known = found.max(*known);
        } else {
            let connective = binary.is_some_and(|b| matches!(b.op(), Operator::And | Operator::Or));
            pending.extend(expr.children().into_iter().map(|child| (child, plain && connective)));
        }
    }
    uses
}

fn simple_test(expr: &dyn PhysicalExpr) -> Option<(&Column, ColumnUse)> {
    let (column, op, values) = match expr.downcast_ref::<InListExpr>() {
        Some(list) if list.negated() => (list.expr(), Operator::NotEq, list.list()),
        Some(list) => (list.expr(), Operator::Eq, list.list()),
        None => {
            let binary = expr.downcast_ref::<BinaryExpr>()?;
            (binary.left(), *binary.op(), std::slice::from_ref(binary.right()))
        }
    };
    let values = values.iter().map(|value| value.downcast_ref::<Literal>().map(Literal::value));
    let ordinary = values.collect::<Option<Vec<_>>>()?.into_iter().all(|value| match value {
        ScalarValue::Float32(Some(value)) => !value.is_nan() && *value != 0.0,
        ScalarValue::Float64(Some(value)) => !value.is_nan() && *value != 0.0,
        other => !other.data_type().is_floating(),
    });
    let found = match op {
        Operator::Eq if ordinary => ColumnUse::Equality,
        Operator::Eq
        | Operator::NotEq
        | Operator::Lt
        | Operator::LtEq
        | Operator::Gt
        | Operator::GtEq => ColumnUse::Comparison,
        _ => return None,
    };
    Some((column.downcast_ref()?, found))
}
