//! One pass over a footer that records where its parts lie, without decoding them.

use std::ops::Range;

use parquet::arrow::ARROW_SCHEMA_META_KEY;
use parquet::file::metadata::{KeyValue, SortingColumn};

use super::thrift::{BINARY, Cursor, FALSE, I16, I32, I64, LIST, STRUCT, TRUE};
use crate::{Malformed, Parsed};

/// The largest footer that is read.
pub const MAX_FOOTER_BYTES: u64 = 1 << 30;
/// The deepest schema that is decoded. Decoders recurse, so depth costs stack.
pub const MAX_SCHEMA_DEPTH: usize = 100;
/// The parquet crate numbers row groups with an `i16`.
pub const MAX_ROW_GROUPS: usize = 1 << 15;

/// Either of these keys marks a file that Spark wrote.
pub const SPARK_KEYS: [&str; 2] =
    ["org.apache.spark.version", "org.apache.spark.sql.parquet.row.metadata"];

/// A row group without its column chunks.
#[derive(Debug, Default)]
pub struct RowGroup {
    pub rows: u64,
    pub total_byte_size: i64,
    pub file_offset: Option<i64>,
    pub ordinal: Option<i64>,
    pub sorted_by: Vec<SortingColumn>,
}

/// Where the parts of a footer lie. Positions count from the footer's first byte.
#[derive(Debug, Default)]
pub struct Skim {
    pub version: i32,
    /// The rows of all row groups. Some writers leave the footer's own total at zero, and the
    /// parquet crate then reads nothing.
    pub rows: i64,
    pub created_by: Option<String>,
    pub encrypted: bool,
    pub is_by_spark: bool,
    pub schema: Range<usize>,
    pub column_orders: Option<Range<usize>>,
    pub key_values: Option<Range<usize>>,
    /// The value of `ARROW:schema`.
    pub arrow_hint: Option<Range<usize>>,
    pub groups: Vec<RowGroup>,
    pub leaves: usize,
    /// For each row group: where each of its chunks starts, then where the last one ends.
    chunk_edges: Vec<u32>,
}

impl Skim {
    pub fn new(footer: &[u8]) -> Parsed<Self> {
        let mut skim = Self::default();
        let mut seen = 0u16;
        Cursor::new(footer).fields(|cursor, id, kind| {
            let start = cursor.position();
            match (id, kind) {
                (1..=8, _) if seen & (1 << id) != 0 => {
                    return Err(Malformed::new("a field appears twice"));
                }
                (1, I32) => skim.version = cursor.int()? as i32,
                (2, LIST) => {
                    cursor.list_of(STRUCT, Cursor::skip_struct)?;
                    skim.schema = start..cursor.position();
                }
                (3, I64) => drop(cursor.int()?),
                (4, LIST) => drop(cursor.list_of(STRUCT, |cursor| skim.row_group(cursor))?),
                (5, LIST) => {
                    cursor.list_of(STRUCT, |cursor| skim.note_key_value(cursor))?;
                    skim.key_values = Some(start..cursor.position());
                }
                (6, BINARY) => skim.created_by = Some(text(cursor.binary()?)),
                (7, LIST) => {
                    cursor.list_of(STRUCT, Cursor::skip_struct)?;
                    skim.column_orders = Some(start..cursor.position());
                }
                (8, STRUCT) => {
                    cursor.skip_struct()?;
                    skim.encrypted = true;
                }
                _ => return Ok(false),
            }
            seen |= 1 << id;
            Ok(true)
        })?;
        for (id, name) in [(1, "version"), (2, "schema"), (3, "row count"), (4, "row groups")] {
            if seen & (1 << id) == 0 {
                return Err(Malformed::new(format_args!("it has no {name}")));
            }
        }
        let rows = skim.groups.iter().try_fold(0i64, |sum, g| sum.checked_add(g.rows as i64));
        skim.rows = rows.ok_or_else(|| Malformed::new("its row counts overflow"))?;
        skim.groups.shrink_to_fit();
        skim.chunk_edges.shrink_to_fit();
        Ok(skim)
    }

    /// The bytes of one column chunk's metadata.
    pub fn chunk(&self, group: usize, leaf: usize) -> Range<usize> {
        let edge = group * (self.leaves + 1) + leaf;
        self.chunk_edges[edge] as usize..self.chunk_edges[edge + 1] as usize
    }

    /// The bytes that hold all column chunks' metadata.
    pub fn chunks(&self) -> Range<usize> {
        let edge = |edge: Option<&u32>| edge.map_or(0, |edge| *edge as usize);
        edge(self.chunk_edges.first())..edge(self.chunk_edges.last())
    }

    pub fn heap_size(&self) -> usize {
        let sort_keys: usize = self.groups.iter().map(|group| group.sorted_by.capacity()).sum();
        size_of_val(self.groups.as_slice())
            + size_of_val(self.chunk_edges.as_slice())
            + sort_keys * size_of::<SortingColumn>()
            + self.created_by.as_ref().map_or(0, String::len)
    }

