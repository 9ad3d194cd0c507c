//! The leaves of nested Arrow types, in the order in which Parquet stores them.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType::{self, *};
use datafusion::arrow::datatypes::{FieldRef, Fields, Schema};

/// The items of any kind of list, or the entries of a map.
pub fn item_of(data_type: &DataType) -> Option<&FieldRef> {
    match data_type {
        List(item)
        | LargeList(item)
        | ListView(item)
        | LargeListView(item)
        | FixedSizeList(item, _)
        | Map(item, _) => Some(item),
        _ => None,
    }
}

/// The same kind of list or map as `data_type`, holding `item`.
pub fn with_item(data_type: &DataType, item: FieldRef) -> DataType {
    match data_type {
        LargeList(_) => LargeList(item),
        ListView(_) => ListView(item),
        LargeListView(_) => LargeListView(item),
        FixedSizeList(_, length) => FixedSizeList(item, *length),
        Map(_, sorted) => Map(item, *sorted),
        _ => List(item),
    }
}

/// The key and the value of a map.
pub fn map_halves(data_type: &DataType) -> Option<[&FieldRef; 2]> {
    match (data_type, item_of(data_type)?.data_type()) {
        (Map(..), Struct(pair)) if pair.len() == 2 => Some([&pair[0], &pair[1]]),
        _ => None,
    }
}

/// `field`, with another type.
pub fn with_type(field: &FieldRef, data_type: DataType) -> FieldRef {
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

/// Whether `data_type` is or holds a list or a map.
pub fn has_items(data_type: &DataType) -> bool {
    match data_type {
        Struct(fields) => fields.iter().any(|field| has_items(field.data_type())),
        other => item_of(other).is_some(),
    }
}

/// The position, among the leaves of `data_type`, of the leaf that `names` reach through structs.
pub fn leaf_position<'a>(
    mut data_type: &DataType,
    names: impl IntoIterator<Item = &'a String>,
) -> Option<usize> {
    let mut leaf = 0;
    for name in names {
        let Struct(fields) = data_type else { return None };
        let (position, field) = fields.find(name)?;
        leaf += fields[..position].iter().map(|it| leaf_count(it.data_type())).sum::<usize>();
        data_type = field.data_type();
    }
    (!data_type.is_nested()).then_some(leaf)
}

/// The number of Parquet leaves that store a value of `data_type`.
pub fn leaf_count(data_type: &DataType) -> usize {
    match data_type {
        Struct(fields) => fields.iter().map(|field| leaf_count(field.data_type())).sum(),
        _ => item_of(data_type).map_or(1, |item| leaf_count(item.data_type())),
    }
}

/// The type of each leaf of `fields`.
pub fn leaf_types(fields: &Fields) -> Vec<&DataType> {
    let mut types = Vec::with_capacity(fields.len());
    let mut pending: Vec<_> = fields.iter().rev().collect();
    while let Some(field) = pending.pop() {
        match (field.data_type(), item_of(field.data_type())) {
            (Struct(children), _) => pending.extend(children.iter().rev()),
            (_, Some(item)) => pending.push(item),
            (leaf, None) => types.push(leaf),
        }
    }
    types
}

/// A sort key should be the position of a leaf, but DataFusion's `COPY` writes that of a top-level
/// column, and so do other programs. The two differ after a column with several leaves.
pub fn could_mean_another_column(key: usize, columns: &Fields) -> bool {
    key < columns.len() && columns[..key].iter().any(|column| leaf_count(column.data_type()) != 1)
}

/// `schema`, with NULL allowed everywhere. The next file may have NULLs where the last had none,
/// and DataFusion answers `IS NULL` on a `NOT NULL` column without reading it.
pub fn nullable_schema(schema: &Schema) -> Schema {
    let fields: Fields = schema.fields().iter().map(all_nullable).collect();
    Schema::new_with_metadata(fields, schema.metadata().clone())
}

/// `field`, with NULL allowed in it and in everything under it. A map's keys cannot be NULL, and
/// an extension type prescribes its own fields.
pub fn all_nullable(field: &FieldRef) -> FieldRef {
    if field.is_nullable() && !field.data_type().is_nested() {
        return Arc::clone(field);
    }
    let retyped = |field: &FieldRef, to| field.as_ref().clone().with_data_type(to);
    let data_type = match (field.data_type(), item_of(field.data_type())) {
        (same, _) if field.extension_type_name().is_some() => same.clone(),
        (Struct(children), _) => Struct(children.iter().map(all_nullable).collect()),
        (map @ Map(..), Some(entries)) => match entries.data_type() {
            Struct(pair) if pair.len() == 2 => {
                let pair = Struct([Arc::clone(&pair[0]), all_nullable(&pair[1])].into());
                with_item(map, Arc::new(retyped(entries, pair)))
            }
            _ => map.clone(),
        },
        (list, Some(item)) => with_item(list, all_nullable(item)),
        (leaf, None) => leaf.clone(),
    };
    Arc::new(retyped(field, data_type).with_nullable(true))
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::datatypes::Field;

    use super::*;

    fn map(value_is_nullable: bool) -> Field {
        let (key, value) = (Field::new("k", Utf8, false), Field::new("v", Int8, value_is_nullable));
        Field::new_map("m", "entries", key, value, false, value_is_nullable)
    }

    #[test]
    fn leaves_come_in_file_order() {
        let inner = Field::new_struct("s", vec![map(true), Field::new("x", Date32, true)], true);
        let fields = Fields::from(vec![inner, Field::new("y", Boolean, true)]);
        assert_eq!(leaf_types(&fields), [&Utf8, &Int8, &Date32, &Boolean]);
        assert_eq!(leaf_count(fields[0].data_type()), 3);
    }

    #[test]
    fn everything_but_keys_becomes_nullable() {
        let strict = Arc::new(Field::new_struct("s", vec![map(false)], false));
        assert_eq!(*all_nullable(&strict), Field::new_struct("s", vec![map(true)], true));
    }
}
