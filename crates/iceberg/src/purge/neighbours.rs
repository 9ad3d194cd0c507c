//! Looks through the catalog for other tables that may use the same files.

use std::collections::BTreeSet;

use futures::{FutureExt, StreamExt, stream};
use iceberg::table::Table;
use iceberg::{Catalog, ErrorKind, NamespaceIdent, TableIdent};
use uuid::Uuid;

use super::catalog_entry::Stage;
use super::plan::TableFile;
use crate::error::{Error, Problem, Result};
use crate::location::Location;

const CONCURRENT_CALLS: usize = 8;
/// How often the catalog is listed, while tables that it lists turn out to be gone.
const MAX_LISTINGS: usize = 3;
const MAX_NAMESPACE_DEPTH: usize = 32;
/// Properties that send a table's files somewhere other than its location.
const PATH_PROPERTIES: [&str; 4] = [
    "write.data.path",
    "write.metadata.path",
    "write.object-storage.path",
    "write.folder-storage.path",
];

/// What tells whether two tables share files.
struct Footprint {
    uuid: Uuid,
    location: Option<Location>,
    /// The current metadata file, and the folders that properties name.
    elsewhere: Vec<Location>,
}

impl Footprint {
    fn of(table: &Table) -> Self {
        let metadata = table.metadata();
        let folders = PATH_PROPERTIES
            .iter()
            .filter_map(|key| metadata.properties().get(*key).map(String::as_str));
        Self {
            uuid: metadata.uuid(),
            location: Location::parse(metadata.location()).ok(),
            elsewhere: (folders.chain(table.metadata_location()))
                .filter_map(|text| Location::parse(text).ok())
                .collect(),
        }
    }

    fn places(&self) -> impl Iterator<Item = &Location> {
        self.location.iter().chain(&self.elsewhere)
    }
}

pub(super) struct Neighbours<'a> {
    pub catalog: &'a dyn Catalog,
    pub known_namespaces: Option<&'a [NamespaceIdent]>,
    pub table: &'a Table,
    /// Its name before the purge.
    pub name: &'a TableIdent,
    /// Whether another table took that name during an unfinished purge. Such a table usually
    /// has the same location too, so its files are compared one by one instead.
    pub has_successor: bool,
}

impl Neighbours<'_> {
    /// Fails if another table shares files. Returns what could not be checked.
    pub async fn check(&self, files: &[TableFile]) -> Result<Vec<Problem>> {
        let own = Footprint::of(self.table);
        let is_outside = |file: &&TableFile| {
            !(own.location.as_ref()).is_some_and(|location| location.contains(&file.location))
        };
        let to_delete = files.iter().filter(|file| file.is_to_delete());
        let outside: Vec<_> = to_delete.filter(is_outside).collect();

        let (mut problems, mut denied) = (Vec::new(), Vec::new());
        let mut checked = BTreeSet::from([self.table.identifier().clone()]);
        for _ in 0..MAX_LISTINGS {
            denied.clear();
            let mut names = self.list_tables(&mut problems).await;
            names.retain(|name| !checked.contains(name) && Stage::of(name) != Stage::Purged);
            let load = |name: TableIdent| {
                async move { (self.catalog.load_table(&name).await, name) }.boxed()
            };
            let mut loaded = stream::iter(names).map(load).buffered(CONCURRENT_CALLS);
            while let Some((result, name)) = loaded.next().await {
                match result {
                    Ok(other) => {
                        let is_successor = self.has_successor && *self.name == name;
                        let other = Footprint::of(&other);
                        if let Some(reason) = shared(&own, &outside, &other, is_successor) {
                            let (table, other) = (self.name.to_string(), name.to_string());
                            return Err(Error::Shared { table, other, reason });
                        }
                    }
                    // Dropped, renamed or merely hidden: the next listing tells which.
                    Err(error) if error.kind() == ErrorKind::TableNotFound => {
                        denied.push(unchecked(format!("table {name}"), error));
                        continue;
                    }
                    Err(error) => problems.push(unchecked(format!("table {name}"), error)),
                }
                checked.insert(name);
            }
            if denied.is_empty() {
                break;
            }
        }
        problems.append(&mut denied);
        Ok(problems)
    }

    async fn list_tables(&self, problems: &mut Vec<Problem>) -> BTreeSet<TableIdent> {
        let mut queue = vec![self.table.identifier().namespace().clone()];
        queue.extend_from_slice(self.known_namespaces.unwrap_or_default());
        match self.catalog.list_namespaces(None).await {
            Ok(top_level) => queue.extend(top_level),
            Err(error) => problems.push(unchecked("the list of namespaces".into(), error)),
        }
        let (mut visited, mut tables) = (BTreeSet::new(), BTreeSet::new());
        while let Some(namespace) = queue.pop() {
            if !visited.insert(namespace.clone()) {
                continue;
            }
            let subject = format!("namespace {namespace}");
            if namespace.len() > MAX_NAMESPACE_DEPTH {
                let reason = format!("it nests past the limit of {MAX_NAMESPACE_DEPTH} levels");
                problems.push(unchecked(subject, reason));
                continue;
            }
            let listed = self.catalog.list_tables(&namespace).await;
            let children = self.catalog.list_namespaces(Some(&namespace)).await;
            let results = [
                listed.map(|listed| tables.extend(listed)),
                children.map(|children| queue.extend(children)),
            ];
            match results.into_iter().find_map(Result::err) {
                None => {}
                Some(error)
                    if error.kind() == ErrorKind::NamespaceNotFound
                        && self.known_namespaces.is_some() => {}
                Some(error) => problems.push(unchecked(subject, error)),
            }
        }
        tables
    }
}

fn shared(
    own: &Footprint,
    outside: &[&TableFile],
    other: &Footprint,
    is_successor: bool,
) -> Option<String> {
    // Format version 1 lets a table have no UUID.
    if other.uuid == own.uuid && !own.uuid.is_nil() {
        return Some(format!("has the same UUID, {}", own.uuid));
    }
    if is_successor {
        return None;
    }
    other.places().find_map(|place| {
        if let Some(location) = &own.location
            && (place.contains(location) || location.contains(place))
        {
            return Some(format!("uses {place}, which overlaps {location}"));
        }
        let file = outside.iter().find(|file| place.contains(&file.location))?;
        Some(format!("uses {place}, which holds {}", file.location))
    })
}

fn unchecked(subject: String, cause: impl std::fmt::Display) -> Problem {
    Problem::new(subject, format!("{cause} (needed to rule out shared files)"))
}
