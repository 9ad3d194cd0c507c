//! An Iceberg catalog as a DataFusion catalog.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{CatalogProvider, SchemaProvider, TableProvider};
use datafusion::logical_expr::TableType;
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::{Catalog, ErrorKind, NamespaceIdent, TableIdent};
use parking_lot::Mutex;

use super::latest::Latest;
use super::table::IcebergTable;
use super::table_stores::TableStores;
use crate::error::{Error, Result};
use crate::stores::{CONCURRENT_READS, Stores};

/// How many tables keep their lists of files between queries.
const MAX_OPEN_TABLES: usize = 256;
/// A catalog that lists a namespace below itself must not be followed for ever.
const MAX_NAMESPACE_DEPTH: usize = 16;

/// A read-only DataFusion catalog whose tables are at their current snapshot in each query.
///
/// Each namespace is a schema. The levels of a nested one are joined by dots: `lake."a.b".events`.
#[derive(Clone)]
pub struct IcebergCatalog(Arc<Shared>);

struct Shared {
    source: Source,
    /// The tables of each namespace, as of the last refresh.
    listed: Mutex<BTreeMap<String, Vec<String>>>,
    /// Each table as it was last loaded, and the metadata file that it was loaded from.
    open: Mutex<HashMap<TableIdent, (Option<String>, IcebergTable)>>,
}

enum Source {
    Given(Arc<dyn Catalog>),
    #[cfg(feature = "catalogs")]
    Connection(crate::CatalogConnection),
}

/// Remote files are read from the connection's stores, with any credentials that the catalog vends.
#[cfg(feature = "catalogs")]
impl From<crate::CatalogConnection> for IcebergCatalog {
    fn from(connection: crate::CatalogConnection) -> Self {
        Self::of(Source::Connection(connection))
    }
}

impl IcebergCatalog {
    /// The tables of any catalog of the `iceberg` crate. Files are read from the session's stores.
    pub fn new(catalog: Arc<dyn Catalog>) -> Self {
        Self::of(Source::Given(catalog))
    }

    fn of(source: Source) -> Self {
        Self(Arc::new(Shared { source, listed: Mutex::default(), open: Mutex::default() }))
    }

    /// Lists the namespaces and tables that `SHOW TABLES` and `information_schema` show.
    /// A query finds any table without this.
    pub async fn refresh(&self) -> Result<()> {
        let catalog = self.parts().0;
        let tables_of = |namespace: NamespaceIdent| async move {
            let tables = catalog
                .list_tables(&namespace)
                .await
                .map_err(Error::catalog(format!("list the tables of {namespace}")))?;
            Ok::<_, Error>((
                namespace.join("."),
                tables.into_iter().map(|table| table.name).collect(),
            ))
        };
        let lists = stream::iter(self.namespaces().await?)
            .map(tables_of)
            .buffered(CONCURRENT_READS)
            .boxed();
        let listed = lists.try_collect().await?;
        *self.0.listed.lock() = listed;
        Ok(())
    }

    fn parts(&self) -> (&dyn Catalog, Option<&Stores>) {
        match &self.0.source {
            Source::Given(catalog) => (catalog.as_ref(), None),
            #[cfg(feature = "catalogs")]
            Source::Connection(connection) => (connection.catalog(), Some(&connection.stores)),
        }
    }

    async fn namespaces(&self) -> Result<Vec<NamespaceIdent>> {
        #[cfg(feature = "catalogs")]
        if let Source::Connection(connection) = &self.0.source
            && let Some(namespaces) = connection.namespaces().await?
        {
            return Ok(namespaces);
        }
        let catalog = self.parts().0;
        let mut all = catalog
            .list_namespaces(None)
            .await
            .map_err(Error::catalog("list the namespaces".into()))?;
        let mut next = 0;
        while let Some(parent) = all.get(next).cloned() {
            next += 1;
            match catalog.list_namespaces(Some(&parent)).await {
                Ok(children) => all.extend(
                    children
                        .into_iter()
                        .filter(|it| (parent.len() + 1..=MAX_NAMESPACE_DEPTH).contains(&it.len())),
                ),
                // Some catalogs have only one level, and refuse the question.
                Err(error) => log::debug!("Namespaces below {parent} are not listed: {error}"),
            }
        }
        Ok(all)
    }

    pub(super) async fn load(&self, name: TableIdent) -> Result<Option<IcebergTable>> {
        let (catalog, stores) = self.parts();
        let loaded = match catalog.load_table(&name).await {
            Ok(loaded) => loaded,
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::TableNotFound | ErrorKind::NamespaceNotFound
                ) =>
            {
                self.0.open.lock().remove(&name);
                return Ok(None);
            }
            Err(error) => return Err(Error::catalog(format!("load table {name}"))(error)),
        };
        let (file, known) =
            (loaded.metadata_location().map(str::to_owned), self.0.open.lock().get(&name).cloned());
        let known = known.filter(|(_, table)| table.metadata().uuid() == loaded.metadata().uuid());
        let stores =
            stores.map(|stores| match known.as_ref().and_then(|(_, table)| table.stores()) {
                Some(kept) => {
                    kept.renew(stores.of(&loaded));
                    Arc::clone(kept)
                }
                None => Arc::new(TableStores::new(stores.of(&loaded))),
            });
        if let Some((Some(known_file), table)) = known
            && Some(known_file) == file
            && table.metadata().current_snapshot_id() == loaded.metadata().current_snapshot_id()
        {
            return Ok(Some(table));
        }
        let table = IcebergTable::new(name.to_string(), loaded.metadata_ref(), true, stores)?;
        let mut open = self.0.open.lock();
        if open.len() >= MAX_OPEN_TABLES && !open.contains_key(&name) {
            open.clear();
        }
        open.insert(name, (file, table.clone()));
        Ok(Some(table))
    }
}

/// Leaves out the catalog's properties, which may hold credentials.
impl fmt::Debug for IcebergCatalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IcebergCatalog").finish_non_exhaustive()
    }
}

impl CatalogProvider for IcebergCatalog {
    fn schema_names(&self) -> Vec<String> {
        self.0.listed.lock().keys().cloned().collect()
    }

    /// Only the catalog knows whether the namespace exists, and it is asked when a table is.
    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        Some(Arc::new(Namespace {
            catalog: self.clone(),
            name: NamespaceIdent::from_strs(name.split('.')).ok()?,
        }))
    }
}

#[derive(Debug)]
struct Namespace {
    catalog: IcebergCatalog,
    name: NamespaceIdent,
}

#[async_trait]
impl SchemaProvider for Namespace {
    fn table_names(&self) -> Vec<String> {
        self.catalog.0.listed.lock().get(&self.name.join(".")).cloned().unwrap_or_default()
    }

    async fn table(
        &self,
        name: &str,
    ) -> datafusion::common::Result<Option<Arc<dyn TableProvider>>> {
        let name = TableIdent::new(self.name.clone(), name.to_owned());
        let table = self.catalog.load(name.clone()).await?;
        let latest = Latest::new(self.catalog.clone(), name);
        Ok(table.map(|table| Arc::new(table.following(latest)) as _))
    }

    /// The default would load each table that is listed.
    async fn table_type(&self, name: &str) -> datafusion::common::Result<Option<TableType>> {
        Ok(self.table_exist(name).then_some(TableType::Base))
    }

    fn table_exist(&self, name: &str) -> bool {
        let listed = self.catalog.0.listed.lock();
        listed
            .get(&self.name.join("."))
            .is_some_and(|tables| tables.iter().any(|table| table == name))
    }
}
