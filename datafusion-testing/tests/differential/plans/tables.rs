//! The tables `a`, `b` and `c`, as Parquet files and as rows in memory.
//!
//! | Column | Values |
//! |---|---|
//! | `id` | Unique and ascending, so bounds on it prune a great deal |
//! | `k`, `v` | Other rows' ids, or NULL. `k` rises with `id`, and `v` is scattered |
//! | `f` | Runs of one float, broken by NaN, the two zeros and NULL |
//! | `code` | Numbers as text, whose order is not that of the numbers |
//! | `ts` | Ascending times that cross midnight |
//! | `s` | A nullable struct of a required `r`, a nullable `n` and a map `m` |
//! | `secret` | Never queried. It is encrypted where the footer is plaintext |

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, Float64Array, Int64Array, Int64Builder, MapBuilder, RecordBatch, StringArray,
    StringBuilder, StructArray, TimestampMicrosecondArray,
};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::parquet::encryption::encrypt::FileEncryptionProperties;
use datafusion::parquet::file::metadata::SortingColumn;
use datafusion::parquet::file::properties::EnabledStatistics;
use datafusion::prelude::SessionContext;
use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;

use super::reader_factory::UsersTable;
use crate::support::{encode, layout};

const KEY: &[u8; 16] = b"0123456789012345";

/// How a session reaches the files.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Access {
    Plain,
    ReaderFactory,
    /// One column is encrypted, and the session has no key.
    PlaintextFooter,
    /// The footer and all columns are encrypted, and the session has the key.
    Encrypted,
}

pub struct Table {
    name: &'static str,
    folder: PathBuf,
    access: Access,
    /// The rows of each file.
    files: Vec<RecordBatch>,
}

pub fn write_all(random: &mut SmallRng, root: &Path, access: Access) -> [Table; 3] {
    let first = random.random_range(0..30);
    [
        ("a", ["id", "k", "v"], -10..140, 3),
        ("b", ["k", "id", "v"], 0..48, 2),
        ("c", ["v", "k", "id"], first..first + 8, 1),
    ]
    .map(|(name, order, ids, files)| {
        let step = (ids.end - ids.start) / files;
        let starts = ids.step_by(step as usize);
        let files = starts.map(|start| rows(random, order, start..start + step)).collect();
        let table = Table { name, folder: root.join(name), access, files };
        table.write(random, order.iter().position(|column| *column == "id").unwrap());
        table
    })
}

fn rows(random: &mut SmallRng, order: [&str; 3], ids: Range<i64>) -> RecordBatch {
    let mut numbers = |null_share, value: fn(&mut SmallRng, i64) -> i64| {
        let cell = |id| (!random.random_bool(null_share)).then(|| value(random, id));
        Arc::new(ids.clone().map(cell).collect::<Int64Array>())
    };
    let k = numbers(0.1, |random, id| id / 3 + random.random_range(-2..3));
    let v = numbers(0.05, |random, _| random.random_range(-5..50));
    let codes = numbers(0.05, |random, _| random.random_range(-3..120));
    let id = Arc::new(Int64Array::from_iter_values(ids.clone()));
    let keys = order.map(|name| match name {
        "id" => (name, Arc::clone(&id) as ArrayRef),
        "k" => (name, Arc::clone(&k) as _),
        _ => (name, Arc::clone(&v) as _),
    });
    let codes = codes.iter().map(|code| code.map(|code| code.to_string()));
    let times = ids.clone().map(|id| (id + 30) * 25 * 60 * 1_000_000);
    let others: [(&str, ArrayRef); 5] = [
        ("f", Arc::new(floats(random, ids.clone()))),
        ("code", Arc::new(codes.collect::<StringArray>())),
        ("ts", Arc::new(TimestampMicrosecondArray::from_iter_values(times))),
        ("s", Arc::new(structs(random, ids))),
        ("secret", id),
    ];
    let columns = keys.into_iter().chain(others).map(|(name, values)| (name, values, true));
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}

fn floats(random: &mut SmallRng, ids: Range<i64>) -> Float64Array {
    let runs = [1.5, 0.0, -0.0, -2.5, 1.5, 7.0];
    let odd = [Some(f64::NAN), Some(f64::NAN), Some(0.0), Some(-0.0), None];
    let cell = |id: i64| match random.random_bool(0.12) {
        true => *odd.choose(random).unwrap(),
        false => Some(runs[(id + 10) as usize / 25]),
    };
    ids.map(cell).collect()
}

