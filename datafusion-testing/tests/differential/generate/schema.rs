//! A table's columns, and each file's own version of them.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, ListArray, MapArray, StringArray, StructArray, new_null_array,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields};
use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};

use super::values::Domain;

/// Names that differ only in case, look like paths, or mean something to Parquet.
const NAMES: [&str; 8] = ["a", "A", "b", "a.b", "list", "id2", "größe", "it's"];
const EXTENSION_TYPE_NAME_KEY: &str = "ARROW:extension:name";
pub const MAP_KEYS: [&str; 3] = ["a", "b", "key"];

#[derive(Debug, Clone)]
pub struct Column {
    pub name: String,
    pub shape: Shape,
}

#[derive(Debug, Clone)]
pub enum Shape {
    Leaf(Domain),
    Struct(Vec<Column>),
    List(Box<Column>),
    Map(Box<Column>),
}

/// How one file may differ from its table.
#[derive(Debug, Clone, Copy, Default)]
pub struct Drift {
    /// Fields are left out and reordered, and leaves have types that inference merges.
    pub evolves: bool,
    /// Leaves also have types that only a declared schema accepts.
    pub converts: bool,
    /// Fields may be required.
    pub requires: bool,
}

/// One column of one file.
pub struct Values {
    pub field: FieldRef,
    /// As it is written.
    pub stored: ArrayRef,
    /// As the table must show it.
    pub expected: ArrayRef,
}

pub fn columns(random: &mut SmallRng, depth: usize) -> Vec<Column> {
    let mut names = NAMES;
    names.shuffle(random);
    let count = random.random_range(1..=4);
    names[..count].iter().map(|name| Column::random(random, name, depth)).collect()
}

impl Column {
    pub fn leaf(name: &str, domain: Domain) -> Self {
        Self { name: name.to_owned(), shape: Shape::Leaf(domain) }
    }

    pub fn random(random: &mut SmallRng, name: &str, depth: usize) -> Self {
        let shape = match random.random_range(0..if depth == 0 { 1 } else { 16 }) {
            0..6 => Shape::Leaf(Domain::random(random)),
            6..10 => Shape::Struct(columns(random, depth - 1)),
            10..14 => Shape::List(Box::new(Self::random(random, "item", depth - 1))),
            _ => Shape::Map(Box::new(Self::random(random, "value", depth - 1))),
        };
        Self { name: name.to_owned(), shape }
    }

    /// The column in the table, where everything is nullable.
    pub fn field(&self) -> FieldRef {
        let data_type = match &self.shape {
            Shape::Leaf(domain) => domain.data_type.clone(),
            Shape::Struct(children) => DataType::Struct(children.iter().map(Self::field).collect()),
            Shape::List(item) => DataType::List(item.field()),
            Shape::Map(value) => DataType::Map(entries(value.field()), false),
        };
        Arc::new(Field::new(&self.name, data_type, true))
    }

    /// Values for one file. They are NULL wherever `parent` is false.
    fn values(&self, random: &mut SmallRng, drift: Drift, parent: &[bool]) -> Values {
        let required = drift.requires && random.random_bool(0.25);
        let present = if required { parent.to_vec() } else { presence(random, parent) };
        let nulls = Some(NullBuffer::from(present.clone()));
        let (stored, expected): (ArrayRef, ArrayRef) = match &self.shape {
            Shape::Leaf(domain) => {
                let mut types = vec![&domain.data_type];
                types.extend(domain.merged.iter().filter(|_| drift.evolves));
                types.extend(domain.converted.iter().filter(|_| drift.converts));
                let stored = *types.choose(random).unwrap();
                let stored = domain.column(random, stored, &present);
                (Arc::clone(&stored), cast(&stored, &domain.data_type).unwrap())
            }
            Shape::Struct(children) => {
                let (fields, stored, expected) = struct_values(random, children, drift, &present);
                let all = children.iter().map(Self::field).collect();
                (
                    Arc::new(StructArray::new(fields, stored, nulls.clone())),
                    Arc::new(StructArray::new(all, expected, nulls)),
                )
            }
            Shape::List(item) | Shape::Map(item) => {
                let length = |present: &bool| if *present { random.random_range(0..=3) } else { 0 };
                let lengths: Vec<usize> = present.iter().map(length).collect();
                let is_list = matches!(self.shape, Shape::List(_));
                // Maps that differ between files cannot be merged or cast.
                let items = vec![true; lengths.iter().sum()];
                let items =
                    item.values(random, if is_list { drift } else { Drift::default() }, &items);
                let offsets = || OffsetBuffer::from_lengths(lengths.clone());
                if is_list {
                    (
                        Arc::new(ListArray::new(
                            items.field,
                            offsets(),
                            items.stored,
                            nulls.clone(),
                        )),
                        Arc::new(ListArray::new(item.field(), offsets(), items.expected, nulls)),
                    )
                } else {
                    // A key may come twice, and then its first value counts.
                    let keys = (0..items.expected.len()).map(|_| MAP_KEYS.choose(random).unwrap());
                    let keys = Arc::new(StringArray::from_iter_values(keys.collect::<Vec<_>>()));
                    let pairs =
                        StructArray::new(pair(item.field()), vec![keys, items.expected], None);
                    let map = MapArray::new(entries(item.field()), offsets(), pairs, nulls, false);
                    (Arc::new(map.clone()), Arc::new(map))
                }
            }
        };
        let mut field = Field::new(&self.name, stored.data_type().clone(), !required);
        // Such a struct is never narrowed.
        if matches!(self.shape, Shape::Struct(_)) && self.name == "b" {
            field.set_metadata([(EXTENSION_TYPE_NAME_KEY.into(), "test.whole".into())].into());
        }
        Values { field: Arc::new(field), stored, expected }
    }
}

/// The fields and arrays that a file stores for `columns`, and the arrays that its table shows.
pub fn struct_values(
    random: &mut SmallRng,
    columns: &[Column],
    drift: Drift,
    present: &[bool],
) -> (Fields, Vec<ArrayRef>, Vec<ArrayRef>) {
    let (mut kept, mut expected) = (Vec::new(), Vec::new());
    let always_kept = random.random_range(0..columns.len());
    for (position, column) in columns.iter().enumerate() {
        if drift.evolves && position != always_kept && random.random_bool(0.2) {
            expected.push(new_null_array(column.field().data_type(), present.len()));
        } else {
            let values = column.values(random, drift, present);
            expected.push(values.expected);
            kept.push((values.field, values.stored));
        }
    }
    if drift.evolves && random.random_bool(0.5) {
        kept.shuffle(random);
    }
    let (fields, stored): (Vec<_>, _) = kept.into_iter().unzip();
    (fields.into(), stored, expected)
}

/// Stretches with no NULLs, some NULLs and only NULLs.
fn presence(random: &mut SmallRng, parent: &[bool]) -> Vec<bool> {
    let (mut share, change) = (1.0, *[0.0, 0.08].choose(random).unwrap());
    let present = parent.iter().enumerate().map(|(row, parent)| {
        if row == 0 || random.random_bool(change) {
            share = *[1.0, 1.0, 1.0, 0.8, 0.8, 0.8, 0.0].choose(random).unwrap();
        }
        *parent && random.random_bool(share)
    });
    present.collect()
}

fn pair(value: FieldRef) -> Fields {
    vec![Arc::new(Field::new("key", DataType::Utf8, false)), value].into()
}

fn entries(value: FieldRef) -> FieldRef {
    Arc::new(Field::new("entries", DataType::Struct(pair(value)), false))
}
