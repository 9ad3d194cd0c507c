//! A private copy of PyIceberg's tables for each test: files in memory, a SQLite catalog on disk.

mod catalog;
mod store;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path as FilePath;
use std::process::Command;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use datafusion_fastscan_iceberg::{Purge, Stores};
use futures::TryStreamExt;
use iceberg::{Catalog, CatalogBuilder, NamespaceIdent, TableIdent};
use iceberg_catalog_sql::{SqlBindStyle, SqlCatalogBuilder};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use serde_json::Value as Json;
use tempfile::TempDir;

use self::catalog::WatchedCatalog;
pub use self::store::WatchedStore;

pub const BUCKET: &str = "s3://lake";

pub struct Fixtures {
    /// By location.
    pub files: BTreeMap<String, Bytes>,
    /// Each table's last few metadata files, oldest first.
    pub versions: HashMap<String, Vec<String>>,
}

static WRITTEN: LazyLock<Result<Fixtures, String>> = LazyLock::new(|| {
    let out = TempDir::new().unwrap();
    let python = std::env::var("FASTSCAN_PYTHON").unwrap_or_else(|_| "python3".into());
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/iceberg_fixtures.py");
    let output = Command::new(&python)
        .arg(script)
        .arg(out.path())
        .arg("--bucket=lake")
        .output()
        .map_err(|error| format!("cannot run {python}: {error}"))?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into_owned());
    }
    let mut files = BTreeMap::new();
    read_tree(&out.path().join("lake"), BUCKET, &mut files);
    read_tree(&out.path().join("expected"), "expected", &mut files);
    let versions = std::fs::read(out.path().join("tables.json")).unwrap();
    let versions = serde_json::from_slice(&versions).unwrap();
    Ok(Fixtures { files, versions })
});

pub fn fixtures() -> &'static Fixtures {
    WRITTEN.as_ref().unwrap_or_else(|error| {
        panic!("{error}\nSet FASTSCAN_PYTHON to a Python with 'pyiceberg[pyarrow,sql-sqlite]'.")
    })
}

fn read_tree(folder: &FilePath, prefix: &str, files: &mut BTreeMap<String, Bytes>) {
    for entry in std::fs::read_dir(folder).unwrap() {
        let entry = entry.unwrap();
        let location = format!("{prefix}/{}", entry.file_name().to_str().unwrap());
        if entry.path().is_dir() {
            read_tree(&entry.path(), &location, files);
        } else {
            files.insert(location, std::fs::read(entry.path()).unwrap().into());
        }
    }
}

pub fn ident(name: &str) -> TableIdent {
    let name = if name.contains('.') { name.to_owned() } else { format!("db.{name}") };
    TableIdent::from_strs(name.split('.')).unwrap()
}

pub fn location_of(table: &str) -> String {
    format!("{BUCKET}/warehouse/db/{table}")
}

pub fn latest(table: &str) -> &'static str {
    fixtures().versions[table].last().unwrap()
}

pub fn key(location: &str) -> Path {
    Path::parse(location.strip_prefix(BUCKET).unwrap()).unwrap()
}

pub fn is_manifest(location: &str) -> bool {
    location.ends_with(".avro") && !is_manifest_list(location)
}

pub fn is_manifest_list(location: &str) -> bool {
    location.contains("/snap-")
}

pub fn is_data(location: &str) -> bool {
    location.ends_with(".parquet")
}

pub struct Lake {
    pub store: Arc<WatchedStore>,
    pub catalog: Arc<WatchedCatalog>,
    _folder: TempDir,
}

impl Lake {
    /// Holds the given tables, each registered at its latest version.
    pub async fn with(tables: &[&str]) -> Self {
        let store = Arc::new(WatchedStore::default());
        let folder = TempDir::new().unwrap();
        let catalog = SqlCatalogBuilder::default()
            .uri(format!("sqlite://{}/db?mode=rwc", folder.path().display()))
            .sql_bind_style(SqlBindStyle::QMark)
            .with_storage_factory(Stores::single(BUCKET, store.clone()).storage_factory())
            .load("local", HashMap::new())
            .await
            .unwrap();
        let db = NamespaceIdent::new("db".into());
        catalog.create_namespace(&db, HashMap::new()).await.unwrap();
        let lake = Self {
            catalog: WatchedCatalog::new(catalog, store.switch()).into(),
            store,
            _folder: folder,
        };
        for table in tables {
            lake.load_files(table).await;
            lake.register(table, latest(table)).await;
        }
        lake.store.take_reads();
        lake
    }

