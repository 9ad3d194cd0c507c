//! Lists one of a table's URLs, from the local disk, from the store or from DataFusion's cache.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use datafusion::catalog::Session;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use datafusion::execution::cache::cache_manager::CachedFileList;
use datafusion_fastscan_common::file_names::FileKind;
use datafusion_fastscan_common::tasks::{blocking, for_each_file};
use futures::{TryStreamExt, future};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use parking_lot::Mutex;

use super::Listing;
use super::listed::stock_cache_key;
use super::local::{self, LocalFile};
use super::selection::{Selection, is_other_partition};
use crate::commits::{Sieve, is_commit_marker};
use crate::identity::FileId;
use crate::store::FileStore;
use crate::table_formats::ManagedTable;

/// What a Parquet file starts with, if its footer is plain and if it is encrypted.
const MAGIC: [&[u8]; 2] = [b"PAR1", b"PARE"];

#[derive(Clone)]
pub(super) struct Lister {
    pub selection: Arc<Selection>,
    pub store: Arc<FileStore>,
    /// Files that have not changed since this listing keep their ids.
    pub previous: Option<Arc<Listing>>,
    pub signs: Arc<Mutex<Signs>>,
}

/// What a listing has come across that says which files count.
#[derive(Default)]
pub(super) struct Signs {
    tables: Vec<ManagedTable>,
    markers: Vec<Arc<FileId>>,
}

impl Lister {
    /// The files that may be data.
    pub async fn list(&self, session: &dyn Session) -> Result<Vec<Arc<FileId>>> {
        match session.runtime_env().cache_manager.get_list_files_cache_ttl() {
            Some(_) => self.list_cached(session).await,
            None => future::join(self.list_now(session), self.look_above()).await.0,
        }
    }

    /// Those of the listed `files` that count. It fails if a table format manages any of them.
    pub async fn keep_committed(
        &self,
        mut files: Vec<Arc<FileId>>,
        sieve: &mut Sieve<'_>,
    ) -> Result<Vec<Arc<FileId>>> {
        let Signs { tables, markers } = std::mem::take(&mut *self.signs.lock());
        if matches!(&*files, [named] if named.meta().location == *self.selection.url.prefix()) {
            return Ok(files);
        }
        for table in &tables {
            if files.iter().any(|file| table.holds(&file.meta().location)) {
                table.check(&self.store)?;
            }
        }
        for file in sieve.take_uncommitted(&mut files, &tables, &markers).await? {
            log::debug!("{} is not committed", self.store.show(&file.meta().location));
        }
        Ok(files)
    }

    /// Takes out of `files` those whose name says nothing and whose first bytes are not Parquet's.
    /// Each version of such a file is read once.
    pub async fn take_other_formats(
        &self,
        session: &dyn Session,
        files: &mut Vec<Arc<FileId>>,
    ) -> Result<Vec<Arc<FileId>>> {
        let previous = self.previous.as_deref();
        if previous.is_some_and(|previous| previous.has_only(files)) {
            return Ok(Vec::new());
        }
        let unknown = files.extract_if(.., |file| {
            let location = file.meta().location.as_ref();
            self.selection.kind(location) == FileKind::Unknown
                && previous.and_then(|previous| previous.file(location)) != Some(&*file)
        });
        let (mut others, unread): (Vec<_>, Vec<_>) =
            unknown.partition(|file| previous.is_some_and(|known| known.is_not_parquet(file)));
        let (store, ids) = (Arc::clone(&self.store), unread.clone());
        let verdicts = for_each_file(session, unread.len(), move |position| {
            let (store, id) = (Arc::clone(&store), Arc::clone(&ids[position]));
            async move {
                let start = 0..id.meta().size.min(4);
                match store.read(&id, std::slice::from_ref(&start)).await {
                    Ok(bytes) => Ok(MAGIC.contains(&bytes[0].as_ref())),
                    // Reading its footer will find the same, and make planning start over.
                    Err(_) if id.is_outdated() => Ok(true),
                    Err(cause) => Err(cause),
                }
            }
        });
        for (file, is_parquet) in unread.into_iter().zip(verdicts.await?) {
            if is_parquet { files.push(file) } else { others.push(file) }
        }
        Ok(others)
    }

    async fn look_above(&self) {
        let url = &self.selection.url;
        if url.is_collection() || url.file_extension().is_none() {
            let tables = ManagedTable::above(&self.store, url.prefix()).await;
            tables.into_iter().for_each(|table| self.note(table));
        }
    }

