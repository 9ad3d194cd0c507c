//! Reads that return bytes of one version of a file, or fail.

mod requests;

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::SystemTime;

use bytes::Bytes;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::parquet::errors::ParquetError;
use datafusion_fastscan_common::adapter::UnreadableColumn;
use datafusion_fastscan_common::tasks::Allowance;
use datafusion_fastscan_common::upstream::debug_text::{local_store_root, store_endpoint};
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;

use self::requests::Requests;
use crate::error::FileChanged;
use crate::identity::{FileId, FooterChecksum, LocalVersion};

/// A footer's length, then `PAR1`.
pub(crate) const TRAILER: u64 = 8;

/// The first guess at a footer's size. Locally a second read costs less than a large one.
const LOCAL_TAIL: u64 = 16 << 10;
const REMOTE_TAIL: u64 = 512 << 10;

/// An object store, and how to tell whether its files have changed.
#[derive(Debug)]
pub struct FileStore {
    store: Arc<dyn ObjectStore>,
    name: Arc<str>,
    lasting_name: OnceLock<String>,
    local_root: Option<PathBuf>,
    /// How many bytes from a file's end are likely to hold its footer.
    tail_guess: AtomicU64,
}

impl FileStore {
    /// Local stores share cache entries. Any other shares them only with itself, since two
    /// stores that print alike may hold different files.
    pub fn new(store: Arc<dyn ObjectStore>) -> Arc<Self> {
        let local_root = local_root(&store);
        let name = match &local_root {
            Some(root) => format!("file://{}", root.display()),
            None => format!("{store} #{}", instance_number(&store)),
        };
        let tail_guess =
            AtomicU64::new(if local_root.is_some() { LOCAL_TAIL } else { REMOTE_TAIL });
        Arc::new(Self {
            store,
            name: name.into(),
            lasting_name: OnceLock::new(),
            local_root,
            tail_guess,
        })
    }

    /// The store itself.
    pub fn inner(&self) -> &Arc<dyn ObjectStore> {
        &self.store
    }

    /// The store's name in cache keys.
    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    /// Its name in the cache's folder, which means the same in every process.
    pub(crate) fn lasting_name(&self) -> &str {
        let endpoint = || store_endpoint(&self.store).unwrap_or_default();
        self.lasting_name.get_or_init(|| format!("{} {}", self.store, endpoint()))
    }

    /// Whether the files are local, so that a request is cheap.
    pub fn is_local(&self) -> bool {
        self.local_root.is_some()
    }

    /// Where `location` is on the local file system, if the store is local.
    pub fn local_path(&self, location: &Path) -> Option<PathBuf> {
        Some(self.local_root.as_ref()?.join(location.as_ref()))
    }

    /// Where a local `location` leads once its links are followed, if that is in this store.
    pub(crate) fn without_links(&self, location: &Path) -> Option<Path> {
        let real = self.local_path(location)?.canonicalize().ok()?;
        Path::parse(real.strip_prefix(self.local_root.as_ref()?).ok()?.to_str()?).ok()
    }

    /// The id of a local file that has just been listed.
    pub fn local_id(&self, location: Path, version: LocalVersion) -> Arc<FileId> {
        FileId::local(Arc::clone(&self.name), location, version)
    }

    /// The id of a file that never changes.
    pub fn immutable_id(&self, meta: ObjectMeta) -> Arc<FileId> {
        FileId::immutable(Arc::clone(&self.name), meta)
    }

    /// The id of a file that has just been listed.
    pub fn listed_id(&self, meta: ObjectMeta) -> Arc<FileId> {
        FileId::remote(Arc::clone(&self.name), meta)
    }

    /// The id of the file that is at `location` now.
    pub async fn current_id(&self, location: &Path) -> Result<Arc<FileId>> {
        let Some(path) = self.local_path(location) else {
            return Ok(self.listed_id(self.store.head(location).await?));
        };
        let version = match std::fs::metadata(&path) {
            Ok(metadata) => LocalVersion::of(&metadata),
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => {
                let path = path.display().to_string();
                return Err(object_store::Error::NotFound { path, source: cause.into() }.into());
            }
            Err(cause) => return Err(self.error(location, format_args!("cannot be read: {cause}"))),
        };
        if let Some(pause) = version.settling_time(SystemTime::now()) {
            datafusion_fastscan_common::tasks::blocking(move || std::thread::sleep(pause)).await?;
        }
        Ok(self.local_id(location.clone(), version))
    }

