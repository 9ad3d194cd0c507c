//! Finds a table's fields in a data file.
//!
//! A field is known by its ID, since its name may have changed. A file that was imported may
//! have IDs for all, some or none of its fields, at any depth. The fields without one are matched
//! through the table's name mapping.

use std::collections::{HashMap, HashSet};

use datafusion::arrow::datatypes::{Field, FieldRef, Fields};
use datafusion::common::{Result, exec_err};
use iceberg::spec::{MappedField, NameMapping, TableMetadata};

use super::schema::field_id;

const NAME_MAPPING: &str = "schema.name-mapping.default";

/// The table's rules for finding its fields.
#[derive(Debug, Default)]
pub(crate) struct FieldIds {
    /// The names that each field has where it has no ID, if the table has a name mapping.
    mapped_names: HashMap<i32, Vec<String>>,
    /// Every name that each field has had.
    past_names: HashMap<i32, HashSet<String>>,
}

impl FieldIds {
    pub fn new(metadata: &TableMetadata) -> Result<Self, String> {
        let mut ids = Self::default();
        if let Some(json) = metadata.properties().get(NAME_MAPPING) {
            let mapping: NameMapping = serde_json::from_str(json)
                .map_err(|error| format!("its property {NAME_MAPPING} is invalid: {error}"))?;
            mapping.fields().iter().for_each(|field| ids.add_mapping(field));
        }
        for field in metadata.schemas_iter().flat_map(|s| s.field_id_to_fields().values()) {
            let names = ids.past_names.entry(field.id).or_default();
            if !names.contains(&field.name) {
                names.insert(field.name.clone());
            }
        }
        Ok(ids)
    }

    fn add_mapping(&mut self, field: &MappedField) {
        if let Some(id) = field.field_id() {
            self.mapped_names.insert(id, field.names().to_vec());
        }
        field.fields().iter().for_each(|child| self.add_mapping(child));
    }

    /// The file's field for the table's field `wanted`, or `None` if the file lacks it.
    pub fn find<'f>(
        &self,
        wanted: &Field,
        among: &'f Siblings,
    ) -> Result<Option<(usize, &'f FieldRef)>> {
        let Some(id) = field_id(wanted) else {
            return exec_err!("column {} has lost its Iceberg field ID", wanted.name());
        };
        let position = match among.by_id.get(&id) {
            Some(position) => Some(*position),
            None if self.mapped_names.is_empty() => {
                self.check_absent(id, wanted, among)?;
                None
            }
            None => self.find_by_name(id, wanted, among)?,
        };
        Ok(position.map(|position| (position, &among.fields[position])))
    }

    fn find_by_name(&self, id: i32, wanted: &Field, among: &Siblings) -> Result<Option<usize>> {
        let names = self.mapped_names.get(&id).map_or(&[][..], Vec::as_slice);
        let mut matches = among.without_id().filter(|(_, field)| names.contains(field.name()));
        match (matches.next(), matches.next()) {
            (Some((_, one)), Some((_, other))) => exec_err!(
                "a data file has no field IDs for {} and {}, and {NAME_MAPPING} maps both to \
                 column {}",
                one.name(),
                other.name(),
                wanted.name()
            ),
            (found, _) => Ok(found.map(|(position, _)| position)),
        }
    }

    /// Without a name mapping, a field that has no ID may or may not be the one that is wanted.
    fn check_absent(&self, id: i32, wanted: &Field, among: &Siblings) -> Result<()> {
        let had_name = |name| self.past_names.get(&id).is_some_and(|names| names.contains(name));
        if among.by_id.is_empty() || among.without_id().any(|(_, field)| had_name(field.name())) {
            return exec_err!(
                "a data file has no field IDs by which to find column {}; set the table's \
                 property {NAME_MAPPING}",
                wanted.name()
            );
        }
        Ok(())
    }
}

/// The columns of a data file, or the fields of one of its structs.
#[derive(Debug)]
pub(crate) struct Siblings {
    fields: Fields,
    by_id: HashMap<i32, usize>,
    without_id: Vec<usize>,
}

impl Siblings {
    pub fn new(fields: &Fields) -> Self {
        let (mut by_id, mut without_id) = (HashMap::new(), Vec::new());
        for (position, field) in fields.iter().enumerate() {
            match field_id(field) {
                Some(id) => drop(by_id.insert(id, position)),
                None => without_id.push(position),
            }
        }
        Self { fields: fields.clone(), by_id, without_id }
    }

    fn without_id(&self) -> impl Iterator<Item = (usize, &FieldRef)> {
        self.without_id.iter().map(|&position| (position, &self.fields[position]))
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::datatypes::DataType;
    use datafusion::parquet::arrow::PARQUET_FIELD_ID_META_KEY;

    use super::*;

    fn field(name: &str, id: Option<i32>) -> Field {
        let id = id.map(|id| (PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string()));
        Field::new(name, DataType::Int32, true).with_metadata(id.into_iter().collect())
    }

    /// Looks in a file for field 2, which was called `old` and is now called `new`.
    fn find(is_mapped: bool, in_file: &[(&str, Option<i32>)]) -> Result<Option<usize>> {
        let names = ["old", "new"].map(String::from);
        let mut ids = FieldIds::default();
        ids.past_names.insert(2, names.clone().into());
        if is_mapped {
            ids.mapped_names.insert(2, names.into());
        }
        let siblings = Siblings::new(&in_file.iter().map(|(name, id)| field(name, *id)).collect());
        Ok(ids.find(&field("new", Some(2)), &siblings)?.map(|(position, _)| position))
    }

    #[test]
    fn an_id_comes_before_a_name() {
        assert_eq!(find(true, &[("new", None), ("other", Some(2))]).unwrap(), Some(1));
        assert_eq!(find(true, &[("new", Some(1))]).unwrap(), None);
    }

    #[test]
    fn the_mapping_covers_fields_whose_siblings_have_ids() {
        assert_eq!(find(true, &[("a", Some(1)), ("old", None)]).unwrap(), Some(1));
        assert_eq!(find(true, &[("a", Some(1)), ("old", Some(-1))]).unwrap(), Some(1));
        assert!(find(true, &[("old", None), ("new", None)]).is_err());
    }

    #[test]
    fn without_a_mapping_a_likely_match_is_not_read_as_null() {
        assert!(find(false, &[("a", Some(1)), ("old", None)]).is_err());
        assert!(find(false, &[("a", None)]).is_err());
        assert_eq!(find(false, &[("a", Some(1)), ("extra", None)]).unwrap(), None);
    }
}
