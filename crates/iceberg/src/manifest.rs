//! The manifest reader that purging and scanning share.
//!
//! It is public only so that it can be fuzzed, and may change in any release.

pub use crate::avro::Malformed;
use crate::avro::{Container, Cursor, Decoded, ProjectionCache, Shape, Value, Wanted, malformed};

const fn wanted(id: i64, name: &'static str, shape: Shape) -> Wanted {
    Wanted { id, name, shape }
}

const MANIFEST_PATH: Wanted = wanted(500, "manifest_path", Shape::Bytes);
const MANIFEST_LENGTH: Wanted = wanted(501, "manifest_length", Shape::Integer);
const PARTITION_SPEC_ID: Wanted = wanted(502, "partition_spec_id", Shape::Integer);
const MANIFEST_CONTENT: Wanted = wanted(517, "content", Shape::Integer);

const STATUS: Wanted = wanted(0, "status", Shape::Integer);
const CONTENT: Wanted = wanted(134, "content", Shape::Integer);
const FILE_PATH: Wanted = wanted(100, "file_path", Shape::Bytes);
const FILE_SIZE: Wanted = wanted(104, "file_size_in_bytes", Shape::Integer);
const FILE_FORMAT: Wanted = wanted(101, "file_format", Shape::Bytes);
const RECORD_COUNT: Wanted = wanted(103, "record_count", Shape::Integer);
const NULL_COUNTS: Wanted = wanted(110, "null_value_counts", Shape::IntegerByColumn);
const NAN_COUNTS: Wanted = wanted(137, "nan_value_counts", Shape::IntegerByColumn);
const LOWER_BOUNDS: Wanted = wanted(125, "lower_bounds", Shape::BytesByColumn);
const UPPER_BOUNDS: Wanted = wanted(128, "upper_bounds", Shape::BytesByColumn);

/// A manifest, as a manifest list records it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ManifestFile {
    /// Where it is.
    pub path: String,
    /// Its size when it was written.
    pub length: u64,
    /// The partition spec that its files were written with.
    pub partition_spec_id: u64,
    /// Whether it lists delete files instead of data files.
    pub lists_deletes: bool,
}

/// A data or delete file, as a manifest records it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// Where it is.
    pub path: String,
    /// Its size in bytes.
    pub size: u64,
    /// False if the snapshot that wrote the manifest removed the file from the table.
    pub is_live: bool,
    /// Whether it holds position or equality deletes instead of rows.
    pub is_delete_file: bool,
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
    null_counts: Box<[u8]>,
    nan_counts: Box<[u8]>,
    lower_bounds: Box<[u8]>,
    upper_bounds: Box<[u8]>,
}

impl Metrics {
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

/// Decodes manifests and manifest lists of format versions 1 and 2, parsing each distinct
/// Avro schema once.
#[derive(Debug)]
pub struct ManifestReader {
    lists: ProjectionCache<4>,
    entries: ProjectionCache<4>,
    entries_with_metrics: ProjectionCache<10>,
}

impl Default for ManifestReader {
    fn default() -> Self {
        Self {
            lists: ProjectionCache::new([
                MANIFEST_PATH,
                MANIFEST_LENGTH,
                PARTITION_SPEC_ID,
                MANIFEST_CONTENT,
            ]),
            entries: ProjectionCache::new([STATUS, CONTENT, FILE_PATH, FILE_SIZE]),
            entries_with_metrics: ProjectionCache::new([
                STATUS,
                CONTENT,
                FILE_PATH,
                FILE_SIZE,
                FILE_FORMAT,
                RECORD_COUNT,
                NULL_COUNTS,
                NAN_COUNTS,
                LOWER_BOUNDS,
                UPPER_BOUNDS,
            ]),
        }
    }
}

impl ManifestReader {
    /// Decodes a manifest list.
    pub fn manifest_list(&self, bytes: &[u8]) -> Result<Vec<ManifestFile>, Malformed> {
        open(bytes)?.records(&self.lists, |[path, length, spec_id, content]| {
            Ok(ManifestFile {
                path: text(path, &MANIFEST_PATH)?,
                length: count(length, &MANIFEST_LENGTH)?,
                partition_spec_id: count(spec_id, &PARTITION_SPEC_ID)?,
                lists_deletes: is_deletes(content, 1)?,
            })
        })
    }

