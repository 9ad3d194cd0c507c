//! Which version of which file: the key of everything that is cached.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use foldhash::quality::RandomState;
use object_store::ObjectMeta;
use object_store::path::Path;

/// File times come from a clock that may tick as slowly as this.
const CLOCK_TICK: Duration = Duration::from_millis(11);

pub(crate) static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);

/// What `stat` says about a local file. Its change time moves on any write, and unlike the
/// modification time it cannot be set back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct LocalVersion {
    device: u64,
    inode: u64,
    size: u64,
    modified: SystemTime,
    changed: (i64, i64),
    /// A hash of its mode, owner and number of links, whose changes also move the change time.
    attributes: u64,
}

impl LocalVersion {
    /// The version that `metadata` describes.
    pub fn of(metadata: &std::fs::Metadata) -> Self {
        #[cfg(unix)]
        let (device, inode, changed, attributes) = {
            use std::os::unix::fs::MetadataExt;
            let attributes = [
                metadata.nlink(),
                metadata.mode().into(),
                metadata.uid().into(),
                metadata.gid().into(),
            ];
            let attributes = attributes.iter().fold(0u64, |hash, part| hash.rotate_left(16) ^ part);
            (metadata.dev(), metadata.ino(), (metadata.ctime(), metadata.ctime_nsec()), attributes)
        };
        #[cfg(not(unix))]
        let (device, inode, changed, attributes) = (0, 0, (0, 0), 0);
        let modified = metadata.modified().unwrap_or(UNIX_EPOCH);
        Self { device, inode, size: metadata.len(), modified, changed, attributes }
    }

    pub(crate) fn attributes(&self) -> u64 {
        self.attributes
    }

    /// Whether the two could be one file before and after a `chmod` or a new hard link.
    pub(crate) fn differs_only_in_status(&self, other: &Self) -> bool {
        *self == Self { changed: self.changed, attributes: self.attributes, ..*other }
    }

    pub(crate) fn change_time_in_nanoseconds(&self) -> i64 {
        self.changed.0.wrapping_mul(1_000_000_000).wrapping_add(self.changed.1)
    }

    /// The file's size.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The file's inode number.
    pub fn inode(&self) -> u64 {
        self.inode
    }

    /// The file's change time, in seconds and nanoseconds.
    pub fn changed(&self) -> (i64, i64) {
        self.changed
    }

    /// How long to wait before reading, so that any later write gets another change time.
    pub fn settling_time(&self, now: SystemTime) -> Option<Duration> {
        let changed =
            Duration::new(self.changed.0.try_into().ok()?, self.changed.1.try_into().ok()?);
        CLOCK_TICK.checked_sub(now.duration_since(UNIX_EPOCH).ok()?.checked_sub(changed)?)
    }
}

/// The length of a footer and its CRC-32. It is never zero.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct FooterChecksum(u64);

impl FooterChecksum {
    pub fn of(footer: &[u8]) -> Self {
        Self((footer.len() as u64) << 32 | u64::from(crc32fast::hash(footer)))
    }

    pub fn footer_length(self) -> u64 {
        self.0 >> 32
    }
}

/// One version of one file in one store. Scans carry it as a `PartitionedFile` extension.
#[derive(Debug)]
pub struct FileId {
    store: Arc<str>,
    meta: ObjectMeta,
    local: Option<LocalVersion>,
    /// Whether its table has promised that it is never rewritten.
    is_immutable: bool,
    hash: u64,
    outdated: AtomicBool,
    /// Zero while unknown.
    tail_size: AtomicU32,
    /// Zero until the footer of a local file has been opened.
    footer_checksum: AtomicU64,
    /// A later change time at which the file was found to hold the same bytes.
    pub(crate) unchanged_at: AtomicI64,
}

impl FileId {
    pub(crate) fn remote(store: Arc<str>, meta: ObjectMeta) -> Arc<Self> {
        Arc::new(Self::new(store, meta, None))
    }

    pub(crate) fn immutable(store: Arc<str>, meta: ObjectMeta) -> Arc<Self> {
        Arc::new(Self { is_immutable: true, ..Self::new(store, meta, None) })
    }

    pub(crate) fn local(store: Arc<str>, location: Path, version: LocalVersion) -> Arc<Self> {
        let (last_modified, size) = (version.modified.into(), version.size);
        let meta = ObjectMeta { location, last_modified, size, e_tag: None, version: None };
        Arc::new(Self::new(store, meta, Some(version)))
    }

    fn new(store: Arc<str>, meta: ObjectMeta, local: Option<LocalVersion>) -> Self {
        let hash = HASHER.hash_one((&meta.location, meta.last_modified, &meta.e_tag, local));
        let (outdated, tail_size, footer_checksum, unchanged_at) = Default::default();
        let is_immutable = false;
        Self {
            store,
            meta,
            local,
            is_immutable,
            hash,
            outdated,
            tail_size,
            footer_checksum,
            unchanged_at,
        }
    }

    /// Whether other bytes at its path would have another id. A weak ETag does not promise that.
    pub(crate) fn is_certain(&self) -> bool {
        let has_strong_tag = self.meta.e_tag.as_ref().is_some_and(|tag| !tag.starts_with("W/"));
        self.local.is_some() || self.is_immutable || has_strong_tag || self.meta.version.is_some()
    }

    /// The file as its store lists it.
    pub fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    /// The file's version, if it is local.
    pub fn local_version(&self) -> Option<&LocalVersion> {
        self.local.as_ref()
    }

    /// Whether a read has found that the file was replaced or deleted.
    pub fn is_outdated(&self) -> bool {
        self.outdated.load(Ordering::Relaxed)
    }

    pub(crate) fn mark_outdated(&self) {
        self.outdated.store(true, Ordering::Relaxed);
    }

    /// How many bytes from the file's end hold its footer, if that is known.
    pub fn tail_size(&self) -> Option<u32> {
        Some(self.tail_size.load(Ordering::Relaxed)).filter(|bytes| *bytes > 0)
    }

    /// Lets the footer be read with one request. A wrong size only costs a second one.
    pub fn set_tail_size(&self, bytes: u32) {
        self.tail_size.store(bytes, Ordering::Relaxed);
    }

    pub(crate) fn footer_checksum(&self) -> Option<FooterChecksum> {
        let checksum = self.footer_checksum.load(Ordering::Relaxed);
        (checksum != 0).then_some(FooterChecksum(checksum))
    }

    pub(crate) fn set_footer_checksum(&self, checksum: FooterChecksum) {
        self.footer_checksum.store(checksum.0, Ordering::Relaxed);
    }

    pub(crate) fn store(&self) -> &str {
        &self.store
    }

    /// The bytes that this value holds.
    pub fn memory_size(&self) -> usize {
        let tags = self.meta.e_tag.iter().chain(&self.meta.version).map(String::len);
        size_of::<Self>() + self.meta.location.as_ref().len() + tags.sum::<usize>()
    }
}

impl PartialEq for FileId {
    fn eq(&self, other: &Self) -> bool {
        self.local == other.local && self.meta == other.meta && self.store == other.store
    }
}

impl Eq for FileId {}

impl Hash for FileId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}