    pub async fn load_files(&self, table: &str) {
        let prefix = location_of(table);
        for (location, bytes) in &fixtures().files {
            if location.starts_with(&prefix) {
                self.put(location, bytes.clone()).await;
            }
        }
    }

    /// Points `name` at a metadata file, as a commit does.
    pub async fn register(&self, name: &str, metadata_file: &str) {
        let name = ident(name);
        if self.catalog.table_exists(&name).await.unwrap() {
            self.catalog.drop_table(&name).await.unwrap();
        }
        let registered = self.catalog.register_table(&name, metadata_file.into());
        registered.await.unwrap();
    }

    pub fn purge(&self, table: &str) -> Purge<'_> {
        let stores = Stores::single(BUCKET, self.store.clone());
        Purge::new(self.catalog.as_ref(), ident(table), stores)
    }

    pub async fn tables(&self) -> Vec<String> {
        let db = NamespaceIdent::new("db".into());
        let tables = self.catalog.list_tables(&db).await.unwrap();
        let names: BTreeSet<_> = tables.into_iter().map(|table| table.name).collect();
        names.into_iter().collect()
    }

    pub async fn files(&self) -> Vec<String> {
        let listed = self.store.files.list(None);
        let locations = listed.map_ok(|file| format!("{BUCKET}/{}", file.location));
        locations.try_collect().await.unwrap()
    }

    pub async fn files_where(&self, keep: impl Fn(&str) -> bool) -> Vec<String> {
        let mut files = self.files().await;
        files.retain(|location| keep(location));
        files
    }

    pub async fn get(&self, location: &str) -> Bytes {
        let response = self.store.files.get(&key(location)).await.unwrap();
        response.bytes().await.unwrap()
    }

    pub async fn put(&self, location: &str, bytes: impl Into<Bytes>) {
        let (path, payload) = (key(location), bytes.into().into());
        self.store.files.put(&path, payload).await.unwrap();
    }

    pub async fn remove(&self, location: &str) {
        self.store.files.delete(&key(location)).await.unwrap();
    }

    pub async fn edit_metadata(&self, location: &str, edit: impl FnOnce(&mut Json)) {
        let mut metadata = serde_json::from_slice(&self.get(location).await).unwrap();
        edit(&mut metadata);
        self.put(location, metadata.to_string()).await;
    }

    /// Rewrites the records of an Avro file with another implementation of Avro.
    pub async fn edit_avro(&self, location: &str, edit: impl Fn(&mut Json)) {
        let bytes = self.get(location).await;
        self.put(location, rewrite_avro(&bytes, apache_avro::Codec::Null, edit)).await;
    }

    #[track_caller]
    pub fn assert_nothing_deleted(&self) {
        assert_eq!(self.store.delete_batches(), [0; 0]);
    }

    pub async fn assert_empty(&self) {
        assert_eq!(self.files().await, [""; 0]);
        assert_eq!(self.tables().await, [""; 0]);
    }
}

/// Shows `edit` the string and integer fields of each record, and of its `data_file`.
pub fn rewrite_avro(bytes: &[u8], codec: apache_avro::Codec, edit: impl Fn(&mut Json)) -> Vec<u8> {
    use apache_avro::types::Value;

    fn visit(value: &mut Value, name: &str, each: &mut impl FnMut(&str, &mut Value)) {
        match value {
            Value::Record(fields) => {
                for (name, value) in fields {
                    visit(value, name, each);
                }
            }
            leaf => each(name, leaf),
        }
    }

    let reader = apache_avro::Reader::new(bytes).unwrap();
    let schema = reader.writer_schema().clone();
    let mut writer = apache_avro::Writer::with_codec(&schema, Vec::new(), codec);
    // Keeps the file at least as long as its manifest list records.
    (writer.add_user_metadata("padding".into(), vec![b' '; bytes.len()])).unwrap();
    for record in reader {
        let (mut record, mut fields) = (record.unwrap(), Json::Null);
        visit(&mut record, "", &mut |name, value| match value {
            Value::String(text) => fields[name] = text.as_str().into(),
            Value::Int(number) => fields[name] = (*number).into(),
            _ => {}
        });
        edit(&mut fields);
        visit(&mut record, "", &mut |name, value| match value {
            Value::String(text) => *text = fields[name].as_str().unwrap().into(),
            Value::Int(number) => *number = fields[name].as_i64().unwrap() as i32,
            _ => {}
        });
        writer.append(record).unwrap();
    }
    writer.into_inner().unwrap()
}

#[track_caller]
pub fn assert_mentions(error: impl ToString, parts: &[&str]) {
    let message = error.to_string();
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in: {message}");
    }
}
