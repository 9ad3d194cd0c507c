//! The manifests of a snapshot, and the files that they list.

use std::sync::Arc;

use datafusion::common::Result;
use iceberg::spec::{PartitionSpecRef, Snapshot, TableMetadata};

use super::reader::{FileRef, Reader};
use crate::error::{Error, Problem};
use crate::location::Location;
use crate::manifest::{ManifestDetails, ManifestReader, Metrics, check_length, check_totals};
use crate::metadata::totals;
use crate::stores::Files;

#[derive(Debug)]
pub(super) struct Manifest {
    file: FileRef,
    pub spec: PartitionSpecRef,
    pub details: ManifestDetails,
    lists_deletes: bool,
    /// How many live files its list says that it has.
    files: Option<u64>,
}

/// A live data or delete file.
#[derive(Debug, Clone)]
pub(super) struct ListedFile {
    pub at: FileRef,
    /// The position of its manifest in the manifest list.
    pub manifest: usize,
    pub spec: PartitionSpecRef,
    pub sequence: Option<u64>,
    pub metrics: Arc<Metrics>,
}

impl ListedFile {
    pub fn check_is_parquet(&self) -> Result<(), Error> {
        match self.metrics.format.eq_ignore_ascii_case("parquet") {
            true => Ok(()),
            false => Err(self.at.error(format!("it is {}, not Parquet", self.metrics.format))),
        }
    }
}

pub(super) async fn manifests(
    metadata: &TableMetadata,
    snapshot: &Snapshot,
    stores: &Files,
) -> Result<Vec<Manifest>, Error> {
    let (list, totals) = (Location::parse(snapshot.manifest_list())?, totals(snapshot));
    let decode = move |bytes: &[u8]| {
        let (files, details): (Vec<_>, Vec<_>) =
            ManifestReader::default().manifest_list_with_details(bytes)?.into_iter().unzip();
        check_totals(&files, totals)?;
        Ok(files.into_iter().zip(details))
    };
    let (listed, _) = stores.decode(&list, decode).await.map_err(|error| error.at(&list))?;
    let manifest = |(file, details): (crate::manifest::ManifestFile, ManifestDetails)| {
        let id = file.partition_spec_id;
        let spec = id.try_into().ok().and_then(|id| metadata.partition_spec_by_id(id));
        let spec = spec
            .ok_or_else(|| Problem::new(&list, format!("its table has no partition spec {id}")))?;
        Ok(Manifest {
            file: FileRef {
                location: Location::parse(&file.path)?,
                size: file.length,
                stamp: details.snapshot_id,
            },
            spec: Arc::clone(spec),
            details,
            lists_deletes: file.lists_deletes,
            files: file.files,
        })
    };
    listed.map(manifest).collect()
}

impl Manifest {
    /// Its live files. It is at `position` in its list.
    pub async fn read(
        &self,
        position: usize,
        metadata: &TableMetadata,
        reader: &Reader,
        decoder: &Arc<ManifestReader>,
    ) -> Result<Vec<ListedFile>> {
        let (file, stores, decoder) =
            (self.file.clone(), reader.files.clone(), Arc::clone(decoder));
        let load = async move {
            let decode = move |bytes: &[u8]| {
                check_length(bytes, file.size)?;
                decoder.entries_with_metrics(bytes)
            };
            let (entries, _) =
                stores.decode(&file.location, decode).await.map_err(|error| file.error(error))?;
            let (mut live, mut bytes) = (Vec::new(), 0);
            for (entry, metrics) in entries.into_iter().filter(|(entry, _)| entry.is_live) {
                bytes += entry.path.len() + metrics.memory_size();
                live.push((
                    Location::parse(&entry.path).map_err(Error::from)?,
                    entry.size,
                    Arc::new(metrics),
                ));
            }
            Ok((live, bytes))
        };
        let entries = reader.cached(&self.file, ("iceberg_manifest", String::new()), load).await?;
        if self.lists_deletes && entries.iter().any(|(.., metrics)| metrics.deletes.is_none()) {
            return Err(self
                .file
                .error("it is a manifest of deletes, but lists a data file")
                .into());
        }
        if let Some(files) =
            self.files.filter(|files| self.lists_deletes && *files > entries.len() as u64)
        {
            return Err(self
                .file
                .error(format!(
                    "it has {} of the {files} delete files that its list records",
                    entries.len()
                ))
                .into());
        }
        let listed = entries.iter().map(|(location, size, metrics)| {
            let added_by = metrics.snapshot_id.unwrap_or(self.details.snapshot_id);
            let stamp = metadata
                .snapshot_by_id(added_by)
                .map_or(added_by, |it| it.timestamp_ms().wrapping_mul(1_000_000));
            ListedFile {
                at: FileRef { location: location.clone(), size: *size, stamp },
                manifest: position,
                spec: Arc::clone(&self.spec),
                sequence: metrics.sequence(&self.details),
                metrics: Arc::clone(metrics),
            }
        });
        Ok(listed.collect())
    }
}
