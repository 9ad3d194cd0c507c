//! What a purge will do, and what it did.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};

use iceberg::TableIdent;
use iceberg::table::Table;
use uuid::Uuid;

use super::catalog_entry::Stage;
use crate::error::Problem;
use crate::location::Location;
use crate::stores::Files;

/// The role of a file in a table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum FileKind {
    /// Rows.
    Data,
    /// Position or equality deletes.
    Deletes,
    /// Table or partition statistics.
    Statistics,
    /// A list of data or delete files.
    Manifest,
    /// A snapshot's list of manifests.
    ManifestList,
    /// A `metadata.json`, current or earlier.
    Metadata,
}

/// In the plural, as a heading.
impl fmt::Display for FileKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Data => "data files",
            Self::Deletes => "delete files",
            Self::Statistics => "statistics files",
            Self::Manifest => "manifests",
            Self::ManifestList => "manifest lists",
            Self::Metadata => "metadata files",
        })
    }
}

/// Why a purge leaves a file alone.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum KeepReason {
    /// The table sets `gc.enabled=false`. Such a table is refused, unless its purge has begun.
    GcDisabled,
    /// The file lies outside the table's location.
    OutsideLocation,
    /// The file's path passes through a symbolic link that leads out of the table's location.
    SymbolicLink,
    /// The table is a copy, and its paths still lead to the original's files.
    CopiedTable,
    /// The file is the metadata of, or in use by, a different table.
    OtherTable,
}

impl fmt::Display for KeepReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::GcDisabled => "the table sets gc.enabled=false, so other tables may share them",
            Self::OutsideLocation => "they lie outside the table's location",
            Self::SymbolicLink => "a symbolic link leads them out of the table's location",
            Self::CopiedTable => "the table is a copy whose paths lead to the original's files",
            Self::OtherTable => "they belong to another table",
        })
    }
}

/// A file that the table refers to.
#[derive(Debug, Clone)]
pub struct TableFile {
    pub(super) location: Location,
    /// What deleting it would remove, which differs if a folder above it is a symbolic link.
    pub(super) entry: Location,
    pub(super) kind: FileKind,
    pub(super) size: u64,
    pub(super) keep: Option<KeepReason>,
    /// Found missing while planning.
    pub(super) is_gone: bool,
    /// The file through which this one was found, as an index into the same list. It must
    /// outlive this one, or a later run could not find this one again.
    pub(super) found_in: Option<usize>,
    /// How many files lie between this one and the catalog.
    pub(super) depth: usize,
}

impl TableFile {
    /// Where it is, normalised.
    pub fn location(&self) -> &str {
        self.location.as_str()
    }

    /// Its role.
    pub fn kind(&self) -> FileKind {
        self.kind
    }

    /// Its size in bytes. For data, delete and statistics files this is the recorded size.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Why it stays, if it does.
    pub fn keep_reason(&self) -> Option<KeepReason> {
        self.keep
    }

    pub(super) fn is_to_delete(&self) -> bool {
        self.keep.is_none() && !self.is_gone
    }
}

/// A number of files and their total size.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// How many files.
    pub files: u64,
    /// How many bytes.
    pub bytes: u64,
}

impl Tally {
    pub(super) fn add(&mut self, file: &TableFile) {
        self.files += 1;
        self.bytes = self.bytes.saturating_add(file.size);
    }
}

/// Everything that a purge would delete and keep. Making one changes nothing.
#[derive(Debug)]
pub struct PurgePlan {
    pub(super) table: TableIdent,
    pub(super) stage: Stage,
    /// `None` when only the catalog entry is left.
    pub(super) version: Option<Version>,
    /// The current metadata file comes first.
    pub(super) files: Vec<TableFile>,
    pub(super) skipped: Vec<Problem>,
    pub(super) has_successor: bool,
    pub(super) copied_metadata_file: Option<PathBuf>,
}

