//! Opens a catalog by its URI, with all that a purge can learn from it.

mod rest;
mod rest_session;
mod sqlite;

use std::collections::HashMap;
use std::fmt;

use iceberg::{Catalog, TableIdent};

use self::rest::Rest;
use self::sqlite::{NamedCatalog, SqliteFile};
use crate::error::{Error, Result};
use crate::purge::Purge;
use crate::stores::Stores;

/// An open SQLite or REST catalog, from which tables can be loaded and purged.
pub struct CatalogConnection {
    backend: Backend,
    pub(crate) stores: Stores,
}

enum Backend {
    Sqlite(Box<SqliteFile>),
    Rest(Box<Rest>),
}

impl CatalogConnection {
    /// Opens `sqlite:///path/catalog.db` or `https://host`, whose tables are in `stores`.
    ///
    /// `name` is needed when a SQLite file holds several catalogs. `properties` are the catalog's,
    /// such as `warehouse` and `token`, and its storage's, such as `s3.endpoint`.
    pub async fn open(
        uri: &str,
        name: Option<&str>,
        properties: HashMap<String, String>,
        stores: Stores,
    ) -> Result<Self> {
        let backend = match uri.split_once(':') {
            Some(("sqlite", path)) => {
                Backend::Sqlite(SqliteFile::open(path, name, properties, &stores).await?.into())
            }
            Some(("http" | "https", _)) => {
                let opened = Rest::open(uri, name.unwrap_or("default"), properties, &stores).await;
                Backend::Rest(opened.map_err(Error::catalog("open the catalog".into()))?.into())
            }
            _ => {
                let reason = "a catalog's URI must start with sqlite:, http:// or https://".into();
                return Err(Error::CatalogNotFound { reason });
            }
        };
        Ok(Self { backend, stores })
    }

    /// The catalog, for listing and loading tables. It cannot create tables or commit to them.
    pub fn catalog(&self) -> &dyn Catalog {
        match &self.backend {
            Backend::Sqlite(file) => &file.chosen.catalog,
            Backend::Rest(catalog) => catalog.as_ref(),
        }
    }

    /// The namespaces with tables, where the catalog cannot list them all itself.
    #[cfg(feature = "scan")]
    pub(crate) async fn namespaces(&self) -> Result<Option<Vec<iceberg::NamespaceIdent>>> {
        match &self.backend {
            Backend::Sqlite(file) => file.current_namespaces().await.map(Some),
            Backend::Rest(_) => Ok(None),
        }
    }

    /// Prepares to purge `table`. With a SQLite file, the purge also checks the other catalogs in
    /// it, and whether it is a copy.
    pub fn purge(&self, table: TableIdent) -> Purge<'_> {
        let mut purge = Purge::new(self.catalog(), table, self.stores.clone());
        if let Backend::Sqlite(file) = &self.backend {
            purge =
                purge.with_catalog_file(&file.path).with_namespaces(file.chosen.namespaces.clone());
            for NamedCatalog { name, catalog, namespaces } in &file.others {
                purge = purge.with_other_catalog(name, catalog, Some(namespaces.clone()));
            }
        }
        purge
    }
}

/// Leaves out the properties, which may hold credentials.
impl fmt::Debug for CatalogConnection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CatalogConnection").finish_non_exhaustive()
    }
}
