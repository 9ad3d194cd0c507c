//! The table's entry in the catalog, whose name records how far a purge has come.
//!
//! Dropping the entry first would lose the way to the files if the process dies. Dropping it
//! last would let writers commit to a table that is being deleted. A rename does neither, and
//! it needs no state outside the catalog, so any machine can finish the job.

use iceberg::table::Table;
use iceberg::{Catalog, ErrorKind, TableIdent};

use crate::error::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// Under its own name, with nothing deleted.
    Live,
    /// Out of writers' reach. Any file but the current metadata file may be gone.
    Purging,
    /// Only the current metadata file may be left. This stage is what tells an entry that has
    /// outlived its file from one that fails to load because its storage is out of reach.
    Purged,
}

impl Stage {
    fn suffix(self) -> &'static str {
        match self {
            Self::Live => "",
            Self::Purging => "__fastscan_purging",
            Self::Purged => "__fastscan_purged",
        }
    }

    pub fn of(table: &TableIdent) -> Self {
        [Self::Purging, Self::Purged]
            .into_iter()
            .find(|stage| table.name().ends_with(stage.suffix()))
            .unwrap_or(Self::Live)
    }
}

pub(super) struct CatalogEntry<'a> {
    catalog: &'a dyn Catalog,
    /// The table's own name.
    pub table: TableIdent,
    /// Whether the caller named an unfinished purge, which must never stand for a live table.
    only_resume: bool,
}

/// Where an entry stands.
#[derive(Clone, Copy)]
pub(super) struct Found {
    pub stage: Stage,
    pub has_successor: bool,
}

impl<'a> CatalogEntry<'a> {
    pub fn new(catalog: &'a dyn Catalog, mut table: TableIdent) -> Self {
        let stage = Stage::of(&table);
        table.name.truncate(table.name.len() - stage.suffix().len());
        Self { catalog, table, only_resume: stage != Stage::Live }
    }

    pub fn name_at(&self, stage: Stage) -> TableIdent {
        let name = format!("{}{}", self.table.name(), stage.suffix());
        TableIdent::new(self.table.namespace().clone(), name)
    }

    /// An unfinished purge comes before a table that has the name now.
    pub async fn find(&self) -> Result<Found> {
        // Listed, because some catalogs deny that a table exists once its metadata file is gone.
        let namespace = self.table.namespace();
        let tables = match self.catalog.list_tables(namespace).await {
            Err(error) if error.kind() == ErrorKind::NamespaceNotFound => Vec::new(),
            listed => listed.map_err(Error::catalog(format!("list the tables in {namespace}")))?,
        };
        let is_listed = |stage| {
            let name = self.name_at(stage).name;
            tables.iter().any(|table| table.name == name)
        };
        let is_live = is_listed(Stage::Live);
        match [Stage::Purged, Stage::Purging].into_iter().find(|s| is_listed(*s)) {
            Some(stage) => Ok(Found { stage, has_successor: is_live }),
            None if is_live && !self.only_resume => {
                Ok(Found { stage: Stage::Live, has_successor: false })
            }
            None if self.only_resume => Err(self.not_found(Stage::Purging)),
            None => Err(self.not_found(Stage::Live)),
        }
    }

    fn not_found(&self, stage: Stage) -> Error {
        let table = self.name_at(stage).to_string();
        Error::TableNotFound { table }
    }

    pub async fn load(&self, stage: Stage) -> Result<Table> {
        let name = self.name_at(stage);
        let loaded = self.catalog.load_table(&name).await;
        loaded.map_err(Error::catalog(format!("load table {name}")))
    }

    pub async fn advance(&self, from: Stage, to: Stage) -> Result<()> {
        let (from, to) = (self.name_at(from), self.name_at(to));
        let renamed = self.catalog.rename_table(&from, &to).await;
        renamed.map_err(Error::catalog(format!("rename table {from} to {to}")))
    }

    pub async fn remove(&self) -> Result<()> {
        let name = self.name_at(Stage::Purged);
        let dropped = self.catalog.drop_table(&name).await;
        dropped.map_err(Error::catalog(format!("drop table {name}")))
    }
}
