//! The data cache's folder, which foyer manages.
//!
//! Each entry has a checksum and its whole key. Whatever goes wrong here is a miss, and after an
//! error the folder is left alone. One process at a time uses a folder: others do without it.

use std::error::Error;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use datafusion_fastscan_common::FastscanOptions;
use datafusion_fastscan_common::budget::CacheReport;
use foyer::{
    BlockEngineConfig, DeviceBuilder, FsDeviceBuilder, HybridCache, HybridCachePolicy, RecoverMode,
    Spawner,
};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

/// Space is reclaimed a file at a time, no entry can be larger than one, and all of them are open.
/// foyer's device for a single file is no choice, since it prints to standard output.
const MIN_FILE_SIZE: usize = 4 << 20;
const MIN_FILES: usize = 8;
const MAX_FILES: usize = 64;
/// foyer drops what does not fit its buffer, so writers wait once this much is on its way.
const MAX_UNWRITTEN: usize = 4 << 20;
const BUFFER: usize = 16 << 20;
/// A disk that takes longer than this for one step is given up on.
const PATIENCE: Duration = Duration::from_secs(10);

type Failure = Box<dyn Error + Send + Sync>;

pub(crate) struct Disk {
    folder: PathBuf,
    capacity: usize,
    opened: OnceCell<Option<Opened>>,
    has_failed: AtomicBool,
    unwritten: tokio::sync::Mutex<usize>,
    hits: AtomicU64,
    misses: AtomicU64,
}

struct Opened {
    cache: HybridCache<String, Bytes>,
    /// Its own runtime, since it may outlive that of any one query.
    spawner: Spawner,
    _lock: File,
}

/// The folder of a data cache, which follows the latest `SET` among the sessions that share it.
#[derive(Default)]
pub(crate) struct Folder {
    order: u64,
    pub disk: Option<Arc<Disk>>,
}

impl Folder {
    pub fn follow(&mut self, options: &FastscanOptions) {
        let (order, size) = (options.data_cache_dir_order(), options.data_cache_dir_size);
        match &options.data_cache_dir {
            _ if order < self.order => {}
            // A session that never had a folder does not take it from the others.
            None if order == 0 => {}
            Some(folder)
                if order == self.order && self.disk.as_ref().is_some_and(|it| it.is_in(folder)) => {
            }
            folder => {
                self.order = order;
                self.disk.take_if(|it| (Some(&it.folder), it.capacity) != (folder.as_ref(), size));
                self.disk = folder.as_ref().map(|folder| Disk::in_folder(folder, size));
            }
        }
    }
}

impl Disk {
    /// The cache in `folder`, which all sessions of this process share. It is opened on first use.
    fn in_folder(folder: &Path, capacity: usize) -> Arc<Self> {
        static OPEN: Mutex<Vec<Weak<Disk>>> = Mutex::new(Vec::new());
        let mut open = OPEN.lock();
        open.retain(|disk| disk.strong_count() > 0);
        open.iter().filter_map(Weak::upgrade).find(|disk| disk.is_in(folder)).unwrap_or_else(|| {
            let (opened, has_failed, unwritten, hits, misses) = Default::default();
            let disk = Arc::new(Self {
                folder: folder.to_owned(),
                capacity,
                opened,
                has_failed,
                unwritten,
                hits,
                misses,
            });
            open.push(Arc::downgrade(&disk));
            disk
        })
    }

    fn is_in(&self, folder: &Path) -> bool {
        self.folder == folder
    }

    pub fn report(&self) -> CacheReport {
        let [hits, misses] = [&self.hits, &self.misses].map(|count| count.load(Ordering::Relaxed));
        CacheReport { name: "disk", bytes: None, capacity: self.capacity, hits, misses }
    }

    pub async fn get(&self, name: String) -> Option<Bytes> {
        // A damaged entry is an error of its own, which says nothing about the others.
        let found = self
            .run(|cache| async move { Ok(cache.get(&name).await.ok().flatten()) })
            .await
            .flatten();
        (if found.is_some() { &self.hits } else { &self.misses }).fetch_add(1, Ordering::Relaxed);
        Some(found?.value().clone())
    }

