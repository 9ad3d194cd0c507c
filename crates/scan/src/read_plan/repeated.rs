//! What our decoder is asked for when a slot is a list, a map or a part of one.

use std::convert::Infallible;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields};
use datafusion::common::Result;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, lit};
use datafusion_fastscan_common::leaves::leaf_types;
use datafusion_fastscan_footer::internal::metadata::Layout;
use datafusion_fastscan_parquet::decode::{ItemTest, Predicate, Reading, can_decode_whole};

use crate::adapter::{Part, Slot};
use crate::filter::test::{Condition, SlotInfo};

/// The reading of `slot` and the type of each of its leaves, if it is repeated and we decode it.
pub(super) fn reading(slot: &Slot, layout: &Layout) -> Result<Option<(Reading, Vec<DataType>)>> {
    let data_type = slot.field.data_type();
    let own_leaves =
        || leaf_types(&Fields::from([Arc::clone(&slot.field)])).into_iter().cloned().collect();
    Ok(Some(match &slot.part {
        None if !can_decode_whole(&layout.parquet().columns()[slot.first_leaf..], data_type) => {
            return Ok(None);
        }
        None | Some(Part::Keys) => (Reading::Whole(data_type.clone()), own_leaves()),
        Some(Part::Item(position)) => (Reading::Item(*position), own_leaves()),
        Some(Part::Length) => (Reading::Length, vec![layout.leaf_type(slot.first_leaf).clone()]),
        Some(Part::Value(key, _)) => {
            let is_key =
                BinaryExpr::new(Arc::new(Column::new("key", 0)), Operator::Eq, lit(key.clone()));
            let test = item_test(
                &(Arc::new(is_key) as _),
                &Arc::new(Field::new("key", key.data_type(), true)),
            )?;
            (Reading::ValueOf(test), vec![key.data_type(), data_type.clone()])
        }
        Some(Part::AnyItem(condition, item)) => {
            (Reading::AnyItem(item_test(condition, item)?), vec![item.data_type().clone()])
        }
    }))
}

fn item_test(condition: &Arc<dyn PhysicalExpr>, item: &FieldRef) -> Result<ItemTest> {
    let item = SlotInfo { field: Arc::clone(item), has_decoder: true };
    Ok(Arc::new(Lenient(Condition::new(condition, &[item])?)))
}

/// Passes the values on which its condition fails. Only a hint can fail, and the operator that it
/// came from then meets the same error.
#[derive(Debug)]
struct Lenient(Condition);

impl Predicate for Lenient {
    type Error = Infallible;

    fn test(&self, values: ArrayRef) -> Result<BooleanBuffer, Infallible> {
        let valid = || {
            values
                .logical_nulls()
                .map_or(BooleanBuffer::new_set(values.len()), |it| it.into_inner())
        };
        Ok(self.0.test(Arc::clone(&values)).unwrap_or_else(|_| valid()))
    }

    fn required_substring(&self) -> Option<&[u8]> {
        self.0.required_substring()
    }
}
