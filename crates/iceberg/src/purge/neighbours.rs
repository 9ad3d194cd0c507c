//! Looks for other tables that use the same files, in two steps.
//!
//! First every table of every known catalog is loaded. One with the same UUID or an overlapping
//! location stops the purge, since it may write there at any time. Then the manifests of the rest
//! are read, and the files that they name are kept.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::{FutureExt, StreamExt, stream};
use iceberg::table::Table;
use iceberg::{ErrorKind, TableIdent};

use super::catalog_entry::Stage;
use super::footprint::Footprint;
use super::in_use::OtherTable;
use super::links::Links;
use super::listing::CatalogListing;
use super::plan::{KeepReason, OnProgress, Progress, TableFile};
use crate::error::{Error, Problem, Result};
use crate::location::Location;
use crate::manifest::ManifestReader;
use crate::stores::Stores;

const CONCURRENT_CALLS: usize = 8;
const CONCURRENT_TABLES: usize = 4;
/// How often a catalog is listed, while tables that it lists turn out to be gone.
const MAX_LISTINGS: usize = 3;

pub(super) struct Neighbours<'a> {
    pub catalogs: &'a [CatalogListing<'a>],
    pub stores: &'a Stores,
    pub reads_manifests: bool,
    pub on_progress: &'a OnProgress<'a>,
    pub table: &'a Table,
    /// Its name before the purge.
    pub name: &'a TableIdent,
    /// Whether another table took that name during an unfinished purge. Such a table usually
    /// has the same location too, so its files are compared one by one instead.
    pub has_successor: bool,
}

impl Neighbours<'_> {
    /// Fails if another table overlaps, and marks the files that others use. Returns what could
    /// not be checked.
    ///
    /// `read` holds the metadata files of the tables whose manifests were already compared with
    /// `files`, so that a second check reads only those that changed.
    pub async fn check(
        &self,
        files: &mut [TableFile],
        read: &mut HashSet<String>,
    ) -> Result<Vec<Problem>> {
        let own = Footprint::of(self.table).await;
        let to_delete = files.iter().filter(|file| file.is_to_delete());
        let names = to_delete.flat_map(|file| [&file.location, &file.entry]);
        let outside: Vec<_> = names.filter(|name| !own.contains(name)).cloned().collect();

        let (mut others, mut problems) = (Vec::new(), Vec::new());
        for catalog in self.catalogs {
            others.append(&mut self.load_all(catalog, &own, &outside, &mut problems).await?);
        }
        others.retain(|other| other.metadata_location.clone().is_none_or(|at| read.insert(at)));
        if !others.is_empty() && files.iter().any(TableFile::is_to_delete) {
            problems.append(&mut self.keep_files_of(&others, files).await);
        }
        Ok(problems)
    }

    /// Returns the tables whose manifests are to be read.
    async fn load_all(
        &self,
        listing: &CatalogListing<'_>,
        own: &Footprint,
        outside: &[Location],
        problems: &mut Vec<Problem>,
    ) -> Result<Vec<OtherTable>> {
        let is_home = listing.name.is_none();
        let this = is_home.then(|| self.table.identifier());
        let mut checked = BTreeSet::from_iter(this.cloned());
        let (mut others, mut denied) = (Vec::new(), Vec::new());
        for _ in 0..MAX_LISTINGS {
            denied.clear();
            let mut names = listing.tables(this.map(TableIdent::namespace), problems).await;
            names.retain(|name| !checked.contains(name) && Stage::of(name) != Stage::Purged);
            let catalog = listing.catalog;
            let load =
                |name: TableIdent| async move { (catalog.load_table(&name).await, name) }.boxed();
            let mut loaded = stream::iter(names).map(load).buffered(CONCURRENT_CALLS);
            while let Some((result, name)) = loaded.next().await {
                match result {
                    Ok(table) => {
                        let is_successor = is_home && self.has_successor && *self.name == name;
                        let (theirs, other) = (Footprint::of(&table).await, listing.qualify(&name));
                        let overlap =
                            if is_successor { None } else { own.overlap(&theirs, outside) };
                        if let Some(reason) = own.same_table(&theirs).or(overlap) {
                            return Err(Error::Shared {
                                table: self.name.to_string(),
                                other,
                                reason,
                            });
                        }
                        if self.reads_manifests {
                            let is_intact = Stage::of(&name) == Stage::Live && !is_successor;
                            others.push(OtherTable::new(
                                other,
                                &table,
                                is_intact,
                                self.stores.of(&table),
                            ));
                        }
                    }
                    // Dropped, renamed or merely hidden: the next listing tells which.
                    Err(error) if error.kind() == ErrorKind::TableNotFound => {
                        denied.push(listing.unchecked(format!("table {name}"), error));
                        continue;
                    }
                    Err(error) => problems.push(listing.unchecked(format!("table {name}"), error)),
                }
                checked.insert(name);
            }
            if denied.is_empty() {
                break;
            }
        }
        problems.append(&mut denied);
        Ok(others)
    }

    async fn keep_files_of(&self, others: &[OtherTable], files: &mut [TableFile]) -> Vec<Problem> {
        let (done, read, total) = (AtomicU64::new(0), AtomicU64::new(0), others.len() as u64);
        let report = || {
            let (done, read) = (done.load(Ordering::Relaxed), read.load(Ordering::Relaxed));
            (self.on_progress)(Progress::OtherTables { done, total, read });
        };
        let on_read = || {
            read.fetch_add(1, Ordering::Relaxed);
            report();
        };
        report();

        let mut by_entry = HashMap::<_, Vec<_>>::new();
        for (index, file) in files.iter().enumerate() {
            by_entry.entry(file.entry.clone()).or_default().push(index);
        }
        let reader = Arc::new(ManifestReader::default());
        let walks: Vec<_> =
            others.iter().map(|t| t.files_in_use(&reader, &on_read).boxed()).collect();
        let mut walks = stream::iter(walks).buffer_unordered(CONCURRENT_TABLES);
        let mut problems = Vec::new();
        while let Some(mut found) = walks.next().await {
            problems.append(&mut found.problems);
            if !found.endings.is_empty() {
                for file in files.iter_mut() {
                    let mut endings =
                        file.location.local_endings().chain(file.entry.local_endings());
                    if endings.any(|ending| found.endings.contains(ending)) {
                        file.keep = Some(KeepReason::OtherTable);
                    }
                }
            }
            let resolve = move |links: &mut Links| -> Vec<_> {
                found.files.iter().flat_map(|file| links.chain(file)).collect()
            };
            for entry in Links::run(resolve).await {
                for index in by_entry.remove(&entry).unwrap_or_default() {
                    files[index].keep = Some(KeepReason::OtherTable);
                }
            }
            done.fetch_add(1, Ordering::Relaxed);
            report();
        }
        problems
    }
}
