//! One table schema from the schemas of many files, in time linear in their width.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use datafusion::common::{Result, plan_err};
use datafusion_fastscan_common::ColumnPath;
use datafusion_fastscan_common::casts::common_type;
use datafusion_fastscan_common::leaves::{item_of, with_item};

/// Why two files cannot be in one table.
struct Conflict {
    /// The field names from the conflict up to the column.
    path_upwards: Vec<String>,
    kind: ConflictKind,
}

enum ConflictKind {
    Types(DataType, DataType),
    /// The later file has the field under this name, which differs only in letter case.
    Spelling(String),
}

/// Merges `schemas`, each of which comes with the name of a file that has it. Their fields must
/// be nullable, since a field that a file lacks is NULL there.
pub(crate) fn merge_schemas(schemas: &[(String, Schema)]) -> Result<Schema> {
    let Some((_, first)) = schemas.first() else {
        return Ok(Schema::empty());
    };
    let (mut fields, mut metadata) = (first.fields().clone(), first.metadata().clone());
    for (position, (file, schema)) in schemas.iter().enumerate().skip(1) {
        fields = match merge_fields(&fields, schema.fields()) {
            Ok(merged) => merged,
            Err(conflict) => {
                let clash = |(earlier, theirs): &(String, Schema)| {
                    Some((earlier.clone(), merge_fields(theirs.fields(), schema.fields()).err()?))
                };
                let (earlier, conflict) = (schemas[..position].iter().find_map(clash))
                    .unwrap_or(("the files before it".to_owned(), conflict));
                return conflict.between(&earlier, file);
            }
        };
        for (key, value) in schema.metadata() {
            if metadata.entry(key.clone()).or_insert_with(|| value.clone()) != value {
                return plan_err!(
                    "The schema metadata '{key}' of {file} differs from that of earlier files. \
                     Set skip_metadata to ignore it"
                );
            }
        }
    }
    Ok(Schema::new_with_metadata(fields, metadata))
}

impl Conflict {
    fn between<T>(self, earlier: &str, later: &str) -> Result<T> {
        let mut names = self.path_upwards.into_iter().rev();
        let root = ColumnPath::new(names.next().unwrap_or_default());
        let column = names.fold(root, ColumnPath::field);
        match self.kind {
            ConflictKind::Types(before, now) => plan_err!(
                "Column {column} is {before} in {earlier} but {now} in {later}. \
                 Rewrite one of them, or declare the table's columns"
            ),
            ConflictKind::Spelling(other) => plan_err!(
                "Column {column} in {earlier} is spelt {other} in {later}, and names are \
                 case-sensitive. Rewrite one of them, or declare both columns in double quotes"
            ),
        }
    }
}

fn merge_fields(known: &Fields, new: &Fields) -> Result<Fields, Conflict> {
    if known == new {
        return Ok(known.clone());
    }
    let mut unmatched: HashMap<_, _> =
        new.iter().rev().map(|field| (field.name(), field)).collect();
    let (mut merged, mut absent) = (Vec::with_capacity(known.len()), HashMap::new());
    for field in known {
        merged.push(match unmatched.remove(field.name()) {
            Some(other) => merge_field(field, other).map_err(|mut conflict| {
                conflict.path_upwards.push(field.name().clone());
                conflict
            })?,
            None => {
                absent.insert(field.name().to_lowercase(), field.name());
                Arc::clone(field)
            }
        });
    }
    for added in new.iter().filter_map(|field| unmatched.remove(field.name())) {
        if let Some(twin) = absent.get(&added.name().to_lowercase()) {
            let kind = ConflictKind::Spelling(added.name().clone());
            return Err(Conflict { path_upwards: vec![(*twin).clone()], kind });
        }
        merged.push(Arc::clone(added));
    }
    Ok(merged.into())
}

fn merge_field(known: &FieldRef, new: &FieldRef) -> Result<FieldRef, Conflict> {
    if known == new {
        return Ok(Arc::clone(known));
    }
    let mut metadata = new.metadata().clone();
    metadata.extend(known.metadata().clone());
    let data_type = merge_type(known.data_type(), new.data_type())?;
    let nullable = known.is_nullable() || new.is_nullable();
    Ok(Arc::new(Field::new(known.name(), data_type, nullable).with_metadata(metadata)))
}

fn merge_type(known: &DataType, new: &DataType) -> Result<DataType, Conflict> {
    use DataType::*;
    let conflict = || Conflict {
        path_upwards: Vec::new(),
        kind: ConflictKind::Types(known.clone(), new.clone()),
    };
    Ok(match (known, new, item_of(known).zip(item_of(new))) {
        _ if known == new => known.clone(),
        (Null, other, _) | (other, Null, _) => other.clone(),
        (Struct(known), Struct(new), _) => Struct(merge_fields(known, new)?),
        // Writers name a map's entries, keys and values differently.
        (Map(entries, sorted), Map(others, also_sorted), _) => {
            let (Struct(pair), Struct(other)) = (entries.data_type(), others.data_type()) else {
                return Err(conflict());
            };
            let pair = pair.iter().zip(other).map(|(known, new)| merge_field(known, new));
            let pair = Struct(pair.collect::<Result<_, _>>()?);
            Map(Arc::new(entries.as_ref().clone().with_data_type(pair)), *sorted && *also_sorted)
        }
        (Map(..), ..) | (_, Map(..), _) => return Err(conflict()),
        (.., Some((item, other))) => {
            let (merged, is_large) = (merge_field(item, other)?, matches!(new, LargeList(_)));
            match known {
                _ if with_item(new, Arc::clone(item)) == *known => with_item(known, merged),
                LargeList(_) => LargeList(merged),
                _ if is_large => LargeList(merged),
                _ => List(merged),
            }
        }
        _ => common_type(known, new).ok_or_else(conflict)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(files: [Vec<Field>; 2]) -> Result<Schema> {
        let [first, second] = files.map(Schema::new);
        merge_schemas(&[("1.parquet".to_owned(), first), ("2.parquet".to_owned(), second)])
    }

    fn number(name: &str) -> Field {
        Field::new(name, DataType::Int32, true)
    }

    #[test]
    fn a_name_in_two_letter_cases_is_refused_unless_one_file_has_both() {
        let inside = |name| vec![Field::new_struct("s", vec![number(name)], true)];
        let error = merged([inside("Id"), inside("id")]).unwrap_err().to_string();
        assert!(error.contains("s.Id in 1.parquet is spelt id in 2.parquet"), "{error}");
        let both = merged([vec![number("Id")], vec![number("Id"), number("id")]]).unwrap();
        assert_eq!(both.fields().len(), 2);
    }

    #[test]
    fn maps_merge_whatever_their_parts_are_called() {
        let map = |entries, key: &str, value| {
            let (key, value) =
                (Field::new(key, DataType::Utf8, false), Field::new("v", value, true));
            vec![Field::new_map("m", entries, key, value, false, true)]
        };
        let files =
            [map("entries", "keys", DataType::Int8), map("key_value", "key", DataType::Int64)];
        assert_eq!(merged(files).unwrap(), Schema::new(map("entries", "keys", DataType::Int64)));
    }
}
