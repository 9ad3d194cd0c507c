//! Refuses to read a column as missing when the file has it in another letter case.

use std::collections::HashMap;

use datafusion::arrow::datatypes::{DataType, FieldRef, Fields};
use datafusion::common::Result;

use super::arrays::position_of;
use super::error::UnreadableColumn;
use crate::leaves::item_of;
use crate::path::ColumnPath;

/// Whether two names are different spellings of one word, such as `Amount` and `amount`.
pub fn differs_only_in_case(a: &str, b: &str) -> bool {
    let lower = |name| str::chars(name).flat_map(char::to_lowercase);
    a != b && lower(a).eq(lower(b))
}

/// The positions of those of `fields` whose name is not the only one once letter case is ignored.
pub fn case_twins(fields: &[FieldRef]) -> Vec<usize> {
    let mut by_name = HashMap::<_, Vec<_>>::new();
    for (position, field) in fields.iter().enumerate() {
        by_name.entry(field.name().to_lowercase()).or_default().push(position);
    }
    by_name.into_values().filter(|positions| positions.len() > 1).flatten().collect()
}

/// Checks the names on the way to `path`, and all those under it.
pub(super) fn check(path: &ColumnPath, table: &Fields, file: &Fields) -> Result<()> {
    let (mut table, mut file, mut parent) = (table, file, None);
    for (depth, name) in path.segments().iter().enumerate() {
        let Some((_, wanted)) = table.find(name) else { break };
        let Some((_, stored)) = file.find(name) else {
            return check_missing(parent.as_ref(), name, table, file);
        };
        match (wanted.data_type(), stored.data_type()) {
            (DataType::Struct(wanted), DataType::Struct(stored))
                if depth + 1 < path.segments().len() =>
            {
                (table, file, parent) = (wanted, stored, Some(child(parent.as_ref(), name)));
            }
            (wanted, stored) => return check_within(path, wanted, stored),
        }
    }
    Ok(())
}

fn check_within(path: &ColumnPath, wanted: &DataType, stored: &DataType) -> Result<()> {
    if !wanted.is_nested() || wanted == stored {
        return Ok(());
    }
    if let (DataType::Struct(table), DataType::Struct(file)) = (wanted, stored) {
        return table.iter().enumerate().try_for_each(|(position, field)| {
            let name = field.name();
            match position_of(file, name, position) {
                Some(at) => {
                    check_within(&child(Some(path), name), field.data_type(), file[at].data_type())
                }
                None => check_missing(Some(path), name, table, file),
            }
        });
    }
    match (item_of(wanted), item_of(stored)) {
        (Some(wanted), Some(stored)) => check_within(path, wanted.data_type(), stored.data_type()),
        _ => Ok(()),
    }
}

/// A name that the table also has is a column of its own, however it is spelt.
fn check_missing(
    parent: Option<&ColumnPath>,
    name: &str,
    table: &Fields,
    file: &Fields,
) -> Result<()> {
    let mut names = file.iter().map(|field| field.name());
    match names.find(|other| differs_only_in_case(other, name) && table.find(other).is_none()) {
        None => Ok(()),
        Some(other) => Err(UnreadableColumn::error(format_args!(
            "has column {} where the table has {}, and names are case-sensitive. \
             Declare the column as \"{other}\", in double quotes, or rewrite the file",
            child(parent, other),
            child(parent, name),
        ))),
    }
}

fn child(parent: Option<&ColumnPath>, name: &str) -> ColumnPath {
    parent.map_or_else(|| ColumnPath::new(name), |parent| parent.clone().field(name))
}