    /// Lists only the partition folder that the query needs, unless data may lie outside it.
    async fn list_now(&self, session: &dyn Session) -> Result<Vec<Arc<FileId>>> {
        let (root, partition) = (self.selection.url.prefix(), self.selection.partition());
        if !partition.is_empty() {
            let folder = |depth| {
                partition[..depth].iter().fold(root.clone(), |path, name| path.join(name.as_str()))
            };
            let levels = partition.iter().enumerate();
            let levels = levels.map(|(depth, name)| self.holds_only_siblings(folder(depth), name));
            let inside = self.list_folder(session, folder(partition.len()));
            let (files, tidy) = future::join(inside, future::join_all(levels)).await;
            if !tidy.contains(&false) {
                return files;
            }
            log::debug!("{} has entries beside its partitions; listing it all", self.selection.url);
        }
        self.list_folder(session, root.clone()).await
    }

    /// Whether all that matters in `folder` is partition folders with the same key as `sibling`.
    async fn holds_only_siblings(&self, folder: Path, sibling: &str) -> bool {
        let (lister, sibling) = (self.clone(), sibling.to_owned());
        let parent = if folder.is_root() { String::new() } else { format!("{folder}/") };
        let is_tidy = move |name: &str, is_folder: bool| match is_folder {
            true if name == sibling || is_other_partition(name, &sibling) => true,
            true => local::Visitor::skips(&lister, &parent, name, true),
            false => {
                let selection = &lister.selection;
                selection.hides(name, false) || selection.kind(name) == FileKind::Other
            }
        };
        if let Some(path) = self.store.local_path(&folder) {
            return blocking(move || local::all_entries(path, is_tidy)).await.unwrap_or(false);
        }
        self.store.inner().list_with_delimiter(Some(&folder)).await.is_ok_and(|found| {
            let folders = found.common_prefixes.iter().map(|path| (path, true));
            let files = found.objects.iter().filter(|file| file.size > 0);
            let mut entries = folders.chain(files.map(|file| (&file.location, false)));
            entries.all(|(path, is_folder)| is_tidy(path.filename().unwrap_or_default(), is_folder))
        })
    }

    async fn list_folder(&self, session: &dyn Session, folder: Path) -> Result<Vec<Arc<FileId>>> {
        match self.store.local_path(&folder) {
            Some(path) => self.list_local(session, path, folder).await,
            None => self.identify(&self.objects(&folder).await?).await,
        }
    }

    /// Lists through DataFusion's cache, so that its time to live and its invalidation apply.
    async fn list_cached(&self, session: &dyn Session) -> Result<Vec<Arc<FileId>>> {
        let (url, key) = (&self.selection.url, stock_cache_key(&self.selection.url));
        let cache = session.runtime_env().cache_manager.get_list_files_cache();
        if let Some(cached) = cache.as_ref().and_then(|cache| cache.get(&key)) {
            // DataFusion fills the cache too, without looking above the folder.
            if self.previous.as_ref().is_none_or(|previous| !previous.commits.is_empty()) {
                self.look_above().await;
            }
            return self.identify(&cached.files).await;
        }
        let (objects, ()) = future::join(self.objects(url.prefix()), self.look_above()).await;
        let listing = CachedFileList::new(objects?);
        let is_one_file = listing.files.first().is_some_and(|it| it.location == *url.prefix());
        if let Some(cache) = cache
            && !is_one_file
            && self.signs.lock().tables.is_empty()
        {
            cache.put(&key, listing.clone());
        }
        self.identify(&listing.files).await
    }

    /// The object at `path`, or else those under it.
    async fn objects(&self, path: &Path) -> Result<Vec<ObjectMeta>> {
        let store = self.store.inner();
        if !self.selection.url.is_collection() {
            match store.head(path).await {
                Err(object_store::Error::NotFound { .. }) => {}
                found => return Ok(vec![found?]),
            }
        }
        Ok(store.list(Some(path)).try_collect().await?)
    }

