//! Gets ranges of an open file: from the page cache as far as possible, then by waiting for I/O.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use object_store::Result;

use super::blocking;
use super::extent::Extent;
use super::file::OpenFile;
use super::inline::{self, Outcome};
use super::plan::Plan;
use super::ring::{Filling, LazyRing};
use crate::UringOptions;
use crate::counters::Counters;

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
    pub(super) async fn start(
        &self,
        file: &Arc<OpenFile>,
        ranges: &[Range<u64>],
        counters: &Arc<Counters>,
    ) -> Result<Fetch> {
        let (plan, mut extents) = Plan::new(file, ranges)?;
        let outcome = if extents.is_empty() {
            Outcome::Full
        } else if self.inline_reads && !file.is_direct() {
            inline::fill(file, &mut extents, counters).await
        } else {
            Outcome::Missed
        };
        let state = match outcome {
            Outcome::Full => State::Full(extents),
            Outcome::Missed => match self.ring.get() {
                Ok(ring) => State::OnRing(ring.fill(file, extents, counters)),
                Err(_) => State::ForPool(extents),
            },
            // The ring would pass each read on to a kernel thread: two hops to the pool's one.
            Outcome::Unsupported => State::ForPool(extents),
        };
        Ok(Fetch { plan, state })
    }
}

pub(super) struct Fetch {
    plan: Plan,
    state: State,
}

enum State {
    Full(Vec<Extent>),
    OnRing(Filling),
    ForPool(Vec<Extent>),
}

impl Fetch {
    pub(super) fn is_on_ring(&self) -> bool {
        matches!(self.state, State::OnRing(_))
    }

    pub(super) async fn finish(
        self,
        file: &Arc<OpenFile>,
        counters: &Counters,
    ) -> Result<Vec<Bytes>> {
        let extents = match self.state {
            State::Full(extents) => extents,
            State::OnRing(filling) => filling.await.map_err(|error| file.read_error(error))?,
            State::ForPool(extents) => {
                counters.fallbacks.add(1);
                let file = Arc::clone(file);
                blocking::run(move || blocking::fill(&file, extents)).await?
            }
        };
        Ok(self.plan.cut(extents))
    }
}
