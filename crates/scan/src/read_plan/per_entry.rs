//! Outputs such as `body->>'error'`, which are computed once for each entry of a dictionary.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, UInt32Array, new_null_array};
use datafusion::arrow::compute::{concat, take};
use datafusion::arrow::datatypes::UInt32Type;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_expr_common::physical_expr::is_volatile;

use crate::adapter::Slot;
use crate::filter::test::{Condition, SlotInfo, slots_of};

/// An output that calls a function on one string slot.
#[derive(Debug)]
pub(crate) struct PerEntry {
    pub output: usize,
    pub slot: usize,
    call: Condition,
}

impl PerEntry {
    /// Those among `outputs`, which are over `slots`.
    pub fn among(outputs: &[Arc<dyn PhysicalExpr>], slots: &[Slot]) -> Result<Vec<Self>> {
        let (mut found, mut infos) = (Vec::new(), Vec::new());
        for (output, expr) in outputs.iter().enumerate() {
            if expr.exists(|node| Ok(node.is::<ScalarFunctionExpr>()))?
                && let [slot] = slots_of(expr)[..]
                && slots[slot].field.data_type().is_string()
                && !is_volatile(expr)
            {
                let unknown = slots[infos.len()..].iter();
                infos.extend(
                    unknown.map(|it| SlotInfo { field: Arc::clone(&it.field), has_decoder: true }),
                );
                found.push(Self { output, slot, call: Condition::new(expr, &infos)? });
            }
        }
        Ok(found)
    }

    /// The result for each of `entries`, and then for NULL. `None` if the call fails, perhaps on an
    /// entry that no wanted row holds.
    pub fn results(&self, entries: &ArrayRef) -> Option<ArrayRef> {
        let inputs = concat(&[entries, &new_null_array(entries.data_type(), 1)]).ok()?;
        let rows = inputs.len();
        self.call.value(vec![inputs], rows).ok()?.into_array_of_size(rows).ok()
    }

    /// The one of `results` for each of `codes`.
    pub fn look_up(results: &ArrayRef, codes: &ArrayRef) -> Result<ArrayRef> {
        if codes.null_count() == 0 {
            return Ok(take(results, codes, None)?);
        }
        let of_null = results.len() as u32 - 1;
        let codes = codes.as_primitive::<UInt32Type>().iter().map(|code| code.unwrap_or(of_null));
        Ok(take(results, &UInt32Array::from_iter_values(codes), None)?)
    }
}
