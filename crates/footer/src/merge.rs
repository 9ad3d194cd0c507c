//! One table schema from the schemas of many files, in time linear in their width.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use datafusion::common::{Result, plan_err};
use datafusion_fastscan_common::ColumnPath;

/// Two types that one column cannot have.
struct Conflict {
    /// The field names from the conflict up to the column.
    path_upwards: Vec<String>,
    types: [DataType; 2],
}

/// Merges `schemas`, each of which comes with the name of a file that has it.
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
                let (earlier, Conflict { path_upwards, types: [before, now] }) = schemas
                    [..position]
                    .iter()
                    .find_map(clash)
                    .unwrap_or(("the files before it".to_owned(), conflict));
                let mut names = path_upwards.into_iter().rev();
                let root = ColumnPath::new(names.next().unwrap_or_default());
                let column = names.fold(root, ColumnPath::field);
                return plan_err!(
                    "Column {column} is {before} in {earlier} but {now} in {file}. \
                     Rewrite one of them, or declare the table's columns"
                );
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

/// A field that only one side has is NULL in the other's files.
fn merge_fields(known: &Fields, new: &Fields) -> Result<Fields, Conflict> {
    if known == new {
        return Ok(known.clone());
    }
    let nullable = |field: &FieldRef| match field.is_nullable() {
        true => Arc::clone(field),
        false => Arc::new(field.as_ref().clone().with_nullable(true)),
    };
    let mut unmatched: HashMap<_, _> =
        new.iter().rev().map(|field| (field.name(), field)).collect();
    let mut merged = Vec::with_capacity(known.len());
    for field in known {
        merged.push(match unmatched.remove(field.name()) {
            Some(other) => merge_field(field, other).map_err(|mut conflict| {
                conflict.path_upwards.push(field.name().clone());
                conflict
            })?,
            None => nullable(field),
        });
    }
    merged.extend(new.iter().filter_map(|field| unmatched.remove(field.name())).map(nullable));
    Ok(merged.into())
}

fn merge_field(known: &FieldRef, new: &FieldRef) -> Result<FieldRef, Conflict> {
    if known == new {
        return Ok(Arc::clone(known));
    }
    let nullable = [known, new].iter().any(|f| f.is_nullable() || f.data_type().is_null());
    let mut metadata = new.metadata().clone();
    metadata.extend(known.metadata().clone());
    let data_type = merge_type(known.data_type(), new.data_type())?;
    Ok(Arc::new(Field::new(known.name(), data_type, nullable).with_metadata(metadata)))
}

fn merge_type(known: &DataType, new: &DataType) -> Result<DataType, Conflict> {
    use DataType::*;
    let both = |test: fn(&DataType) -> bool| test(known) && test(new);
    let is_binary = |t: &DataType| matches!(t, Binary | LargeBinary | BinaryView);
    Ok(match (known, new) {
        _ if known == new => known.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (Struct(known), Struct(new)) => Struct(merge_fields(known, new)?),
        (List(known), List(new)) => List(merge_field(known, new)?),
        (List(known) | LargeList(known), List(new) | LargeList(new)) => {
            LargeList(merge_field(known, new)?)
        }
        _ if both(DataType::is_signed_integer)
            || both(DataType::is_unsigned_integer)
            || both(DataType::is_floating) =>
        {
            std::cmp::max_by_key(known, new, |t| t.primitive_width()).clone()
        }
        // Writers differ in how they lay strings out in memory; on disk these are one type.
        _ if both(DataType::is_string) => LargeUtf8,
        _ if both(is_binary) => LargeBinary,
        _ => {
            return Err(Conflict { path_upwards: Vec::new(), types: [known.clone(), new.clone()] });
        }
    })
}
