//! One byte budget for everything that is kept about footers.

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion_fastscan_common::budget::{Budget, CacheKind};
use datafusion_fastscan_common::tasks::{detached, let_woken_tasks_run};
use datafusion_fastscan_common::{AccessTree, FastscanOptions};
use foldhash::fast::RandomState;
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use quick_cache::{Lifecycle, OptionsBuilder, Weighter};

use crate::column_use::ColumnUse;
use crate::data::DataCache;
use crate::identity::FileId;
use crate::layout::LayoutKey;
use crate::store::FileStore;

/// What the cache itself spends on an entry, beyond its key and value.
const ENTRY_OVERHEAD: usize = 2 * size_of::<(Key, Entry)>() + 64;

/// What an entry holds. Layouts are named by [`crate::Layout::id`].
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Key {
    /// The fields of one `ARROW:schema` value.
    Hint(Arc<[u8]>),
    /// A file's whole schema.
    Layout(Arc<LayoutKey>),
    /// Some leaves of a schema.
    Narrowed(u64, Arc<[usize]>),
    /// Where the parts of a file's footer lie.
    Index(Arc<FileId>),
    /// The chunk metadata of a remote file, which would cost a request to read again.
    ChunkBytes(Arc<FileId>),
    /// A file's decoded metadata for a narrowed layout.
    Columns(Arc<FileId>, u64),
    /// One row group's page locations, and the page statistics of some leaves.
    Pages(Arc<FileId>, u64, usize, Arc<[usize]>),
    /// Metadata for DataFusion's opener, given how its filter uses some leaves.
    Opener(Arc<FileId>, u64, Arc<[(usize, ColumnUse)]>),
    /// A built `ArrowReaderMetadata`, and the schema that was supplied for it.
    Reader(Arc<FileId>, Arc<AccessTree>, Option<SchemaRef>),
    /// What a table format has decoded from one of its files: its kind, and how it was decoded.
    Decoded(Arc<FileId>, &'static str, String),
}

impl Key {
    fn describe(&self) -> (&'static str, Option<&Arc<FileId>>) {
        match self {
            Self::Hint(_) => ("arrow_schema", None),
            Self::Layout(_) => ("schema", None),
            Self::Narrowed(..) => ("narrowed_schema", None),
            Self::Index(file) => ("footer_index", Some(file)),
            Self::ChunkBytes(file) => ("footer_bytes", Some(file)),
            Self::Columns(file, _) => ("columns", Some(file)),
            Self::Pages(file, ..) => ("page_index", Some(file)),
            Self::Opener(file, ..) => ("opener_metadata", Some(file)),
            Self::Reader(file, ..) => ("reader_metadata", Some(file)),
            Self::Decoded(file, kind, _) => (kind, Some(file)),
        }
    }

    fn heap_size(&self) -> usize {
        let own = match self {
            Self::Hint(bytes) => bytes.len(),
            Self::Layout(key) => key.heap_size(),
            Self::Narrowed(_, leaves) | Self::Pages(.., leaves) => size_of_val(leaves.as_ref()),
            Self::Opener(.., uses) => size_of_val(uses.as_ref()),
            Self::Decoded(.., variant) => variant.len(),
            _ => 0,
        };
        own + self.describe().1.map_or(0, |file| file.memory_size())
    }
}

/// A value that knows the bytes that it holds and does not share with other entries.
pub(crate) trait Weighed: Any + Send + Sync {
    fn weight(&self) -> usize;
}

/// A value, and the bytes that it holds.
impl<T: Any + Send + Sync> Weighed for (Arc<T>, usize) {
    fn weight(&self) -> usize {
        self.1
    }
}

#[derive(Clone)]
struct Entry {
    value: Arc<dyn Any + Send + Sync>,
    bytes: usize,
}

#[derive(Clone)]
struct Accounting;

impl Weighter<Key, Entry> for Accounting {
    fn weight(&self, _: &Key, entry: &Entry) -> u64 {
        entry.bytes as u64
    }
}

impl Lifecycle<Key, Entry> for Accounting {
    /// Evicted entries, which are freed once the cache's lock is released.
    type RequestState = Vec<(Key, Entry)>;

    /// Evicting a schema that other entries hold would free nothing and hide its bytes.
    fn is_pinned(&self, key: &Key, entry: &Entry) -> bool {
        matches!(key, Key::Layout(_) | Key::Narrowed(..)) && Arc::strong_count(&entry.value) > 1
    }

    fn on_evict(&self, evicted: &mut Self::RequestState, key: Key, entry: Entry) {
        evicted.push((key, entry));
    }
}

/// One entry of a [`FooterCache`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheEntry {
    /// What the entry holds, such as `schema` or `columns`.
    pub kind: &'static str,
    /// The store of the file that it describes. Schemas belong to no one file.
    pub store: Option<String>,
    /// The path of that file in its store.
    pub path: Option<String>,
    /// The bytes that it counts against the budget.
    pub bytes: usize,
}

