//! Finds a table's fields in a data file, by ID.

use std::collections::{HashMap, HashSet};

use datafusion::arrow::datatypes::{Field, FieldRef, Fields};
use datafusion::common::{Result, exec_err};
use iceberg::spec::{MappedField, NameMapping, TableMetadata, Transform};

use super::schema::field_id;
use super::snapshot::DataFile;

const NAME_MAPPING: &str = "schema.name-mapping.default";

/// The table's rules for finding its fields.
#[derive(Debug, Default)]
pub(super) struct FieldIds {
    /// The names that each field has in files without IDs, such as those from `add_files`.
    names: HashMap<i32, Vec<String>>,
    /// Fields whose absence from a file may not mean NULL.
    filled_otherwise: HashSet<i32>,
}

impl FieldIds {
    pub fn new(metadata: &TableMetadata, files: &[DataFile]) -> Result<Self, String> {
        let mut ids = Self::default();
        if let Some(json) = metadata.properties().get(NAME_MAPPING) {
            let mapping: NameMapping = serde_json::from_str(json)
                .map_err(|error| format!("its property {NAME_MAPPING} is invalid: {error}"))?;
            mapping.fields().iter().for_each(|field| ids.add_names(field));
        }
        for DataFile { spec_id, metrics, .. } in files {
            let spec = (*spec_id).try_into().ok().and_then(|id| metadata.partition_spec_by_id(id));
            let spec = spec.ok_or_else(|| format!("it has no partition spec {spec_id}"))?;
            let identities = spec.fields().iter().filter(|f| f.transform == Transform::Identity);
            // A file imported from a Hive layout has its partition's value only in the manifest.
            // One with metrics for the column stores it.
            let sources = identities.map(|field| field.source_id);
            ids.filled_otherwise.extend(sources.filter(|&id| metrics.null_count(id).is_none()));
        }
        let fields = metadata.current_schema().field_id_to_fields().values();
        ids.filled_otherwise.extend(fields.filter(|f| f.initial_default.is_some()).map(|f| f.id));
        Ok(ids)
    }

    fn add_names(&mut self, field: &MappedField) {
        if let Some(id) = field.field_id() {
            self.names.insert(id, field.names().to_vec());
        }
        field.fields().iter().for_each(|child| self.add_names(child));
    }

    /// The file's field for the table's field `wanted`, or `None` if it reads as NULL.
    pub fn find<'f>(
        &self,
        wanted: &Field,
        among: &'f Siblings,
    ) -> Result<Option<(usize, &'f FieldRef)>> {
        let name = wanted.name();
        let Some(id) = field_id(wanted) else {
            return exec_err!("column {name} has lost its Iceberg field ID");
        };
        let position = if among.by_id.is_empty() {
            self.find_by_name(id, wanted, &among.fields)?
        } else {
            among.by_id.get(&id).copied()
        };
        if let Some(position) = position {
            return Ok(Some((position, &among.fields[position])));
        }
        if !wanted.is_nullable() {
            return exec_err!("a data file lacks the required column {name}");
        }
        if self.filled_otherwise.contains(&id) {
            return exec_err!(
                "a data file lacks column {name}, and taking its values from a partition or a \
                 default is not supported"
            );
        }
        Ok(None)
    }

    fn find_by_name(&self, id: i32, wanted: &Field, fields: &Fields) -> Result<Option<usize>> {
        if self.names.is_empty() {
            return exec_err!("a data file has no field IDs, and the table has no {NAME_MAPPING}");
        }
        let names = self.names.get(&id).map_or(&[][..], Vec::as_slice);
        let mut matches = (0..fields.len()).filter(|&at| names.contains(fields[at].name()));
        match (matches.next(), matches.next()) {
            (Some(one), Some(other)) => exec_err!(
                "a data file has no field IDs, and {NAME_MAPPING} maps both {} and {} to column {}",
                fields[one].name(),
                fields[other].name(),
                wanted.name()
            ),
            (position, _) => Ok(position),
        }
    }
}

/// The columns of a data file, or the fields of one of its structs.
#[derive(Debug)]
pub(super) struct Siblings {
    fields: Fields,
    by_id: HashMap<i32, usize>,
}

impl Siblings {
    pub fn new(fields: &Fields) -> Self {
        let ids = fields.iter().enumerate().filter_map(|(at, field)| Some((field_id(field)?, at)));
        Self { by_id: ids.collect(), fields: fields.clone() }
    }
}
