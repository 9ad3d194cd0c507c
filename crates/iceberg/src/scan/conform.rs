//! Gives a value from a data file the table's type.
//!
//! A cast would pair struct fields by name, which is wrong after a rename.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, StructArray,
};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{
    DataType, FieldRef, Fields, Schema, TimeUnit, TimestampMicrosecondType, TimestampNanosecondType,
};
use datafusion::common::{Result, ScalarValue, exec_err, internal_err};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;

use super::absent::{AbsentFields, PartitionValues};
use super::field_ids::{FieldIds, Siblings};

/// Where each part of the table's type is in the file's.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Layout {
    Leaf,
    /// Each of the table's fields.
    Struct(Vec<Child>),
    List(Box<Layout>),
    /// The key and the value.
    Map(Vec<Child>),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Child {
    /// In the file, under this name.
    Stored(String, Layout),
    /// Not in the file, so this value in every row.
    Absent(ScalarValue),
}

/// Works out the [`Layout`] of a field in one file.
pub(super) struct Matcher<'a> {
    pub ids: &'a FieldIds,
    pub absent: &'a AbsentFields,
    pub partition: &'a PartitionValues,
}

impl Matcher<'_> {
    pub fn layout(&self, table: &FieldRef, file: &FieldRef) -> Result<Layout> {
        use DataType::{FixedSizeList, LargeList, List, Map, Struct};

        let stored = |table, file: &FieldRef| {
            Ok(Child::Stored(file.name().clone(), self.layout(table, file)?))
        };
        match (table.data_type(), file.data_type()) {
            (Struct(wanted), Struct(present)) => {
                let present = Siblings::new(present);
                let children = wanted.iter().map(|child| match self.ids.find(child, &present)? {
                    Some((_, found)) => stored(child, found),
                    None => self.absent.value(child, self.partition).map(Child::Absent),
                });
                children.collect::<Result<_>>().map(Layout::Struct)
            }
            (List(wanted), List(item) | LargeList(item) | FixedSizeList(item, _)) => {
                Ok(Layout::List(Box::new(self.layout(wanted, item)?)))
            }
            (Map(wanted, _), Map(present, _)) => {
                let pairs = struct_fields(wanted)?.iter().zip(struct_fields(present)?);
                let children = pairs.map(|(table, file)| stored(table, file));
                children.collect::<Result<_>>().map(Layout::Map)
            }
            (wanted, present) if wanted.is_nested() || present.is_nested() => {
                exec_err!("column {} is {wanted}, but {present} in a data file", table.name())
            }
            _ => Ok(Layout::Leaf),
        }
    }
}

impl Layout {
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
                Self::List(layout),
                DataType::List(item),
                DataType::List(own) | DataType::LargeList(own) | DataType::FixedSizeList(own, _),
            ) => {
                let list = cast(array, &DataType::List(Arc::clone(own)))?;
                let (_, offsets, values, nulls) = list.as_list::<i32>().clone().into_parts();
                let values = layout.apply(&values, item.data_type())?;
                Arc::new(ListArray::try_new(Arc::clone(item), offsets, values, nulls)?)
            }
            (Self::Map(children), DataType::Map(entry, _), DataType::Map(..)) => {
                let (_, offsets, entries, nulls, _) = array.as_map().clone().into_parts();
                let entries = rebuild_struct(&entries, children, struct_fields(entry)?)?;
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

fn rebuild_struct(array: &StructArray, children: &[Child], fields: &Fields) -> Result<StructArray> {
    let columns = children.iter().zip(fields).map(|(child, field)| match child {
        Child::Absent(value) => value.to_array_of_size(array.len()),
        Child::Stored(name, layout) => match array.column_by_name(name) {
            Some(column) => layout.apply(column, field.data_type()),
            None => internal_err!("struct field {name} was not read"),
        },
    });
    let (columns, nulls) = (columns.collect::<Result<_>>()?, array.nulls().cloned());
    Ok(StructArray::try_new_with_length(fields.clone(), columns, nulls, array.len())?)
}

/// Applies a [`Layout`] to the value of `input`.
#[derive(Debug, Clone, Eq)]
pub(super) struct Conform {
    pub input: Arc<dyn PhysicalExpr>,
    pub layout: Layout,
    pub target: FieldRef,
}

// Deriving these two does not compile for an `Arc<dyn _>`.
impl PartialEq for Conform {
    fn eq(&self, other: &Self) -> bool {
        (&self.input, &self.layout, &self.target) == (&other.input, &other.layout, &other.target)
    }
}

impl Hash for Conform {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.input, &self.layout, &self.target).hash(state);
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
        self.layout.apply(&array, self.target.data_type()).map(ColumnarValue::Array)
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
                let read = Layout::Leaf.apply(&stored, expected.data_type()).unwrap();
                assert_eq!(read.as_primitive(), &expected);
            }
        }
    }
}
