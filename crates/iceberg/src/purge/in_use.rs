//! Finds the files that another table needs: those of the snapshots that it still has.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, stream};
use iceberg::table::Table;

use crate::avro::Decoded;
use crate::error::Problem;
use crate::location::{Location, relative_ending};
use crate::manifest::{ManifestReader, Totals, check_length, check_totals};
use crate::metadata;
use crate::read_error::ReadError;
use crate::stores::{CONCURRENT_READS, Files};

/// What is kept of another table's metadata until its manifests are read.
pub(super) struct OtherTable {
    name: String,
    /// Which version of the table this is.
    pub metadata_location: Option<String>,
    /// False if a purge may have deleted some of its files.
    is_intact: bool,
    stores: Files,
    manifest_lists: HashMap<String, Totals>,
    /// Its metadata and statistics files.
    other_files: Vec<String>,
}

#[derive(Default)]
pub(super) struct FilesInUse {
    pub files: Vec<Location>,
    /// How its relative paths end. Their readers' working directory need not be ours.
    pub endings: HashSet<String>,
    pub problems: Vec<Problem>,
}

impl FilesInUse {
    /// A location that cannot be parsed is not one that a purge would delete.
    fn add(&mut self, path: &str) {
        self.files.extend(Location::parse(path));
        self.endings.extend(relative_ending(path));
    }
}

impl OtherTable {
    pub fn new(name: String, table: &Table, is_intact: bool, stores: Files) -> Self {
        let metadata = table.metadata();
        let metadata_location = table.metadata_location().map(str::to_owned);
        let lists =
            metadata.snapshots().map(|s| (s.manifest_list().to_owned(), metadata::totals(s)));
        let other_files = (metadata.metadata_log().iter().map(|entry| &entry.metadata_file))
            .chain(metadata.statistics_iter().map(|file| &file.statistics_path))
            .chain(metadata.partition_statistics_iter().map(|file| &file.statistics_path))
            .chain(&metadata_location);
        Self {
            other_files: other_files.cloned().collect(),
            manifest_lists: lists.collect(),
            name,
            metadata_location,
            is_intact,
            stores,
        }
    }

    /// Calls `on_read` after each manifest list and manifest.
    pub async fn files_in_use(
        &self,
        reader: &Arc<ManifestReader>,
        on_read: &(dyn Fn() + Send + Sync),
    ) -> FilesInUse {
        let mut found = FilesInUse::default();
        self.other_files.iter().for_each(|path| found.add(path));

        let (mut manifests, shared) = (HashMap::new(), Arc::clone(reader));
        let decode = move |totals, bytes: &[u8]| {
            let listed = shared.manifest_list(bytes)?;
            check_totals(&listed, totals).map(|()| listed)
        };
        self.read_all(self.manifest_lists.clone(), decode, &mut found, |_, listed| {
            manifests.extend(listed.into_iter().map(|manifest| (manifest.path, manifest.length)));
            on_read();
        })
        .await;

        let shared = Arc::clone(reader);
        let decode = move |length, bytes: &[u8]| {
            check_length(bytes, length)?;
            shared.entries(bytes)
        };
        self.read_all(manifests, decode, &mut found, |found, entries| {
            // A snapshot that still needs a removed file lists it as live.
            entries.iter().filter(|entry| entry.is_live).for_each(|entry| found.add(&entry.path));
            on_read();
        })
        .await;
        found
    }

    /// Reads `files`, each of which comes with what to check it against.
    async fn read_all<E: Send + 'static, T: Send + 'static>(
        &self,
        files: HashMap<String, E>,
        decode: impl Fn(E, &[u8]) -> Decoded<T> + Clone + Send + 'static,
        found: &mut FilesInUse,
        mut merge: impl FnMut(&mut FilesInUse, T),
    ) {
        let stores = self.stores.clone();
        let read = move |(path, expected): (String, E)| {
            let (stores, decode) = (stores.clone(), decode.clone());
            async move {
                let decode = move |bytes: &[u8]| decode(expected, bytes);
                let result = match Location::parse(&path) {
                    Ok(location) => stores.decode(&location, decode).await,
                    Err(problem) => Err(ReadError::Other(problem.reason)),
                };
                (path, result)
            }
        };
        let mut results = stream::iter(files).map(read).buffer_unordered(CONCURRENT_READS).boxed();
        while let Some((path, result)) = results.next().await {
            found.add(&path);
            match result {
                Ok((decoded, _)) => merge(found, decoded),
                Err(ReadError::Missing) if !self.is_intact => {}
                Err(error) => {
                    let reason =
                        format!("{error} (needed to rule out files shared with {})", self.name);
                    found.problems.push(Problem::new(path, reason));
                }
            }
        }
    }
}
