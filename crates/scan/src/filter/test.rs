//! Splits a condition into tests of single slots, which can run on dictionary codes.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{
    Array, ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, new_null_array,
};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::prep_null_mask_filter;
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef};
use datafusion::common::cast::as_boolean_array;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DataFusionError, Result, ScalarValue};
use datafusion::logical_expr::{ColumnarValue, Operator};
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Column, LikeExpr, Literal};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion_fastscan_parquet::decode::Predicate;

type Expr = Arc<dyn PhysicalExpr>;

/// Past this many parts, or this many levels, a condition is evaluated whole.
const MAX_PARTS: usize = 16;
const MAX_DEPTH: usize = 6;
/// A shorter substring is found too often for a search to pay.
const MIN_SUBSTRING: usize = 3;
/// A shorter value lies within its view, where it is compared at once.
const MIN_SEARCHED_VALUE: usize = 13;

/// What a test needs to know about a slot.
#[derive(Debug, Clone)]
pub(crate) struct SlotInfo {
    pub field: FieldRef,
    /// Whether our decoder reads it, rather than the parquet crate.
    pub has_decoder: bool,
}

/// A way to find the rows for which a condition is true.
#[derive(Debug)]
pub(crate) enum Test {
    /// It reads no slot, and is the same for every row.
    Constant(Condition),
    /// It reads one slot, and gives equal values the same answer.
    Leaf(Condition),
    /// It is evaluated on the decoded slots of each row.
    Rows(Condition),
    All(Vec<Test>),
    Any(Vec<Test>),
}

impl Test {
    pub fn compile(expr: &Expr, slots: &[SlotInfo]) -> Result<Self> {
        let has_decoders = slots_of(expr).iter().all(|slot| slots[*slot].has_decoder);
        match has_decoders && !is_volatile(expr) {
            true => Self::split(expr, slots, 0),
            false => Self::on_rows(expr, slots),
        }
    }

    pub fn on_rows(expr: &Expr, slots: &[SlotInfo]) -> Result<Self> {
        Condition::new(expr, slots).map(Self::Rows)
    }

    fn split(expr: &Expr, slots: &[SlotInfo], depth: usize) -> Result<Self> {
        match slots_of(expr).len() {
            0 => return Condition::new(expr, slots).map(Self::Constant),
            1 => return Condition::new(expr, slots).map(Self::Leaf),
            _ => {}
        }
        let op = expr.downcast_ref::<BinaryExpr>().map(|binary| *binary.op());
        let Some(op @ (Operator::And | Operator::Or)) = op else {
            return Self::on_rows(expr, slots);
        };
        let parts = operands_by_slot(expr, op);
        if parts.len() > MAX_PARTS || depth == MAX_DEPTH {
            return Self::on_rows(expr, slots);
        }
        let parts = parts.iter().map(|part| Self::split(part, slots, depth + 1));
        Ok((if op == Operator::And { Self::All } else { Self::Any })(parts.collect::<Result<_>>()?))
    }
}

/// The operands of a chain of `op`, with those that read the same one slot joined again.
fn operands_by_slot(expr: &Expr, op: Operator) -> Vec<Expr> {
    let (mut pending, mut parts) = (vec![expr], Vec::<(Vec<usize>, Expr)>::new());
    while let Some(next) = pending.pop().filter(|_| parts.len() <= MAX_PARTS) {
        if let Some(binary) = next.downcast_ref::<BinaryExpr>().filter(|it| *it.op() == op) {
            pending.extend([binary.right(), binary.left()]);
            continue;
        }
        let slots = slots_of(next);
        match parts.iter_mut().find(|(known, _)| slots.len() == 1 && *known == slots) {
            Some((_, joined)) => {
                *joined = Arc::new(BinaryExpr::new(Arc::clone(joined), op, Arc::clone(next)))
            }
            None => parts.push((slots, Arc::clone(next))),
        }
    }
    parts.into_iter().map(|(_, part)| part).collect()
}

/// An expression over a batch of only the slots that it reads.
#[derive(Debug)]
pub(crate) struct Condition {
    /// A number that no other condition has.
    pub id: u64,
    pub slots: Vec<usize>,
    expr: Expr,
    schema: SchemaRef,
    substring: Option<Vec<u8>>,
    passes_null: OnceLock<Option<bool>>,
}

