//! What manifests and their lists say about the contents of files. Only a scan needs this.

use super::{
    CONTENT_OFFSET, CONTENT_SIZE, FILE_FORMAT, RECORD_COUNT, REFERENCED_FILE, count, text,
};
use crate::avro::{Cursor, Decoded, Field, Node, Value, malformed};

type Record = Box<[(PartitionKey, PartitionValue)]>;

/// What a manifest list says about the contents of a manifest.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ManifestDetails {
    /// The sequence number of the commit that added it. It is 0 in format version 1.
    pub sequence: u64,
    /// The snapshot that added it.
    pub snapshot_id: i64,
    /// For each field of its partition spec, the values that its files have. It may be empty.
    pub partitions: Vec<PartitionRange>,
}

/// The values of one partition field in a manifest.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PartitionRange {
    /// Whether one may be NULL.
    pub has_null: bool,
    /// The least and the greatest of the others, in Iceberg's single-value encoding.
    pub bounds: Option<[Box<[u8]>; 2]>,
}

impl ManifestDetails {
    pub(super) fn new(
        sequence: Value<'_>,
        snapshot: Value<'_>,
        summaries: Value<'_>,
    ) -> Decoded<Self> {
        let mut partitions = Vec::new();
        if let Value::Array(Node::Record(fields), bytes) = summaries {
            Cursor::new(bytes).items(|cursor| {
                let summary = record(fields, cursor)?;
                let bytes = |id, name| match find(&summary, id, name) {
                    Some(PartitionValue::Bytes(bytes)) => Some(bytes.clone()),
                    _ => None,
                };
                partitions.push(PartitionRange {
                    has_null: bytes(509, "contains_null").is_none_or(|flag| *flag != [0]),
                    bounds: bytes(510, "lower_bound")
                        .zip(bytes(511, "upper_bound"))
                        .map(Into::into),
                });
                Ok(())
            })?;
        }
        let Ok(sequence) = integer(sequence).unwrap_or(0).try_into() else {
            return malformed("a manifest's sequence number is negative");
        };
        Ok(Self { sequence, snapshot_id: integer(snapshot).unwrap_or(0), partitions })
    }
}

/// How a delete file names the rows that it deletes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Deletes {
    /// By the path of a data file, and a position in it.
    Positions {
        /// The data file, if it is known that there is only one.
        data_file: Option<String>,
    },
    /// By a bitmap of positions, which is part of a Puffin file.
    Vector {
        /// The data file.
        data_file: String,
        /// Where the bitmap starts.
        offset: u64,
        /// Its size in bytes.
        length: u64,
    },
    /// By their values in the fields with these IDs.
    Equal(Vec<i32>),
}

impl Deletes {
    fn new(
        content: Value<'_>,
        format: &str,
        [ids, data_file, offset, length]: [Value<'_>; 4],
    ) -> Decoded<Option<Self>> {
        Ok(Some(match (integer(content), ids) {
            (Some(1), _) if format.eq_ignore_ascii_case("puffin") => Self::Vector {
                data_file: text(data_file, &REFERENCED_FILE)?,
                offset: count(offset, &CONTENT_OFFSET)?,
                length: count(length, &CONTENT_SIZE)?,
            },
            (Some(1), _) => Self::Positions { data_file: text(data_file, &REFERENCED_FILE).ok() },
            (Some(2), Value::Array(Node::Integer, bytes)) => {
                let mut ids = Vec::new();
                Cursor::new(bytes).items(|cursor| {
                    ids.push(
                        cursor
                            .long()?
                            .try_into()
                            .or_else(|_| malformed("a field ID is out of range"))?,
                    );
                    Ok(())
                })?;
                ids.sort_unstable();
                ids.dedup();
                Self::Equal(ids)
            }
            (Some(2), _) => Self::Equal(Vec::new()),
            _ => return Ok(None),
        }))
    }
}

/// One value of a file's partition, as Avro stores it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum PartitionValue {
    /// NULL.
    Null,
    /// An integer, date, time or timestamp.
    Integer(i64),
    /// Any other type. Avro's encoding of these is also Iceberg's single-value encoding.
    Bytes(Box<[u8]>),
}

/// How a manifest names a partition field. Early writers recorded no IDs.
#[derive(Debug, Clone, PartialEq, Eq)]
enum PartitionKey {
    Id(i64),
    Name(Box<str>),
}

/// What a manifest says about the contents of a file.
///
/// Metrics stay encoded, a few bytes each, until a column is asked for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Metrics {
    /// Such as `PARQUET`.
    pub format: String,
    /// The number of rows.
    pub rows: u64,
    /// The snapshot that added it, unless that is the one that added the manifest.
    pub snapshot_id: Option<i64>,
    /// What it deletes, unless it is a data file.
    pub deletes: Option<Box<Deletes>>,
    sequence: Option<u64>,
    is_added: bool,
    partition: Record,
    null_counts: Box<[u8]>,
    nan_counts: Box<[u8]>,
    lower_bounds: Box<[u8]>,
    upper_bounds: Box<[u8]>,
}