    /// Decodes which files a manifest lists.
    pub fn entries(&self, bytes: &[u8]) -> Result<Vec<Entry>, Malformed> {
        open(bytes)?.records(&self.entries, entry)
    }

    /// Decodes which files a manifest lists and what it says about their contents.
    pub fn entries_with_metrics(&self, bytes: &[u8]) -> Result<Vec<(Entry, Metrics)>, Malformed> {
        open(bytes)?.records(&self.entries_with_metrics, |values| {
            let [file @ .., format, rows, nulls, nans, lower, upper] = values;
            let metrics = Metrics {
                format: text(format, &FILE_FORMAT)?,
                rows: count(rows, &RECORD_COUNT)?,
                null_counts: encoded(nulls),
                nan_counts: encoded(nans),
                lower_bounds: encoded(lower),
                upper_bounds: encoded(upper),
            };
            Ok((entry(file)?, metrics))
        })
    }

    /// How many parsed schemas are cached.
    pub fn cached_schemas(&self) -> usize {
        self.lists.schemas() + self.entries.schemas() + self.entries_with_metrics.schemas()
    }
}

/// A manifest cut at the end of a block still decodes, so only its length gives it away.
pub(crate) fn check_length(bytes: &[u8], recorded: u64) -> Decoded<()> {
    if (bytes.len() as u64) < recorded {
        return malformed(format!(
            "it has {} bytes, but its manifest list records {recorded}",
            bytes.len()
        ));
    }
    Ok(())
}

/// Nothing records a manifest list's length, but the snapshot's summary exposes one that
/// was cut after its header.
pub(crate) fn check_not_emptied(manifests: &[ManifestFile], expects_files: bool) -> Decoded<()> {
    if manifests.is_empty() && expects_files {
        return malformed("it lists no manifests, but its snapshot has data files");
    }
    Ok(())
}

fn open(bytes: &[u8]) -> Decoded<Container<'_>> {
    let container = Container::open(bytes)?;
    match container.format_version {
        None | Some(b"1" | b"2") => Ok(container),
        Some(other) => malformed(format!(
            "it has format version {}, and only 1 and 2 are supported",
            other[..other.len().min(16)].escape_ascii()
        )),
    }
}

fn entry([status, content, path, size]: [Value<'_>; 4]) -> Decoded<Entry> {
    Ok(Entry {
        path: text(path, &FILE_PATH)?,
        size: count(size, &FILE_SIZE)?,
        is_live: match count(status, &STATUS)? {
            0 | 1 => true,
            2 => false,
            other => return malformed(format!("an entry has the unknown status {other}")),
        },
        is_delete_file: is_deletes(content, 2)?,
    })
}

fn is_deletes(content: Value<'_>, highest_known: i64) -> Decoded<bool> {
    match content {
        Value::Integer(kind) if (0..=highest_known).contains(&kind) => Ok(kind > 0),
        Value::Integer(kind) => malformed(format!("an entry has the unknown content {kind}")),
        // Format version 1 has only data.
        _ => Ok(false),
    }
}

fn text(value: Value<'_>, field: &Wanted) -> Decoded<String> {
    match value {
        Value::Bytes(bytes) if !bytes.is_empty() => match str::from_utf8(bytes) {
            Ok(text) => Ok(text.to_owned()),
            Err(_) => malformed(format!("an entry's {} is not UTF-8", field.name)),
        },
        _ => malformed(format!("an entry has no {}", field.name)),
    }
}

fn count(value: Value<'_>, field: &Wanted) -> Decoded<u64> {
    match value {
        Value::Integer(number) => u64::try_from(number)
            .or_else(|_| malformed(format!("an entry's {} is negative", field.name))),
        _ => malformed(format!("an entry has no {}", field.name)),
    }
}

fn encoded(value: Value<'_>) -> Box<[u8]> {
    match value {
        Value::Bytes(bytes) => bytes.into(),
        _ => Box::default(),
    }
}