    async fn identify(&self, objects: &[ObjectMeta]) -> Result<Vec<Arc<FileId>>> {
        let mut files = Vec::new();
        for meta in objects {
            let location = meta.location.as_ref();
            if meta.location.filename().is_some_and(is_commit_marker) {
                self.signs.lock().markers.push(self.store.listed_id(meta.clone()));
                continue;
            }
            if !self.selection.includes(&meta.location) {
                self.note_log(location);
                continue;
            }
            if !self.is_candidate(location, meta.size) {
                continue;
            }
            let known = self.previous.as_ref().and_then(|previous| previous.file(location));
            if known.is_none() {
                self.note_name(location);
            }
            let same = |known: &&Arc<FileId>| match known.local_version() {
                Some(_) => {
                    (known.meta().size, known.meta().last_modified)
                        == (meta.size, meta.last_modified)
                }
                None => known.meta() == meta,
            };
            files.push(match known.filter(same).filter(|known| !known.is_outdated()) {
                Some(known) => Arc::clone(known),
                None if self.store.is_local() => {
                    match self.store.current_id(&meta.location).await {
                        Err(cause) if is_not_found(&cause) => continue,
                        id => id?,
                    }
                }
                None => self.store.listed_id(meta.clone()),
            });
        }
        Ok(files)
    }

    async fn list_local(
        &self,
        session: &dyn Session,
        path: PathBuf,
        folder: Path,
    ) -> Result<Vec<Arc<FileId>>> {
        let (lister, threads) = (self.clone(), session.config().target_partitions());
        let listed = blocking(move || {
            let files = local::list(path, folder.as_ref(), threads, &lister)?;
            let now = SystemTime::now();
            let pauses = files.iter().filter_map(|file| file.local_version()?.settling_time(now));
            pauses.max().into_iter().for_each(std::thread::sleep);
            Ok(files)
        });
        listed.await?
    }

    fn is_candidate(&self, location: &str, size: u64) -> bool {
        let may_be_data = self.selection.may_be_data(location);
        if !may_be_data || self.selection.kind(location) != FileKind::Parquet {
            self.note_log(location);
        }
        may_be_data && size > 0
    }

    /// Remembers the table in whose log `location` lies, if there is one.
    fn note_log(&self, location: &str) {
        ManagedTable::with_log_entry(location).into_iter().for_each(|table| self.note(table));
    }

    /// Remembers the table format that names its data files like `location`, if there is one.
    fn note_name(&self, location: &str) {
        let table = ManagedTable::with_data_file(location, self.selection.below(location));
        table.into_iter().for_each(|table| self.note(table));
    }

    fn note(&self, table: ManagedTable) {
        let tables = &mut self.signs.lock().tables;
        if !tables.contains(&table) {
            tables.push(table);
        }
    }
}

impl local::Visitor for Lister {
    fn skips(&self, parent: &str, name: &str, is_folder: bool) -> bool {
        let hidden = self.selection.hides(name, is_folder);
        if hidden && is_folder {
            self.note_log(&format!("{parent}{name}/"));
        }
        hidden && (is_folder || !is_commit_marker(name))
    }

    fn needs(&self, location: &str) -> bool {
        let name = location.rsplit('/').next().unwrap_or(location);
        let is_data = self.selection.kind(location) == FileKind::Parquet || name.contains('=');
        is_data && Path::parse(location).is_ok_and(|path| self.selection.includes(&path))
    }

    fn identify(&self, batch: Vec<LocalFile>) -> Result<Vec<Arc<FileId>>> {
        let (mut files, mut next) = (Vec::with_capacity(batch.len()), 0);
        for (location, version) in batch {
            let known = self.previous.as_ref().and_then(|previous| {
                // The files of a small folder follow one another, which saves the search.
                let follows = previous.files.get(next).map(|old| old.meta().location.as_ref());
                let position =
                    if follows == Some(&location) { next } else { previous.position(&location)? };
                next = position + 1;
                Some(&previous.files[position])
            });
            let path = || {
                let invalid =
                    |cause| exec_datafusion_err!("Cannot read the file {location:?}: {cause}");
                Path::parse(&location).map_err(invalid)
            };
            match known.filter(|old| old.local_version() == Some(&version) && !old.is_outdated()) {
                Some(old) => files.push(Arc::clone(old)),
                None if location.rsplit('/').next().is_some_and(is_commit_marker) => {
                    self.signs.lock().markers.push(self.store.local_id(path()?, version));
                }
                None if self.is_candidate(&location, version.size()) => {
                    let location = path()?;
                    if self.selection.includes(&location) {
                        self.note_name(location.as_ref());
                        files.push(self.store.local_id(location, version));
                    }
                }
                None => {}
            }
        }
        Ok(files)
    }
}

fn is_not_found(error: &DataFusionError) -> bool {
    let DataFusionError::ObjectStore(cause) = error else {
        return false;
    };
    matches!(**cause, object_store::Error::NotFound { .. })
}
