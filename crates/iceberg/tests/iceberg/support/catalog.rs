//! The SQL catalog, with its renames and drops behind the kill switch.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use iceberg::table::Table;
use iceberg::{Catalog, Namespace, NamespaceIdent, Result, TableCommit, TableCreation, TableIdent};
use iceberg_catalog_sql::SqlCatalog;
use parking_lot::Mutex;

use super::store::KillSwitch;

type Properties = HashMap<String, String>;

#[derive(Debug)]
pub struct WatchedCatalog {
    inner: SqlCatalog,
    switch: Arc<KillSwitch>,
    /// A table that is listed, yet not found this many times when it is loaded.
    pub denied: Mutex<Option<(TableIdent, usize)>>,
}

impl WatchedCatalog {
    pub fn new(inner: SqlCatalog, switch: Arc<KillSwitch>) -> Self {
        Self { inner, switch, denied: Mutex::default() }
    }
}

#[async_trait]
impl Catalog for WatchedCatalog {
    async fn rename_table(&self, from: &TableIdent, to: &TableIdent) -> Result<()> {
        self.switch.before_change().await;
        self.inner.rename_table(from, to).await
    }

    async fn drop_table(&self, table: &TableIdent) -> Result<()> {
        self.switch.before_change().await;
        self.inner.drop_table(table).await
    }

    async fn list_namespaces(&self, of: Option<&NamespaceIdent>) -> Result<Vec<NamespaceIdent>> {
        self.inner.list_namespaces(of).await
    }

    async fn create_namespace(&self, name: &NamespaceIdent, with: Properties) -> Result<Namespace> {
        self.inner.create_namespace(name, with).await
    }

    async fn get_namespace(&self, name: &NamespaceIdent) -> Result<Namespace> {
        self.inner.get_namespace(name).await
    }

    async fn namespace_exists(&self, name: &NamespaceIdent) -> Result<bool> {
        self.inner.namespace_exists(name).await
    }

    async fn update_namespace(&self, name: &NamespaceIdent, with: Properties) -> Result<()> {
        self.inner.update_namespace(name, with).await
    }

    async fn drop_namespace(&self, name: &NamespaceIdent) -> Result<()> {
        self.inner.drop_namespace(name).await
    }

    async fn list_tables(&self, of: &NamespaceIdent) -> Result<Vec<TableIdent>> {
        self.inner.list_tables(of).await
    }

    async fn create_table(&self, of: &NamespaceIdent, table: TableCreation) -> Result<Table> {
        self.inner.create_table(of, table).await
    }

    async fn load_table(&self, table: &TableIdent) -> Result<Table> {
        if let Some((_, times @ 1..)) = self.denied.lock().as_mut().filter(|d| d.0 == *table) {
            *times -= 1;
            return Err(iceberg::Error::new(iceberg::ErrorKind::TableNotFound, "no such table"));
        }
        self.inner.load_table(table).await
    }

    async fn purge_table(&self, table: &TableIdent) -> Result<()> {
        self.inner.purge_table(table).await
    }

    async fn table_exists(&self, table: &TableIdent) -> Result<bool> {
        self.inner.table_exists(table).await
    }

    async fn register_table(&self, table: &TableIdent, metadata_file: String) -> Result<Table> {
        self.inner.register_table(table, metadata_file).await
    }

    async fn update_table(&self, commit: TableCommit) -> Result<Table> {
        self.inner.update_table(commit).await
    }
}