impl Metrics {
    pub(super) fn new(
        status: Value<'_>,
        content: Value<'_>,
        values: [Value<'_>; 13],
    ) -> Decoded<Self> {
        let [format, partition, rows, nulls, nans, lower, upper, snapshot, sequence, deletes @ ..] =
            values;
        let format = text(format, &FILE_FORMAT)?;
        Ok(Self {
            rows: count(rows, &RECORD_COUNT)?,
            snapshot_id: integer(snapshot),
            deletes: Deletes::new(content, &format, deletes)?.map(Box::new),
            sequence: integer(sequence).and_then(|number| number.try_into().ok()),
            is_added: integer(status) == Some(1),
            partition: match partition {
                Value::Record(fields, bytes) => record(fields, &mut Cursor::new(bytes))?,
                _ => Box::default(),
            },
            null_counts: encoded(nulls),
            nan_counts: encoded(nans),
            lower_bounds: encoded(lower),
            upper_bounds: encoded(upper),
            format,
        })
    }

    /// The data sequence number. Only a file that `manifest` added may inherit it from there.
    pub fn sequence(&self, manifest: &ManifestDetails) -> Option<u64> {
        self.sequence.or((self.is_added || manifest.sequence == 0).then_some(manifest.sequence))
    }

    /// About the bytes that it holds.
    pub fn memory_size(&self) -> usize {
        let encoded = [&self.null_counts, &self.nan_counts, &self.lower_bounds, &self.upper_bounds];
        size_of::<Self>()
            + 2 * size_of_val(&*self.partition)
            + encoded.iter().map(|it| it.len()).sum::<usize>()
    }

    /// The value of the partition field with this ID and name.
    pub fn partition_value(&self, field_id: i32, name: &str) -> Option<&PartitionValue> {
        find(&self.partition, field_id, name)
    }

    /// The number of nulls in a column.
    pub fn null_count(&self, field_id: i32) -> Option<u64> {
        look_up(&self.null_counts, field_id, Cursor::long)?.try_into().ok()
    }

    /// The number of NaNs in a column.
    pub fn nan_count(&self, field_id: i32) -> Option<u64> {
        look_up(&self.nan_counts, field_id, Cursor::long)?.try_into().ok()
    }

    /// A column's lower bound, in Iceberg's single-value encoding.
    pub fn lower_bound(&self, field_id: i32) -> Option<&[u8]> {
        look_up(&self.lower_bounds, field_id, Cursor::bytes)
    }

    /// A column's upper bound, in Iceberg's single-value encoding.
    pub fn upper_bound(&self, field_id: i32) -> Option<&[u8]> {
        look_up(&self.upper_bounds, field_id, Cursor::bytes)
    }
}

fn look_up<'a, T>(
    pairs: &'a [u8],
    field_id: i32,
    read_value: impl Fn(&mut Cursor<'a>) -> Decoded<T>,
) -> Option<T> {
    if pairs.is_empty() {
        return None;
    }
    let mut found = None;
    let walked = Cursor::new(pairs).items(|cursor| {
        let (key, value) = (cursor.long()?, read_value(cursor)?);
        if key == i64::from(field_id) {
            found = Some(value);
        }
        Ok(())
    });
    walked.ok().and(found)
}

fn find<'a>(record: &'a Record, field_id: i32, name: &str) -> Option<&'a PartitionValue> {
    let found = record.iter().find(|(key, _)| match key {
        PartitionKey::Id(id) => *id == i64::from(field_id),
        PartitionKey::Name(own) => **own == *name,
    });
    found.map(|(_, value)| value)
}

/// The values of a record's fields, but for those that are nested.
fn record(fields: &[Field], cursor: &mut Cursor<'_>) -> Decoded<Record> {
    let mut values = Vec::with_capacity(fields.len());
    for field in fields {
        let node = match &field.node {
            Node::Union(branches) => cursor.branch(branches)?,
            plain => plain,
        };
        let value = match node {
            Node::Null => PartitionValue::Null,
            Node::Integer => PartitionValue::Integer(cursor.long()?),
            Node::Fixed(length) => PartitionValue::Bytes(cursor.take(*length)?.into()),
            Node::Bytes => PartitionValue::Bytes(cursor.bytes()?.into()),
            nested => {
                cursor.skip(nested)?;
                continue;
            }
        };
        let name = || PartitionKey::Name(field.name.as_str().into());
        values.push((field.id.map_or_else(name, PartitionKey::Id), value));
    }
    Ok(values.into())
}

fn integer(value: Value<'_>) -> Option<i64> {
    match value {
        Value::Integer(number) => Some(number),
        _ => None,
    }
}

fn encoded(value: Value<'_>) -> Box<[u8]> {
    match value {
        Value::Array(_, bytes) => bytes.into(),
        _ => Box::default(),
    }
}
