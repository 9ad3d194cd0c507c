//! The Linux reader: answers each kind of call from the modules below.

mod blocking;
mod chunks;
mod extent;
mod fetch;
mod file;
mod inline;
mod kept;
mod list;
mod metadata;
mod mounts;
mod opener;
mod paths;
mod plan;
mod ring;

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, future};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    Attributes, GetOptions, GetResult, GetResultPayload, ListResult, ObjectMeta, ObjectStore,
    Result,
};

use self::fetch::Sources;
use self::opener::{Opener, Pipes};
use self::paths::Paths;
use self::plan::Plan;
use crate::backend::Backend;
use crate::counters::Counters;
use crate::error::Error;
use crate::options::UringOptions;

pub(crate) struct Reader {
    paths: Paths,
    opener: Arc<Opener>,
    sources: Arc<Sources>,
    file_payloads: bool,
}

impl Reader {
    pub(crate) fn new(local: LocalFileSystem, options: UringOptions) -> Self {
        Self {
            paths: Paths::new(local),
            opener: Arc::new(Opener::new(&options)),
            sources: Arc::new(Sources::new(&options)),
            file_payloads: options.file_payloads,
        }
    }

    pub(crate) fn local(&self) -> &LocalFileSystem {
        self.paths.local()
    }

    pub(crate) fn backend(&self) -> Backend {
        match self.sources.ring.get() {
            Ok(_) => Backend::IoUring,
            Err(reason) => Backend::Fallback { reason: reason.into() },
        }
    }

    /// Closes `location` if it is being kept open.
    pub(crate) fn close(&self, location: &Path) {
        self.opener.close(location);
    }

    pub(crate) async fn get(
        &self,
        location: &Path,
        options: GetOptions,
        counters: &Arc<Counters>,
    ) -> Result<GetResult> {
        let whole = options.range.is_none() && !options.head;
        let file = if whole && self.file_payloads {
            None
        } else {
            let pipes = if whole { Pipes::Await } else { Pipes::Skip };
            let opening = self.opener.open(&self.paths, location, pipes, counters);
            opening.await?
        };
        let Some(file) = file else {
            counters.fallbacks.add(usize::from(!options.head));
            return self.local().get_opts(location, options).await;
        };
        if file.metadata().is_dir() {
            return Err(Error::Open {
                path: file.path().into(),
                source: io::Error::new(io::ErrorKind::NotFound, "it is a directory"),
            }
            .into());
        }

        let meta = metadata::object_meta(location.clone(), file.metadata());
        options.check_preconditions(&meta)?;
        let range = match &options.range {
            None => 0..meta.size,
            Some(range) => range.as_range(meta.size).map_err(|source| Error::InvalidRange {
                path: file.path().into(),
                source: source.into(),
            })?,
        };
        let payload = if file.metadata().is_file() {
            GetResultPayload::Stream(chunks::stream(&self.sources, file, range.clone(), counters))
        } else {
            // A pipe or a device has no size to stream up to.
            let duplicate = file.duplicate().map_err(|error| file.read_error(error))?;
            GetResultPayload::File(duplicate, file.path().into())
        };
        Ok(GetResult { payload, meta, range, attributes: Attributes::default() })
    }

    pub(crate) async fn get_ranges(
        &self,
        location: &Path,
        ranges: &[Range<u64>],
        counters: &Arc<Counters>,
    ) -> Result<Vec<Bytes>> {
        let opening = self.opener.open(&self.paths, location, Pipes::Skip, counters);
        match opening.await? {
            Some(file) if file.metadata().is_file() => {
                self.sources.read(&file, ranges, counters).await
            }
            Some(_) => {
                counters.fallbacks.add(1);
                self.local().get_ranges(location, ranges).await
            }
            None => {
                // Short of descriptors. One job that opens, reads and closes needs no more
                // of them than the pool has threads.
                counters.fallbacks.add(1);
                counters.files_opened.add(1);
                let (opener, ranges) = (Arc::clone(&self.opener), ranges.to_vec());
                let path = self.paths.file(location)?;
                blocking::run(move || {
                    let file = opener.open_briefly(path)?;
                    let (plan, extents) = Plan::new(&file, &ranges)?;
                    Ok(plan.cut(blocking::fill(&file, extents)?))
                })
                .await
            }
        }
    }

    pub(crate) fn list(
        &self,
        prefix: Option<&Path>,
        offset: Option<&Path>,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        let prefix = prefix.cloned().unwrap_or_default();
        match self.paths.directory(&prefix) {
            Ok(directory) => list::recursive(directory, prefix, offset.cloned()),
            Err(error) => stream::once(future::err(error)).boxed(),
        }
    }

    pub(crate) async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let prefix = prefix.cloned().unwrap_or_default();
        let directory = self.paths.directory(&prefix)?;
        list::one_level(directory, prefix).await
    }
}
