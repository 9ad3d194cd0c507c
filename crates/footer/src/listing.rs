//! Finds the files of a table as they are now.
//!
//! Each query lists its table's URLs. A file's name says whether it is data, and where the name
//! cannot tell, its first bytes do. Files that have not changed since an earlier [`Listing`] keep
//! their ids, so that what is known about them can be kept too.

pub(crate) mod listed;
mod lister;
mod local;
pub(crate) mod partitions;
mod selection;
pub(crate) mod spare_keys;

use std::sync::Arc;

use datafusion::arrow::datatypes::Fields;
use datafusion::catalog::Session;
use datafusion::common::{Result, exec_err};
use datafusion::datasource::listing::ListingTableUrl;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use parking_lot::Mutex;

use self::listed::{Listed, stock_cache_key};
use self::lister::Lister;
use self::partitions::Partitions;
use self::selection::Selection;
use crate::commits::{Commits, Sieve};
use crate::identity::FileId;
use crate::store::FileStore;

/// How often planning starts over because a file changed under it.
pub const MAX_ATTEMPTS: usize = 4;

/// What a listing covers.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Scope {
    /// The table's locations.
    pub listed: Listed,
    /// The value of `listing_table_ignore_subdirectory`.
    pub ignore_subfolders: bool,
    /// The partition folders that the listing is confined to.
    pub prefix: Option<Path>,
}

impl Scope {
    /// All of `listed`.
    pub fn new(session: &dyn Session, listed: Listed) -> Self {
        let options = &session.config_options().execution;
        Self { listed, ignore_subfolders: options.listing_table_ignore_subdirectory, prefix: None }
    }

    /// Drops the listings of these locations from DataFusion's cache.
    pub fn forget_stock_listing(&self, session: &dyn Session) {
        if let Some(cache) = session.runtime_env().cache_manager.get_list_files_cache() {
            for url in &self.listed.urls {
                cache.remove(&stock_cache_key(url));
            }
        }
    }
}

/// The files of a table at one moment.
#[derive(Debug)]
pub struct Listing {
    /// What was listed.
    pub scope: Scope,
    /// The files, in order of path.
    pub files: Vec<Arc<FileId>>,
    /// Files whose first bytes showed another format, in order of path.
    not_parquet: Vec<Arc<FileId>>,
    /// What the writer recorded about which files count.
    commits: Commits,
    partitions: Mutex<Option<Arc<Partitions>>>,
}

impl Listing {
    /// A listing of exactly `files`.
    pub fn of(scope: Scope, mut files: Vec<Arc<FileId>>) -> Self {
        files.sort_by(|a, b| a.meta().location.cmp(&b.meta().location));
        files.dedup_by(|a, b| a.meta().location == b.meta().location);
        let (not_parquet, commits, partitions) = Default::default();
        Self { scope, files, not_parquet, commits, partitions }
    }

    /// Lists `scope`. The result is `previous` itself if nothing has changed.
    pub async fn take(
        session: &dyn Session,
        store: &Arc<FileStore>,
        scope: &Scope,
        previous: Option<&Arc<Self>>,
    ) -> Result<Arc<Self>> {
        let ttl = session.runtime_env().cache_manager.get_list_files_cache_ttl();
        // DataFusion infers the schema of the next `read_parquet` from its cached listing.
        if ttl.is_none() || previous.is_some_and(|previous| previous.is_outdated()) {
            scope.forget_stock_listing(session);
        }
        let (mut files, mut not_parquet) = (Vec::new(), Vec::new());
        let mut sieve = Sieve::new(session, store, previous.map(|it| &it.commits));
        let Scope { listed, ignore_subfolders, prefix } = scope;
        let lister = |url| Lister {
            selection: Arc::new(Selection::new(url, listed, *ignore_subfolders, prefix.as_ref())),
            store: Arc::clone(store),
            previous: previous.cloned(),
            signs: Arc::default(),
        };
        let listers: Vec<_> = listed.urls.iter().map(lister).collect();
        let lists: Vec<_> = listers.iter().map(|lister| lister.list(session)).collect();
        let at_once = session.config_options().execution.meta_fetch_concurrency.get();
        let lists: Vec<_> = stream::iter(lists).buffered(at_once).try_collect().await?;
        for (lister, found) in listers.iter().zip(lists) {
            let mut found = lister.keep_committed(found, &mut sieve).await?;
            not_parquet.append(&mut lister.take_other_formats(session, &mut found).await?);
            files.append(&mut found);
        }
        not_parquet.sort_by(|a, b| a.meta().location.cmp(&b.meta().location));
        if let Some(previous) = previous
            && previous.has_only(&files)
            && previous.not_parquet == not_parquet
            && previous.commits == sieve.commits
        {
            return Ok(Arc::clone(previous));
        }
        Ok(Arc::new(Self { not_parquet, commits: sieve.commits, ..Self::of(scope.clone(), files) }))
    }