    /// The id of a file that someone else listed, perhaps long ago or without its version.
    pub async fn identify(&self, meta: &ObjectMeta) -> Result<Arc<FileId>> {
        match !self.is_local() && (meta.e_tag.is_some() || meta.version.is_some()) {
            true => Ok(self.listed_id(meta.clone())),
            false => self.current_id(&meta.location).await,
        }
    }

    /// The id of the file that a scan was planned for.
    pub async fn identify_planned(&self, file: &PartitionedFile) -> Result<Arc<FileId>> {
        if let Some(id) = file.extensions.get_arc::<FileId>() {
            return Ok(id);
        }
        let id = self.identify(&file.object_meta).await?;
        match id.meta().size == file.object_meta.size {
            true => Ok(id),
            false => Err(self.changed(&id)),
        }
    }

    /// Reads `ranges` from exactly the version `id`.
    pub async fn read(&self, id: &FileId, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let location = &id.meta().location;
        if let Some(range) = ranges.iter().find(|r| r.start > r.end || r.end > id.meta().size) {
            let cause = format_args!("is corrupt: it refers to bytes {range:?}, which it lacks");
            return Err(self.error(location, cause));
        }
        // Stores refuse empty ranges, which the chunks of an empty row group have.
        if ranges.iter().any(Range::is_empty) {
            let filled: Vec<_> = ranges.iter().filter(|range| !range.is_empty()).cloned().collect();
            let mut parts = Box::pin(self.read(id, &filled)).await?.into_iter();
            let part = |range: &Range<u64>| if range.is_empty() { None } else { parts.next() };
            return Ok(ranges.iter().map(part).map(Option::unwrap_or_default).collect());
        }
        let read = match self.local_path(location) {
            _ if ranges.is_empty() => return Ok(Vec::new()),
            Some(path) => {
                let read = self.store.get_ranges(location, ranges).await;
                // Checked afterwards: a write at any time before this moves the change time.
                let current = std::fs::metadata(path).ok().map(|now| LocalVersion::of(&now));
                let unchanged = match (id.local_version(), current) {
                    (_, None) => false,
                    (None, Some(now)) => now.size() == id.meta().size,
                    (Some(planned), Some(now)) => {
                        *planned == now || self.only_status_changed(id, planned, &now).await
                    }
                };
                if !unchanged {
                    return Err(self.changed(id));
                }
                read
            }
            None => {
                let requests = Requests::covering(ranges);
                Allowance::spend(requests.size()).await;
                requests.fetch(ranges, |range| self.get_unchanged(id.meta(), range)).await
            }
        };
        match read {
            Ok(parts)
                if parts
                    .iter()
                    .map(|p| p.len() as u64)
                    .eq(ranges.iter().map(|r| r.end - r.start)) =>
            {
                Ok(parts)
            }
            Ok(_) => Err(self.error(location, "cannot be read: the store returned too few bytes")),
            Err(
                object_store::Error::Precondition { .. } | object_store::Error::NotFound { .. },
            ) => Err(self.changed(id)),
            Err(cause) => {
                Err(DataFusionError::from(cause)
                    .context(format!("Reading {}", self.show(location))))
            }
        }
    }

    /// Whether the change time moved for a `chmod`, a hard link or the like. A rewrite that puts
    /// the size and modification time back looks the same, but gives the file another footer.
    async fn only_status_changed(
        &self,
        id: &FileId,
        planned: &LocalVersion,
        now: &LocalVersion,
    ) -> bool {
        if !planned.differs_only_in_status(now) {
            return false;
        }
        if id.unchanged_at.load(Ordering::Relaxed) == now.change_time_in_nanoseconds() {
            return true;
        }
        let is_unchanged = match id.footer_checksum() {
            Some(checksum) => {
                let end = id.meta().size - TRAILER;
                let footer =
                    self.store.get_range(&id.meta().location, end - checksum.footer_length()..end);
                footer.await.is_ok_and(|footer| FooterChecksum::of(&footer) == checksum)
            }
            None => planned.attributes() != now.attributes(),
        };
        if is_unchanged {
            id.unchanged_at.store(now.change_time_in_nanoseconds(), Ordering::Relaxed);
        }
        is_unchanged
    }

