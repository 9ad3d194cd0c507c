//! The rows of each kind of segment, as Arrow columns.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, BooleanArray, FixedSizeBinaryArray, RecordBatch, UInt32Array, UInt64Array,
};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use datafusion::arrow::error::ArrowError;
use datafusion::common::stats::Precision;
use datafusion_fastscan_common::pruning::{Bounds, Summary};

use super::segment::{Fault, Segment};
use crate::listing::fingerprint::Fingerprint;
use crate::model::column::{ColumnStats, ColumnStatsArray, Counts};
use crate::model::files::{FileStats, SortKey};

/// What a segment knows about each version of a file.
pub(super) type Rows<T> = HashMap<Fingerprint, T, foldhash::fast::RandomState>;

/// One kind of segment.
pub(super) trait Records {
    type Row;

    fn encode(&self, rows: &Rows<Self::Row>) -> Result<Segment, ArrowError>;

    fn decode(&self, segment: &Segment) -> Result<Rows<Self::Row>, Fault>;
}

/// Each file's schema.
pub(super) struct SchemaRecords;

impl Records for SchemaRecords {
    type Row = SchemaRef;

    fn encode(&self, rows: &Rows<SchemaRef>) -> Result<Segment, ArrowError> {
        let (mut schemas, mut by_address) = (Distinct::default(), HashMap::new());
        // Addresses first, since hashing a schema costs its width.
        let position = |schema: &SchemaRef| {
            *by_address.entry(Arc::as_ptr(schema)).or_insert_with(|| schemas.position(schema))
        };
        let positions = UInt32Array::from_iter_values(rows.values().map(position));
        segment(rows, [("schema", Arc::new(positions) as _)], schemas.values)
    }

    fn decode(&self, segment: &Segment) -> Result<Rows<SchemaRef>, Fault> {
        let positions: &UInt32Array = column(segment, "schema")?;
        read_rows(segment, |row| referred(&segment.schemas, positions.value(row)))
    }
}

/// What is known about each whole file, and how many bytes from its end hold its footer.
pub(super) struct FileRecords;

impl Records for FileRecords {
    type Row = (FileStats, Option<u32>);

    fn encode(&self, rows: &Rows<Self::Row>) -> Result<Segment, ArrowError> {
        let (files, mut orders) = (|| rows.values().map(|(file, _)| file), Distinct::default());
        let order = |file: &FileStats| {
            let keys: Fields = file.sorted_by.as_ref()?.iter().map(sort_field).collect();
            Some(orders.position(&Arc::new(Schema::new(keys))))
        };
        let columns = [
            ("rows", counts(files().map(|file| file.rows))),
            ("bytes", counts(files().map(|file| file.bytes))),
            ("tail_size", Arc::new(UInt32Array::from_iter(rows.values().map(|(_, tail)| *tail)))),
            ("order", Arc::new(UInt32Array::from_iter(files().map(order)))),
        ];
        segment(rows, columns, orders.values)
    }

    fn decode(&self, segment: &Segment) -> Result<Rows<Self::Row>, Fault> {
        let keys = |order: &SchemaRef| order.fields().iter().map(sort_key).collect();
        let orders: Vec<Arc<[SortKey]>> = segment.schemas.iter().map(keys).collect();
        let (rows, bytes) = (column(segment, "rows")?, column(segment, "bytes")?);
        let tail_size: &UInt32Array = column(segment, "tail_size")?;
        let order: &UInt32Array = column(segment, "order")?;
        read_rows(segment, |row| {
            let sorted_by = order.is_valid(row).then(|| referred(&orders, order.value(row)));
            let (rows, bytes) = (count(rows, row, true), count(bytes, row, false));
            let stats = FileStats { rows, bytes, sorted_by: sorted_by.transpose()? };
            Ok((stats, tail_size.is_valid(row).then(|| tail_size.value(row))))
        })
    }
}

fn sort_field(key: &SortKey) -> Field {
    let SortOptions { descending, nulls_first } = key.options;
    let options = [("descending", descending), ("nulls_first", nulls_first)];
    let metadata = options.map(|(name, value)| (name.to_owned(), value.to_string()));
    Field::new(&key.name, key.data_type.clone(), true).with_metadata(metadata.into())
}

fn sort_key(field: &FieldRef) -> SortKey {
    let is = |name| field.metadata().get(name).is_some_and(|value| value == "true");
    let options = SortOptions { descending: is("descending"), nulls_first: is("nulls_first") };
    SortKey { name: field.name().clone(), data_type: field.data_type().clone(), options }
}

/// Each file's statistics for one column, in the type that the table gives it.
pub(super) struct ColumnRecords<'a>(pub &'a DataType);

impl Records for ColumnRecords<'_> {
    type Row = ColumnStats;

    fn encode(&self, rows: &Rows<ColumnStats>) -> Result<Segment, ArrowError> {
        let bounds = Bounds::new(self.0, rows.values().map(|stats| &stats.summary));
        let flags = |flag: fn(&ColumnStats) -> bool| -> ArrayRef {
            Arc::new(rows.values().map(flag).collect::<BooleanArray>())
        };
        let columns = [
            ("min", bounds.min),
            ("max", bounds.max),
            ("min_exact", flags(|stats| stats.summary.min_exact)),
            ("max_exact", flags(|stats| stats.summary.max_exact)),
            ("all_null", flags(|stats| stats.summary.all_null)),
            ("nan_free", flags(|stats| stats.summary.nan_free)),
            ("nulls", counts(rows.values().map(|stats| stats.counts.nulls))),
            ("distinct", counts(rows.values().map(|stats| stats.counts.distinct))),
            ("bytes", counts(rows.values().map(|stats| stats.counts.bytes))),
            ("bytes_exact", flags(|stats| stats.counts.bytes.is_exact() == Some(true))),
        ];
        segment(rows, columns, Vec::new())
    }

    fn decode(&self, segment: &Segment) -> Result<Rows<ColumnStats>, Fault> {
        let column = self.decode_column(segment)?;
        read_rows(segment, |row| Ok(column.stats(row).unwrap_or_default()))
    }
}