    fn row_group(&mut self, cursor: &mut Cursor<'_>) -> Parsed<()> {
        if self.groups.len() == MAX_ROW_GROUPS {
            return Err(Malformed::new(format_args!("it has over {MAX_ROW_GROUPS} row groups")));
        }
        let first_edge = self.chunk_edges.len();
        let mut group = RowGroup::default();
        let mut rows = None;
        cursor.fields(|cursor, id, kind| {
            match (id, kind) {
                (1, LIST) if self.chunk_edges.len() == first_edge => {
                    cursor.list_of(STRUCT, |cursor| {
                        self.chunk_edges.push(cursor.position() as u32);
                        cursor.skip_struct()
                    })?;
                    self.chunk_edges.push(cursor.position() as u32);
                }
                (2, I64) => group.total_byte_size = cursor.int()?,
                (3, I64) => rows = Some(cursor.count("a row count")?),
                (4, LIST) => group.sorted_by = cursor.list_of(STRUCT, sorting_column)?,
                (5, I64) => group.file_offset = Some(cursor.int()?),
                (7, I16) => group.ordinal = Some(cursor.int()?),
                _ => return Ok(false),
            }
            Ok(true)
        })?;
        let leaves = (self.chunk_edges.len() - first_edge).checked_sub(1);
        let (Some(leaves), Some(rows)) = (leaves, rows) else {
            return Err(Malformed::new("a row group lacks its columns or its row count"));
        };
        if !self.groups.is_empty() && leaves != self.leaves {
            return Err(Malformed::new("its row groups differ in their number of columns"));
        }
        self.leaves = leaves;
        self.groups.push(RowGroup { rows, ..group });
        Ok(())
    }

    fn note_key_value(&mut self, cursor: &mut Cursor<'_>) -> Parsed<()> {
        let (key, value) = key_value(cursor)?;
        self.is_by_spark |= SPARK_KEYS.iter().any(|spark| spark.as_bytes() == key);
        if let Some((end, value)) = value
            && key == ARROW_SCHEMA_META_KEY.as_bytes()
        {
            self.arrow_hint = Some(end - value.len()..end);
        }
        Ok(())
    }
}

/// Decodes the bytes at [`Skim::key_values`].
pub fn key_values(bytes: &[u8]) -> Parsed<Vec<KeyValue>> {
    Cursor::new(bytes).list_of(STRUCT, |cursor| {
        let (key, value) = key_value(cursor)?;
        Ok(KeyValue::new(text(key), value.map(|(_, value)| text(value))))
    })
}

/// A value, with the position at which it ends.
type Located<'a> = (usize, &'a [u8]);

fn key_value<'a>(cursor: &mut Cursor<'a>) -> Parsed<(&'a [u8], Option<Located<'a>>)> {
    let (mut key, mut value) = (&[][..], None);
    cursor.fields(|cursor, id, kind| {
        match (id, kind) {
            (1, BINARY) => key = cursor.binary()?,
            (2, BINARY) => value = Some(cursor.binary()?).map(|value| (cursor.position(), value)),
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    Ok((key, value))
}

fn sorting_column(cursor: &mut Cursor<'_>) -> Parsed<SortingColumn> {
    let mut key = SortingColumn { column_idx: -1, descending: false, nulls_first: false };
    cursor.fields(|cursor, id, kind| {
        match (id, kind) {
            (1, I32) => key.column_idx = cursor.int()? as i32,
            (2, TRUE | FALSE) => key.descending = kind == TRUE,
            (3, TRUE | FALSE) => key.nulls_first = kind == TRUE,
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    Ok(key)
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Checks that the bytes at [`Skim::schema`] are one tree of bounded depth, before a recursive
/// decoder sees them.
pub(super) fn check_schema_tree(schema: &[u8]) -> Parsed<()> {
    // For each open group, the children that are still to come.
    let mut open: Vec<u64> = vec![1];
    Cursor::new(schema).list_of(STRUCT, |cursor| {
        let mut children = 0;
        cursor.fields(|cursor, id, _| {
            if id == 5 {
                children = cursor.count("a number of children")?;
            }
            Ok(id == 5)
        })?;
        let siblings = open.last_mut().ok_or_else(|| Malformed::new("its schema has two roots"))?;
        *siblings -= 1;
        open.push(children);
        if open.len() > MAX_SCHEMA_DEPTH + 2 {
            let limit = MAX_SCHEMA_DEPTH;
            return Err(Malformed::new(format_args!("its schema nests more than {limit} deep")));
        }
        while open.pop_if(|left| *left == 0).is_some() {}
        Ok(())
    })?;
    match open.is_empty() {
        true => Ok(()),
        false => Err(Malformed::new("its schema names more fields than it holds")),
    }
}

/// The id of each leaf's `ColumnOrder`, from the bytes at [`Skim::column_orders`].
pub fn column_order_ids(bytes: &[u8]) -> Parsed<Vec<i16>> {
    Cursor::new(bytes).list_of(STRUCT, |cursor| {
        let mut order = 0;
        cursor.fields(|_, id, _| {
            order = id;
            Ok(false)
        })?;
        Ok(order)
    })
}
