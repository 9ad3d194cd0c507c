//! Lists every table of a catalog.

use std::collections::BTreeSet;
use std::fmt::Display;

use iceberg::{Catalog, ErrorKind, NamespaceIdent, TableIdent};

use crate::error::Problem;

const MAX_NAMESPACE_DEPTH: usize = 32;

/// A catalog whose tables may share files with the one to purge.
pub(super) struct CatalogListing<'a> {
    pub catalog: &'a dyn Catalog,
    /// `None` for the catalog of the table to purge.
    pub name: Option<String>,
    /// Every namespace with tables, where that can be had without the catalog's own listing.
    pub known_namespaces: Option<Vec<NamespaceIdent>>,
}

impl CatalogListing<'_> {
    /// How messages name something in this catalog.
    pub fn qualify(&self, subject: impl Display) -> String {
        match &self.name {
            Some(catalog) => format!("{subject} of catalog {catalog}"),
            None => subject.to_string(),
        }
    }

    pub fn unchecked(&self, subject: impl Display, cause: impl Display) -> Problem {
        Problem::new(self.qualify(subject), format!("{cause} (needed to rule out shared files)"))
    }

    /// Looks in `own` too, in case the catalog does not list it.
    pub async fn tables(
        &self,
        own: Option<&NamespaceIdent>,
        problems: &mut Vec<Problem>,
    ) -> BTreeSet<TableIdent> {
        let mut queue: Vec<_> =
            self.known_namespaces.iter().flatten().chain(own).cloned().collect();
        match self.catalog.list_namespaces(None).await {
            Ok(top_level) => queue.extend(top_level),
            Err(error) => problems.push(self.unchecked("the list of namespaces", error)),
        }
        let (mut visited, mut tables) = (BTreeSet::new(), BTreeSet::new());
        while let Some(namespace) = queue.pop() {
            if !visited.insert(namespace.clone()) {
                continue;
            }
            let subject = format!("namespace {namespace}");
            if namespace.len() > MAX_NAMESPACE_DEPTH {
                let reason = format!("it nests past the limit of {MAX_NAMESPACE_DEPTH} levels");
                problems.push(self.unchecked(subject, reason));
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
                Some(error) => problems.push(self.unchecked(subject, error)),
            }
        }
        tables
    }
}
