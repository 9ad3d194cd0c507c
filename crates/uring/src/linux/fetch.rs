//! Gets ranges of an open file: from the page cache as far as possible, then by waiting for I/O.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use object_store::Result;

use super::blocking;
use super::file::OpenFile;
use super::inline::{self, Outcome};
use super::plan::Plan;
use super::ring::LazyRing;
use crate::counters::Counters;
use crate::options::UringOptions;

/// Where a store's bytes may come from.
pub(super) struct Sources {
    inline_reads: bool,
    pub(super) ring: LazyRing,
}

impl Sources {
    pub(super) fn new(options: &UringOptions) -> Self {
        Self { inline_reads: options.inline_reads, ring: LazyRing::new(options) }
    }

    /// Reads what is cached, and hands the rest to the ring.
    pub(super) async fn read(
        &self,
        file: &Arc<OpenFile>,
        ranges: &[Range<u64>],
        counters: &Arc<Counters>,
    ) -> Result<Vec<Bytes>> {
        let (plan, mut extents) = Plan::new(file, ranges)?;
        let outcome = if extents.is_empty() {
            Outcome::Full
        } else if self.inline_reads && !file.is_direct() {
            inline::fill(file, &mut extents, counters).await
        } else {
            Outcome::Missed
        };
        let ring = match outcome {
            Outcome::Full => return Ok(plan.cut(extents)),
            Outcome::Missed => self.ring.get().ok(),
            // The ring would pass each read on to a kernel thread: two hops to the pool's one.
            Outcome::Unsupported => None,
        };
        let extents = match ring {
            Some(ring) => {
                ring.fill(file, extents, counters).await.map_err(|error| file.read_error(error))?
            }
            None => {
                counters.fallbacks.add(1);
                let file = Arc::clone(file);
                blocking::run(move || blocking::fill(&file, extents)).await?
            }
        };
        Ok(plan.cut(extents))
    }
}
