//! Decides which delete files apply to each data file, and has a scan apply them.
//!
//! | Kind | Applies to a data file | As |
//! |---|---|---|
//! | Deletion vector | that it names, and that is no newer | the rows that the decoder starts with |
//! | Positions | of its partition that is no newer, unless a vector applies | the same |
//! | Equality | of its partition, or of any if it has none, that is older | a filter |
//!
//! "Older" compares data sequence numbers. Only the deletes of files that survive pruning are read.

mod equality;
mod fence;
mod keys;
mod parquet;
mod positions;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig};
use datafusion::physical_expr::PhysicalExpr;
use datafusion_fastscan_common::metrics::summary_metric;
use iceberg::spec::{PartitionSpec, TableMetadata, Transform};

pub(super) use self::fence::fence;
use self::keys::Key;
use super::columns::field_ids::FieldIds;
use super::columns::schema::primitive;
use super::reader::Reader;
use super::single_value::partition_value;
use super::snapshot::ListedFile;
use super::transforms::result_type;
use crate::error::Error;
use crate::location::Location;
use crate::manifest::{Deletes as Kind, PartitionValue};

/// The data files that some deletes may apply to.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Scope {
    File(Location),
    /// A partition spec's ID, and the partition's values.
    Partition(i32, Vec<Option<ScalarValue>>),
    Table,
}

/// The delete files of a snapshot.
#[derive(Debug, Default)]
pub(super) struct Deletes {
    by_scope: HashMap<Scope, Vec<ListedFile>>,
    /// The partition of each data file.
    partitions: HashMap<Location, Scope>,
    /// For each list of field IDs by which equality deletes find rows.
    keys: HashMap<Vec<i32>, Arc<Key>>,
}

impl Deletes {
    /// Adds to `columns` those that equality deletes use, and that have since been dropped.
    pub fn new(
        metadata: &TableMetadata,
        ids: &Arc<FieldIds>,
        columns: &mut Vec<FieldRef>,
        data: &[ListedFile],
        files: Vec<ListedFile>,
    ) -> Result<Self, Error> {
        let mut deletes = Self::default();
        if files.is_empty() {
            return Ok(deletes);
        }
        if let Some(file) = data.iter().chain(&files).find(|file| file.sequence.is_none()) {
            return Err(file.at.error(
                "its manifest gives it no sequence number, so it is unknown which deletes apply",
            ));
        }
        let types = source_types(metadata);
        deletes.partitions = data
            .iter()
            .map(|file| (file.at.location.clone(), partition_of(file, &types)))
            .collect();
        for file in files {
            let scope = match file.metrics.deletes.as_deref() {
                Some(
                    Kind::Vector { data_file, .. } | Kind::Positions { data_file: Some(data_file) },
                ) => Scope::File(Location::parse(data_file)?),
                Some(Kind::Equal(fields)) => {
                    if !deletes.keys.contains_key(fields) {
                        let key = Key::new(metadata, ids, columns, fields)
                            .map_err(|cause| file.at.error(cause))?;
                        deletes.keys.insert(fields.clone(), Arc::new(key));
                    }
                    if is_unpartitioned(&file.spec) {
                        Scope::Table
                    } else {
                        partition_of(&file, &types)
                    }
                }
                // Bounds that name no file of ours may be from before the table was moved.
                _ => match positions::only_data_file(&file)
                    .filter(|only| deletes.partitions.contains_key(only))
                {
                    Some(only) => Scope::File(only),
                    None => partition_of(&file, &types),
                },
            };
            deletes.by_scope.entry(scope).or_default().push(file);
        }
        Ok(deletes)
    }

    pub fn is_empty(&self) -> bool {
        self.by_scope.is_empty()
    }

    /// Whether any may apply to `data`.
    pub fn apply_to(&self, data: &ListedFile) -> bool {
        !self.is_empty() && self.of(data).next().is_some()
    }

