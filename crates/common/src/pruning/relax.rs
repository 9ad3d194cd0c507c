//! Rewrites a predicate into a weaker one over probes.
//!
//! Every row that passes the predicate passes the result. `None` stands for "any row may pass".

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::sort;
use datafusion::arrow::datatypes::{DataType, Fields, Schema};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, Column, DynamicFilterPhysicalExpr, InListExpr, IsNotNullExpr, IsNullExpr,
    LikeExpr, Literal, NotExpr, lit,
};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_common::physical_expr::is_volatile;

use super::operand::{Step, ordered_operand};
use super::probe::Probe;
use crate::path::ColumnPath;

type Expr = Arc<dyn PhysicalExpr>;

/// Alternations of `AND`, `OR` and `NOT` beyond this depth are not looked into.
const MAX_DEPTH: usize = 64;
/// The longest list that is spelt out as comparisons when it cannot be looked up.
const MAX_SPELT_OUT: usize = 20;

/// A relaxed expression.
struct Relaxed {
    expr: Expr,
    /// For a comparison on a float column: the column, and whether -NaN and +NaN pass it.
    nan: Option<(usize, [bool; 2])>,
}

impl From<Expr> for Relaxed {
    fn from(expr: Expr) -> Self {
        Self { expr, nan: None }
    }
}

/// A column of the pruner under steps that keep order.
struct Operand {
    column: usize,
    /// The types that its values pass through, its own first.
    types: Vec<DataType>,
    steps: Vec<Step>,
}

pub(super) struct Relaxer<'a> {
    fields: &'a Fields,
    pub columns: Vec<(ColumnPath, DataType)>,
    pub probes: Vec<(usize, Probe)>,
}

impl<'a> Relaxer<'a> {
    pub fn new(fields: &'a Fields) -> Self {
        Self { fields, columns: Vec::new(), probes: Vec::new() }
    }

    pub fn relax(&mut self, predicate: &Expr) -> Option<Expr> {
        let relaxed = self.visit(predicate, true, 0)?;
        self.all(vec![relaxed])
    }