impl Condition {
    pub fn new(expr: &Expr, all: &[SlotInfo]) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let slots = slots_of(expr);
        let renumbered = Arc::clone(expr).transform_up(|node| {
            let Some(column) = node.downcast_ref::<Column>() else {
                return Ok(Transformed::no(node));
            };
            let position = slots.partition_point(|slot| *slot < column.index());
            Ok(Transformed::yes(Arc::new(Column::new(column.name(), position)) as _))
        })?;
        // A leaf's verdict for NULL is asked for whether or not it has any.
        let nullable = |slot: &usize| all[*slot].field.as_ref().clone().with_nullable(true);
        Ok(Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            schema: Arc::new(Schema::new(slots.iter().map(nullable).collect::<Fields>())),
            substring: split_conjunction(expr).into_iter().find_map(required_substring),
            passes_null: OnceLock::new(),
            expr: renumbered.data,
            slots,
        })
    }

    /// Which of `rows` rows pass, given their slots.
    pub fn evaluate(&self, slots: Vec<ArrayRef>, rows: usize) -> Result<BooleanBuffer> {
        Ok(evaluate_mask(self.value(slots, rows)?, rows)?.into_parts().0)
    }

    /// The expression's value in `rows` rows, given their slots.
    pub fn value(&self, slots: Vec<ArrayRef>, rows: usize) -> Result<ColumnarValue> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        self.expr.evaluate(&RecordBatch::try_new_with_options(
            Arc::clone(&self.schema),
            slots,
            &options,
        )?)
    }
}

impl Predicate for Condition {
    type Error = DataFusionError;

    fn test(&self, values: ArrayRef) -> Result<BooleanBuffer> {
        let rows = values.len();
        self.evaluate(vec![values], rows)
    }

    fn passes_null(&self, data_type: &DataType) -> Option<bool> {
        let test = || Some(self.test(new_null_array(data_type, 1)).ok()?.value(0));
        *self.passes_null.get_or_init(test)
    }

    fn required_substring(&self) -> Option<&[u8]> {
        self.substring.as_deref()
    }
}

/// The longest literal text in the pattern of `column LIKE '%…'`, or the text of `column = '…'`.
fn required_substring(expr: &Expr) -> Option<Vec<u8>> {
    if let Some(equal) = expr
        .downcast_ref::<BinaryExpr>()
        .filter(|it| *it.op() == Operator::Eq && it.left().is::<Column>())
    {
        let text = equal.right().downcast_ref::<Literal>()?.value().try_as_str()??;
        return (text.len() >= MIN_SEARCHED_VALUE).then(|| text.as_bytes().to_vec());
    }
    let like = expr
        .downcast_ref::<LikeExpr>()
        .filter(|like| !like.negated() && !like.case_insensitive())?;
    let cast = like.expr().downcast_ref::<CastExpr>();
    let pattern = like.pattern().downcast_ref::<Literal>()?.value().try_as_str()??;
    // Only strings have pages to search, and a cast of a string to a string keeps its bytes.
    if !cast.map_or(like.expr(), CastExpr::expr).is::<Column>()
        || !pattern.starts_with('%')
        || pattern.contains('\\')
    {
        return None;
    }
    let longest = pattern.split(['%', '_']).max_by_key(|text| text.len())?;
    (longest.len() >= MIN_SUBSTRING).then(|| longest.as_bytes().to_vec())
}

/// The slots that `expr` reads, ascending.
pub(crate) fn slots_of(expr: &Expr) -> Vec<usize> {
    let mut slots: Vec<_> = collect_columns(expr).iter().map(Column::index).collect();
    slots.sort_unstable();
    slots.dedup();
    slots
}

pub(crate) fn is_true(expr: &Expr) -> bool {
    expr.downcast_ref::<Literal>()
        .is_some_and(|literal| *literal.value() == ScalarValue::from(true))
}

/// A condition's result as a mask in which NULL is false.
pub fn evaluate_mask(value: ColumnarValue, rows: usize) -> Result<BooleanArray> {
    let value =
        if value.data_type().is_null() { value.cast_to(&DataType::Boolean, None)? } else { value };
    let array = value.into_array_of_size(rows)?;
    let mask = as_boolean_array(&array)?;
    Ok(if mask.null_count() > 0 { prep_null_mask_filter(mask) } else { mask.clone() })
}

#[cfg(test)]
mod tests {
    use datafusion::physical_expr::expressions::lit;

    use super::*;

    #[test]
    fn only_text_that_every_match_holds_is_searched_for() {
        let substring = |pattern: &str, negated, any_case| {
            let like =
                LikeExpr::new(negated, any_case, Arc::new(Column::new("c", 0)), lit(pattern));
            required_substring(&(Arc::new(like) as Expr))
                .map(|text| String::from_utf8(text).unwrap())
        };
        assert_eq!(substring("%ab_time out%x", false, false).as_deref(), Some("time out"));
        assert_eq!(substring("%100\\%%", false, false), None);
        assert_eq!(
            [substring("%error%", true, false), substring("%error%", false, true)],
            [None, None]
        );
    }
}