    /// The values of the partition `columns` for each file, which are parsed only once.
    pub fn partitions(&self, columns: &Fields, store: &FileStore) -> Result<Arc<Partitions>> {
        if let Some(known) = self.partitions.lock().as_ref()
            && known.columns() == columns
        {
            return Ok(Arc::clone(known));
        }
        let partitions =
            Arc::new(Partitions::new(&self.files, &self.scope.listed, columns, store)?);
        *self.partitions.lock() = Some(Arc::clone(&partitions));
        Ok(partitions)
    }

    /// Where the file at `location` is among the files.
    pub fn position(&self, location: &str) -> Option<usize> {
        self.files.binary_search_by(|file| file.meta().location.as_ref().cmp(location)).ok()
    }

    /// The file at `location`.
    pub fn file(&self, location: &str) -> Option<&Arc<FileId>> {
        Some(&self.files[self.position(location)?])
    }

    /// Whether a read has found that one of the files changed.
    pub fn is_outdated(&self) -> bool {
        self.files.iter().any(|file| file.is_outdated())
    }

    /// Fails if a file that the table names is gone, or a local folder that
    /// [existed](Listed::existing_folders) or `had_files`. An empty folder is an empty table, and a
    /// remote store cannot tell that from a missing one.
    pub fn check_exists(
        &self,
        store: &FileStore,
        existing_folders: &[bool],
        had_files: impl Fn(&ListingTableUrl) -> bool,
    ) -> Result<()> {
        for (url, existed) in self.scope.listed.urls.iter().zip(existing_folders) {
            let holds = |file: &Arc<FileId>| url.strip_prefix(&file.meta().location).is_some();
            if self.file(url.prefix().as_ref()).is_some() || self.files.iter().any(holds) {
                continue;
            }
            let is_folder = store.local_path(url.prefix()).map(|path| path.is_dir());
            if url.is_collection() && is_folder == Some(false) && (*existed || had_files(url)) {
                return exec_err!(
                    "The table's folder {} is gone. Restore it, or drop the table",
                    store.show(url.prefix())
                );
            }
            if !url.is_collection() && is_folder != Some(true) && self.scope.prefix.is_none() {
                let cause = "is missing or empty. Restore it or drop the table. If it is meant \
                    to be a folder, end the table's location with a slash";
                return Err(store.error(url.prefix(), cause));
            }
        }
        Ok(())
    }

    /// The bytes that the ids and the writer's records take.
    pub fn memory_size(&self) -> usize {
        let ids = self.files.iter().chain(&self.not_parquet).map(|file| file.memory_size());
        size_of::<Self>() + ids.sum::<usize>() + self.commits.memory_size()
    }

    fn has_only(&self, files: &[Arc<FileId>]) -> bool {
        self.files.len() == files.len()
            && self.files.iter().zip(files).all(|(old, new)| Arc::ptr_eq(old, new))
    }

    /// Whether this version of `file` is known to hold another format.
    fn is_not_parquet(&self, file: &Arc<FileId>) -> bool {
        let location = &file.meta().location;
        let found = self.not_parquet.binary_search_by(|other| other.meta().location.cmp(location));
        found.is_ok_and(|position| self.not_parquet[position] == *file)
    }
}