    /// The delete files that apply to `data`, each with its scope.
    fn of<'a>(&'a self, data: &'a ListedFile) -> impl Iterator<Item = (&'a Scope, &'a ListedFile)> {
        let scopes = [
            Some(&Scope::File(data.at.location.clone())),
            self.partitions.get(&data.at.location),
            Some(&Scope::Table),
        ]
        .map(|scope| self.by_scope.get_key_value(scope?));
        let files = scopes
            .into_iter()
            .flatten()
            .flat_map(|(scope, files)| files.iter().map(move |file| (scope, file)));
        files.filter(|(_, file)| match file.metrics.deletes.as_deref() {
            Some(Kind::Equal(_)) => data.sequence < file.sequence,
            _ => data.sequence <= file.sequence,
        })
    }

    /// `scan` without the rows that are deleted by position. If there are equality deletes too,
    /// it has further columns, and comes with a filter that must be applied to it.
    pub async fn add_to<'a>(
        &'a self,
        mut scan: FileScanConfig,
        reader: &Reader,
        listed: &(dyn Fn(&PartitionedFile) -> Option<&'a ListedFile> + Sync),
    ) -> Result<(FileScanConfig, Option<Arc<dyn PhysicalExpr>>)> {
        let data: Vec<_> =
            scan.file_groups.iter().flat_map(FileGroup::iter).filter_map(listed).collect();
        let (mut by_position, mut by_equality, mut used) = (Vec::new(), Vec::new(), HashSet::new());
        for data in data {
            let (mut positions, mut equal) = (Vec::new(), Vec::new());
            for (scope, file) in self.of(data) {
                used.insert(&file.at.location);
                match file.metrics.deletes.as_deref() {
                    Some(Kind::Equal(fields)) => equal.push((scope, &self.keys[fields], file)),
                    _ => positions.push(file),
                }
            }
            by_position.push((data, positions));
            by_equality.push((data, equal));
        }
        let (selections, filter) = futures::try_join!(
            positions::selections(reader, &by_position),
            equality::Filter::load(reader, &by_equality)
        )?;
        let deleted = selections.iter().flatten().map(|remaining| remaining.deleted).sum();
        for (name, count) in [("delete_files", used.len()), ("rows_deleted_by_position", deleted)] {
            summary_metric(scan.file_source.metrics()).counter(name, 0).add(count);
        }
        let mut selections = selections.into_iter();
        for group in &mut scan.file_groups {
            for at in 0..group.len() {
                if let Some(remaining) = selections.next().flatten() {
                    group[at].extensions.insert_arc(Arc::clone(&remaining.rows));
                }
            }
        }
        match filter {
            Some(filter) => filter.add_to(scan).map(|(scan, predicate)| (scan, Some(predicate))),
            None => Ok((scan, None)),
        }
    }
}

fn is_unpartitioned(spec: &PartitionSpec) -> bool {
    spec.fields().iter().all(|part| part.transform == Transform::Void)
}

/// The latest, and so the widest, type of each partition field's source.
fn source_types(metadata: &TableMetadata) -> HashMap<i32, DataType> {
    let mut schemas: Vec<_> = metadata.schemas_iter().collect();
    schemas.sort_by_key(|schema| schema.schema_id());
    let parts = metadata.partition_specs_iter().flat_map(|spec| spec.fields());
    let types = parts.filter_map(|part| {
        let field = schemas.iter().rev().find_map(|schema| schema.field_by_id(part.source_id))?;
        Some((field.id, primitive(field.field_type.as_primitive_type()?)?))
    });
    types.collect()
}

/// One value has several encodings if its column was widened, so values are compared decoded.
fn partition_of(file: &ListedFile, types: &HashMap<i32, DataType>) -> Scope {
    let values = file.spec.fields().iter().map(|part| {
        let value = file.metrics.partition_value(part.field_id, &part.name)?;
        let decoded = types
            .get(&part.source_id)
            .and_then(|source| partition_value(value, &result_type(part.transform, source)));
        match value {
            PartitionValue::Null => None,
            PartitionValue::Integer(number) => decoded.or(Some((*number).into())),
            PartitionValue::Bytes(bytes) => {
                decoded.or_else(|| Some(ScalarValue::Binary(Some(bytes.to_vec()))))
            }
        }
    });
    Scope::Partition(file.spec.spec_id(), values.collect())
}
