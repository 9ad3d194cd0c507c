//! Which snapshot of a table to read.

use std::collections::BTreeMap;
use std::fmt;

use datafusion::arrow::temporal_conversions::timestamp_ms_to_datetime;
use iceberg::spec::{SnapshotRef, SnapshotReference, TableMetadata};

use crate::metadata::adapt::REFS;

/// A state of a table, for [`IcebergTable::at`](super::IcebergTable::at).
///
/// A branch is read with the table's current columns, and the others with their snapshot's.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Version {
    /// The snapshot with this ID.
    Snapshot(i64),
    /// The snapshot that was current so many milliseconds after the start of 1970, in UTC.
    AsOf(i64),
    /// The latest snapshot of this branch.
    Branch(String),
    /// The snapshot with this tag.
    Tag(String),
}

impl Version {
    pub(super) fn find<'a>(&self, metadata: &'a TableMetadata) -> Option<&'a SnapshotRef> {
        let id = match self {
            Self::Snapshot(id) => *id,
            // Unlike the snapshots' own times, the log knows of rollbacks and leaves out branches.
            Self::AsOf(time) => {
                metadata.history().iter().rfind(|entry| entry.timestamp_ms <= *time)?.snapshot_id
            }
            Self::Branch(name) | Self::Tag(name) => {
                let found = references(metadata).remove(name)?;
                (found.is_branch() == matches!(self, Self::Branch(_)))
                    .then_some(found.snapshot_id)?
            }
        };
        metadata.snapshot_by_id(id)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Snapshot(id) => write!(f, "snapshot {id}"),
            Self::AsOf(time) => match timestamp_ms_to_datetime(*time) {
                Some(time) => write!(f, "snapshot as of {time} UTC"),
                None => write!(f, "snapshot as of {time} ms"),
            },
            Self::Branch(name) => write!(f, "branch {name:?}"),
            Self::Tag(name) => write!(f, "tag {name:?}"),
        }
    }
}

/// The table's branches and tags. The `iceberg` crate shows them only when it serialises.
pub(super) fn references(metadata: &TableMetadata) -> BTreeMap<String, SnapshotReference> {
    let json = match metadata.properties().get(REFS) {
        Some(text) => serde_json::from_str(text),
        None => serde_json::to_value(metadata).map(|mut table| table["refs"].take()),
    };
    let mut references: BTreeMap<_, _> = json.and_then(serde_json::from_value).unwrap_or_default();
    if let Some(current) = metadata.current_snapshot_id() {
        let retention = iceberg::spec::SnapshotRetention::branch(None, None, None);
        references.entry("main".to_owned()).or_insert(SnapshotReference::new(current, retention));
    }
    references
}
