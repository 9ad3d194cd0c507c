//! Applies a scan's predicate to decoded rows.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch};
use datafusion::arrow::compute::{and, prep_null_mask_filter};
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::cast::as_boolean_array;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::expressions::{
    CaseExpr, DynamicFilterPhysicalExpr, InListExpr, Literal, lit,
};
use datafusion::physical_expr::{PhysicalExpr, conjunction, conjunction_opt, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::joins::HashTableLookupExpr;
use datafusion_fastscan_common::pruning::value_type;

use crate::read_plan::batch;
use crate::slots::Slots;

type Expr = Arc<dyn PhysicalExpr>;

/// The scan's predicate, over the first slots.
#[derive(Debug)]
pub(crate) struct Filter {
    whole: Expr,
    schema: SchemaRef,
    /// Whether any part of it is a dynamic filter.
    is_dynamic: bool,
    /// Whether a dynamic filter reads floats.
    has_float_keys: bool,
    /// Whether to look rows up in the hash tables of a partitioned join.
    probes_partitions: bool,
}

impl Filter {
    /// Unless the scan `must` apply it, an operator above does, and evaluating a volatile
    /// conjunct here too would drop rows twice.
    pub fn new(predicate: &Expr, must: bool, slots: &mut Slots<'_>) -> Result<Option<Self>> {
        let conjuncts = split_conjunction(predicate).into_iter();
        let kept =
            conjuncts.filter(|conjunct| !is_true(conjunct) && (must || !is_volatile(conjunct)));
        let Some(whole) = conjunction_opt(kept.cloned()) else {
            return Ok(None);
        };
        let (whole, schema) = (slots.flatten(whole)?, slots.schema());
        let has_float_keys = whole.exists(|node| Ok(float_keyed(node, &schema).is_some()))?;
        let is_dynamic = whole.exists(|node| Ok(node.is::<DynamicFilterPhysicalExpr>()))?;
        Ok(Some(Self { whole, schema, is_dynamic, has_float_keys, probes_partitions: true }))
    }

    /// From now on, a partitioned join does its own lookups.
    pub fn leave_lookups_to_joins(&mut self) {
        self.probes_partitions = false;
    }

    /// Whether `conjunct` is a dynamic filter that has no condition yet, or one that is left to
    /// its join.
    fn is_idle(&self, conjunct: &Expr) -> bool {
        let dynamic = conjunct.downcast_ref::<DynamicFilterPhysicalExpr>();
        dynamic.and_then(|dynamic| dynamic.current().ok()).is_some_and(|now| {
            is_true(&now) || (!self.probes_partitions && probes_partitions(&now))
        })
    }

    /// The predicate as it stands. A join takes the two zeros as equal, but the list of keys in
    /// its filter does not. That list is left out, and the join drops the rows instead.
    fn current(&self) -> Result<Expr> {
        if !self.is_dynamic {
            return Ok(Arc::clone(&self.whole));
        }
        let conjuncts = split_conjunction(&self.whole).into_iter();
        let whole = conjunction(conjuncts.filter(|conjunct| !self.is_idle(conjunct)).cloned());
        if !self.has_float_keys {
            return Ok(whole);
        }
        let without_lists = whole.transform_up(|node| {
            let Some(dynamic) = float_keyed(&node, &self.schema) else {
                return Ok(Transformed::no(node));
            };
            let keys = dynamic.children();
            let relaxed = dynamic.current()?.transform_down(|part| {
                Ok(match part {
                    // A list within a key is the query's own.
                    key if keys.contains(&&key) => {
                        Transformed::new(key, false, TreeNodeRecursion::Jump)
                    }
                    list if list.is::<InListExpr>() => Transformed::yes(lit(true)),
                    other => Transformed::no(other),
                })
            });
            Ok(Transformed::yes(relaxed?.data))
        });
        Ok(without_lists?.data)
    }

    /// Whether it is only dynamic filters that are idle.
    pub fn passes_everything(&self) -> bool {
        split_conjunction(&self.whole).into_iter().all(|conjunct| self.is_idle(conjunct))
    }

    /// A batch of the filter's slots.
    pub fn batch(&self, slots: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
        batch(&self.schema, slots, rows)
    }

    /// Which rows of `slots` pass. The mask has no NULLs.
    pub fn evaluate(&self, slots: &RecordBatch) -> Result<BooleanArray> {
        let (rows, whole) = (slots.num_rows(), self.current()?);
        if let Ok(value) = whole.evaluate(slots) {
            return evaluate_mask(value, rows);
        }
        // An earlier conjunct may guard a later one, as in `x <> 0 AND 10 / x > 1`.
        let mut mask = BooleanArray::from(vec![true; rows]);
        for conjunct in split_conjunction(&whole) {
            mask = and(&mask, &evaluate_mask(conjunct.evaluate_selection(slots, &mask)?, rows)?)?;
        }
        Ok(mask)
    }
}

fn float_keyed<'a>(expr: &'a Expr, schema: &Schema) -> Option<&'a DynamicFilterPhysicalExpr> {
    let may_hold_floats = |t: DataType| value_type(&t).is_floating() || t.is_nested();
    let is_float = |key: &Expr| key.data_type(schema).is_ok_and(may_hold_floats);
    let dynamic = expr.downcast_ref::<DynamicFilterPhysicalExpr>()?;
    dynamic.children().into_iter().any(is_float).then_some(dynamic)
}

/// Whether `condition` sends each row to one of a join's partitions, and looks it up there.
fn probes_partitions(condition: &Expr) -> bool {
    condition.is::<CaseExpr>()
        && condition.exists(|node| Ok(node.is::<HashTableLookupExpr>())).unwrap_or(false)
}

fn is_true(expr: &Expr) -> bool {
    expr.downcast_ref::<Literal>()
        .is_some_and(|literal| *literal.value() == ScalarValue::from(true))
}

/// A condition's result as a mask in which NULL is false.
pub(crate) fn evaluate_mask(value: ColumnarValue, rows: usize) -> Result<BooleanArray> {
    let value =
        if value.data_type().is_null() { value.cast_to(&DataType::Boolean, None)? } else { value };
    let array = value.into_array(rows)?;
    let mask = as_boolean_array(&array)?;
    Ok(if mask.null_count() > 0 { prep_null_mask_filter(mask) } else { mask.clone() })
}
