//! Drops a table and deletes its files.
//!
//! ```text
//! plan      read everything, check the other tables            nothing changes
//! execute   rename t to t__fastscan_purging                    commits now fail
//!           check again; plan again if a commit landed first
//!           delete data ► manifests ► lists ► earlier metadata
//!           rename to t__fastscan_purged
//!           delete the current metadata file, drop the entry
//! ```

mod catalog_entry;
mod copy;
mod delete;
mod footprint;
mod in_use;
mod links;
mod listing;
mod neighbours;
mod ownership;
mod plan;
mod walk;

use std::collections::HashSet;
use std::path::PathBuf;

use iceberg::table::Table;
use iceberg::{Catalog, NamespaceIdent, TableIdent};

use self::catalog_entry::{CatalogEntry, Found, Stage};
use self::delete::Deleter;
use self::listing::CatalogListing;
use self::neighbours::Neighbours;
use self::ownership::{Ownership, forbids_deletes};
pub use self::plan::{FileKind, KeepReason, Progress, PurgePlan, PurgeReport, TableFile, Tally};
use self::plan::{OnProgress, Version};
use self::walk::Walk;
use crate::error::{Error, Problem, Result};
use crate::stores::{Files, Stores};

/// Drops an Iceberg table from its catalog and deletes its files.
///
/// A purge that is interrupted at any point, or that fails to delete some files, is finished
/// by running it again. The catalog must be able to rename tables, and the calls need a Tokio
/// runtime.
pub struct Purge<'a> {
    entry: CatalogEntry<'a>,
    stores: Stores,
    skip_unreadable: bool,
    delete_outside_location: bool,
    is_copy: bool,
    catalog_file: Option<PathBuf>,
    skip_other_manifests: bool,
    /// The table's own comes first.
    catalogs: Vec<CatalogListing<'a>>,
    on_progress: Box<OnProgress<'a>>,
}

impl<'a> Purge<'a> {
    /// Prepares to purge `table`, whose files are in `stores`.
    pub fn new(catalog: &'a dyn Catalog, table: TableIdent, stores: Stores) -> Self {
        Self {
            entry: CatalogEntry::new(catalog, table),
            stores,
            skip_unreadable: false,
            delete_outside_location: false,
            is_copy: false,
            catalog_file: None,
            skip_other_manifests: false,
            catalogs: vec![CatalogListing { catalog, name: None, known_namespaces: None }],
            on_progress: Box::new(|_| {}),
        }
    }

    /// Goes on when a manifest, an earlier metadata file or another table cannot be read.
    /// Files that only they name stay behind, and such a table is not checked for sharing.
    pub fn skip_unreadable(mut self, skip: bool) -> Self {
        self.skip_unreadable = skip;
        self
    }

    /// Does not read the manifests of other tables, which takes long in a large catalog. Files
    /// that they imported from this table's location are then deleted.
    pub fn skip_other_manifests(mut self, skip: bool) -> Self {
        self.skip_other_manifests = skip;
        self
    }

    /// Also deletes files outside the table's location. For a copy, those are the original's.
    pub fn delete_outside_location(mut self, delete: bool) -> Self {
        self.delete_outside_location = delete;
        self
    }

    /// Says that the catalog is a copy of another, so the files belong to the original.
    pub fn treat_as_copy(mut self, is_copy: bool) -> Self {
        self.is_copy = is_copy;
        self
    }

    /// Says which local file holds the catalog, so that the purge can tell for itself whether the
    /// catalog was copied together with its warehouse.
    pub fn with_catalog_file(mut self, file: impl Into<PathBuf>) -> Self {
        self.catalog_file = Some(file.into());
        self
    }

    /// Supplies every namespace that has tables, for a catalog that cannot list them all.
    /// The SQL catalog cannot list `a.b` unless `a` was created too.
    pub fn with_namespaces(mut self, namespaces: Vec<NamespaceIdent>) -> Self {
        self.catalogs[0].known_namespaces = Some(namespaces);
        self
    }

    /// Also looks for shared files in the tables of another catalog, which messages call `name`.
    /// `namespaces` is as for [`Self::with_namespaces`].
    pub fn with_other_catalog(
        mut self,
        name: impl Into<String>,
        catalog: &'a dyn Catalog,
        namespaces: Option<Vec<NamespaceIdent>>,
    ) -> Self {
        let name = Some(name.into());
        self.catalogs.push(CatalogListing { catalog, name, known_namespaces: namespaces });
        self
    }

