//! The versions of a scan's files, as notes that travel with it to another process.
//!
//! A serialised file keeps only its path, size and modification time. That cannot tell a worker
//! whether it reads the version that was pruned and that the other workers read.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::config::TableParquetOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::ParquetSource;
use datafusion_fastscan_common::notes::get_note;
use object_store::ObjectMeta;

use crate::identity::{FileId, LocalVersion};
use crate::store::FileStore;

// Each key is one of these, then the file's path.
const E_TAG: &str = "e_tag:";
const VERSION: &str = "version:";
const CHANGE_TIME: &str = "change_time:";
const ATTRIBUTES: &str = "attributes:";

/// What the planning process knew about the files. Empty for a scan that was planned here.
#[derive(Debug)]
pub(crate) struct ShippedVersions(TableParquetOptions);

impl ShippedVersions {
    pub fn of(source: &ParquetSource) -> Self {
        Self(source.table_parquet_options().clone())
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
            let local = id.and_then(|id| id.local_version());
            let (changed, attributes) = (local.map(change_time), local.map(attributes));
            let parts = [
                (E_TAG, &meta.e_tag),
                (VERSION, &meta.version),
                (CHANGE_TIME, &changed),
                (ATTRIBUTES, &attributes),
            ];
            for (kind, value) in parts {
                if let Some(value) = value {
                    datafusion_fastscan_common::notes::put_note(
                        &mut options,
                        &key(kind, meta),
                        value,
                    );
                }
            }
        }
        source.clone().with_table_parquet_options(options)
    }

    /// The id of the version of `file` that was planned. With an ETag it takes no request.
    pub async fn identify(&self, store: &FileStore, file: &PartitionedFile) -> Result<Arc<FileId>> {
        let planned = &file.object_meta;
        let shipped = |kind| get_note(&self.0, &key(kind, planned)).map(str::to_owned);
        let (e_tag, version) = (shipped(E_TAG), shipped(VERSION));
        if !store.is_local() && (e_tag.is_some() || version.is_some()) {
            return Ok(store.listed_id(ObjectMeta { e_tag, version, ..planned.clone() }));
        }
        let id = store.identify_planned(file).await?;
        // Device and inode numbers are left out: hosts may number one shared file differently.
        let unchanged = shipped(CHANGE_TIME).is_none_or(|changed| {
            id.meta().last_modified == planned.last_modified
                && id.local_version().is_none_or(|now| {
                    // A `chmod` or a new hard link accounts for a later change time.
                    change_time(now) == changed
                        || shipped(ATTRIBUTES).is_some_and(|planned| planned != attributes(now))
                })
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

fn attributes(version: &LocalVersion) -> String {
    version.attributes().to_string()
}
