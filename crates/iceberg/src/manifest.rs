//! The manifest reader that purging and scanning share.
//!
//! It is public only so that it can be tested and measured, and may change in any release.

mod details;

pub use self::details::{Deletes, ManifestDetails, Metrics, PartitionRange, PartitionValue};
pub use crate::avro::Malformed;
use crate::avro::{Container, Decoded, ProjectionCache, Shape, Value, Wanted, malformed};

const fn wanted(id: i64, name: &'static str, shape: Shape) -> Wanted {
    Wanted { id, name, shape }
}

const MANIFEST_PATH: Wanted = wanted(500, "manifest_path", Shape::Bytes);
const MANIFEST_LENGTH: Wanted = wanted(501, "manifest_length", Shape::Integer);
const PARTITION_SPEC_ID: Wanted = wanted(502, "partition_spec_id", Shape::Integer);
const MANIFEST_CONTENT: Wanted = wanted(517, "content", Shape::Integer);
const ADDED_FILES: Wanted = wanted(504, "added_files_count", Shape::Integer);
const EXISTING_FILES: Wanted = wanted(505, "existing_files_count", Shape::Integer);
const ADDED_ROWS: Wanted = wanted(512, "added_rows_count", Shape::Integer);
const EXISTING_ROWS: Wanted = wanted(513, "existing_rows_count", Shape::Integer);
const MANIFEST_SEQUENCE: Wanted = wanted(515, "sequence_number", Shape::Integer);
const ADDED_SNAPSHOT: Wanted = wanted(503, "added_snapshot_id", Shape::Integer);
const PARTITIONS: Wanted = wanted(507, "partitions", Shape::Array);

const STATUS: Wanted = wanted(0, "status", Shape::Integer);
const CONTENT: Wanted = wanted(134, "content", Shape::Integer);
const FILE_PATH: Wanted = wanted(100, "file_path", Shape::Bytes);
const FILE_SIZE: Wanted = wanted(104, "file_size_in_bytes", Shape::Integer);
const FILE_FORMAT: Wanted = wanted(101, "file_format", Shape::Bytes);
const PARTITION: Wanted = wanted(102, "partition", Shape::Record);
const RECORD_COUNT: Wanted = wanted(103, "record_count", Shape::Integer);
const NULL_COUNTS: Wanted = wanted(110, "null_value_counts", Shape::IntegerByColumn);
const NAN_COUNTS: Wanted = wanted(137, "nan_value_counts", Shape::IntegerByColumn);
const LOWER_BOUNDS: Wanted = wanted(125, "lower_bounds", Shape::BytesByColumn);
const UPPER_BOUNDS: Wanted = wanted(128, "upper_bounds", Shape::BytesByColumn);
const SNAPSHOT: Wanted = wanted(1, "snapshot_id", Shape::Integer);
const SEQUENCE: Wanted = wanted(3, "sequence_number", Shape::Integer);
const EQUALITY_IDS: Wanted = wanted(135, "equality_ids", Shape::Array);
const REFERENCED_FILE: Wanted = wanted(143, "referenced_data_file", Shape::Bytes);
const CONTENT_OFFSET: Wanted = wanted(144, "content_offset", Shape::Integer);
const CONTENT_SIZE: Wanted = wanted(145, "content_size_in_bytes", Shape::Integer);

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
    /// How many live files it lists. Format version 1 need not record this.
    pub files: Option<u64>,
    /// How many rows those files have, likewise.
    pub rows: Option<u64>,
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

/// Decodes manifests and manifest lists of format versions 1 to 3, parsing each distinct
/// Avro schema once.
#[derive(Debug)]
pub struct ManifestReader {
    lists: ProjectionCache<11>,
    entries: ProjectionCache<4>,
    entries_with_metrics: ProjectionCache<17>,
}

impl Default for ManifestReader {
    fn default() -> Self {
        Self {
            lists: ProjectionCache::new([
                MANIFEST_PATH,
                MANIFEST_LENGTH,
                PARTITION_SPEC_ID,
                MANIFEST_CONTENT,
                ADDED_FILES,
                EXISTING_FILES,
                ADDED_ROWS,
                EXISTING_ROWS,
                MANIFEST_SEQUENCE,
                ADDED_SNAPSHOT,
                PARTITIONS,
            ]),
            entries: ProjectionCache::new([STATUS, CONTENT, FILE_PATH, FILE_SIZE]),
            entries_with_metrics: ProjectionCache::new([
                STATUS,
                CONTENT,
                FILE_PATH,
                FILE_SIZE,
                FILE_FORMAT,
                PARTITION,
                RECORD_COUNT,
                NULL_COUNTS,
                NAN_COUNTS,
                LOWER_BOUNDS,
                UPPER_BOUNDS,
                SNAPSHOT,
                SEQUENCE,
                EQUALITY_IDS,
                REFERENCED_FILE,
                CONTENT_OFFSET,
                CONTENT_SIZE,
            ]),
        }
    }
}

impl ManifestReader {
    /// Decodes a manifest list.
    pub fn manifest_list(&self, bytes: &[u8]) -> Result<Vec<ManifestFile>, Malformed> {
        open(bytes)?.records(&self.lists, |[file @ .., _, _, _]| manifest_file(file))
    }

