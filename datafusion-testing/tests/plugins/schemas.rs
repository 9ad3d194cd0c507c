//! Generated schemas, rows for them, and sets of paths into them.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, Int32Array, ListArray, MapArray, RecordBatch, StructArray,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema, TimeUnit};
use datafusion_fastscan::ColumnPath;
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};

pub const ROWS: usize = 24;
const NAMES: [&str; 7] = ["a", "A", "b", "a.b", "list", "größe", "it's"];

pub struct Sample {
    pub rows: RecordBatch,
    /// Some columns, inner structs and leaves. One may lie under another.
    pub paths: Vec<ColumnPath>,
}

/// A path that may go on through lists and maps, and the start of the Parquet paths of its leaves.
/// The keys of each map on the way come with it.
pub fn deep_path(random: &mut SmallRng, fields: &Fields) -> (ColumnPath, Vec<Vec<String>>) {
    let mut field = fields.choose(random).unwrap();
    let (mut path, mut stored, mut keys) =
        (ColumnPath::new(field.name()), vec![field.name().clone()], Vec::new());
    while field.data_type().is_nested() && random.random_bool(0.9) {
        match field.data_type() {
            DataType::Struct(children) => {
                field = children.choose(random).unwrap();
                path = path.field(field.name());
            }
            DataType::List(item) => {
                field = item;
                stored.push("list".into());
            }
            DataType::Map(entries, _) => {
                let DataType::Struct(pair) = entries.data_type() else { unreachable!() };
                (field, path) = (&pair[1], path.field("any"));
                stored.push("entries".into());
                keys.push([&stored[..], &["key".into()]].concat());
            }
            _ => break,
        }
        stored.push(field.name().clone());
    }
    keys.push(stored);
    (path, keys)
}

impl Sample {
    pub fn new(seed: u64) -> Self {
        let random = &mut SmallRng::seed_from_u64(seed);
        let fields = fields(random, 3);
        let columns = fields.iter().map(|field| values(random, field)).collect();
        let paths = (0..random.random_range(1..5)).map(|_| path(random, &fields)).collect();
        Self { rows: RecordBatch::try_new(Arc::new(Schema::new(fields)), columns).unwrap(), paths }
    }

    /// Whether a Parquet leaf with this path lies at or under one of the sample's paths.
    pub fn selects(&self, leaf: &[String]) -> bool {
        self.paths.iter().any(|path| leaf.starts_with(path.segments()))
    }
}

fn fields(random: &mut SmallRng, depth: usize) -> Fields {
    let mut names = NAMES;
    names.shuffle(random);
    let count = random.random_range(1..=5);
    names[..count]
        .iter()
        .map(|name| Field::new(*name, data_type(random, depth), random.random_bool(0.7)))
        .collect()
}

fn data_type(random: &mut SmallRng, depth: usize) -> DataType {
    let leaves = [
        DataType::Int64,
        DataType::UInt16,
        DataType::Float64,
        DataType::Utf8,
        DataType::LargeUtf8,
        DataType::Decimal128(20, 2),
        DataType::Timestamp(TimeUnit::Second, Some("+09:00".into())),
        DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8)),
    ];
    match random.random_range(0..if depth == 0 { 5 } else { 11 }) {
        0..5 => leaves.choose(random).unwrap().clone(),
        5..9 => DataType::Struct(fields(random, depth - 1)),
        9 => DataType::new_list(data_type(random, depth - 1), true),
        _ => {
            let (key, value) = (
                Field::new("key", DataType::Utf8, false),
                Field::new("value", data_type(random, depth - 1), true),
            );
            Field::new_map("", "entries", key, value, false, true).data_type().clone()
        }
    }
}

fn values(random: &mut SmallRng, field: &Field) -> ArrayRef {
    let nulls = field
        .is_nullable()
        .then(|| NullBuffer::from_iter((0..ROWS).map(|_| random.random_bool(0.8))));
    let one_each = || OffsetBuffer::from_lengths([1; ROWS]);
    match field.data_type() {
        DataType::Struct(fields) => Arc::new(StructArray::new(
            fields.clone(),
            fields.iter().map(|f| values(random, f)).collect(),
            nulls,
        )),
        DataType::List(item) => {
            Arc::new(ListArray::new(Arc::clone(item), one_each(), values(random, item), nulls))
        }
        DataType::Map(entries, _) => {
            let pairs = StructArray::from(values(random, entries).to_data());
            Arc::new(MapArray::new(Arc::clone(entries), one_each(), pairs, nulls, false))
        }
        leaf => {
            let numbers =
                Int32Array::new((0..ROWS).map(|_| random.random_range(1..100)).collect(), nulls);
            cast(&cast(&numbers, &DataType::Int64).unwrap(), leaf).unwrap()
        }
    }
}

fn path(random: &mut SmallRng, fields: &Fields) -> ColumnPath {
    let mut field = fields.choose(random).unwrap();
    let mut path = ColumnPath::new(field.name());
    while let DataType::Struct(children) = field.data_type()
        && random.random_bool(0.75)
    {
        field = children.choose(random).unwrap();
        path = path.field(field.name());
    }
    path
}
