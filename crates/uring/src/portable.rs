//! The reader for systems other than Linux: `LocalFileSystem` does everything.

use std::ops::Range;
use std::sync::Once;

use bytes::Bytes;
use futures::stream::BoxStream;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{GetOptions, GetResult, ListResult, ObjectMeta, ObjectStore, Result};

use crate::backend::Backend;
use crate::counters::Counters;
use crate::options::{RingMode, UringOptions};

const REASON: &str = "io_uring exists only on Linux";

pub(crate) struct Reader {
    local: LocalFileSystem,
}

impl Reader {
    pub(crate) fn new(local: LocalFileSystem, options: UringOptions) -> Self {
        static LOGGED: Once = Once::new();
        if options.ring == RingMode::Auto {
            LOGGED.call_once(|| log::info!("{REASON}; reading through LocalFileSystem"));
        }
        Self { local }
    }

    pub(crate) fn local(&self) -> &LocalFileSystem {
        &self.local
    }

    pub(crate) fn backend(&self) -> Backend {
        Backend::Fallback { reason: REASON.into() }
    }

    pub(crate) fn close(&self, _location: &Path) {}

    pub(crate) async fn get(
        &self,
        location: &Path,
        options: GetOptions,
        counters: &Counters,
    ) -> Result<GetResult> {
        counters.fallbacks.add(usize::from(!options.head));
        self.local.get_opts(location, options).await
    }

    pub(crate) async fn get_ranges(
        &self,
        location: &Path,
        ranges: &[Range<u64>],
        counters: &Counters,
    ) -> Result<Vec<Bytes>> {
        counters.fallbacks.add(1);
        self.local.get_ranges(location, ranges).await
    }

    pub(crate) fn list(
        &self,
        prefix: Option<&Path>,
        offset: Option<&Path>,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        match offset {
            Some(offset) => self.local.list_with_offset(prefix, offset),
            None => self.local.list(prefix),
        }
    }

    pub(crate) async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.local.list_with_delimiter(prefix).await
    }
}
