//! The pushdown adapter: each struct field that expressions read becomes a slot of its own.
//!
//! The fields that a filter reads can then be decoded apart from those of the output, and as fast
//! as top-level columns. A slot is also NULL wherever a parent is, which `get_field` overlooks.

use std::sync::Arc;

use datafusion::arrow::datatypes::Fields;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::physical_expr::PhysicalExpr;
use datafusion_fastscan_common::{AccessTree, ColumnPath};
use datafusion_fastscan_scan::adapter::{Pushdown, PushdownAdapter, Slots};

use crate::views::decode_as_views;

type Expr = Arc<dyn PhysicalExpr>;

#[derive(Debug)]
pub(crate) struct LeafAdapter;

impl PushdownAdapter for LeafAdapter {
    fn access(&self, exprs: &[Expr]) -> AccessTree {
        let mut access = AccessTree::default();
        exprs.iter().for_each(|expr| access.insert_expr(expr));
        access
    }

    fn push_down(&self, exprs: Vec<Expr>, fields: Fields) -> Result<Pushdown> {
        let fields = decode_as_views(fields, exprs.iter());
        let mut slots = Slots::new(&fields);
        let exprs =
            exprs.into_iter().map(|expr| flatten(expr, &mut slots)).collect::<Result<_>>()?;
        Ok(Pushdown { slots: slots.into_slots(), fields, exprs })
    }
}

/// `expr`, reading slots. Dynamic filters stay live: only their inputs are replaced.
pub(crate) fn flatten(expr: Expr, slots: &mut Slots<'_>) -> Result<Expr> {
    let flattened = expr.transform_down(|node| {
        let Some(path) = ColumnPath::from_physical(node.as_ref()) else {
            return Ok(Transformed::no(node));
        };
        // What is left of the path is keys into a map.
        let keys_left = path.segments().len() - slots.depth(&path);
        let children = node.children();
        if keys_left > 0 && keys_left + 1 >= children.len() && !children.is_empty() {
            return Ok(Transformed::no(node));
        }
        let slot = slots.read(&path)?;
        let replacement = match keys_left {
            0 => slot,
            _ => {
                let keys = children[children.len() - keys_left..].iter().copied().cloned();
                Arc::clone(&node).with_new_children(std::iter::once(slot).chain(keys).collect())?
            }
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
        let fields = LeafAdapter.access(&exprs).resolve(schema.fields()).fields;
        let pushed = LeafAdapter.push_down(exprs.into(), fields).unwrap();
        assert_eq!(
            Vec::from_iter(pushed.exprs.iter().map(Expr::to_string)),
            ["s.b@0", "id@1", "s.b@0"]
        );
        assert_eq!(Vec::from_iter(pushed.slots.iter().map(|slot| slot.first_leaf)), [1, 0]);
    }
}
