//! The pushdown adapter: each nested value that expressions read becomes a slot of its own.
//!
//! The fields that a filter reads can then be decoded apart from those of the output, and as fast
//! as top-level columns. A slot is also NULL wherever a parent is, which `get_field` overlooks.
//!
//! One item of a list or one value of a map is a slot too, if our decoder can read it. Otherwise
//! the list or map is, with only the fields that are needed, and DataFusion's functions run on it.

use std::sync::Arc;

use datafusion::arrow::datatypes::Fields;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion_fastscan_common::{AccessTree, ColumnPath};
use datafusion_fastscan_scan::adapter::{Pushdown, PushdownAdapter, ReadsItems, Slots};

use crate::uses::Use;
use crate::views::decode_as_views;

type Expr = Arc<dyn PhysicalExpr>;

#[derive(Debug)]
pub(crate) struct LeafAdapter;

impl PushdownAdapter for LeafAdapter {
    fn access(&self, exprs: &[Expr], fields: &Fields) -> AccessTree {
        let (mut access, mut file) = (AccessTree::default(), Slots::new(fields));
        let mut pending: Vec<_> = exprs.iter().collect();
        while let Some(expr) = pending.pop() {
            if let Some(column) = expr.downcast_ref::<Column>() {
                access.insert(&ColumnPath::new(column.name()));
            } else if let Some(found) = Use::parse(expr, &mut file) {
                found.select(&mut access);
            } else {
                pending.extend(expr.children());
            }
        }
        access
    }

    fn push_down(
        &self,
        exprs: Vec<Expr>,
        fields: Fields,
        reads_items: ReadsItems<'_>,
    ) -> Result<Pushdown> {
        let fields = decode_as_views(fields, exprs.iter());
        let mut slots = Slots::new(&fields);
        let exprs = exprs
            .into_iter()
            .map(|expr| flatten(expr, &mut slots, reads_items))
            .collect::<Result<_>>()?;
        Ok(Pushdown { slots: slots.into_slots(), fields, exprs })
    }
}

/// `expr`, reading slots. Dynamic filters stay live: only their inputs are replaced.
pub(crate) fn flatten(
    expr: Expr,
    slots: &mut Slots<'_>,
    reads_items: ReadsItems<'_>,
) -> Result<Expr> {
    let flattened = expr.transform_down(|node| {
        let replacement = if let Some(column) = node.downcast_ref::<Column>() {
            slots.read(&ColumnPath::new(column.name()))?
        } else if let Some(found) = Use::parse(&node, slots) {
            found.read(slots, reads_items)?
        } else {
            return Ok(Transformed::no(node));
        };
        Ok(Transformed::new(replacement, true, TreeNodeRecursion::Jump))
    });
    Ok(flattened?.data)
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::datatypes::{DataType, Field, Schema};

    use super::*;

    #[test]
    fn each_field_is_one_slot_however_often_it_is_read() {
        let leaf = |name| Field::new(name, DataType::Int32, true);
        let schema =
            Schema::new(vec![leaf("id"), Field::new_struct("s", vec![leaf("a"), leaf("b")], true)]);
        let exprs = ["s.b", "id", "s.b"]
            .map(|it| ColumnPath::parse(it).unwrap().to_physical(&schema).unwrap());
        let fields = LeafAdapter.access(&exprs, schema.fields()).resolve(schema.fields()).fields;
        let pushed = LeafAdapter.push_down(exprs.into(), fields, &|_, _| true).unwrap();
        assert_eq!(
            Vec::from_iter(pushed.exprs.iter().map(Expr::to_string)),
            ["s.b@0", "id@1", "s.b@0"]
        );
        assert_eq!(Vec::from_iter(pushed.slots.iter().map(|slot| slot.first_leaf)), [1, 0]);
    }
}