fn structs(random: &mut SmallRng, ids: Range<i64>) -> StructArray {
    let (mut required, mut nullable) = (Vec::new(), Vec::new());
    let mut maps = MapBuilder::new(None, StringBuilder::new(), Int64Builder::new());
    for id in ids {
        let is_valid = random.random_bool(0.8);
        required.push(is_valid.then_some(id));
        nullable.push((is_valid && random.random_bool(0.8)).then_some(id % 13 - 2));
        for key in ["x", "y"] {
            if is_valid && random.random_bool(0.7) {
                maps.keys().append_value(key);
                maps.values().append_value(random.random_range(0..4));
            }
        }
        maps.append(is_valid).unwrap();
    }
    let (required, maps) = (Int64Array::from(required), maps.finish());
    let fields = vec![
        Field::new("r", DataType::Int64, false),
        Field::new("n", DataType::Int64, true),
        Field::new("m", maps.data_type().clone(), true),
    ];
    let nulls = required.nulls().cloned();
    let columns: Vec<ArrayRef> =
        vec![Arc::new(required), Arc::new(Int64Array::from(nullable)), Arc::new(maps)];
    StructArray::new(fields.into(), columns, nulls)
}

impl Table {
    fn path(&self, number: usize) -> PathBuf {
        self.folder.join(format!("{number}.parquet"))
    }

    fn write(&self, random: &mut SmallRng, id_leaf: usize) {
        let by_id =
            SortingColumn { column_idx: id_leaf as i32, descending: false, nulls_first: false };
        let mut properties = layout(*[5, 10, 25].choose(random).unwrap(), 5)
            .set_sorting_columns(random.random_bool(0.75).then(|| vec![by_id]));
        if random.random_bool(0.4) {
            // No page index, as pyarrow writes by default.
            properties = properties
                .set_statistics_enabled(EnabledStatistics::Chunk)
                .set_offset_index_disabled(true);
        }
        let encryption = FileEncryptionProperties::builder(KEY.to_vec());
        properties = match self.access {
            Access::Plain | Access::ReaderFactory => {
                properties.set_bloom_filter_enabled(true).set_bloom_filter_max_ndv(32)
            }
            Access::PlaintextFooter => {
                let encryption =
                    encryption.with_plaintext_footer(true).with_column_key("secret", KEY.to_vec());
                properties.with_file_encryption_properties(encryption.build().unwrap())
            }
            Access::Encrypted => {
                properties.with_file_encryption_properties(encryption.build().unwrap())
            }
        };
        fs::create_dir(&self.folder).unwrap();
        for (number, rows) in self.files.iter().enumerate() {
            fs::write(self.path(number), encode(rows, properties.clone())).unwrap();
        }
    }

    pub async fn register_files(&self, context: &SessionContext) {
        if self.access == Access::ReaderFactory {
            let file = |number| PartitionedFile::from_path(self.path(number).display().to_string());
            let files = (0..self.files.len()).map(|number| file(number).unwrap()).collect();
            let table = UsersTable { schema: self.files[0].schema(), files };
            context.register_table(self.name, Arc::new(table)).unwrap();
            return;
        }
        let (name, folder) = (self.name, self.folder.display());
        let mut sql =
            format!("CREATE EXTERNAL TABLE {name} STORED AS PARQUET LOCATION '{folder}/'");
        if self.access == Access::Encrypted {
            let key = KEY.map(|byte| format!("{byte:02x}")).concat();
            sql += &format!(" OPTIONS ('format.crypto.file_decryption.footer_key_as_hex' '{key}')");
        }
        context.sql(&sql).await.unwrap();
    }

    /// The rows in memory. The columns `row_index` and `file_name` say where each is stored.
    pub fn register_rows(&self, context: &SessionContext) {
        let located = |(number, rows): (usize, &RecordBatch)| {
            let count = rows.num_rows();
            let places: [(&str, ArrayRef); 2] = [
                ("row_index", Arc::new(Int64Array::from_iter_values(0..count as i64))),
                (
                    "file_name",
                    Arc::new(StringArray::from(vec![format!("{number}.parquet"); count])),
                ),
            ];
            let names = rows.schema_ref().fields().iter().map(|field| field.name().as_str());
            let columns = names.zip(rows.columns().iter().cloned()).chain(places);
            RecordBatch::try_from_iter_with_nullable(columns.map(|(name, c)| (name, c, true)))
                .unwrap()
        };
        let files: Vec<_> = self.files.iter().enumerate().map(located).collect();
        let rows = concat_batches(files[0].schema_ref(), &files).unwrap();
        context.register_batch(self.name, rows).unwrap();
    }
}
