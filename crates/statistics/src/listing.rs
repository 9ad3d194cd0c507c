//! Finds the files of a table as they are now.
//!
//! Each query lists its table's URLs. A file's name says whether it is data, and where the name
//! cannot tell, its first bytes do. The result is compared with the last [`Snapshot`], so that
//! what is known about unchanged files is kept.

pub(crate) mod cache;
pub(crate) mod fingerprint;
mod lister;
mod local;
pub(crate) mod location;
pub(crate) mod partitions;
mod selection;
pub(crate) mod snapshot;

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion_fastscan_common::file_names::FileKind;
use datafusion_fastscan_common::tasks::for_each_file;
use datafusion_fastscan_footer::internal::files::{FileId, FileStore, Sieve};
use object_store::path::Path;

use self::lister::{Lister, stock_cache_key};
pub(crate) use self::location::{Listed, Location};
use self::selection::Selection;
use crate::listing::cache::Caches;
use crate::listing::snapshot::{ListingKey, Snapshot};

/// How often planning starts over because a file changed under it.
const MAX_ATTEMPTS: usize = 4;
/// What a Parquet file starts with, if its footer is plain and if it is encrypted.
const MAGIC: [&[u8]; 2] = [b"PAR1", b"PARE"];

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
        let key = ListingKey {
            store: Arc::clone(store.name()),
            listed: match location {
                Location::Listed(listed) => listed.clone(),
                Location::Fixed { .. } => Listed::default(),
            },
            ignore_subfolders: session.config_options().execution.listing_table_ignore_subdirectory,
            prefix: None,
            owner,
        };
        let caches = caches.for_session(session);
        caches.footers.note_url(&location.store_url());
        Ok(Self { session, store, caches, location, key })
    }

    /// Leaves out the partition folders other than `prefix`.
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
        let (mut files, mut not_parquet) = (Vec::new(), Vec::new());
        let mut sieve = Sieve::new(self.session, &self.store, previous.map(|it| &it.commits));
        match (self.location, previous) {
            (Location::Fixed { .. }, Some(previous)) => return Ok(Arc::clone(previous)),
            (Location::Fixed { files: fixed, .. }, None) => {
                files.extend(fixed.iter().map(|meta| self.store.immutable_id(meta.clone())));
            }
            (Location::Listed(listed), _) => {
                let ttl = self.session.runtime_env().cache_manager.get_list_files_cache_ttl();
                // DataFusion infers the schema of the next `read_parquet` from its cached listing.
                if ttl.is_none() || previous.is_some_and(|previous| previous.is_outdated()) {
                    self.forget_stock_listing();
                }
                let (ignore, prefix) = (self.key.ignore_subfolders, self.key.prefix.as_ref());
                for url in &listed.urls {
                    let lister = Lister {
                        selection: Arc::new(Selection::new(url, listed, ignore, prefix)),
                        store: Arc::clone(&self.store),
                        previous: previous.cloned(),
                        signs: Arc::default(),
                    };
                    let mut found = lister.list(self.session, &mut sieve).await?;
                    not_parquet.append(&mut self.take_other_formats(&lister, &mut found).await?);
                    files.append(&mut found);
                }
            }
        }
        not_parquet.sort_by(|a, b| a.meta().location.cmp(&b.meta().location));
        if let Some(previous) = previous
            && are_same(&previous.files, &files)
            && previous.not_parquet == not_parquet
            && previous.commits == sieve.commits
        {
            return Ok(Arc::clone(previous));
        }
        files.sort_by(|a, b| a.meta().location.cmp(&b.meta().location));
        files.dedup_by(|a, b| a.meta().location == b.meta().location);
        let mut snapshot = Snapshot::new(self.key.clone(), files, previous.map(AsRef::as_ref))?;
        snapshot.not_parquet = not_parquet;
        snapshot.commits = sieve.commits;
        let snapshot = Arc::new(snapshot);
        self.caches.statistics.put(&snapshot);
        Ok(snapshot)
    }

    /// Takes out of `files` those whose name says nothing and whose first bytes are not Parquet's.
    /// Each version of such a file is read once.
    async fn take_other_formats(
        &self,
        lister: &Lister,
        files: &mut Vec<Arc<FileId>>,
    ) -> Result<Vec<Arc<FileId>>> {
        let previous = lister.previous.as_deref();
        if previous.is_some_and(|previous| are_same(&previous.files, files)) {
            return Ok(Vec::new());
        }
        let unknown = files.extract_if(.., |file| {
            let location = file.meta().location.as_ref();
            lister.selection.kind(location) == FileKind::Unknown
                && previous.and_then(|previous| previous.file(location)) != Some(&*file)
        });
        let (mut others, unread): (Vec<_>, Vec<_>) =
            unknown.partition(|file| previous.is_some_and(|known| known.is_not_parquet(file)));
        let (store, ids) = (Arc::clone(&self.store), unread.clone());
        let verdicts = for_each_file(self.session, unread.len(), move |position| {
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

    fn forget_stock_listing(&self) {
        if let Some(cache) = self.session.runtime_env().cache_manager.get_list_files_cache() {
            for url in &self.key.listed.urls {
                cache.remove(&stock_cache_key(url));
            }
        }
    }
}

fn are_same(old: &[Arc<FileId>], new: &[Arc<FileId>]) -> bool {
    old.len() == new.len() && old.iter().zip(new).all(|(old, new)| Arc::ptr_eq(old, new))
}
