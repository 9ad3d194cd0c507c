//! What can go wrong.

use std::fmt;
use std::path::PathBuf;

/// How many problems an error message spells out.
const PROBLEMS_SHOWN: usize = 20;

/// The result of a call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a table could not be purged or read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The catalog has no such table, and no unfinished purge of it.
    #[error("the catalog has no table {table}")]
    TableNotFound {
        /// The name that was asked for.
        table: String,
    },
    /// Files or other tables that the job depends on are missing, damaged or out of reach.
    #[error("{}", list_unreadable(.0))]
    Unreadable(Vec<Problem>),
    /// Another table may use the files that a purge would delete.
    #[error("refusing to purge {table}: table {other} {reason}")]
    Shared {
        /// The table to purge.
        table: String,
        /// The other table.
        other: String,
        /// What the two have in common.
        reason: String,
    },
    /// The table sets `gc.enabled=false`, which says that its files may be shared.
    #[error(
        "refusing to purge {table}: it sets gc.enabled=false, so other tables or branches may \
         share its files; drop it without a purge, or set gc.enabled=true if nothing shares them"
    )]
    GcDisabled {
        /// The table to purge.
        table: String,
    },
    /// The table's storage properties forbid deletes.
    #[error(
        "refusing to purge {table}: s3.delete-enabled=false forbids deleting its files; drop it \
         without a purge, or set the catalog property s3.delete-enabled=true"
    )]
    DeletesDisabled {
        /// The table to purge.
        table: String,
    },
    /// A different table took the name between planning and deleting.
    #[error("{table} was replaced by another table after planning; nothing was deleted")]
    Replaced {
        /// The name.
        table: String,
    },
    /// The table uses something that this crate does not understand.
    #[error("table {table} is not supported: {reason}")]
    Unsupported {
        /// The table's name or metadata file.
        table: String,
        /// What it uses.
        reason: String,
    },
    /// The table has no such snapshot, branch or tag, or had no snapshot at that time.
    #[error("table {table} has no {wanted}")]
    VersionNotFound {
        /// The table's name or metadata file.
        table: String,
        /// What was asked for.
        wanted: String,
    },
    /// The URI or the name does not lead to a catalog.
    #[error("{reason}")]
    CatalogNotFound {
        /// Why not.
        reason: String,
    },
    /// The SQLite file holds several catalogs, or not the one that was named.
    #[error("the catalog name must be one with tables in {}: {}", file.display(), names.join(", "))]
    CatalogName {
        /// The SQLite file.
        file: PathBuf,
        /// The catalogs in it that have tables.
        names: Vec<String>,
    },
    /// A call to the catalog failed.
    #[error("cannot {action}: {source}")]
    Catalog {
        /// What was asked of the catalog.
        action: String,
        /// Its answer.
        source: Box<iceberg::Error>,
    },
}

impl Error {
    pub(crate) fn catalog(action: String) -> impl FnOnce(iceberg::Error) -> Self {
        |source| Self::Catalog { action, source: Box::new(source) }
    }

    pub(crate) fn unsupported(table: impl ToString, reason: impl Into<String>) -> Self {
        Self::Unsupported { table: table.to_string(), reason: reason.into() }
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self::Unreadable(vec![problem])
    }
}

#[cfg(feature = "scan")]
impl From<Error> for datafusion::error::DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

/// Something wrong with one file, table or namespace.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[non_exhaustive]
pub struct Problem {
    /// The location of the file, or the name of the table or namespace.
    pub subject: String,
    /// What is wrong with it.
    pub reason: String,
}

impl Problem {
    pub(crate) fn new(subject: impl ToString, reason: impl ToString) -> Self {
        Self { subject: subject.to_string(), reason: reason.to_string() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.subject, self.reason)
    }
}

fn list_unreadable(problems: &[Problem]) -> String {
    let shown = problems.iter().take(PROBLEMS_SHOWN);
    let mut lines: Vec<_> = shown.map(|p| format!("cannot read {p}")).collect();
    if problems.len() > PROBLEMS_SHOWN {
        lines.push(format!("and {} more", problems.len() - PROBLEMS_SHOWN));
    }
    lines.join("\n")
}
