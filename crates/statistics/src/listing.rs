//! Finds the files of a table as they are now.

use std::sync::Arc;
use std::time::SystemTime;

use datafusion::catalog::Session;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::cache::TableScopedPath;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion_fastscan_footer::internal::{FileId, FileStore, blocking, is_hidden};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};

use crate::cache::{Caches, ListingKey};
use crate::local::{self, LocalFile};
use crate::snapshot::Snapshot;

/// How often planning starts over because a file changed under it.
const MAX_ATTEMPTS: usize = 4;

/// Where a table's files come from.
#[derive(Debug, Clone)]
pub(crate) enum Location {
    /// Whatever is at these URLs and ends in the extension.
    Listed { urls: Vec<ListingTableUrl>, extension: String },
    /// These files, which never change.
    Fixed { store: ObjectStoreUrl, files: Arc<[ObjectMeta]> },
}

impl Location {
    pub fn store_url(&self) -> ObjectStoreUrl {
        match self {
            Self::Listed { urls, .. } => {
                urls.first().map_or_else(ObjectStoreUrl::local_filesystem, |url| url.object_store())
            }
            Self::Fixed { store, .. } => store.clone(),
        }
    }
}

/// One query's access to a table's files.
pub(crate) struct Files<'a> {
    pub session: &'a dyn Session,
    pub store: Arc<FileStore>,
    pub caches: Caches,
    location: &'a Location,
    key: ListingKey,
}

impl<'a> Files<'a> {
    pub fn new(
        session: &'a dyn Session,
        caches: &Caches,
        location: &'a Location,
        owner: Option<u64>,
    ) -> Result<Self> {
        let store = FileStore::new(session.runtime_env().object_store(location.store_url())?);
        let (urls, extension) = match location {
            Location::Listed { urls, extension } => (urls.clone(), extension.clone()),
            Location::Fixed { .. } => Default::default(),
        };
        let ignore_subfolders =
            session.config_options().execution.listing_table_ignore_subdirectory;
        let key = ListingKey {
            store: Arc::clone(store.name()),
            urls,
            extension,
            ignore_subfolders,
            prefix: None,
            owner,
        };
        Ok(Self { session, store, caches: caches.for_session(session), location, key })
    }

    /// Lists only the partition folder `prefix`.
    pub fn under(mut self, prefix: Option<Path>) -> Self {
        self.key.prefix = prefix;
        self
    }