    async fn get_unchanged(
        &self,
        meta: &ObjectMeta,
        range: Range<u64>,
    ) -> object_store::Result<Bytes> {
        // Servers compare `If-Match` strongly, so a weak tag would never match.
        let if_match = meta.e_tag.clone().filter(|tag| !tag.starts_with("W/"));
        let expected = range.end - range.start;
        // Asking for a version by its ID needs a permission of its own, so the answer's is compared.
        let options = GetOptions { if_match, range: Some(range.into()), ..GetOptions::default() };
        let result = self.store.get_opts(&meta.location, options).await?;
        // Not every store honours the condition.
        let same_tag = match (&result.meta.e_tag, &meta.e_tag) {
            (Some(found), Some(planned)) => found.trim_matches('"') == planned.trim_matches('"'),
            _ => true,
        };
        let versions = result.meta.version.as_ref().zip(meta.version.as_ref());
        let same_version = versions.is_none_or(|(found, planned)| found == planned);
        if !same_tag || !same_version || result.meta.size != meta.size {
            let (path, source) = (meta.location.to_string(), "another version was returned".into());
            return Err(object_store::Error::Precondition { path, source });
        }
        let bytes = result.bytes().await?;
        if bytes.len() as u64 != expected {
            let source = format!("{} of {expected} bytes were returned", bytes.len()).into();
            return Err(object_store::Error::Generic { store: "fastscan", source });
        }
        Ok(bytes)
    }

    pub(crate) fn tail_guess(&self, id: &FileId) -> u64 {
        id.tail_size().map_or_else(|| self.tail_guess.load(Ordering::Relaxed), u64::from)
    }

    /// Learns from one file's footer, since a table's files have footers of about one size.
    pub(crate) fn learn_tail(&self, id: &FileId, bytes: u64) {
        id.set_tail_size(bytes.try_into().unwrap_or(0));
        let guess = bytes + bytes / 32 + 256;
        let old = self.tail_guess.load(Ordering::Relaxed);
        // Remotely a miss costs a request, so the guess shrinks only slowly.
        let floor = if self.is_local() { old / 2 } else { old - old / 8 };
        self.tail_guess.store(guess.max(floor), Ordering::Relaxed);
    }

    /// An error that names the file. `cause` continues the sentence.
    pub fn error(&self, location: &Path, cause: impl fmt::Display) -> DataFusionError {
        exec_datafusion_err!("Parquet file {} {cause}", self.show(location))
    }

    /// `error`, which arose while reading the file at `location`, with the file's name in it. It
    /// keeps its variant and the start of its message, which callers may match on.
    pub fn name_file_in(&self, location: &Path, error: DataFusionError) -> DataFusionError {
        let file = self.show(location);
        let named = |message| format!("{message} (reading {file})");
        if let Some(cause) = UnreadableColumn::behind(&error) {
            return self.error(location, cause);
        }
        match error {
            error if error.to_string().contains(&file) => error,
            DataFusionError::Execution(message) => DataFusionError::Execution(named(message)),
            DataFusionError::Plan(message) => DataFusionError::Plan(named(message)),
            DataFusionError::ParquetError(cause) => match *cause {
                ParquetError::General(message) => ParquetError::General(named(message)).into(),
                other => DataFusionError::from(other).context(format!("Reading {file}")),
            },
            other => other.context(format!("Reading {file}")),
        }
    }

    /// The file's path as its user knows it.
    pub fn show(&self, location: &Path) -> String {
        match self.local_path(location) {
            Some(path) => path.display().to_string(),
            None => format!("{location} in {}", self.store),
        }
    }

    pub(crate) fn changed(&self, id: &FileId) -> DataFusionError {
        id.mark_outdated();
        FileChanged::error(self.show(&id.meta().location))
    }
}

/// A number that no other store in this process has had.
fn instance_number(store: &Arc<dyn ObjectStore>) -> u64 {
    type Known = Vec<(Weak<dyn ObjectStore>, u64)>;
    static STORES: Mutex<(Known, u64)> = Mutex::new((Vec::new(), 0));
    let (known, last) = &mut *STORES.lock();
    known.retain(|(known, _)| known.strong_count() > 0);
    let store = Arc::downgrade(store);
    if let Some((_, number)) = known.iter().find(|(known, _)| known.ptr_eq(&store)) {
        return *number;
    }
    *last += 1;
    known.push((store, *last));
    *last
}

fn local_root(store: &Arc<dyn ObjectStore>) -> Option<PathBuf> {
    let root = Path::from_url_path(local_store_root(store)?).ok()?;
    cfg!(unix).then(|| PathBuf::from(format!("/{root}")))
}
