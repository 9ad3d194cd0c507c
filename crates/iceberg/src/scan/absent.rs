//! What a field reads as in a data file that lacks it.

use std::collections::{HashMap, HashSet};

use datafusion::arrow::array::StructArray;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{Result, ScalarValue, exec_err};
use iceberg::spec::TableMetadata;

use super::identity::IdentityFields;
use super::schema::field_id;

/// One file's values for identity partitions, by field ID. A field that the file is not
/// partitioned by has NULL.
pub(super) type PartitionValues = HashMap<i32, ScalarValue>;

/// The table's rules for the fields that a file lacks.
#[derive(Debug)]
pub(super) struct AbsentFields {
    partitioned_by: HashSet<i32>,
    /// Fields whose absence may stand for a value that is not known here.
    not_null: HashSet<i32>,
}

impl AbsentFields {
    pub fn new(metadata: &TableMetadata, identities: &IdentityFields) -> Self {
        let fields = metadata.current_schema().field_id_to_fields().values();
        let with_default = fields.filter(|field| field.initial_default.is_some()).map(|f| f.id);
        Self {
            partitioned_by: identities.by_id.keys().copied().collect(),
            not_null: with_default.chain(identities.without_value.iter().copied()).collect(),
        }
    }

    /// The value of `field` in every row of a file that lacks it.
    pub fn value(&self, field: &Field, partition: &PartitionValues) -> Result<ScalarValue> {
        if let Some(value) = self.partition_value(field, partition)? {
            return Ok(value);
        }
        let name = field.name();
        if !field.is_nullable() {
            return exec_err!("a data file lacks the required column {name}");
        }
        if field_id(field).is_some_and(|id| self.not_null.contains(&id)) {
            return exec_err!(
                "a data file lacks column {name}, which has a default value or a partition value \
                 that cannot be read; rewrite the table's data files"
            );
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