    /// Runs `plan` on the current files, and again if one of them changes meanwhile.
    pub async fn with_snapshot<T, F>(&self, plan: impl Fn(Arc<Snapshot>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut attempts = 1;
        loop {
            let snapshot = self.snapshot().await?;
            match plan(Arc::clone(&snapshot)).await {
                Err(_) if attempts < MAX_ATTEMPTS && snapshot.is_outdated() => attempts += 1,
                result => return result,
            }
            // A snapshot that the cache has no room for cannot pass the news on.
            self.forget_stock_listing();
        }
    }

    async fn snapshot(&self) -> Result<Arc<Snapshot>> {
        let previous = self.caches.statistics.get(&self.key);
        let previous = previous.as_ref();
        let mut files = Vec::new();
        match (self.location, previous) {
            (Location::Fixed { .. }, Some(previous)) => return Ok(Arc::clone(previous)),
            (Location::Fixed { files: fixed, .. }, None) => {
                files.extend(fixed.iter().map(|meta| self.store.listed_id(meta.clone())));
            }
            (Location::Listed { urls, .. }, _) => {
                for url in urls {
                    files.append(&mut self.list(url, previous).await?);
                }
            }
        }
        if let Some(previous) = previous
            && previous.files.len() == files.len()
            && previous.files.iter().zip(&files).all(|(old, new)| Arc::ptr_eq(old, new))
        {
            return Ok(Arc::clone(previous));
        }
        files.sort_by(|a, b| a.meta().location.cmp(&b.meta().location));
        files.dedup_by(|a, b| a.meta().location == b.meta().location);
        let snapshot =
            Arc::new(Snapshot::new(self.key.clone(), files, previous.map(AsRef::as_ref))?);
        self.caches.statistics.put(&snapshot);
        Ok(snapshot)
    }

    /// The data files at `url`. Those that did not change keep their id from `previous`.
    async fn list(
        &self,
        url: &ListingTableUrl,
        previous: Option<&Arc<Snapshot>>,
    ) -> Result<Vec<Arc<FileId>>> {
        let root: Path =
            url.prefix().parts().chain(self.key.prefix.iter().flat_map(Path::parts)).collect();
        let store = self.store.inner();
        let has_ttl = self.session.runtime_env().cache_manager.get_list_files_cache_ttl().is_some();
        // DataFusion infers the schema of the next `read_parquet` from its cached listing.
        if !has_ttl || previous.is_some_and(|previous| previous.is_outdated()) {
            self.forget_stock_listing();
        }
        let listing = if has_ttl {
            url.list_prefixed_files(self.session, store.as_ref(), self.key.prefix.clone(), "")
                .await?
        } else if let Some(path) = self.store.local_path(&root) {
            return self.list_local(url, path, root, previous).await;
        } else {
            let single = if url.is_collection() { None } else { Some(store.head(&root).await) };
            match single {
                None | Some(Err(object_store::Error::NotFound { .. })) => {
                    store.list(Some(&root)).err_into().boxed()
                }
                Some(found) => stream::iter([Ok(found?)]).boxed(),
            }
        };
        let mut files = Vec::new();
        for meta in listing.try_collect::<Vec<_>>().await? {
            if meta.size == 0 || !belongs(url, &self.key, &meta.location) {
                continue;
            }
            let known =
                previous.and_then(|old| Some(&old.files[old.position(meta.location.as_ref())?]));
            let same = |known: &&Arc<FileId>| match known.local_version() {
                Some(_) => {
                    (known.meta().size, known.meta().last_modified)
                        == (meta.size, meta.last_modified)
                }
                None => *known.meta() == meta,
            };
            files.push(match known.filter(same).filter(|known| !known.is_outdated()) {
                Some(known) => Arc::clone(known),
                None if self.store.is_local() => {
                    match self.store.current_id(&meta.location).await {
                        Err(cause) if is_not_found(&cause) => continue,
                        id => id?,
                    }
                }
                None => self.store.listed_id(meta),
            });
        }
        Ok(files)
    }

    async fn list_local(
        &self,
        url: &ListingTableUrl,
        path: std::path::PathBuf,
        root: Path,
        previous: Option<&Arc<Snapshot>>,
    ) -> Result<Vec<Arc<FileId>>> {
        let (url, key, store) = (url.clone(), self.key.clone(), Arc::clone(&self.store));
        let (previous, threads) = (previous.cloned(), self.session.config().target_partitions());
        let listed = blocking(move || {
            let identify = |batch| identify_local(batch, &url, &key, &store, previous.as_deref());
            let files = local::list(path, root.as_ref(), names_hidden(&url), threads, &identify)?;
            let now = SystemTime::now();
            let pauses = files.iter().filter_map(|file| file.local_version()?.settling_time(now));
            pauses.max().into_iter().for_each(std::thread::sleep);
            Ok(files)
        });
        listed.await?
    }

    fn forget_stock_listing(&self) {
        if let Some(cache) = self.session.runtime_env().cache_manager.get_list_files_cache() {
            for url in &self.key.urls {
                cache.remove(&TableScopedPath {
                    table: url.get_table_ref().clone(),
                    path: url.prefix().clone(),
                });
            }
        }
    }
}

/// The ids of the table's files in `batch`. Those that did not change keep theirs from `previous`.
fn identify_local(
    batch: Vec<LocalFile>,
    url: &ListingTableUrl,
    key: &ListingKey,
    store: &FileStore,
    previous: Option<&Snapshot>,
) -> Result<Vec<Arc<FileId>>> {
    let (mut files, mut next) = (Vec::with_capacity(batch.len()), 0);
    for (location, version) in batch {
        let known = previous.and_then(|previous| {
            // The files of a small folder follow one another, which saves the search.
            let follows = previous.files.get(next).map(|old| old.meta().location.as_ref());
            let position =
                if follows == Some(&location) { next } else { previous.position(&location)? };
            next = position + 1;
            Some(&previous.files[position])
        });
        match known.filter(|old| old.local_version() == Some(&version) && !old.is_outdated()) {
            Some(old) => files.push(Arc::clone(old)),
            None if version.size() > 0 && location.ends_with(&key.extension) => {
                let invalid =
                    |cause| exec_datafusion_err!("Cannot read the file {location:?}: {cause}");
                let location = Path::parse(&location).map_err(invalid)?;
                if belongs(url, key, &location) {
                    files.push(store.local_id(location, version));
                }
            }
            None => {}
        }
    }
    Ok(files)
}

fn belongs(url: &ListingTableUrl, key: &ListingKey, location: &Path) -> bool {
    let below = location.as_ref().strip_prefix(url.prefix().as_ref()).unwrap_or_default();
    let hidden = below.rsplit('/').enumerate().any(|(height, name)| is_hidden(name, height > 0));
    location.as_ref().ends_with(&key.extension)
        && url.contains(location, key.ignore_subfolders)
        && (!hidden || names_hidden(url))
}

/// Whether the user's own pattern asks for hidden names, as `_part*.parquet` does.
fn names_hidden(url: &ListingTableUrl) -> bool {
    url.get_glob()
        .as_ref()
        .is_some_and(|glob| glob.as_str().split('/').any(|part| is_hidden(part, false)))
}

fn is_not_found(error: &datafusion::common::DataFusionError) -> bool {
    matches!(error, datafusion::common::DataFusionError::ObjectStore(cause) if matches!(**cause, object_store::Error::NotFound { .. }))
}
