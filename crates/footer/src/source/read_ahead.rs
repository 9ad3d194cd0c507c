//! Gives the next files of a remote scan a head start, so that their requests overlap.
//!
//! DataFusion opens one file at a time in each partition, and waits a round trip for each. Here
//! the files that it will ask for next are read in the background, up to their first batch.
//! It still asks for every file, so a head start that is dropped loses no rows.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::physical_plan::metrics::Count;
use datafusion_datasource::morsel::{MorselPlanner, Morselizer};
use datafusion_fastscan_common::morsel::{Batches, after, open, streaming};
use datafusion_fastscan_common::tasks::{Allowance, join_error};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::identity::FileId;

/// The most files that are read ahead for each partition.
const FILES_AHEAD: usize = 8;
/// The most bytes that a file fetches before its turn.
const BYTES_AHEAD: usize = 4 << 20;

/// Files in the order in which a scan asks for them.
#[derive(Debug)]
struct Queue {
    files: Vec<PartitionedFile>,
    /// The partitions own this, so that the reads stop with the last of them.
    progress: Mutex<Weak<Mutex<Progress>>>,
}

#[derive(Debug, Default)]
struct Progress {
    /// The files before this one have been asked for or started.
    next: usize,
    started: HashMap<usize, HeadStart>,
}

/// Where a file stands in the queue that its scan's partitions share.
#[derive(Debug)]
struct Place(Arc<Queue>, usize);

impl Queue {
    fn new(files: &[PartitionedFile]) -> Arc<Self> {
        Arc::new(Self { files: files.to_vec(), progress: Mutex::default() })
    }

    fn join(&self) -> Arc<Mutex<Progress>> {
        let mut shared = self.progress.lock();
        let progress = shared.upgrade().unwrap_or_default();
        *shared = Arc::downgrade(&progress);
        progress
    }
}

/// Tells each of the `files` that partitions share which others follow it.
pub(super) fn line_up(files: &mut [PartitionedFile]) {
    let id = files.first().and_then(|file| file.extension::<FileId>());
    if files.len() > 1 && id.is_none_or(|id| id.local_version().is_none()) {
        let queue = Queue::new(files);
        for (position, file) in files.iter_mut().enumerate() {
            file.extensions.insert(Place(Arc::clone(&queue), position));
        }
    }
}

/// One partition's opener.
#[derive(Debug)]
pub(super) struct ReadAhead {
    opener: Arc<dyn Morselizer>,
    /// The partition's files, for a scan whose partitions share none.
    own: Arc<Queue>,
    progress: OnceLock<Arc<Mutex<Progress>>>,
    opened: AtomicUsize,
    head_starts: Count,
}

impl ReadAhead {
    pub fn new(opener: Arc<dyn Morselizer>, own: &[PartitionedFile], head_starts: Count) -> Self {
        let (progress, opened) = Default::default();
        Self { opener, own: Queue::new(own), progress, opened, head_starts }
    }

    /// Starts the files after `file`, and returns its own head start if it has one.
    fn advance_to(&self, file: &PartitionedFile) -> Option<HeadStart> {
        let opened = self.opened.fetch_add(1, Ordering::Relaxed);
        let (queue, position) = match file.extension::<Place>() {
            Some(Place(queue, position)) => (queue, *position),
            None => (&self.own, opened),
        };
        queue
            .files
            .get(position)
            .filter(|at| at.path() == file.path() && at.range == file.range)?;
        Handle::try_current().ok()?;
        let progress = self.progress.get_or_init(|| queue.join());
        // It grows from nothing, since a limit or a top-k filter may need only the first file.
        let window = opened.min(FILES_AHEAD) * Arc::strong_count(progress);
        let Progress { next, started } = &mut *progress.lock();
        let head_start = started.remove(&position);
        *next = (*next).max(position + 1);
        while started.len() < window
            && let Some(file) = queue.files.get(*next)
        {
            started.insert(*next, HeadStart::new(Arc::clone(&self.opener), file.clone()));
            *next += 1;
        }
        head_start
    }
}

impl Morselizer for ReadAhead {
    fn plan_file(&self, file: PartitionedFile) -> Result<Box<dyn MorselPlanner>> {
        let Some(HeadStart { task, allowance }) = self.advance_to(&file) else {
            return self.opener.plan_file(file);
        };
        self.head_starts.add(1);
        allowance.lift();
        Ok(after(async move {
            let batches = task.await.map_err(join_error)??;
            Ok(streaming(batches))
        }))
    }
}

/// A file that is being read before its turn. Dropping it stops that.
struct HeadStart {
    task: SpawnedTask<Result<Batches>>,
    allowance: Allowance,
}

impl HeadStart {
    fn new(opener: Arc<dyn Morselizer>, file: PartitionedFile) -> Self {
        let allowance = Allowance::new(BYTES_AHEAD);
        let task = SpawnedTask::spawn(allowance.applied_to(async move {
            let mut batches = open(opener.plan_file(file)?).await?;
            Ok(match batches.try_next().await? {
                Some(first) => stream::iter([Ok(first)]).chain(batches).boxed(),
                None => stream::empty().boxed(),
            })
        }));
        Self { task, allowance }
    }
}

impl fmt::Debug for HeadStart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("HeadStart")
    }
}