    /// Relaxes "`expr` evaluates to `wanted`". A NULL result is neither true nor false.
    fn visit(&mut self, expr: &Expr, wanted: bool, depth: usize) -> Option<Relaxed> {
        if depth > MAX_DEPTH {
            None
        } else if let Some(dynamic) = expr.downcast_ref::<DynamicFilterPhysicalExpr>() {
            self.visit(&dynamic.current().ok()?, wanted, depth + 1)
        } else if let Some(not) = expr.downcast_ref::<NotExpr>() {
            self.visit(not.arg(), !wanted, depth + 1)
        } else if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
            self.binary(expr, binary, wanted, depth)
        } else if let Some(test) = expr.downcast_ref::<IsNullExpr>() {
            self.null_test(test.arg(), wanted)
        } else if let Some(test) = expr.downcast_ref::<IsNotNullExpr>() {
            self.null_test(test.arg(), !wanted)
        } else if let Some(list) = expr.downcast_ref::<InListExpr>() {
            // A partition column is a constant by the time that a file's row groups are pruned.
            match constant(list.expr()).and_then(|_| constant(expr)) {
                Some(value) => Some(decided(&value, wanted)),
                None => self.in_list(list, wanted != list.negated()),
            }
        } else if let Some(like) = expr.downcast_ref::<LikeExpr>() {
            self.like(like, wanted != like.negated())
        } else if let Some(case) = expr.downcast_ref::<CaseExpr>() {
            // Partitioned hash joins publish one branch for each partition.
            let results =
                case.when_then_expr().iter().map(|(_, then)| then).chain(case.else_expr());
            let parts = results.map(|result| self.visit(result, wanted, depth + 1)).collect();
            self.any(parts)
        } else if let Some(value) = constant(expr) {
            Some(decided(&value, wanted))
        } else {
            let operand = self.operand(expr)?;
            self.compare(&operand, Operator::Eq, ScalarValue::Boolean(Some(wanted)))
        }
    }

    fn binary(
        &mut self,
        expr: &Expr,
        binary: &BinaryExpr,
        wanted: bool,
        depth: usize,
    ) -> Option<Relaxed> {
        let op = *binary.op();
        if matches!(op, Operator::And | Operator::Or) {
            let parts = chain(expr, op).map(|part| self.visit(part, wanted, depth + 1));
            let parts: Vec<_> = parts.collect();
            return match (op == Operator::And) == wanted {
                true => self.all(parts.into_iter().flatten().collect()).map(Into::into),
                false => self.any(parts),
            };
        }
        if let Some(value) = constant(expr) {
            return Some(decided(&value, wanted));
        }
        let op = if wanted { op } else { op.negate()? };
        let (operand, op, value) = match constant(binary.right()) {
            Some(value) => (binary.left(), op, value),
            None => (binary.right(), op.swap()?, constant(binary.left())?),
        };
        let operand = self.operand(operand)?;
        if op == Operator::Eq
            && let Some(found) = self.look_up(&operand, std::slice::from_ref(&value))
        {
            return Some(found);
        }
        self.compare(&operand, op, value)
    }

    fn null_test(&mut self, tested: &Expr, is_null: bool) -> Option<Relaxed> {
        let column = self.operand(tested)?.column;
        let bounds = self.probe(column, Probe::Bounds(Vec::new()));
        let test: Expr = match is_null {
            true => Arc::new(IsNullExpr::new(bounds)),
            false => Arc::new(IsNotNullExpr::new(bounds)),
        };
        Some(test.into())
    }

    fn in_list(&mut self, list: &InListExpr, listed: bool) -> Option<Relaxed> {
        let values: Vec<_> = list.list().iter().map(constant).collect::<Option<_>>()?;
        let operand = self.operand(list.expr())?;
        if listed && let Some(found) = self.look_up(&operand, &values) {
            return Some(found);
        }
        // A list of floats may match by bits, where `=` and `<>` treat the zeros as equal.
        if values.len() > MAX_SPELT_OUT || operand.types.iter().any(DataType::is_floating) {
            return None;
        }
        let op = if listed { Operator::Eq } else { Operator::NotEq };
        let parts: Vec<_> = values.into_iter().map(|v| self.compare(&operand, op, v)).collect();
        match listed {
            true => self.any(parts),
            false => self.all(parts.into_iter().flatten().collect()).map(Into::into),
        }
    }

    fn like(&mut self, like: &LikeExpr, matches: bool) -> Option<Relaxed> {
        let pattern = constant(like.pattern())?;
        let operand = self.operand(like.expr())?;
        if like.case_insensitive() || !operand.types.iter().all(DataType::is_string) {
            return None;
        }
        let pattern = lit(pattern.cast_to(&operand.types[0]).ok()?);
        let bounds = self.probe(operand.column, Probe::Bounds(Vec::new()));
        Some((Arc::new(LikeExpr::new(!matches, false, bounds, pattern)) as Expr).into())
    }

    fn compare(&mut self, operand: &Operand, op: Operator, value: ScalarValue) -> Option<Relaxed> {
        // Whether a value below, and one above, the constant passes.
        let outside = match op {
            Operator::Eq | Operator::IsNotDistinctFrom => [false, false],
            Operator::NotEq | Operator::IsDistinctFrom => [true, true],
            Operator::Lt | Operator::LtEq => [true, false],
            Operator::Gt | Operator::GtEq => [false, true],
            _ => return None,
        };
        if operand.types.last() != Some(&value.data_type()) {
            return None;
        }
        let passes = if is_nan(&value) { [true, true] } else { outside };
        let left = self.probe(operand.column, Probe::Bounds(operand.steps.clone()));
        Some(Relaxed {
            expr: Arc::new(BinaryExpr::new(left, op, lit(value))),
            nan: operand.types[0].is_floating().then_some((operand.column, passes)),
        })
    }

    /// Equality with any of `values`, as one probe that bounds and bloom filters both answer.
    fn look_up(&mut self, operand: &Operand, values: &[ScalarValue]) -> Option<Relaxed> {
        let types = &operand.types;
        let all_are = |test: fn(&DataType) -> bool| types.iter().all(test);
        let lossless =
            types.len() == 1 || all_are(DataType::is_integer) || all_are(DataType::is_string);
        let comparable = |v: &ScalarValue| v.is_null() || types.last() == Some(&v.data_type());
        if !lossless || !values.iter().all(comparable) || values.iter().any(is_nan) {
            return None;
        }
        // An integer that does not fit the column's own type equals none of its values.
        let own = values.iter().filter(|v| !v.is_null()).filter_map(|v| match types.len() {
            1 => Some(v.clone()),
            _ => v.cast_to(&types[0]).ok(),
        });
        let mut own: Vec<_> = own.collect();
        // The zeros are equal but sort apart, and a bound cast from an integer is only one of them.
        if types[0].is_floating() {
            let zero = ScalarValue::new_zero(&types[0]).ok()?;
            let zeros = [zero.arithmetic_negate().ok()?, zero];
            if zeros.iter().any(|zero| own.contains(zero)) {
                own.extend(zeros);
            }
        }
        if own.is_empty() {
            return Some(lit(false).into());
        }
        let sorted = sort(&ScalarValue::iter_to_array(own).ok()?, None).ok()?;
        Some(self.probe(operand.column, Probe::MayContain(sorted)).into())
    }

    /// The conjunction of `parts`.
    ///
    /// Bounds leave NaN out, so a comparison that NaN passes also keeps containers that may
    /// hold one, unless a sibling rejects it: `x > 1 AND x < 2` prunes on bounds alone.
    fn all(&mut self, parts: Vec<Relaxed>) -> Option<Expr> {
        let floats: Vec<_> = parts.iter().filter_map(|part| part.nan).collect();
        let nan_passes = |column: usize| {
            let siblings = floats.iter().filter(|(of, _)| *of == column);
            (0..2).any(|sign| siblings.clone().all(|(_, passes)| passes[sign]))
        };
        let parts = parts.into_iter().map(|part| match part.nan {
            Some((column, _)) if nan_passes(column) => {
                let may_hold_nan = self.probe(column, Probe::MayHoldNan);
                Arc::new(BinaryExpr::new(part.expr, Operator::Or, may_hold_nan))
            }
            _ => part.expr,
        });
        balanced(&parts.collect::<Vec<_>>(), Operator::And)
    }

    fn any(&mut self, parts: Vec<Option<Relaxed>>) -> Option<Relaxed> {
        let parts = parts.into_iter().map(|part| self.all(vec![part?]));
        balanced(&parts.collect::<Option<Vec<_>>>()?, Operator::Or).map(Into::into)
    }

    fn operand(&mut self, expr: &Expr) -> Option<Operand> {
        let found = ordered_operand(expr, self.fields)?;
        let (path, steps) = (found.path, found.steps);
        let types: Vec<_> = std::iter::once(found.data_type)
            .chain(steps.iter().map(|step| step.to.clone()))
            .collect();
        let known = self.columns.iter().position(|(known, _)| *known == path);
        let column = known.unwrap_or_else(|| {
            self.columns.push((path, types[0].clone()));
            self.columns.len() - 1
        });
        Some(Operand { column, types, steps })
    }

    fn probe(&mut self, column: usize, probe: Probe) -> Expr {
        let known = self.probes.iter().position(|(of, known)| {
            let shared = match (known, &probe) {
                (Probe::Bounds(known), Probe::Bounds(casts)) => known == casts,
                (Probe::MayHoldNan, Probe::MayHoldNan) => true,
                _ => false,
            };
            shared && *of == column
        });
        let id = known.unwrap_or_else(|| {
            self.probes.push((column, probe));
            self.probes.len() - 1
        });
        Arc::new(Column::new(&id.to_string(), id))
    }
}