    pub async fn put(&self, name: String, bytes: Bytes) {
        let Some(opened) = self.opened().await else { return };
        let mut unwritten = self.unwritten.lock().await;
        // foyer pads each entry to a page.
        *unwritten += bytes.len() + (4 << 10);
        opened.cache.insert(name, bytes);
        if *unwritten > MAX_UNWRITTEN {
            self.flush().await;
            *unwritten = 0;
        }
    }

    /// Waits until what was put is in the file.
    pub async fn flush(&self) {
        if self.opened.initialized() {
            self.run(|cache| async move {
                cache.storage().wait().await;
                Ok(())
            })
            .await;
        }
    }

    pub async fn clear(&self) {
        self.run(|cache| async move { Ok(cache.clear().await?) }).await;
    }

    async fn run<T: Send + 'static, F>(
        &self,
        step: impl FnOnce(HybridCache<String, Bytes>) -> F,
    ) -> Option<T>
    where
        F: Future<Output = Result<T, Failure>> + Send + 'static,
    {
        let opened = self.opened().await?;
        patiently(&opened.spawner, step(opened.cache.clone()))
            .await
            .map_err(|cause| self.give_up(&cause))
            .ok()
    }

    async fn opened(&self) -> Option<&Opened> {
        if self.has_failed.load(Ordering::Relaxed) {
            return None;
        }
        self.opened
            .get_or_init(async || self.open().await.map_err(|cause| self.give_up(&cause)).ok())
            .await
            .as_ref()
    }

    async fn open(&self) -> Result<Opened, Failure> {
        if self.capacity < MIN_FILES * MIN_FILE_SIZE {
            return Err(format!(
                "fastscan.data_cache_dir_size is below {}M",
                (MIN_FILES * MIN_FILE_SIZE) >> 20
            )
            .into());
        }
        fs::create_dir_all(&self.folder)?;
        let lock =
            File::options().create(true).append(true).open(self.folder.join("blocks.lock"))?;
        lock.try_lock().map_err(|cause| format!("another process may be using it: {cause}"))?;
        let (path, size) = (self.folder.join("blocks.fastscan"), self.capacity.to_string());
        // Files of another size can be neither read nor counted.
        if path.exists() && fs::read_to_string(path.join("size")).ok().as_ref() != Some(&size) {
            fs::remove_dir_all(&path)?;
        }
        let mut private = fs::DirBuilder::new();
        // It holds the data of buckets that other users of this machine may have no keys for.
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut private, 0o700);
        private.recursive(true).create(&path)?;
        fs::write(path.join("size"), size)?;

        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("fastscan-disk")
            .enable_time()
            .build()?;
        let (spawner, capacity) = (Spawner::from(runtime), self.capacity);
        let own = spawner.clone();
        let build = async move {
            let device = FsDeviceBuilder::new(path).with_capacity(capacity).build()?;
            let file_size = (capacity / MAX_FILES).next_multiple_of(MIN_FILE_SIZE);
            let engine = BlockEngineConfig::new(device)
                .with_block_size(file_size)
                .with_buffer_pool_size(BUFFER);
            // The blocks in memory are the data cache's own, so foyer keeps next to none.
            let memory = HybridCache::builder()
                .with_policy(HybridCachePolicy::WriteOnInsertion)
                .memory(1)
                .with_shards(1);
            let storage =
                memory.storage().with_engine_config(engine).with_recover_mode(RecoverMode::Quiet);
            Ok(storage.with_spawner(own).build().await?)
        };
        Ok(Opened { cache: patiently(&spawner, build).await?, spawner, _lock: lock })
    }

    fn give_up(&self, cause: &Failure) {
        if !self.has_failed.swap(true, Ordering::Relaxed) {
            log::warn!("Remote data is not cached in {}: {cause}", self.folder.display());
        }
    }
}

async fn patiently<T: Send + 'static>(
    spawner: &Spawner,
    step: impl Future<Output = Result<T, Failure>> + Send + 'static,
) -> Result<T, Failure> {
    spawner.spawn(async move { tokio::time::timeout(PATIENCE, step).await }).await??
}
