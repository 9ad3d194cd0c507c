//! A table as Parquet files, each with the rows that it must read as.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use datafusion::arrow::compute::{SortOptions, sort};
use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use datafusion::parquet::arrow::ArrowSchemaConverter;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::metadata::SortingColumn;
use datafusion::parquet::file::properties::{
    EnabledStatistics, WriterPropertiesBuilder, WriterVersion,
};
use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;

use super::schema::{Column, Drift, columns, struct_values};
use super::values::Domain;
use crate::support::{encode, layout};

pub const MAX_FILES: usize = 6;
const MAX_ROWS: usize = 120;

/// Besides its generated columns a table has `key`, by which files may be sorted, `id`, which
/// is unique and breaks ties, and perhaps the partition column `part`.
#[derive(Debug)]
pub struct Table {
    generated: Vec<Column>,
    drift: Drift,
    pub is_partitioned: bool,
    /// Whether the schema is given to the session instead of inferred.
    pub is_declared: bool,
    /// Whether inference may find required columns, which a new file need not respect.
    pub is_frozen: bool,
    /// How files are sorted by `key`.
    pub order: SortOptions,
    declares_order: bool,
    /// How far apart the files' keys start. They may overlap, touch or be disjoint.
    key_step: i64,
}

pub struct File {
    pub name: String,
    pub bytes: Vec<u8>,
    pub expected: RecordBatch,
}

impl Table {
    pub fn random(random: &mut SmallRng) -> Self {
        let mut generated = columns(random, 3);
        let extra = if random.random_bool(0.1) { 70 } else { 2 };
        generated.extend((0..extra).map(|n| Column::random(random, &format!("c{n}"), 0)));
        let (is_declared, evolves) = (random.random_bool(0.4), random.random_bool(0.6));
        Self {
            generated,
            drift: Drift { evolves, converts: evolves && is_declared, requires: true },
            is_frozen: !is_declared && random.random_bool(0.3),
            is_partitioned: random.random_bool(0.3),
            is_declared,
            order: SortOptions::new(random.random(), random.random()),
            declares_order: random.random(),
            key_step: *[0, 3, 4, 5].choose(random).unwrap(),
        }
    }

    /// The columns in the files.
    fn file_columns(&self) -> Vec<Column> {
        let ids = Domain::new(DataType::Int64, "0|1|7|30|120|121|150|240|250|360|400|480|600");
        let keys = Domain::new(DataType::Int64, "0|1|3|4|5|8|9|12|15|20");
        [&self.generated[..], &[Column::leaf("key", keys), Column::leaf("id", ids)]].concat()
    }

    pub fn columns(&self) -> Vec<Column> {
        let part = Column::leaf("part", Domain::new(DataType::Utf8, "p0|p1|p2|q"));
        self.file_columns().into_iter().chain(self.is_partitioned.then_some(part)).collect()
    }

    pub fn file_schema(&self) -> Schema {
        Schema::new(self.file_columns().iter().map(Column::field).collect::<Fields>())
    }

    pub fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(self.columns().iter().map(Column::field).collect::<Fields>()))
    }

    /// New contents for file `number`. File 0 has every column, so inference finds the table's.
    pub fn file(&self, random: &mut SmallRng, number: usize) -> File {
        let rows = match random.random_range(0..12) {
            0 => 0,
            1 => 1,
            _ => random.random_range(2..=MAX_ROWS),
        };
        let requires = self.is_declared || self.is_frozen;
        let drift = match number {
            0 => Drift { evolves: false, converts: false, requires },
            _ => self.drift,
        };
        let (fields, mut stored, mut expected) =
            struct_values(random, &self.generated, drift, &vec![true; rows]);

        // The order of the files' names says nothing about that of their keys.
        let rank = (number * 5 + 2) % MAX_FILES;
        let null_share = *[0.0, 0.0, 0.1].choose(random).unwrap();
        let key = |_| {
            let key = rank as i64 * self.key_step + random.random_range(0..5);
            (!random.random_bool(null_share)).then_some(key)
        };
        let keys = sort(&(0..rows).map(key).collect::<Int64Array>(), Some(self.order)).unwrap();
        let ids = (0..rows).map(|row| (number * MAX_ROWS + row) as i64);
        let own: [ArrayRef; 2] = [keys, Arc::new(Int64Array::from_iter_values(ids))];
        stored.extend(own.clone());
        expected.extend(own);
        let own = ["key", "id"].map(|name| Arc::new(Field::new(name, DataType::Int64, true)));
        let schema = Arc::new(Schema::new(fields.iter().cloned().chain(own).collect::<Fields>()));

        let mut name = format!("{number}.parquet");
        if self.is_partitioned {
            let part = format!("p{}", number / 2);
            name = format!("part={part}/{name}");
            expected.push(Arc::new(StringArray::from(vec![part; rows])));
        }
        // In every other file, most columns outgrow their dictionary within a chunk.
        let properties = writer_settings(random)
            .set_dictionary_page_size_limit([64, 1 << 20][number % 2])
            .set_sorting_columns(self.sorted_by(&schema));
        File {
            name,
            bytes: encode(&RecordBatch::try_new(schema, stored).unwrap(), properties),
            expected: RecordBatch::try_new(self.schema(), expected).unwrap(),
        }
    }

    fn sorted_by(&self, schema: &Schema) -> Option<Vec<SortingColumn>> {
        let leaves = ArrowSchemaConverter::new().convert(schema).unwrap().num_columns() as i32;
        let SortOptions { descending, nulls_first } = self.order;
        let key = SortingColumn { column_idx: leaves - 2, descending, nulls_first };
        let id = SortingColumn { column_idx: leaves - 1, descending: false, nulls_first: false };
        self.declares_order.then(|| vec![key, id])
    }
}

fn writer_settings(random: &mut SmallRng) -> WriterPropertiesBuilder {
    use EnabledStatistics::{Chunk, Page};
    let statistics = [Page, Page, Page, Page, Chunk, EnabledStatistics::None];
    let versions = [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0];
    let truncation = [None, Some(1), Some(2), Some(5), Some(64)];
    let settings =
        layout(*[9, 25, 50, 1000].choose(random).unwrap(), *[2, 5, 16].choose(random).unwrap())
            .set_statistics_enabled(*statistics.choose(random).unwrap())
            .set_writer_version(*versions.choose(random).unwrap())
            .set_statistics_truncate_length(*truncation.choose(random).unwrap())
            .set_column_index_truncate_length(*truncation.choose(random).unwrap())
            .set_offset_index_disabled(random.random_bool(0.3))
            .set_dictionary_enabled(random.random())
            .set_compression(
                *[Compression::UNCOMPRESSED, Compression::SNAPPY].choose(random).unwrap(),
            );
    match random.random_bool(0.4) {
        true => settings.set_bloom_filter_enabled(true).set_bloom_filter_max_ndv(32),
        false => settings,
    }
}

/// Grows a file to `size` bytes with a gap before its footer, where no reader looks.
pub fn pad(file: &mut Vec<u8>, size: usize) {
    let footer = u32::from_le_bytes(file[file.len() - 8..][..4].try_into().unwrap()) as usize;
    let start = file.len() - 8 - footer;
    file.splice(start..start, vec![0; size - file.len()]);
}
