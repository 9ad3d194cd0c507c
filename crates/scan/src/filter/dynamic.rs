//! The present condition of a dynamic filter, in a form that rows can be tested by.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Fields, Schema};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{
    CaseExpr, DynamicFilterPhysicalExpr, InListExpr, lit,
};
use datafusion::physical_plan::joins::HashTableLookupExpr;
use datafusion_fastscan_common::casts::value_type;

use super::test::SlotInfo;

type Expr = Arc<dyn PhysicalExpr>;

/// `conjunct` as it stands, over `slots`.
pub(super) fn current(conjunct: &Expr, slots: &[SlotInfo]) -> Result<Expr> {
    match conjunct.downcast_ref::<DynamicFilterPhysicalExpr>() {
        Some(dynamic) => {
            let fields: Fields = slots.iter().map(|slot| Arc::clone(&slot.field)).collect();
            condition(dynamic, &Schema::new(fields))
        }
        None => Ok(Arc::clone(conjunct)),
    }
}

/// The present condition of `dynamic`, over `schema`.
///
/// A join takes the two zeros as equal, but the list of keys in its filter does not. A list of
/// floats is therefore left out, and the join drops those rows instead.
pub(crate) fn condition(dynamic: &DynamicFilterPhysicalExpr, schema: &Schema) -> Result<Expr> {
    let may_hold_floats = |t: DataType| value_type(&t).is_floating() || t.is_nested();
    let keys = dynamic.children();
    if !keys.iter().any(|key| key.data_type(schema).is_ok_and(may_hold_floats)) {
        return dynamic.current();
    }
    let relaxed = dynamic.current()?.transform_down(|part| {
        Ok(match part {
            // A list within a key is the query's own.
            key if keys.contains(&&key) => Transformed::new(key, false, TreeNodeRecursion::Jump),
            list if list.is::<InListExpr>() => Transformed::yes(lit(true)),
            other => Transformed::no(other),
        })
    });
    Ok(relaxed?.data)
}

/// Whether `condition` sends each row to one of a join's partitions, and looks it up there.
pub(super) fn probes_partitions(condition: &Expr) -> bool {
    condition.is::<CaseExpr>()
        && condition.exists(|node| Ok(node.is::<HashTableLookupExpr>())).unwrap_or(false)
}
