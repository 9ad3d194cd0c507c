//! The same files in each kind of store, opened in each way that a table can be.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{ParquetReadOptions, SessionContext};
use datafusion_fastscan::{FastscanContextExt, FastscanExt, FooterExt};
use futures::TryStreamExt;
use object_store::local::LocalFileSystem;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};

use crate::support::{Folder, encode, execute, layout, run, session};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Entry {
    Create,
    /// `CREATE`, with the one column `c0`.
    Declared,
    /// `CREATE`, in a session that keeps its listings.
    Cached,
    FromPath,
    StockFromPath,
    Register,
    Read,
    FastRegister,
    FastRead,
}

impl Entry {
    /// Those in which we find the files.
    pub const OURS: [Self; 6] = [
        Self::Create,
        Self::Declared,
        Self::Cached,
        Self::FromPath,
        Self::FastRegister,
        Self::FastRead,
    ];
    /// Those in which DataFusion infers the schema.
    pub const STOCK: [Self; 3] = [Self::StockFromPath, Self::Register, Self::Read];
    /// Those that need no statistics plug-in.
    pub const FOOTER: [Self; 4] = [Self::Create, Self::StockFromPath, Self::Register, Self::Read];

    pub fn all() -> impl Iterator<Item = Self> {
        Self::OURS.into_iter().chain(Self::STOCK)
    }
}

pub struct Place {
    pub store: Arc<dyn ObjectStore>,
    folder: Option<Folder>,
}

impl Place {
    /// An empty local folder and an empty remote bucket.
    pub fn both() -> [Self; 2] {
        let folder = Folder::new();
        let local = Arc::new(LocalFileSystem::new_with_prefix(folder.path()).unwrap());
        [
            Self { store: local, folder: Some(folder) },
            Self { store: Arc::new(InMemory::new()), folder: None },
        ]
    }

    pub fn url(&self, path: &str) -> String {
        self.folder.as_ref().map_or("memory://bucket/".into(), Folder::url) + path
    }

    pub async fn put(&self, path: &str, bytes: impl Into<Vec<u8>>) {
        self.store.put(&Path::parse(path).unwrap(), bytes.into().into()).await.unwrap();
    }

    pub async fn write(&self, path: &str, rows: &RecordBatch) {
        self.put(path, encode(rows, layout(100, 100))).await;
    }

    pub async fn get(&self, path: &str) -> Vec<u8> {
        self.store.get(&path.into()).await.unwrap().bytes().await.unwrap().into()
    }

    pub async fn delete(&self, path: &str) {
        self.store.delete(&Path::parse(path).unwrap()).await.unwrap();
    }

    pub async fn files(&self) -> Vec<String> {
        let files = self.store.list(None).map_ok(|file| file.location.to_string());
        let mut files: Vec<_> = files.try_collect().await.unwrap();
        files.sort();
        files
    }

    pub fn session(&self) -> SessionContext {
        self.session_with(FastscanExt::with_fastscan)
    }

    pub fn session_with(
        &self,
        plug_in: fn(SessionStateBuilder) -> SessionStateBuilder,
    ) -> SessionContext {
        let context = session(plug_in);
        context.register_object_store(&"memory://bucket".parse().unwrap(), Arc::clone(&self.store));
        context
    }

    /// A session in which `path` is the table `t`.
    pub async fn open(&self, entry: Entry, path: &str) -> Result<SessionContext> {
        self.open_in(self.session(), entry, path).await
    }

    pub async fn open_in(
        &self,
        mut context: SessionContext,
        entry: Entry,
        path: &str,
    ) -> Result<SessionContext> {
        let url = self.url(path);
        let create = |columns| {
            format!("CREATE EXTERNAL TABLE t {columns} STORED AS PARQUET LOCATION '{url}'")
        };
        let (view, options) =
            (format!("CREATE VIEW t AS SELECT * FROM '{url}'"), ParquetReadOptions::default());
        match entry {
            Entry::Create => drop(context.sql(&create("")).await?),
            Entry::Declared => drop(context.sql(&create("(c0 BIGINT)")).await?),
            Entry::Cached => {
                context.sql("SET datafusion.runtime.list_files_cache_ttl = '60m'").await?;
                context.sql(&create("")).await?;
            }
            Entry::FromPath => {
                context = context.fastscan_enable_url_table();
                context.sql(&view).await?;
            }
            Entry::StockFromPath => {
                context = context.enable_url_table();
                context.sql(&view).await?;
            }
            Entry::Register => context.register_parquet("t", &url, options).await?,
            Entry::FastRegister => context.fastscan_register_parquet("t", &url, options).await?,
            Entry::Read => {
                let frame = context.read_parquet(&url, options).await?;
                context.register_table("t", frame.into_view())?;
            }
            Entry::FastRead => {
                let frame = context.fastscan_read_parquet(&url, options).await?;
                context.register_table("t", frame.into_view())?;
            }
        }
        Ok(context)
    }

    /// As [`Self::open`], with the footer plug-in alone. DataFusion infers from subfolders too.
    pub async fn open_with_footer_plug_in(&self, entry: Entry, path: &str) -> SessionContext {
        let context = self.session_with(FooterExt::with_fastscan_footer);
        run(&context, "SET datafusion.execution.listing_table_ignore_subdirectory = false").await;
        self.open_in(context, entry, path).await.unwrap()
    }

    /// The sorted rows of `sql`, or the first error, with `path` as the table `t`.
    pub async fn query(&self, entry: Entry, path: &str, sql: &str) -> Result<Vec<String>, String> {
        let rows = async {
            let context = self.open(entry, path).await?;
            let plan = context.sql(sql).await?.create_physical_plan().await?;
            execute(&context, plan).await
        };
        rows.await.map(|run| run.sorted()).map_err(|error| error.to_string())
    }
}