impl ColumnRecords<'_> {
    /// The segment's rows as one column, and the row of each file.
    pub fn decode_whole(&self, segment: &Segment) -> Result<(ColumnStatsArray, Rows<u32>), Fault> {
        Ok((self.decode_column(segment)?, read_rows(segment, |row| Ok(row as u32))?))
    }

    fn decode_column(&self, segment: &Segment) -> Result<ColumnStatsArray, Fault> {
        let bounds = |name| match segment.rows.column_by_name(name) {
            Some(bounds) if bounds.data_type() == self.0 => Ok(Arc::clone(bounds)),
            Some(_) => Err(Fault::Unsuitable),
            None => Err(lacks(name)),
        };
        let (min, max) = (bounds("min")?, bounds("max")?);
        let flags = |name| column::<BooleanArray>(segment, name);
        let (min_exact, max_exact) = (flags("min_exact")?, flags("max_exact")?);
        let (all_null, nan_free) = (flags("all_null")?, flags("nan_free")?);
        let (nulls, distinct) =
            (column::<UInt64Array>(segment, "nulls")?, column(segment, "distinct")?);
        let (bytes, bytes_exact) = (column(segment, "bytes")?, flags("bytes_exact")?);
        let rows = 0..segment.rows.num_rows();
        let summaries = rows.clone().map(|row| Summary {
            null_count: nulls.is_valid(row).then(|| nulls.value(row)),
            all_null: all_null.value(row),
            nan_free: nan_free.value(row),
            ..Summary::default()
        });
        let files = rows.map(|row| {
            let counts = Counts {
                nulls: count(nulls, row, true),
                distinct: count(distinct, row, false),
                bytes: count(bytes, row, bytes_exact.value(row)),
            };
            (counts, [min_exact.value(row), max_exact.value(row)])
        });
        Ok(ColumnStatsArray::from_bounds(Bounds::from_arrays(min, max, summaries), files))
    }
}

/// Numbers values in the order in which they first appear.
struct Distinct<T> {
    values: Vec<T>,
    positions: HashMap<T, u32>,
}

impl<T> Default for Distinct<T> {
    fn default() -> Self {
        Self { values: Vec::new(), positions: HashMap::new() }
    }
}

impl<T: Clone + Eq + Hash> Distinct<T> {
    fn position(&mut self, value: &T) -> u32 {
        *self.positions.entry(value.clone()).or_insert_with(|| {
            self.values.push(value.clone());
            self.values.len() as u32 - 1
        })
    }
}

/// A segment whose `columns` are in the order in which `rows` iterates.
fn segment<T, const N: usize>(
    rows: &Rows<T>,
    columns: [(&str, ArrayRef); N],
    schemas: Vec<SchemaRef>,
) -> Result<Segment, ArrowError> {
    let files = FixedSizeBinaryArray::try_from_iter(rows.keys().map(|file| file.to_bytes()))?;
    let columns = std::iter::once(("file", Arc::new(files) as ArrayRef)).chain(columns);
    Ok(Segment { rows: RecordBatch::try_from_iter(columns)?, schemas })
}

fn read_rows<T>(
    segment: &Segment,
    read: impl Fn(usize) -> Result<T, Fault>,
) -> Result<Rows<T>, Fault> {
    let files: &FixedSizeBinaryArray = column(segment, "file")?;
    let (files, _) = files.value_data().as_chunks();
    let files = files.get(..segment.rows.num_rows()).ok_or_else(|| lacks("file"))?;
    let mut rows = Rows::with_capacity_and_hasher(files.len(), Default::default());
    for (row, file) in files.iter().enumerate() {
        rows.insert(Fingerprint::from_bytes(*file), read(row)?);
    }
    Ok(rows)
}

fn lacks(name: &str) -> Fault {
    Fault::damaged(format_args!("it lacks a proper column '{name}'"))
}

fn column<'a, A: Array + 'static>(segment: &'a Segment, name: &str) -> Result<&'a A, Fault> {
    let found = segment.rows.column_by_name(name).and_then(|column| column.as_any().downcast_ref());
    found.ok_or_else(|| lacks(name))
}

fn referred<T: Clone>(values: &[T], position: u32) -> Result<T, Fault> {
    let value = values.get(position as usize).cloned();
    value.ok_or_else(|| Fault::damaged("a row refers to a schema that is missing"))
}

fn counts(counts: impl Iterator<Item = Precision<usize>>) -> ArrayRef {
    Arc::new(counts.map(|count| Some(*count.get_value()? as u64)).collect::<UInt64Array>())
}

fn count(counts: &UInt64Array, row: usize, is_exact: bool) -> Precision<usize> {
    match usize::try_from(counts.value(row)) {
        _ if counts.is_null(row) => Precision::Absent,
        Ok(count) if is_exact => Precision::Exact(count),
        Ok(count) => Precision::Inexact(count),
        Err(_) => Precision::Absent,
    }
}
