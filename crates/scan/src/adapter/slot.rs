//! A value that a scan decodes as a column.

use std::sync::Arc;

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::ScalarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion_fastscan_common::ColumnPath;
use datafusion_fastscan_common::leaves::leaf_count;

/// A column, a field reached from one through structs, or a part of a list or map that is either.
/// It is NULL wherever a parent is.
#[derive(Debug, Clone)]
pub struct Slot {
    /// Where it, or the list or map that it is part of, is in the file.
    pub path: ColumnPath,
    /// Its name and type.
    pub field: FieldRef,
    /// The position of the first leaf that it reads.
    pub first_leaf: usize,
    /// Which part it is, unless it is the whole.
    pub part: Option<Part>,
}

/// A part of a list or a map. It is read from the slot's first leaf.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Part {
    /// The item at this position, counted from 1, or from -1 at the end.
    Item(i64),
    /// The value of this key, from this second leaf.
    Value(ScalarValue, usize),
    /// The list of the keys.
    Keys,
    /// The number of items or entries.
    Length,
    /// Whether any item passes this condition, whose only column is this field. NULL does not pass,
    /// and an item on which the condition fails does.
    AnyItem(Arc<dyn PhysicalExpr>, FieldRef),
}

impl Slot {
    /// The leaves that it reads.
    pub fn leaves(&self) -> impl Iterator<Item = usize> + Clone + use<> {
        let (count, second) = match self.part {
            None => (leaf_count(self.field.data_type()), None),
            Some(Part::Value(_, leaf)) => (1, Some(leaf)),
            Some(_) => (1, None),
        };
        (self.first_leaf..self.first_leaf + count).chain(second)
    }
}
