//! The values of identity partitions, which a data file need not store.

use std::collections::{BTreeMap, HashMap, HashSet};

use datafusion::arrow::datatypes::{DataType, FieldRef, Fields, Schema};
use datafusion::common::ScalarValue;
use iceberg::spec::Transform;

use super::columns::schema::field_id;
use super::single_value::{decode, partition_value};
use super::snapshot::ListedFile;

/// A field that some data file is partitioned by.
#[derive(Debug)]
pub(super) struct IdentityField {
    pub field: FieldRef,
    /// The position of the column that is, or that holds, the field.
    pub column: usize,
}

/// The fields of a snapshot's identity partitions.
#[derive(Debug, Default)]
pub(super) struct IdentityFields {
    pub by_id: BTreeMap<i32, IdentityField>,
    /// Those for which some manifest has no value of the field's type.
    pub without_value: HashSet<i32>,
}

/// What a manifest says about one data file.
#[derive(Debug)]
pub(super) struct FileEntry {
    pub file: ListedFile,
    /// By the ID of the source field.
    identity_values: Vec<(i32, ScalarValue)>,
}

impl FileEntry {
    /// The file's partition value for a field, unless its spec has no identity of that field.
    pub fn identity_value(&self, id: i32) -> Option<&ScalarValue> {
        self.identity_values.iter().find(|(own, _)| *own == id).map(|(_, value)| value)
    }

    /// Whether the metrics agree that every row has the partition value. The value alone does
    /// not show this: PyIceberg's `add_files` overlooks NULL and NaN, and records NULL for a
    /// file without statistics.
    pub fn is_constant(&self, id: i32) -> bool {
        let (metrics, Some(value)) = (&self.file.metrics, self.identity_value(id)) else {
            return false;
        };
        if value.is_null() {
            return metrics.null_count(id) == Some(metrics.rows);
        }
        let data_type = value.data_type();
        let is_value = |bound: Option<&[u8]>| {
            bound.and_then(|bytes| decode(bytes, &data_type)).as_ref() == Some(value)
        };
        metrics.null_count(id) == Some(0)
            && is_value(metrics.lower_bound(id))
            && is_value(metrics.upper_bound(id))
            && (!data_type.is_floating() || metrics.nan_count(id) == Some(0))
    }
}

/// Makes a [`FileEntry`] of each data file, and notes the fields that they are partitioned by.
pub(super) struct EntryBuilder<'a> {
    /// The fields that can be the source of a partition, each with its column's position.
    sources: HashMap<i32, (&'a FieldRef, usize)>,
    pub fields: IdentityFields,
}

impl<'a> EntryBuilder<'a> {
    pub fn new(schema: &'a Schema) -> Self {
        let mut sources = HashMap::new();
        let mut pending: Vec<(&FieldRef, usize)> = schema.fields().iter().zip(0..).collect();
        while let Some((field, column)) = pending.pop() {
            match field.data_type() {
                DataType::Struct(children) => pending.extend(in_column(children, column)),
                _ => sources.extend(field_id(field).map(|id| (id, (field, column)))),
            }
        }
        Self { sources, fields: IdentityFields::default() }
    }

    pub fn entry(&mut self, file: ListedFile) -> FileEntry {
        let ListedFile { spec, metrics, .. } = &file;
        let mut identity_values = Vec::new();
        for part in spec.fields().iter().filter(|part| part.transform == Transform::Identity) {
            // The source may have been dropped from the schema since.
            let Some(&(field, column)) = self.sources.get(&part.source_id) else {
                continue;
            };
            let new = || IdentityField { field: field.clone(), column };
            self.fields.by_id.entry(part.source_id).or_insert_with(new);
            let value = metrics.partition_value(part.field_id, &part.name);
            match value.and_then(|value| partition_value(value, field.data_type())) {
                Some(value) => identity_values.push((part.source_id, value)),
                None => drop(self.fields.without_value.insert(part.source_id)),
            }
        }
        FileEntry { file, identity_values }
    }
}

fn in_column(fields: &Fields, column: usize) -> impl Iterator<Item = (&FieldRef, usize)> {
    fields.iter().map(move |field| (field, column))
}
