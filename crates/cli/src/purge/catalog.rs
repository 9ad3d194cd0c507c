//! Opens the catalog that `--catalog-uri` names.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use datafusion_fastscan_iceberg::{FileKind, PurgePlan, Stores};
use iceberg::{Catalog, CatalogBuilder, NamespaceIdent};
use iceberg_catalog_rest::RestCatalogBuilder;
use iceberg_catalog_sql::{SqlBindStyle, SqlCatalogBuilder};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{Connection, SqliteConnection};
use url::Url;

use super::{PurgeArgs, Result};

pub struct Opened {
    pub catalog: Box<dyn Catalog>,
    /// Every namespace with tables, where that can be had without the catalog's own listing.
    pub namespaces: Option<Vec<NamespaceIdent>>,
    /// The folder that holds a SQLite catalog.
    folder: Option<PathBuf>,
}

impl Opened {
    /// Copying a folder that holds a catalog and its warehouse leaves the new catalog pointing
    /// at the old files. Returns the copy of a metadata file that gives this away.
    ///
    /// Earlier metadata files count too, since a commit through the copy writes to the original.
    pub fn copy_of(&self, plan: &PurgePlan) -> Option<PathBuf> {
        let folder = self.folder.as_ref()?;
        let mut twin_folders = HashMap::new();
        let files = plan.to_delete().chain(plan.to_keep());
        files.filter(|file| file.kind() == FileKind::Metadata).find_map(|file| {
            let original = file.location().strip_prefix("file://")?;
            let (parent, name) = original.rsplit_once('/')?;
            let twins = twin_folders.entry(parent).or_insert_with(|| twins_of(parent, folder));
            twins.iter().map(|twin| twin.join(name)).find(|twin| {
                // Names such as `v1.metadata.json` recur in unrelated tables.
                twin.is_file() && fs::read(twin).ok() == fs::read(original).ok()
            })
        })
    }
}

/// The other folders whose path ends as `recorded` does, within the copy that holds `catalog`.
fn twins_of(recorded: &str, catalog: &Path) -> Vec<PathBuf> {
    let original = Path::new(recorded).canonicalize().ok();
    let tails = recorded.match_indices('/').map(|(at, _)| &recorded[at + 1..]).chain([""]);
    // A folder that holds the original too is above the copy. What lies there may be a backup.
    let in_copy = |root: &&Path| !original.as_ref().is_some_and(|path| path.starts_with(root));
    let roots = catalog.ancestors().skip(1).take_while(in_copy).chain([catalog]);
    let candidates = roots.flat_map(|root| tails.clone().map(move |tail| root.join(tail)));
    let existing = candidates.filter_map(|twin| twin.canonicalize().ok());
    existing.filter(|twin| Some(twin) != original.as_ref()).collect()
}

pub async fn open(args: &PurgeArgs, stores: &Stores) -> Result<Opened> {
    let mut properties: HashMap<_, _> = args.properties.iter().cloned().collect();
    let name = args.catalog_name.as_deref();
    match args.catalog_uri.split_once(':') {
        Some(("sqlite", rest)) => open_sqlite(&sqlite_file(rest)?, name, properties, stores).await,
        Some(("http" | "https", _)) => {
            let uri = args.catalog_uri.trim_end_matches('/');
            properties.insert("uri".into(), uri.into());
            let catalog = RestCatalogBuilder::default()
                .with_storage_factory(stores.storage_factory())
                .load(name.unwrap_or("default"), properties)
                .await?;
            Ok(Opened { catalog: Box::new(catalog), namespaces: None, folder: None })
        }
        _ => Err("--catalog-uri must start with sqlite:, http:// or https://".into()),
    }
}

/// `sqlite:///a/b.db` is a relative path to PyIceberg and an absolute one to most other
/// tools, so this takes whichever exists.
fn sqlite_file(after_scheme: &str) -> Result<PathBuf> {
    let path = after_scheme.strip_prefix("//").unwrap_or(after_scheme);
    let readings = [Some(path), path.strip_prefix('/')];
    let existing: BTreeSet<_> = (readings.into_iter().flatten())
        .filter_map(|path| Path::new(path).canonicalize().ok())
        .filter(|path| path.is_file())
        .collect();
    let mut existing = existing.into_iter();
    match (existing.next(), existing.next()) {
        (Some(file), None) => Ok(file),
        (None, _) => Err(format!("there is no SQLite catalog at sqlite:{after_scheme}").into()),
        (Some(one), Some(other)) => Err(format!(
            "sqlite:{after_scheme} could mean {} or {}; write sqlite:////absolute/path",
            one.display(),
            other.display()
        )
        .into()),
    }
}

async fn open_sqlite(
    file: &Path,
    name: Option<&str>,
    mut properties: HashMap<String, String>,
    stores: &Stores,
) -> Result<Opened> {
    let shown = file.display();
    // First, because opening it as a catalog would add Iceberg's tables to any database.
    let rows = catalogs_and_namespaces(file)
        .await
        .map_err(|error| format!("cannot read {shown} as an Iceberg catalog: {error}"))?;
    let names: BTreeSet<_> = rows.iter().map(|(name, _)| name.as_str()).collect();
    let name = match (name, names.first()) {
        (_, None) => return Err(format!("{shown} has no tables").into()),
        (Some(name), _) if names.contains(name) => name,
        (None, Some(only)) if names.len() == 1 => only,
        _ => {
            let names = Vec::from_iter(names).join(", ");
            return Err(
                format!("--catalog-name must be one with tables in {shown}: {names}").into()
            );
        }
    };
    let namespaces = (rows.iter().filter(|(catalog, _)| catalog == name))
        .map(|(_, namespace)| NamespaceIdent::from_strs(namespace.split('.')))
        .collect::<iceberg::Result<_>>()?;

    let url = Url::from_file_path(file).map_err(|()| format!("{shown} is not an absolute path"))?;
    properties.insert("uri".into(), format!("sqlite://{}", url.path()));
    let catalog = SqlCatalogBuilder::default()
        .sql_bind_style(SqlBindStyle::QMark)
        .with_storage_factory(stores.storage_factory())
        .load(name, properties)
        .await?;
    Ok(Opened {
        catalog: Box::new(catalog),
        namespaces: Some(namespaces),
        folder: file.parent().map(Path::to_owned),
    })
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