fn decided(value: &ScalarValue, wanted: bool) -> Relaxed {
    lit(*value == ScalarValue::Boolean(Some(wanted))).into()
}

/// The operands of a chain of `op`, found without recursion: generated SQL chains thousands.
fn chain(expr: &Expr, op: Operator) -> impl Iterator<Item = &Expr> {
    let mut pending = vec![expr];
    std::iter::from_fn(move || {
        loop {
            let next = pending.pop()?;
            match next.downcast_ref::<BinaryExpr>() {
                Some(binary) if *binary.op() == op => {
                    pending.extend([binary.right(), binary.left()])
                }
                _ => return Some(next),
            }
        }
    })
}

fn balanced(parts: &[Expr], op: Operator) -> Option<Expr> {
    if parts.len() <= 1 {
        return parts.first().cloned();
    }
    let (left, right) = parts.split_at(parts.len() / 2);
    Some(Arc::new(BinaryExpr::new(balanced(left, op)?, op, balanced(right, op)?)))
}

/// The value of an expression that is the same for all rows, such as a scalar subquery.
fn constant(expr: &Expr) -> Option<ScalarValue> {
    let mut value = match expr.downcast_ref::<Literal>() {
        Some(literal) => literal.value().clone(),
        None if collect_columns(expr).is_empty() && !is_volatile(expr) => {
            let one_row = RecordBatchOptions::new().with_row_count(Some(1));
            let batch =
                RecordBatch::try_new_with_options(Arc::new(Schema::empty()), vec![], &one_row);
            match expr.evaluate(&batch.ok()?).ok()? {
                ColumnarValue::Scalar(value) => value,
                ColumnarValue::Array(array) => ScalarValue::try_from_array(&array, 0).ok()?,
            }
        }
        None => return None,
    };
    while let ScalarValue::Dictionary(_, inner) = value {
        value = *inner;
    }
    Some(value)
}

fn is_nan(value: &ScalarValue) -> bool {
    match value {
        ScalarValue::Float16(Some(value)) => value.is_nan(),
        ScalarValue::Float32(Some(value)) => value.is_nan(),
        ScalarValue::Float64(Some(value)) => value.is_nan(),
        _ => false,
    }
}
