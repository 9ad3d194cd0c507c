//! What travels with a scan to another process: notes, among them its files' versions.
//!
//! A serialised file keeps only its path, size and modification time. That cannot tell a worker
//! whether it reads the version that was pruned and that the other workers read. The rest
//! travels in the scan's `column_specific_options`, which only Parquet writers look at. The more
//! fitting `key_value_metadata` is dropped when a plan is decoded.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::config::{ParquetColumnOptions, TableParquetOptions};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileSource, ParquetSource};
use object_store::ObjectMeta;

use crate::identity::{FileId, LocalVersion};
use crate::source::NarrowedSource;
use crate::store::FileStore;

// Each key is one of these, then the file's path.
const E_TAG: &str = "fastscan.e_tag:";
const VERSION: &str = "fastscan.version:";
const CHANGE_TIME: &str = "fastscan.change_time:";

type Notes = HashMap<String, ParquetColumnOptions>;

fn put(options: &mut TableParquetOptions, key: String, value: &str) {
    let note = ParquetColumnOptions { encoding: Some(value.to_owned()), ..Default::default() };
    options.column_specific_options.insert(key, note);
}

fn get<'a>(notes: &'a Notes, key: &str) -> Option<&'a str> {
    notes.get(key)?.encoding.as_deref()
}

fn stock_source(source: &dyn FileSource) -> Option<&ParquetSource> {
    source.downcast_ref().map(NarrowedSource::stock).or_else(|| source.downcast_ref())
}

/// `source`, if it reads Parquet, with `notes` that survive serialisation.
pub fn with_notes(
    source: &dyn FileSource,
    notes: &[(&str, String)],
) -> Option<Arc<dyn FileSource>> {
    let stock = stock_source(source)?;
    let mut options = stock.table_parquet_options().clone();
    notes.iter().for_each(|(key, value)| put(&mut options, format!("fastscan.{key}"), value));
    let noted = Arc::new(stock.clone().with_table_parquet_options(options));
    Some(match source.downcast_ref::<NarrowedSource>() {
        Some(narrowed) => narrowed.rewrap(noted),
        None => noted,
    })
}

/// The note that [`with_notes`] put at `key`.
pub fn note<'a>(source: &'a dyn FileSource, key: &str) -> Option<&'a str> {
    let options = stock_source(source)?.table_parquet_options();
    get(&options.column_specific_options, &format!("fastscan.{key}"))
}

/// What the planning process knew about the files. Empty for a scan that was planned here.
#[derive(Debug)]
pub(crate) struct ShippedVersions(Notes);

impl ShippedVersions {
    pub fn of(source: &ParquetSource) -> Self {
        Self(source.table_parquet_options().column_specific_options.clone())
    }

    /// `source`, with the versions of the files of `scan` among its options.
    #[cfg(feature = "proto")]
    pub fn attach(
        source: &ParquetSource,
        scan: &datafusion::datasource::physical_plan::FileScanConfig,
    ) -> ParquetSource {
        let mut options = source.table_parquet_options().clone();
        for file in scan.file_groups.iter().flat_map(|group| group.files()) {
            let (meta, id) = (&file.object_meta, file.extension::<FileId>());
            let changed = id.and_then(|id| id.local_version()).map(change_time);
            let parts = [(E_TAG, &meta.e_tag), (VERSION, &meta.version), (CHANGE_TIME, &changed)];
            for (kind, value) in parts {
                value.iter().for_each(|value| put(&mut options, key(kind, meta), value));
            }
        }
        source.clone().with_table_parquet_options(options)
    }

    /// The id of the version of `file` that was planned. With an ETag it takes no request.
    pub async fn identify(&self, store: &FileStore, file: &PartitionedFile) -> Result<Arc<FileId>> {
        let planned = &file.object_meta;
        let shipped = |kind| get(&self.0, &key(kind, planned)).map(str::to_owned);
        let (e_tag, version) = (shipped(E_TAG), shipped(VERSION));
        if !store.is_local() && (e_tag.is_some() || version.is_some()) {
            return Ok(store.listed_id(ObjectMeta { e_tag, version, ..planned.clone() }));
        }
        let id = store.identify_planned(file).await?;
        // Device and inode numbers are left out: hosts may number one shared file differently.
        let unchanged = shipped(CHANGE_TIME).is_none_or(|changed| {
            id.meta().last_modified == planned.last_modified
                && id.local_version().is_none_or(|now| change_time(now) == changed)
        });
        if unchanged { Ok(id) } else { Err(store.changed(&id)) }
    }
}

fn key(kind: &str, file: &ObjectMeta) -> String {
    format!("{kind}{}", file.location)
}

fn change_time(version: &LocalVersion) -> String {
    let (seconds, nanoseconds) = version.changed();
    format!("{seconds}.{nanoseconds:09}")
}