/// The state of the table that a plan was made from.
#[derive(Debug)]
pub(super) struct Version {
    pub uuid: Uuid,
    pub metadata_location: String,
    /// The metadata file of the table that had taken the name.
    pub successor_location: Option<String>,
    pub stores: Files,
    /// The metadata files of the other tables whose manifests were read.
    pub other_tables: HashSet<String>,
}

impl Version {
    pub fn is_of(&self, table: &Table, successor: Option<&Table>) -> bool {
        table.metadata_location() == Some(&self.metadata_location)
            && successor.and_then(Table::metadata_location) == self.successor_location.as_deref()
    }
}

impl PurgePlan {
    /// The table's current metadata file, unless an earlier run already deleted it.
    pub fn metadata_location(&self) -> Option<&str> {
        self.files.first().map(TableFile::location)
    }

    /// The files to delete.
    pub fn to_delete(&self) -> impl Iterator<Item = &TableFile> {
        self.files.iter().filter(|file| file.is_to_delete())
    }

    /// The files to leave alone.
    pub fn to_keep(&self) -> impl Iterator<Item = &TableFile> {
        self.files.iter().filter(|f| f.keep.is_some() && !f.is_gone)
    }

    /// The files to delete, by kind.
    pub fn totals(&self) -> BTreeMap<FileKind, Tally> {
        let mut totals = BTreeMap::<_, Tally>::new();
        for file in self.to_delete() {
            totals.entry(file.kind).or_default().add(file);
        }
        totals
    }

    /// What could not be read and was passed over, mostly through
    /// [`skip_unreadable`](super::Purge::skip_unreadable).
    pub fn skipped(&self) -> &[Problem] {
        &self.skipped
    }

    /// The duplicate of a metadata file which shows that the catalog is a copy, if
    /// [`with_catalog_file`](super::Purge::with_catalog_file) led to one.
    pub fn copied_metadata_file(&self) -> Option<&Path> {
        self.copied_metadata_file.as_deref()
    }

    /// Whether this plan finishes a purge that an earlier run began.
    pub fn is_resumed(&self) -> bool {
        self.stage != Stage::Live
    }

    /// Whether a new table has taken the name since that earlier run. It is left alone.
    pub fn has_successor(&self) -> bool {
        self.has_successor
    }
}

/// What a purge did.
#[derive(Debug, Default)]
#[non_exhaustive]
#[must_use = "some deletes may have failed"]
pub struct PurgeReport {
    /// The files deleted, by kind.
    pub deleted: BTreeMap<FileKind, Tally>,
    /// How many files were gone already. Stores such as S3 report those as deleted.
    pub already_gone: u64,
    /// The files left alone on purpose.
    pub kept: Vec<TableFile>,
    /// The files that could not be deleted.
    pub failed: Vec<Problem>,
    /// How many manifests, manifest lists and metadata files stay for now, because they lead
    /// to the failed files.
    pub held_back: u64,
    /// See [`PurgePlan::skipped`].
    pub skipped: Vec<Problem>,
    /// Whether a commit landed after planning, so that the purge planned again.
    pub planned_again: bool,
}

impl PurgeReport {
    /// Whether the table is gone. If not, purging it again retries the failed files.
    pub fn is_complete(&self) -> bool {
        self.failed.is_empty()
    }
}

/// How far a purge has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// Planning has read this many metadata files, manifest lists and manifests.
    Planning {
        /// Files read so far.
        read: u64,
    },
    /// Planning is reading the manifests of other tables, to find the files that they share.
    OtherTables {
        /// Tables read so far.
        done: u64,
        /// Tables to read.
        total: u64,
        /// Manifest lists and manifests read so far.
        read: u64,
    },
    /// Deleting is under way.
    Deleting {
        /// Files dealt with so far.
        done: u64,
        /// Files in the plan.
        total: u64,
    },
}

pub(super) type OnProgress<'a> = dyn Fn(Progress) + Send + Sync + 'a;
