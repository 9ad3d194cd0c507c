//! What a field reads as in a data file that lacks it.

use std::collections::{HashMap, HashSet};

use datafusion::arrow::array::StructArray;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{Result, ScalarValue, exec_err};
use iceberg::spec::TableMetadata;

use super::defaults::Defaults;
use super::schema::field_id;

/// One file's values for identity partitions, by field ID. A field that the file is not
/// partitioned by has [`AbsentFields::outside_partition`].
pub(crate) type PartitionValues = HashMap<i32, ScalarValue>;

/// The table's rules for the fields that a file lacks.
#[derive(Debug)]
pub(crate) struct AbsentFields {
    partitioned_by: HashSet<i32>,
    /// Partition fields for which some manifest has no value of the field's type.
    without_value: HashSet<i32>,
    defaults: Defaults,
}

impl AbsentFields {
    pub fn new(
        metadata: &TableMetadata,
        partitioned_by: HashSet<i32>,
        without_value: HashSet<i32>,
    ) -> Self {
        Self { partitioned_by, without_value, defaults: Defaults::new(metadata) }
    }

    /// What stands for the partition value of `field` in a file that is not partitioned by it.
    pub fn outside_partition(&self, field: &Field) -> Result<ScalarValue> {
        self.defaults.of(field)?.map_or_else(|| ScalarValue::try_new_null(field.data_type()), Ok)
    }

    /// The value of `field` in every row of a file that lacks it.
    pub fn value(&self, field: &Field, partition: &PartitionValues) -> Result<ScalarValue> {
        let (name, id) = (field.name(), field_id(field).unwrap_or(-1));
        if self.without_value.contains(&id) {
            return exec_err!(
                "a data file lacks column {name}, whose partition value cannot be read; rewrite the \
                 table's data files"
            );
        }
        if let Some(value) = self.partition_value(field, partition)? {
            return Ok(value);
        }
        // A partition's NULL outranks the default.
        if !self.partitioned_by.contains(&id)
            && let Some(default) = self.defaults.of(field)?
        {
            return Ok(default);
        }
        if !field.is_nullable() {
            return exec_err!("a data file lacks the required column {name}");
        }
        ScalarValue::try_new_null(field.data_type())
    }

    /// The value other than NULL that the partition gives to `field`, or to a part of it.
    fn partition_value(
        &self,
        field: &Field,
        partition: &PartitionValues,
    ) -> Result<Option<ScalarValue>> {
        if let DataType::Struct(children) = field.data_type() {
            for child in children {
                if self.partition_value(child, partition)?.is_some() {
                    let values = children.iter().map(|c| self.value(c, partition)?.to_array());
                    let values = values.collect::<Result<_>>()?;
                    let row = StructArray::try_new(children.clone(), values, None)?;
                    return Ok(Some(ScalarValue::Struct(row.into())));
                }
            }
            return Ok(None);
        }
        let id = match field_id(field) {
            Some(id) if self.partitioned_by.contains(&id) => id,
            _ => return Ok(None),
        };
        match partition.get(&id) {
            Some(value) if value.is_null() => Ok(None),
            Some(value) => Ok(Some(value.clone())),
            // Only statistics ask without a partition, and they take this to mean "unknown".
            None => exec_err!("a data file lacks the partition column {}", field.name()),
        }
    }
}
