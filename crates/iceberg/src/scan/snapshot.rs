//! The data files of a table's current snapshot.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::TableMetadata;

use crate::error::{Error, Result};
use crate::location::Location;
use crate::manifest::{Entry, ManifestFile, ManifestReader, Metrics, check_length, check_totals};
use crate::metadata::totals;
use crate::stores::{CONCURRENT_READS, Files};

pub(super) struct DataFile {
    pub location: Location,
    pub size: u64,
    /// The partition spec that it was written with.
    pub spec_id: u64,
    pub metrics: Metrics,
}

#[derive(Default)]
pub(super) struct Snapshot {
    pub files: Vec<DataFile>,
    pub committed_ms: i64,
}

impl Snapshot {
    /// `table` names the table in errors.
    pub async fn current(table: &str, metadata: &TableMetadata, stores: &Files) -> Result<Self> {
        let mut snapshot = Self::default();
        let Some(current) = metadata.current_snapshot() else {
            return Ok(snapshot);
        };
        snapshot.committed_ms = current.timestamp_ms();
        let reader = Arc::new(ManifestReader::default());
        let list = Location::parse(current.manifest_list())?;
        let (totals, list_reader) = (totals(current), Arc::clone(&reader));
        let decode = move |bytes: &[u8]| {
            let manifests = list_reader.manifest_list(bytes)?;
            check_totals(&manifests, totals)?;
            Ok(manifests)
        };
        let (manifests, _) = stores.decode(&list, decode).await.map_err(|error| error.at(&list))?;

        let mut manifests = stream::iter(manifests)
            .map(|manifest| read_manifest(manifest, Arc::clone(&reader), stores.clone()))
            .buffered(CONCURRENT_READS)
            .boxed();
        while let Some((manifest, entries)) = manifests.try_next().await? {
            for (entry, metrics) in entries.into_iter().filter(|(entry, _)| entry.is_live) {
                let location = Location::parse(&entry.path)?;
                if entry.is_delete_file || manifest.lists_deletes {
                    let reason = format!(
                        "its current snapshot has delete files, such as {location}, and reading \
                         it without them would bring back deleted rows; compact the table first"
                    );
                    return Err(Error::unsupported(table, reason));
                }
                if !metrics.format.eq_ignore_ascii_case("parquet") {
                    let reason = format!("{location} is {}, not Parquet", metrics.format);
                    return Err(Error::unsupported(table, reason));
                }
                let spec_id = manifest.partition_spec_id;
                snapshot.files.push(DataFile { location, size: entry.size, spec_id, metrics });
            }
        }
        Ok(snapshot)
    }
}

async fn read_manifest(
    manifest: ManifestFile,
    reader: Arc<ManifestReader>,
    stores: Files,
) -> Result<(ManifestFile, Vec<(Entry, Metrics)>)> {
    let (location, length) = (Location::parse(&manifest.path)?, manifest.length);
    let decode = move |bytes: &[u8]| {
        check_length(bytes, length)?;
        reader.entries_with_metrics(bytes)
    };
    let (entries, _) = stores.decode(&location, decode).await.map_err(|e| e.at(&location))?;
    Ok((manifest, entries))
}