impl CacheEntry {
    fn new(kind: &'static str, file: Option<&Arc<FileId>>, bytes: usize) -> Self {
        let store = file.map(|file| file.store().to_owned());
        Self { kind, store, path: file.map(|file| file.meta().location.to_string()), bytes }
    }
}

/// Parquet metadata for any number of stores and sessions, within one byte budget.
///
/// Entries are keyed by store, path and file version, so a replaced file is never served from
/// an old entry. One large scan does not flush entries that are in regular use.
///
/// Sessions that share it also share its data cache, whose own budget is `fastscan.data_cache_size`.
pub struct FooterCache {
    entries: Cache<Key, Entry, Accounting, RandomState, Accounting>,
    budget: Budget,
    hits: AtomicU64,
    misses: AtomicU64,
    /// Held by each caller that may be waiting for another's load.
    waiters: Arc<()>,
    pub(crate) data: Arc<DataCache>,
    /// The URLs at which sessions have found the stores that they read.
    urls: Mutex<HashSet<ObjectStoreUrl>>,
}

impl Default for FooterCache {
    fn default() -> Self {
        Self::new(FastscanOptions::default().footer_cache_size)
    }
}

impl fmt::Debug for FooterCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FooterCache({} of {} bytes)", self.bytes(), self.capacity())
    }
}

impl FooterCache {
    /// A cache that holds at most `capacity` bytes.
    pub fn new(capacity: usize) -> Self {
        // One shard: several would each refuse entries that fit the whole budget.
        let options = OptionsBuilder::new()
            .shards(1)
            .estimated_items_capacity(1 << 16)
            .weight_capacity(capacity as u64)
            .build();
        let hasher = RandomState::default();
        let entries = match options {
            Ok(options) => Cache::with_options(options, Accounting, hasher, Accounting),
            Err(_) => Cache::with(1, capacity as u64, Accounting, hasher, Accounting),
        };
        let budget = Budget::new(CacheKind::Footers, capacity);
        let (hits, misses) = (AtomicU64::new(0), AtomicU64::new(0));
        let data = Arc::new(DataCache::new(FastscanOptions::default().data_cache_size));
        Self {
            entries,
            budget,
            hits,
            misses,
            waiters: Arc::default(),
            data,
            urls: Mutex::default(),
        }
    }

    /// The budget, in bytes.
    pub fn capacity(&self) -> usize {
        self.entries.capacity() as usize
    }

    /// Changes the budget, evicting entries until they fit.
    pub fn set_capacity(&self, capacity: usize) {
        // Each round frees the entries that pinned the next layer of schemas.
        for _ in 0..3 {
            self.entries.set_capacity(capacity as u64);
        }
    }

    /// The bytes in use.
    pub fn bytes(&self) -> usize {
        self.entries.weight() as usize
    }

    /// How many lookups of file metadata were answered from memory.
    pub fn hits(&self) -> u64 {
        self.hits.load(Ordering::Relaxed)
    }

    /// How many lookups of file metadata had to load it.
    pub fn misses(&self) -> u64 {
        self.misses.load(Ordering::Relaxed)
    }

    /// The current entries, in no order.
    pub fn entries(&self) -> Vec<CacheEntry> {
        let describe = |(key, entry): (Key, Entry)| {
            let (kind, file) = key.describe();
            CacheEntry::new(kind, file, entry.bytes)
        };
        self.entries.iter().map(describe).collect()
    }

    /// What the data cache holds, with one entry for each file and kind.
    pub(crate) fn data_entries(&self) -> Vec<CacheEntry> {
        #[expect(clippy::mutable_key_type, reason = "an id's hash leaves out what can change")]
        let mut sizes = HashMap::<_, usize>::new();
        self.data
            .entries()
            .for_each(|(kind, file, bytes)| *sizes.entry((kind, file)).or_default() += bytes);
        sizes
            .into_iter()
            .map(|((kind, file), bytes)| CacheEntry::new(kind, file.as_ref(), bytes))
            .collect()
    }

    /// Those of `entries` that belong to no file, or to a store that `session` has.
    pub(crate) fn visible_to(
        &self,
        session: &dyn Session,
        mut entries: Vec<CacheEntry>,
    ) -> Vec<CacheEntry> {
        let mut urls = self.urls.lock().clone();
        urls.insert(ObjectStoreUrl::local_filesystem());
        let stores = urls.iter().filter_map(|url| session.runtime_env().object_store(url).ok());
        let names: HashSet<_> =
            stores.map(|store| Arc::clone(FileStore::new(store).name())).collect();
        entries.retain(|entry| entry.store.as_deref().is_none_or(|store| names.contains(store)));
        entries
    }

    /// Drops every entry in memory, those of the data cache too.
    pub fn clear(&self) {
        self.entries.clear();
        self.data.clear();
    }

    /// Waits until all that was meant for `fastscan.data_cache_dir` is there. A process that ends
    /// without this may have to fetch its last few megabytes again.
    pub async fn flush(&self) {
        if let Some(disk) = self.data.disk() {
            disk.flush().await;
        }
    }

