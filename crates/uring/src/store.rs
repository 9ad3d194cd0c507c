//! The public store: reads go to the platform's reader, writes to `LocalFileSystem`.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, RenameOptions, Result,
};

use crate::backend::Backend;
use crate::counters::{Counters, IoCounters};
use crate::error::{Error, STORE_NAME};
use crate::options::{RingMode, UringOptions};
use crate::platform::Reader;

/// A faster [`LocalFileSystem`]. See the [crate documentation](crate).
///
/// Clones share the ring, the open files and the counters. Dropping the last clone, and the
/// last stream that came from one, stops the ring thread and closes every file.
#[derive(Clone)]
pub struct IoUringObjectStore {
    reader: Arc<Reader>,
    counters: Arc<Counters>,
}

/// Rides on a request, for an [`IoUringObjectStore`] to put itself in.
#[cfg(feature = "datafusion")]
#[derive(Clone, Default)]
pub(crate) struct Probe(pub(crate) Arc<std::sync::OnceLock<IoUringObjectStore>>);

impl IoUringObjectStore {
    /// A store rooted at `/`, with default options. It starts no thread until one is needed.
    pub fn new() -> Self {
        Self::from_reader(Arc::new(Reader::new(LocalFileSystem::new(), UringOptions::default())))
    }

    /// A store rooted at `prefix`, with default options.
    ///
    /// # Errors
    ///
    /// If `prefix` does not exist.
    pub fn new_with_prefix(prefix: impl AsRef<std::path::Path>) -> Result<Self> {
        let local = LocalFileSystem::new_with_prefix(prefix)?;
        Self::with_options(local, UringOptions::default())
    }

    /// A store that serves the same files as `local`, and writes through it.
    ///
    /// # Errors
    ///
    /// If an option is out of range, or the mode is [`RingMode::Required`] and the ring
    /// cannot be set up.
    pub fn with_options(local: LocalFileSystem, options: UringOptions) -> Result<Self> {
        options.validate()?;
        let strict = options.ring == RingMode::Required;
        let store = Self::from_reader(Arc::new(Reader::new(local, options)));
        if strict && let Backend::Fallback { reason } = store.backend() {
            return Err(Error::RingRequired { reason }.into());
        }
        Ok(store)
    }

    /// A store with counters of its own on a reader that may be shared.
    pub(crate) fn from_reader(reader: Arc<Reader>) -> Self {
        Self { reader, counters: Arc::default() }
    }

    /// The backend in use. This starts the ring if no read has yet.
    pub fn backend(&self) -> Backend {
        self.reader.backend()
    }

    /// The work done so far.
    pub fn counters(&self) -> IoCounters {
        self.counters.snapshot()
    }

    fn local(&self) -> &LocalFileSystem {
        self.reader.local()
    }
}

impl Default for IoUringObjectStore {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Display for IoUringObjectStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // `LocalFileSystem` shows its root URL nowhere else.
        let local = self.local().to_string();
        let root = local.trim_start_matches("LocalFileSystem");
        write!(f, "{STORE_NAME}{root}")
    }
}

impl fmt::Debug for IoUringObjectStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

// Every read checks that its open file is current, so the calls to `close` below are not
// for correctness. They let the file system free a deleted or replaced file's space.
#[async_trait]
#[deny(clippy::missing_trait_methods)]
impl ObjectStore for IoUringObjectStore {
    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        #[cfg(feature = "datafusion")]
        if let Some(Probe(answer)) = options.extensions.get() {
            answer.get_or_init(|| self.clone());
        }
        self.reader.get(location, options, &self.counters).await
    }

    async fn get_ranges(&self, location: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.reader.get_ranges(location, ranges, &self.counters).await
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.reader.list(prefix, None)
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.reader.list(prefix, Some(offset))
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.reader.list_with_delimiter(prefix).await
    }

    async fn put_opts(
        &self,
        location: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        self.reader.close(location);
        self.local().put_opts(location, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.reader.close(location);
        self.local().put_multipart_opts(location, options).await
    }

    fn delete_stream(
        &self,
        locations: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let reader = Arc::clone(&self.reader);
        let locations = locations.inspect_ok(move |location| reader.close(location));
        self.local().delete_stream(locations.boxed())
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.reader.close(to);
        self.local().copy_opts(from, to, options).await
    }

    async fn rename_opts(&self, from: &Path, to: &Path, options: RenameOptions) -> Result<()> {
        self.reader.close(from);
        self.reader.close(to);
        self.local().rename_opts(from, to, options).await
    }
}