    /// Calls `on_progress` after each file read and each batch deleted.
    pub fn on_progress(mut self, on_progress: impl Fn(Progress) + Send + Sync + 'a) -> Self {
        self.on_progress = Box::new(on_progress);
        self
    }

    /// Plans and executes.
    pub async fn run(&self) -> Result<PurgeReport> {
        self.execute(self.plan().await?).await
    }

    /// Works out what to delete and runs every safety check, changing nothing.
    pub async fn plan(&self) -> Result<PurgePlan> {
        let found = self.entry.find().await?;
        match self.entry.load(found.stage).await {
            Ok(table) => self.plan_table(&table, found).await,
            Err(error) if found.stage == Stage::Purged && !is_temporary(&error) => Ok(PurgePlan {
                table: self.entry.table.clone(),
                stage: found.stage,
                version: None,
                files: Vec::new(),
                skipped: vec![Problem::new(
                    "the last metadata file",
                    format!("taken to be deleted by the earlier run ({error})"),
                )],
                copied_metadata_file: None,
                has_successor: found.has_successor,
            }),
            Err(error) => Err(error),
        }
    }

    /// Whether [`Self::execute`] would now carry out `plan` without planning again. Call this
    /// after a person has approved the plan.
    pub async fn is_current(&self, plan: &PurgePlan) -> Result<bool> {
        let found = self.entry.find().await?;
        if (found.stage, found.has_successor) != (plan.stage, plan.has_successor) {
            return Ok(false);
        }
        let Some(version) = &plan.version else {
            return Ok(true);
        };
        let table = self.entry.load(plan.stage).await?;
        Ok(version.is_of(&table, self.successor(found).await?.as_ref()))
    }

    /// Carries out a plan. First it checks the other tables again, and plans again if a commit
    /// has landed since.
    ///
    /// Failed deletes do not make this an `Err`: see [`PurgeReport::is_complete`].
    pub async fn execute(&self, mut plan: PurgePlan) -> Result<PurgeReport> {
        if plan.table != self.entry.table {
            let reason = format!("the plan was made for {}", plan.table);
            return Err(Error::unsupported(&self.entry.table, reason));
        }
        let planned_again = self.take_out_of_service(&mut plan).await?;
        let mut report = PurgeReport::default();
        if let Some(version) = &plan.version {
            let mut deleter = Deleter::new(&version.stores, &plan.files, &self.on_progress);
            deleter.delete_all_but_current_metadata().await;
            if deleter.report.is_complete() {
                if plan.stage != Stage::Purged {
                    self.entry.advance(Stage::Purging, Stage::Purged).await?;
                }
                deleter.delete_current_metadata().await;
            }
            report = deleter.report;
        }
        if report.is_complete() {
            self.entry.remove().await?;
        }
        report.failed.sort();
        report.kept = plan.to_keep().cloned().collect();
        report.skipped = plan.skipped;
        report.planned_again = planned_again;
        Ok(report)
    }

    /// Puts the table beyond the reach of writers, then brings the plan up to date. In this
    /// order no commit can slip in between. Returns whether the plan changed.
    async fn take_out_of_service(&self, plan: &mut PurgePlan) -> Result<bool> {
        if plan.stage != Stage::Live {
            return self.refresh(plan, plan.stage).await;
        }
        self.entry.advance(Stage::Live, Stage::Purging).await?;
        let refreshed = self.refresh(plan, Stage::Purging).await;
        if refreshed.is_err() {
            self.entry.advance(Stage::Purging, Stage::Live).await?;
        }
        refreshed
    }

    async fn refresh(&self, plan: &mut PurgePlan, now_at: Stage) -> Result<bool> {
        let Some(version) = &plan.version else {
            return Ok(false);
        };
        let table = self.entry.load(now_at).await?;
        if table.metadata().uuid() != version.uuid {
            let table = self.entry.table.to_string();
            return Err(Error::Replaced { table });
        }
        let has_successor = plan.is_resumed() && self.entry.find().await?.has_successor;
        let found = Found { stage: plan.stage, has_successor };
        if version.is_of(&table, self.successor(found).await?.as_ref()) {
            let (neighbours, mut read) =
                (self.neighbours(&table, has_successor), version.other_tables.clone());
            let problems = neighbours.check(&mut plan.files, &mut read).await?;
            plan.skipped.append(&mut self.tolerate(problems)?);
            plan.skipped.sort();
            plan.skipped.dedup();
            return Ok(false);
        }
        *plan = self.plan_table(&table, found).await?;
        Ok(true)
    }