    /// Applies the sizes in `config` if they have changed, and no session has set them since.
    #[doc(hidden)]
    pub fn follow(&self, config: &datafusion::config::ConfigOptions) {
        if let Some(options) = config.extensions.get::<FastscanOptions>() {
            self.budget.follow(options, |bytes| self.set_capacity(bytes));
            self.data.follow(options);
        }
        // Schemas that an earlier query held may be free to go by now.
        if self.bytes() > self.capacity() {
            self.set_capacity(self.capacity());
        }
    }

    /// Shrinks to its share of the limit of `pool`.
    #[doc(hidden)]
    pub fn fit(&self, pool: &dyn MemoryPool) {
        self.budget.fit(pool, |bytes| self.set_capacity(bytes));
        self.data.fit(pool);
    }

    /// Follows the settings and the memory limit of `session`.
    #[doc(hidden)]
    pub fn follow_session(&self, session: &dyn Session) {
        self.follow(session.config_options());
        self.fit(session.runtime_env().memory_pool.as_ref());
    }

    /// Notes that a session reads the store that it has at `url`.
    #[doc(hidden)]
    pub fn note_url(&self, url: &ObjectStoreUrl) {
        self.urls.lock().insert(url.clone());
    }

    /// What `load` makes of a manifest or a like `file`, and so many bytes it holds. `variant` says
    /// all else that this depends on. Concurrent callers share one load.
    #[doc(hidden)]
    pub async fn decoded<T: Any + Send + Sync>(
        self: &Arc<Self>,
        file: Arc<FileId>,
        (kind, variant): (&'static str, String),
        load: impl Future<Output = Result<(T, usize)>> + Send + 'static,
    ) -> Result<Arc<T>> {
        let load = || async { load.await.map(|(value, bytes)| (Arc::new(value), bytes)) };
        let (entry, _) = self.get_or_load(Key::Decoded(file, kind, variant), load).await?;
        Ok(Arc::clone(&entry.0))
    }

    pub(crate) fn get<T: Weighed>(&self, key: &Key) -> Option<Arc<T>> {
        self.entries.get(key)?.value.downcast().ok()
    }

    pub(crate) fn insert<T: Weighed>(&self, key: Key, value: &Arc<T>) {
        let entry = Self::entry(&key, value);
        if entry.bytes <= self.capacity() {
            self.entries.insert(key, entry);
        }
    }

    /// The entry at `key`, built with `build` if need be. Concurrent callers wait for one build.
    pub(crate) fn get_or_build<T: Weighed, E>(
        &self,
        key: &Key,
        build: impl FnOnce() -> Result<T, E>,
    ) -> Result<Arc<T>, E> {
        let guard = match self.entries.get_value_or_guard(key, None) {
            quick_cache::sync::GuardResult::Value(entry) => match entry.value.downcast() {
                Ok(value) => return Ok(value),
                Err(_) => None,
            },
            quick_cache::sync::GuardResult::Guard(guard) => Some(guard),
            quick_cache::sync::GuardResult::Timeout => None,
        };
        let value = Arc::new(build()?);
        let entry = Self::entry(key, &value);
        if let Some(guard) = guard.filter(|_| entry.bytes <= self.capacity()) {
            // It fails only if the cache was cleared meanwhile.
            let _ = guard.insert(entry);
        }
        Ok(value)
    }

    /// The entry at `key`, and whether it was there. Concurrent misses run one `load`.
    pub(crate) async fn get_or_load<T: Weighed, F>(
        self: &Arc<Self>,
        key: Key,
        load: impl FnOnce() -> F,
    ) -> Result<(Arc<T>, bool)>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        if let Some(value) = self.get(&key) {
            self.hits.fetch_add(1, Ordering::Relaxed);
            return Ok((value, true));
        }
        let (cache, load) = (Arc::clone(self), load());
        let loaded = detached(async move {
            let waiter = Arc::clone(&cache.waiters);
            let found = cache.entries.get_value_or_guard_async(&key).await;
            drop(waiter);
            match found {
                Ok(entry) => {
                    cache.hits.fetch_add(1, Ordering::Relaxed);
                    let mismatch = |_| internal_datafusion_err!("wrong type of entry at {key:?}");
                    Ok((entry.value.downcast().map_err(mismatch)?, true))
                }
                Err(guard) => {
                    cache.misses.fetch_add(1, Ordering::Relaxed);
                    let value = Arc::new(load.await?);
                    let _ = guard.insert(Self::entry(&key, &value));
                    Ok((value, false))
                }
            }
        })
        .await;
        if Arc::strong_count(&self.waiters) > 1 {
            let_woken_tasks_run().await;
        }
        loaded
    }

    fn entry<T: Weighed>(key: &Key, value: &Arc<T>) -> Entry {
        let bytes = ENTRY_OVERHEAD + key.heap_size() + size_of::<T>() + value.weight();
        Entry { value: Arc::clone(value) as _, bytes }
    }
}
