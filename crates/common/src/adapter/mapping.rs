//! Gives a value from a file the table's type, with each struct field taken from a given place.
//!
//! A cast would pair struct fields by name, which is wrong after a rename.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, StructArray, new_null_array,
};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{
    DataType, FieldRef, Fields, Schema, TimeUnit, TimestampMicrosecondType, TimestampNanosecondType,
};
use datafusion::common::nested_struct::cast_column;
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;

use crate::access::AccessTree;
use crate::leaves::map_halves;

/// Where each part of the table's type is in the file's.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum FieldMapping {
    /// A value that is only cast.
    Leaf,
    /// Each of the table's fields, by its name there.
    Struct(BTreeMap<String, Child>),
    /// The items.
    List(Box<FieldMapping>),
    /// The key and the value.
    Map(Box<[FieldMapping; 2]>),
}

/// Where one of a struct's fields comes from.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Child {
    /// In the file, under this name.
    Stored(String, FieldMapping),
    /// Not in the file, so this value in every row.
    Absent(ScalarValue),
}

impl FieldMapping {
    /// What it reads of a file's value to make a `target`.
    pub(super) fn access(&self, target: &DataType) -> AccessTree {
        let mut tree = AccessTree::default();
        match (self, target, map_halves(target)) {
            (Self::Struct(children), DataType::Struct(fields), _) => {
                for field in fields {
                    if let Some(Child::Stored(name, mapping)) = children.get(field.name()) {
                        tree.graft(std::slice::from_ref(name), &mapping.access(field.data_type()));
                    }
                }
            }
            (Self::List(items), DataType::List(item), _) => return items.access(item.data_type()),
            (Self::Map(halves), _, Some([_, value])) => {
                tree.graft(&[String::new()], &halves[1].access(value.data_type()))
            }
            _ => return AccessTree::everything(),
        }
        tree
    }

    fn apply(&self, array: &ArrayRef, target: &DataType) -> Result<ArrayRef> {
        Ok(match (self, target, array.data_type()) {
            // A cast rounds towards 1970, which would move an earlier time forwards.
            (
                Self::Leaf,
                DataType::Timestamp(TimeUnit::Microsecond, zone),
                DataType::Timestamp(TimeUnit::Nanosecond, _),
            ) => {
                let nanos = array.as_primitive::<TimestampNanosecondType>();
                let micros = nanos.unary::<_, TimestampMicrosecondType>(|n| n.div_euclid(1000));
                Arc::new(micros.with_timezone_opt(zone.clone()))
            }
            (Self::Leaf, ..) => cast(array, target)?,
            (Self::Struct(children), DataType::Struct(fields), DataType::Struct(_)) => {
                Arc::new(rebuild_struct(array.as_struct(), children, fields)?)
            }
            (
                Self::List(mapping),
                DataType::List(item),
                DataType::List(own) | DataType::LargeList(own) | DataType::FixedSizeList(own, _),
            ) => {
                let list = cast(array, &DataType::List(Arc::clone(own)))?;
                let (_, offsets, values, nulls) = list.as_list::<i32>().clone().into_parts();
                let values = mapping.apply(&values, item.data_type())?;
                Arc::new(ListArray::try_new(Arc::clone(item), offsets, values, nulls)?)
            }
            (Self::Map(children), DataType::Map(entry, _), DataType::Map(..)) => {
                let (_, offsets, entries, nulls, _) = array.as_map().clone().into_parts();
                let pair = struct_fields(entry)?;
                let half = |at: usize| children[at].apply(entries.column(at), pair[at].data_type());
                let entries = StructArray::try_new(pair.clone(), vec![half(0)?, half(1)?], None)?;
                Arc::new(MapArray::try_new(Arc::clone(entry), offsets, entries, nulls, false)?)
            }
            (_, _, actual) => return internal_err!("cannot read {actual} as {target}"),
        })
    }
}

fn cast(array: &ArrayRef, target: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, target, &CastOptions { safe: false, ..Default::default() })?)
}

fn struct_fields(field: &FieldRef) -> Result<&Fields> {
    match field.data_type() {
        DataType::Struct(fields) => Ok(fields),
        other => internal_err!("the entries of a map are {other}"),
    }
}

fn rebuild_struct(
    array: &StructArray,
    children: &BTreeMap<String, Child>,
    fields: &Fields,
) -> Result<StructArray> {
    let columns = fields.iter().map(|field| match children.get(field.name()) {
        None => internal_err!("struct field {} has no mapping", field.name()),
        Some(Child::Absent(value)) if value.is_null() => {
            Ok(new_null_array(field.data_type(), array.len()))
        }
        Some(Child::Absent(value)) => cast_column(
            &value.to_array_of_size(array.len())?,
            field.data_type(),
            &CastOptions::default(),
        ),
        Some(Child::Stored(name, mapping)) => match array.column_by_name(name) {
            Some(column) => mapping.apply(column, field.data_type()),
            None => internal_err!("struct field {name} was not read"),
        },
    });
    let (columns, nulls) = (columns.collect::<Result<_>>()?, array.nulls().cloned());
    Ok(StructArray::try_new_with_length(fields.clone(), columns, nulls, array.len())?)
}

/// Applies a [`FieldMapping`] to the value of `input`.
#[derive(Debug, Clone, Eq)]
pub struct Conform {
    /// The value as the file has it.
    pub input: Arc<dyn PhysicalExpr>,
    /// Where its parts go.
    pub mapping: FieldMapping,
    /// The table's field, which may leave out some of the struct fields that `mapping` has.
    pub target: FieldRef,
}

// Deriving these two does not compile for an `Arc<dyn _>`.
impl PartialEq for Conform {
    fn eq(&self, other: &Self) -> bool {
        (&self.input, &self.mapping, &self.target) == (&other.input, &other.mapping, &other.target)
    }
}

impl Hash for Conform {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.input, &self.mapping, &self.target).hash(state);
    }
}

impl fmt::Display for Conform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "by_field_id({})", self.input)
    }
}

impl PhysicalExpr for Conform {
    fn return_field(&self, _: &Schema) -> Result<FieldRef> {
        Ok(Arc::clone(&self.target))
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let array = self.input.evaluate(batch)?.into_array(batch.num_rows())?;
        self.mapping.apply(&array, self.target.data_type()).map(ColumnarValue::Array)
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        vec![&self.input]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn PhysicalExpr>>,
    ) -> Result<Arc<dyn PhysicalExpr>> {
        match <[_; 1]>::try_from(children) {
            Ok([input]) => Ok(Arc::new(Self { input, ..Arc::unwrap_or_clone(self) })),
            Err(_) => internal_err!("by_field_id takes one input"),
        }
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{TimestampMicrosecondArray, TimestampNanosecondArray};

    use super::*;

    #[test]
    fn timestamps_without_a_zone_suit_both_timestamp_types() {
        let micros = TimestampMicrosecondArray::from(vec![Some(-2), None, Some(1)]);
        let nanos = TimestampNanosecondArray::from(vec![Some(-1001), None, Some(1999)]);
        for stored in [Arc::new(micros.clone()) as ArrayRef, Arc::new(nanos)] {
            for zone in [None, Some("UTC")] {
                let expected = micros.clone().with_timezone_opt(zone);
                let read = FieldMapping::Leaf.apply(&stored, expected.data_type()).unwrap();
                assert_eq!(read.as_primitive(), &expected);
            }
        }
    }
}