    /// The table that has taken the name during an unfinished purge.
    async fn successor(&self, found: Found) -> Result<Option<Table>> {
        match found.has_successor {
            true => self.entry.load(Stage::Live).await.map(Some),
            false => Ok(None),
        }
    }

    async fn plan_table(&self, table: &Table, found: Found) -> Result<PurgePlan> {
        let metadata_location = metadata_location(table)?;
        let ownership =
            Ownership::of(table, metadata_location, self.is_copy, self.delete_outside_location)?;
        let is_intact = found.stage == Stage::Live;
        // A purge that has begun cannot be undone, so it goes on, and keeps the data files.
        if is_intact && !ownership.gc_enabled {
            return Err(Error::GcDisabled { table: self.entry.table.to_string() });
        }
        let stores = self.stores.of(table);
        let walk = self.walk(table, is_intact, &stores).await?;
        let (files, mut problems) = (walk.files, walk.problems);
        let (mut files, copied_metadata_file) =
            ownership.mark(files, self.catalog_file.clone()).await;
        if forbids_deletes(table, &stores, &files) {
            return Err(Error::DeletesDisabled { table: self.entry.table.to_string() });
        }
        let successor = self.successor(found).await?;
        if let Some(successor) = &successor {
            problems.extend(self.spare_files_of(successor, &mut files).await?);
        }
        let (neighbours, mut other_tables) =
            (self.neighbours(table, found.has_successor), HashSet::new());
        problems.extend(neighbours.check(&mut files, &mut other_tables).await?);
        problems.extend(stores_out_of_reach(&stores, &files));
        Ok(PurgePlan {
            table: self.entry.table.clone(),
            stage: found.stage,
            skipped: self.tolerate(problems)?,
            version: Some(Version {
                uuid: table.metadata().uuid(),
                metadata_location: metadata_location.to_owned(),
                successor_location: successor.and_then(|new| Some(new.metadata_location()?.into())),
                stores,
                other_tables,
            }),
            files,
            copied_metadata_file,
            has_successor: found.has_successor,
        })
    }

    async fn walk<'w>(
        &'w self,
        table: &Table,
        is_intact: bool,
        stores: &'w Files,
    ) -> Result<Walk<'w>> {
        let (metadata, location) = (table.metadata(), metadata_location(table)?);
        Ok(Walk::run(metadata, location, is_intact, stores, &self.on_progress).await)
    }

    /// The new table may have adopted files that the interrupted purge left.
    async fn spare_files_of(
        &self,
        successor: &Table,
        files: &mut [TableFile],
    ) -> Result<Vec<Problem>> {
        let stores = self.stores.of(successor);
        let walk = self.walk(successor, false, &stores).await?;
        for file in files {
            if walk.has_seen(&file.location) {
                file.keep = Some(KeepReason::OtherTable);
            }
        }
        Ok(walk.problems)
    }

    fn neighbours<'n>(&'n self, table: &'n Table, has_successor: bool) -> Neighbours<'n> {
        Neighbours {
            catalogs: &self.catalogs,
            stores: &self.stores,
            reads_manifests: !self.skip_other_manifests,
            on_progress: &self.on_progress,
            table,
            name: &self.entry.table,
            has_successor,
        }
    }

    fn tolerate(&self, mut problems: Vec<Problem>) -> Result<Vec<Problem>> {
        problems.sort();
        problems.dedup();
        if problems.is_empty() || self.skip_unreadable {
            Ok(problems)
        } else {
            Err(Error::Unreadable(problems))
        }
    }
}

/// Whether a table failed to load for a cause that may pass, and so not because its file is gone.
fn is_temporary(error: &Error) -> bool {
    matches!(error, Error::Catalog { source, .. } if source.retryable())
}

fn metadata_location(table: &Table) -> Result<&str> {
    table.metadata_location().ok_or_else(|| {
        let reason = "the catalog does not say where its metadata file is";
        Error::unsupported(table.identifier(), reason)
    })
}

/// Planning never opens data files, so it would not notice that their store is unknown.
fn stores_out_of_reach(stores: &Files, files: &[TableFile]) -> Vec<Problem> {
    let mut seen = HashSet::new();
    files
        .iter()
        .filter(|file| file.is_to_delete() && seen.insert(stores.key(&file.location)))
        .filter_map(|file| Some(stores.store(&file.location).err()?.at(&file.location)))
        .collect()
}
