//! Makes a required field NULL wherever its struct is.
//!
//! The parquet crate leaves a placeholder in such a field, and DataFusion's `get_field` returns
//! the field without looking at the struct, so the placeholder comes out as a value.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, StructArray, make_array};
use datafusion::arrow::compute::nullif;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::error::ArrowError;

use crate::leaves::item_of;

/// The field at `position`, NULL wherever `parent` is.
pub fn struct_field(parent: &StructArray, position: usize) -> Result<ArrayRef, ArrowError> {
    let array = parent.column(position);
    match parent.nulls().filter(|nulls| nulls.null_count() > 0) {
        Some(nulls) if !parent.fields()[position].is_nullable() && !array.data_type().is_null() => {
            nullif(array, &BooleanArray::new(!nulls.inner(), None))
        }
        _ => Ok(Arc::clone(array)),
    }
}

/// Does the same to every struct inside `array`, for `get_field` calls above the scan.
pub fn inherit_nulls(array: ArrayRef) -> Result<ArrayRef, ArrowError> {
    if !has_required_field(array.data_type()) {
        return Ok(array);
    }
    if let Some(parent) = array.as_struct_opt() {
        let children = (0..parent.num_columns()).map(|at| inherit_nulls(struct_field(parent, at)?));
        let (children, nulls) = (children.collect::<Result<_, _>>()?, parent.nulls().cloned());
        return Ok(Arc::new(StructArray::try_new(parent.fields().clone(), children, nulls)?));
    }
    let lists = array.to_data();
    let items = inherit_nulls(make_array(lists.child_data()[0].clone()))?;
    Ok(make_array(lists.into_builder().child_data(vec![items.to_data()]).build()?))
}

/// Whether a struct in `data_type` has a required field. A map's entries are never NULL.
pub fn has_required_field(data_type: &DataType) -> bool {
    match (data_type, item_of(data_type).map(|item| item.data_type())) {
        (DataType::Struct(fields), _) => {
            fields.iter().any(|field| !field.is_nullable() || has_required_field(field.data_type()))
        }
        (DataType::Map(..), Some(DataType::Struct(pair))) => {
            pair.iter().any(|half| has_required_field(half.data_type()))
        }
        (_, item) => item.is_some_and(has_required_field),
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{Int32Array, ListArray};
    use datafusion::arrow::buffer::OffsetBuffer;
    use datafusion::arrow::datatypes::Field;

    use super::*;

    #[test]
    fn a_null_item_hides_its_required_field() {
        let required = vec![Field::new("r", DataType::Int32, false)].into();
        let values = vec![Arc::new(Int32Array::from(vec![7, 0])) as _];
        let items = StructArray::new(required, values, Some(vec![true, false].into()));
        let item = Arc::new(Field::new("item", items.data_type().clone(), true));
        let lists = ListArray::new(item, OffsetBuffer::from_lengths([2]), Arc::new(items), None);
        let mended = inherit_nulls(Arc::new(lists)).unwrap();
        let field = mended.as_list::<i32>().values().as_struct().column(0);
        assert_eq!((field.is_valid(0), field.is_valid(1)), (true, false));
    }
}
