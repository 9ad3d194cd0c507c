//! Finds every file that a table refers to, reading each file once.
//!
//! ```text
//! metadata ─┬─► earlier metadata ─► … (the same again)
//!           ├─► statistics files
//!           └─► manifest lists ─► manifests ─► data and delete files
//! ```

use std::collections::HashSet;
use std::mem::take;
use std::sync::Arc;

use futures::{StreamExt, stream};
use iceberg::spec::TableMetadata;
use serde::Deserialize;
use uuid::Uuid;

use super::plan::{FileKind, KeepReason, OnProgress, Progress, TableFile};
use crate::avro::Decoded;
use crate::error::Problem;
use crate::location::Location;
use crate::manifest::{ManifestReader, Totals, check_length, check_totals};
use crate::metadata;
use crate::read_error::ReadError;
use crate::stores::Files;

/// The parts of an earlier metadata file that name other files. Parsing a whole
/// `TableMetadata` for each commit in a table's history would cost more than all the rest.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct EarlierMetadata {
    format_version: u8,
    table_uuid: Option<String>,
    metadata_log: Option<Vec<LogEntry>>,
    snapshots: Option<Vec<Snapshot>>,
    statistics: Option<Vec<StatisticsFile>>,
    partition_statistics: Option<Vec<StatisticsFile>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct LogEntry {
    metadata_file: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Snapshot {
    manifest_list: Option<String>,
    /// The earliest writers listed manifests here instead.
    manifests: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct StatisticsFile {
    statistics_path: String,
    file_size_in_bytes: u64,
}

/// A file that is yet to be read.
#[derive(Clone, Copy)]
struct Pending {
    index: usize,
    /// False for what only expired snapshots refer to, which expiry may have removed.
    must_exist: bool,
    /// For a manifest list, what its snapshot's summary counts.
    totals: Totals,
    /// For a manifest, its recorded length.
    length: u64,
}

impl Pending {
    fn optional(index: usize) -> Self {
        Self { index, must_exist: false, totals: Totals::default(), length: 0 }
    }
}

pub(super) struct Walk<'a> {
    stores: &'a Files,
    on_progress: &'a OnProgress<'a>,
    files_read: u64,
    seen: HashSet<Location>,
    metadata_files: Vec<Pending>,
    manifest_lists: Vec<Pending>,
    manifests: Vec<Pending>,
    /// Manifests that earlier metadata files name directly, each with that file's index.
    unlisted_manifests: Vec<(String, usize)>,
    /// The current metadata file comes first.
    pub files: Vec<TableFile>,
    pub problems: Vec<Problem>,
}

impl<'a> Walk<'a> {
    /// `is_intact` is false once a purge may have deleted some of the files.
    pub async fn run(
        metadata: &TableMetadata,
        metadata_location: &str,
        is_intact: bool,
        stores: &'a Files,
        on_progress: &'a OnProgress<'a>,
    ) -> Self {
        let mut walk = Self {
            stores,
            on_progress,
            files_read: 0,
            seen: HashSet::new(),
            metadata_files: Vec::new(),
            manifest_lists: Vec::new(),
            manifests: Vec::new(),
            unlisted_manifests: Vec::new(),
            files: Vec::new(),
            problems: Vec::new(),
        };
        let Some(current) = walk.add(metadata_location, FileKind::Metadata, 0, None) else {
            return walk;
        };
        match stores.size(&walk.files[current].location).await {
            Ok(size) => walk.files[current].size = size,
            Err(error) => walk.note_failure(Pending::optional(current), error),
        }
        // What must exist is queued first and results arrive in order, so a file that both
        // live and expired snapshots refer to is always found through a live one.
        walk.add_current(current, metadata, is_intact);
        walk.read_earlier_metadata(metadata.uuid()).await;
        let reader = Arc::new(ManifestReader::default());
        walk.read_manifest_lists(&reader).await;
        for (path, parent) in take(&mut walk.unlisted_manifests) {
            let added = walk.add(&path, FileKind::Manifest, 0, Some(parent));
            walk.manifests.extend(added.map(Pending::optional));
        }
        walk.read_manifests(&reader).await;
        walk
    }

    pub fn has_seen(&self, location: &Location) -> bool {
        self.seen.contains(location)
    }

    /// Returns the file's index if it is new.
    fn add(
        &mut self,
        path: &str,
        kind: FileKind,
        size: u64,
        found_in: Option<usize>,
    ) -> Option<usize> {
        // Most paths are repeats, and already in normal form.
        if self.seen.contains(path) {
            return None;
        }
        let parsed = Location::parse(path);
        let location = parsed.map_err(|problem| self.problems.push(problem)).ok()?;
        self.seen.insert(location.clone()).then(|| {
            self.files.push(TableFile {
                entry: location.clone(),
                location,
                kind,
                size,
                keep: None,
                is_gone: false,
                found_in,
                depth: found_in.map_or(0, |parent| self.files[parent].depth + 1),
            });
            self.files.len() - 1
        })
    }

    fn add_current(&mut self, current: usize, metadata: &TableMetadata, is_intact: bool) {
        let parent = Some(current);
        for entry in metadata.metadata_log() {
            let added = self.add(&entry.metadata_file, FileKind::Metadata, 0, parent);
            self.metadata_files.extend(added.map(Pending::optional));
        }
        for snapshot in metadata.snapshots() {
            let added = self.add(snapshot.manifest_list(), FileKind::ManifestList, 0, parent);
            self.manifest_lists.extend(added.map(|index| Pending {
                must_exist: is_intact,
                totals: metadata::totals(snapshot),
                ..Pending::optional(index)
            }));
        }
        let of_table = metadata.statistics_iter();
        let of_partitions = metadata.partition_statistics_iter();
        let statistics = of_table
            .map(|file| (&file.statistics_path, file.file_size_in_bytes))
            .chain(of_partitions.map(|file| (&file.statistics_path, file.file_size_in_bytes)));
        for (path, size) in statistics {
            let size = size.try_into().unwrap_or(0);
            self.add(path, FileKind::Statistics, size, parent);
        }
    }

    /// A metadata log holds only the last hundred files or so, and expired snapshots and
    /// replaced statistics appear only in earlier files, so every one is read.
    async fn read_earlier_metadata(&mut self, uuid: Uuid) {
        while !self.metadata_files.is_empty() {
            let pending = take(&mut self.metadata_files);
            let decode = |_, bytes: &[u8]| metadata::parse(bytes);
            let merge = |walk: &mut Self, file: Pending, earlier| {
                walk.add_earlier(file.index, earlier, uuid);
            };
            self.read_all(pending, decode, merge).await;
        }
    }

    fn add_earlier(&mut self, index: usize, earlier: EarlierMetadata, uuid: Uuid) {
        if (earlier.table_uuid).is_some_and(|own| Uuid::parse_str(&own) != Ok(uuid)) {
            self.files[index].keep = Some(KeepReason::OtherTable);
            return;
        }
        if !matches!(earlier.format_version, 1..=3) {
            let reason = format!("it has format version {}", earlier.format_version);
            let problem = Problem::new(&self.files[index].location, reason);
            self.problems.push(problem);
            return;
        }
        let parent = Some(index);
        for entry in earlier.metadata_log.iter().flatten() {
            let added = self.add(&entry.metadata_file, FileKind::Metadata, 0, parent);
            self.metadata_files.extend(added.map(Pending::optional));
        }
        for snapshot in earlier.snapshots.into_iter().flatten() {
            if let Some(path) = &snapshot.manifest_list {
                let added = self.add(path, FileKind::ManifestList, 0, parent);
                self.manifest_lists.extend(added.map(Pending::optional));
            }
            let paths = snapshot.manifests.into_iter().flatten();
            self.unlisted_manifests.extend(paths.map(|path| (path, index)));
        }
        let statistics = [earlier.statistics, earlier.partition_statistics];
        for file in statistics.iter().flatten().flatten() {
            let size = file.file_size_in_bytes;
            self.add(&file.statistics_path, FileKind::Statistics, size, parent);
        }
    }

    async fn read_manifest_lists(&mut self, reader: &Arc<ManifestReader>) {
        let pending = take(&mut self.manifest_lists);
        let reader = Arc::clone(reader);
        let decode = move |list: Pending, bytes: &[u8]| {
            let manifests = reader.manifest_list(bytes)?;
            check_totals(&manifests, list.totals)?;
            Ok(manifests)
        };
        self.read_all(pending, decode, |walk, list, manifests| {
            for manifest in manifests {
                let added = walk.add(&manifest.path, FileKind::Manifest, 0, Some(list.index));
                walk.manifests.extend(added.map(|index| Pending {
                    must_exist: list.must_exist,
                    length: manifest.length,
                    ..Pending::optional(index)
                }));
            }
        })
        .await;
    }

    async fn read_manifests(&mut self, reader: &Arc<ManifestReader>) {
        let pending = take(&mut self.manifests);
        let reader = Arc::clone(reader);
        let decode = move |manifest: Pending, bytes: &[u8]| {
            check_length(bytes, manifest.length)?;
            reader.entries(bytes)
        };
        self.read_all(pending, decode, |walk, manifest, entries| {
            // Entries that are no longer live count too: their files stay until expiry.
            for entry in entries {
                let kind = if entry.is_delete_file { FileKind::Deletes } else { FileKind::Data };
                walk.add(&entry.path, kind, entry.size, Some(manifest.index));
            }
        })
        .await;
    }

    async fn read_all<T: Send + 'static>(
        &mut self,
        pending: Vec<Pending>,
        decode: impl Fn(Pending, &[u8]) -> Decoded<T> + Clone + Send + 'static,
        merge: impl Fn(&mut Self, Pending, T),
    ) {
        let stores = self.stores.clone();
        let concurrency = stores.concurrent_reads(&self.files[0].location);
        let located: Vec<_> = pending
            .into_iter()
            .map(|file| (file, self.files[file.index].location.clone()))
            .collect();
        let mut results = stream::iter(located)
            .map(move |(file, location)| {
                let (stores, decode) = (stores.clone(), decode.clone());
                async move {
                    let decoded = stores.decode(&location, move |bytes| decode(file, bytes));
                    (file, decoded.await)
                }
            })
            .buffered(concurrency)
            .boxed();
        while let Some((file, result)) = results.next().await {
            match result {
                Ok((decoded, size)) => {
                    self.files[file.index].size = size;
                    merge(self, file, decoded);
                }
                Err(error) => self.note_failure(file, error),
            }
            self.files_read += 1;
            (self.on_progress)(Progress::Planning { read: self.files_read });
        }
    }

    fn note_failure(&mut self, pending: Pending, error: ReadError) {
        let file = &mut self.files[pending.index];
        file.is_gone = matches!(error, ReadError::Missing);
        if pending.must_exist || !file.is_gone {
            self.problems.push(error.at(&file.location));
        }
    }
}