    /// Decodes a manifest list, and what it says about the contents of each manifest.
    pub fn manifest_list_with_details(
        &self,
        bytes: &[u8],
    ) -> Result<Vec<(ManifestFile, ManifestDetails)>, Malformed> {
        open(bytes)?.records(&self.lists, |[file @ .., sequence, snapshot, partitions]| {
            Ok((manifest_file(file)?, ManifestDetails::new(sequence, snapshot, partitions)?))
        })
    }

    /// Decodes which files a manifest lists.
    pub fn entries(&self, bytes: &[u8]) -> Result<Vec<Entry>, Malformed> {
        open(bytes)?.records(&self.entries, entry)
    }

    /// Decodes which files a manifest lists and what it says about their contents.
    pub fn entries_with_metrics(&self, bytes: &[u8]) -> Result<Vec<(Entry, Metrics)>, Malformed> {
        open(bytes)?.records(&self.entries_with_metrics, |values| {
            let [status, content, path, size, details @ ..] = values;
            Ok((entry([status, content, path, size])?, Metrics::new(status, content, details)?))
        })
    }

    /// How many parsed schemas are cached.
    pub fn cached_schemas(&self) -> usize {
        self.lists.schemas() + self.entries.schemas() + self.entries_with_metrics.schemas()
    }
}

fn open(bytes: &[u8]) -> Decoded<Container<'_>> {
    let container = Container::open(bytes)?;
    match container.format_version {
        None | Some(b"1" | b"2" | b"3") => Ok(container),
        Some(other) => malformed(format!(
            "it has format version {}, and only 1 to 3 are supported",
            other[..other.len().min(16)].escape_ascii()
        )),
    }
}

fn manifest_file(values: [Value<'_>; 8]) -> Decoded<ManifestFile> {
    let [path, length, spec_id, content, added, existing, added_rows, existing_rows] = values;
    Ok(ManifestFile {
        path: text(path, &MANIFEST_PATH)?,
        length: count(length, &MANIFEST_LENGTH)?,
        partition_spec_id: count(spec_id, &PARTITION_SPEC_ID)?,
        lists_deletes: is_deletes(content, 1)?,
        files: sum(added, existing),
        rows: sum(added_rows, existing_rows),
    })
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

/// What a snapshot's summary counts. A count of files that it lacks is zero.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Totals {
    pub data_files: u64,
    pub rows: Option<u64>,
    pub delete_files: u64,
    pub deletes: u64,
}

/// A manifest list cut at the end of a block still decodes, and nothing records its length. The
/// snapshot's summary gives it away. Writers can miscount, so its rows must be short too.
pub(crate) fn check_totals(manifests: &[ManifestFile], totals: Totals) -> Decoded<()> {
    if manifests.is_empty() && totals.data_files > 0 {
        return malformed("it lists no manifests, but its snapshot has data files");
    }
    let listed = |deletes: bool, count: fn(&ManifestFile) -> Option<u64>| {
        let mut of_kind = manifests.iter().filter(|manifest| manifest.lists_deletes == deletes);
        of_kind.try_fold(0u64, |sum, manifest| sum.checked_add(count(manifest)?))
    };
    let has_all_rows = listed(false, |m| m.rows).zip(totals.rows).is_some_and(|(n, all)| n >= all);
    if let Some(files) = listed(false, |manifest| manifest.files)
        && files < totals.data_files
        && !has_all_rows
    {
        let total = totals.data_files;
        return malformed(format!(
            "it is cut short: it has {files} of its snapshot's {total} data files"
        ));
    }
    if totals.delete_files > 0 && !manifests.iter().any(|manifest| manifest.lists_deletes) {
        return malformed("it is cut short: it has none of its snapshot's delete files");
    }
    if listed(true, |manifest| manifest.files).is_some_and(|files| files < totals.delete_files)
        && listed(true, |manifest| manifest.rows).is_some_and(|rows| rows < totals.deletes)
    {
        return malformed("it is cut short: it lacks some of its snapshot's delete files");
    }
    Ok(())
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

fn sum(one: Value<'_>, other: Value<'_>) -> Option<u64> {
    match (one, other) {
        (Value::Integer(one), Value::Integer(other)) => one.checked_add(other)?.try_into().ok(),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_short_only_if_files_and_rows_both_are() {
        let check = |files, data_files, rows, delete_files| {
            let manifest = ManifestFile {
                path: "/m.avro".into(),
                length: 1,
                partition_spec_id: 0,
                lists_deletes: false,
                files,
                rows: Some(10),
            };
            check_totals(&[manifest], Totals { data_files, rows, delete_files, deletes: 0 }).is_ok()
        };
        assert!(check(Some(1), 1, Some(10), 0));
        assert!(check(Some(1), 2, Some(10), 0));
        assert!(check(None, 2, Some(20), 0));
        assert!(!check(Some(1), 2, Some(20), 0));
        assert!(!check(Some(1), 2, None, 0));
        assert!(!check(Some(1), 1, Some(10), 1));
    }

    #[test]
    fn a_list_can_be_short_among_its_delete_manifests() {
        let manifests = [ManifestFile {
            path: "/m.avro".into(),
            length: 1,
            partition_spec_id: 0,
            lists_deletes: true,
            files: Some(1),
            rows: Some(10),
        }];
        let check = |(delete_files, deletes)| {
            check_totals(&manifests, Totals { delete_files, deletes, ..Totals::default() }).is_ok()
        };
        assert_eq!([(1, 10), (2, 10), (1, 20), (2, 20)].map(check), [true, true, true, false]);
    }
}
