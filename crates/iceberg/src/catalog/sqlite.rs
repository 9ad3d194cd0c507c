//! Opens the catalogs in a SQLite file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use iceberg::{CatalogBuilder, NamespaceIdent};
use iceberg_catalog_sql::{SqlBindStyle, SqlCatalog, SqlCatalogBuilder};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{Connection, SqliteConnection};
use url::Url;

use crate::credentials::Properties;
use crate::error::{Error, Result};
use crate::stores::Stores;

#[derive(Debug)]
pub(super) struct SqliteFile {
    pub path: PathBuf,
    pub chosen: NamedCatalog,
    pub others: Vec<NamedCatalog>,
}

#[derive(Debug)]
pub(super) struct NamedCatalog {
    pub name: String,
    pub catalog: SqlCatalog,
    /// Every namespace with tables. The catalog cannot list `a.b` unless `a` was created too.
    pub namespaces: Vec<NamespaceIdent>,
}

impl SqliteFile {
    pub async fn open(
        after_scheme: &str,
        name: Option<&str>,
        mut properties: Properties,
        stores: &Stores,
    ) -> Result<Self> {
        let path = find_file(after_scheme)?;
        let shown = path.display();
        // First, because opening it as a catalog would add Iceberg's tables to any database.
        let rows =
            catalogs_and_namespaces(&path).await.map_err(|error| unreadable(&path, &error))?;
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for (catalog, namespace) in rows {
            by_name.entry(catalog).or_default().push(namespace);
        }
        let names: Vec<_> = by_name.keys().cloned().collect();
        let chosen = match (name, names.len()) {
            (_, 0) => return Err(not_found(format!("{shown} has no tables"))),
            (None, 1) => Some(0),
            (name, _) => names.iter().position(|own| Some(own.as_str()) == name),
        };
        let Some(chosen) = chosen else {
            return Err(Error::CatalogName { file: path, names });
        };

        let url = Url::from_file_path(&path)
            .map_err(|()| not_found(format!("{shown} is not an absolute path")))?;
        properties.insert("uri".into(), format!("sqlite://{}", url.path()));
        let mut others = Vec::new();
        for (name, namespaces) in by_name {
            let failed = Error::catalog(format!("open catalog {name} in {shown}"));
            let opened = NamedCatalog::open(name, &namespaces, properties.clone(), stores).await;
            others.push(opened.map_err(failed)?);
        }
        Ok(Self { chosen: others.remove(chosen), others, path })
    }

    /// The namespaces in which the chosen catalog has tables now.
    #[cfg(feature = "scan")]
    pub async fn current_namespaces(&self) -> Result<Vec<NamespaceIdent>> {
        let rows = catalogs_and_namespaces(&self.path)
            .await
            .map_err(|error| unreadable(&self.path, &error))?;
        let own = rows.into_iter().filter(|(catalog, _)| *catalog == self.chosen.name);
        Ok(own
            .filter_map(|(_, namespace)| NamespaceIdent::from_strs(namespace.split('.')).ok())
            .collect())
    }
}

impl NamedCatalog {
    async fn open(
        name: String,
        namespaces: &[String],
        properties: Properties,
        stores: &Stores,
    ) -> iceberg::Result<Self> {
        let catalog = SqlCatalogBuilder::default()
            .sql_bind_style(SqlBindStyle::QMark)
            .with_storage_factory(stores.storage_factory())
            .load(name.clone(), properties)
            .await?;
        let namespaces = namespaces.iter().map(|text| NamespaceIdent::from_strs(text.split('.')));
        Ok(Self { name, catalog, namespaces: namespaces.collect::<iceberg::Result<_>>()? })
    }
}

fn unreadable(file: &Path, error: &sqlx::Error) -> Error {
    not_found(format!("cannot read {} as an Iceberg catalog: {error}", file.display()))
}

fn not_found(reason: String) -> Error {
    Error::CatalogNotFound { reason }
}

/// `sqlite:///a/b.db` is a relative path to PyIceberg and an absolute one to most other
/// tools, so this takes whichever exists.
fn find_file(after_scheme: &str) -> Result<PathBuf> {
    let path = after_scheme.strip_prefix("//").unwrap_or(after_scheme);
    let readings = [Some(path), path.strip_prefix('/')];
    let existing: BTreeSet<_> = (readings.into_iter().flatten())
        .filter_map(|path| Path::new(path).canonicalize().ok())
        .filter(|path| path.is_file())
        .collect();
    let mut existing = existing.into_iter();
    match (existing.next(), existing.next()) {
        (Some(file), None) => Ok(file),
        (None, _) => Err(not_found(format!("there is no SQLite catalog at sqlite:{after_scheme}"))),
        (Some(one), Some(other)) => Err(not_found(format!(
            "sqlite:{after_scheme} could mean {} or {}; write sqlite:////absolute/path",
            one.display(),
            other.display()
        ))),
    }
}

async fn catalogs_and_namespaces(file: &Path) -> sqlx::Result<Vec<(String, String)>> {
    // Not read-only: a process that was killed may have left a journal to roll back.
    let options = SqliteConnectOptions::new().filename(file);
    let mut connection = SqliteConnection::connect_with(&options).await?;
    let rows = sqlx::query_as("SELECT DISTINCT catalog_name, table_namespace FROM iceberg_tables")
        .fetch_all(&mut connection)
        .await?;
    connection.close().await?;
    Ok(rows)
}
