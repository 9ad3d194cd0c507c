//! Counts of the work that each read path did.

use std::sync::atomic::{AtomicU64, Ordering};

/// What a store has done since it was created.
///
/// A read is one contiguous piece of a file: neighbouring ranges are merged into one read,
/// and a long range is split into several.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct IoCounters {
    /// Reads served from the page cache on the calling thread.
    pub inline_reads: u64,
    /// Bytes that the inline reads returned.
    pub inline_bytes: u64,
    /// Reads completed by the ring.
    pub ring_reads: u64,
    /// Bytes that the ring reads returned.
    pub ring_bytes: u64,
    /// Batches put on the ring: one for a call, or more if it exceeds its share of the ring.
    pub submissions: u64,
    /// Calls whose reading was left to the blocking pool or to `LocalFileSystem`.
    pub fallbacks: u64,
    /// Files opened.
    pub files_opened: u64,
    /// Calls that found their file already open.
    pub file_cache_hits: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub(crate) fn add(&self, amount: usize) {
        self.0.fetch_add(amount as u64, Ordering::Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// The live form of [`IoCounters`].
#[derive(Debug, Default)]
pub(crate) struct Counters {
    pub(crate) inline_reads: Counter,
    pub(crate) inline_bytes: Counter,
    pub(crate) ring_reads: Counter,
    pub(crate) ring_bytes: Counter,
    pub(crate) submissions: Counter,
    pub(crate) fallbacks: Counter,
    pub(crate) files_opened: Counter,
    pub(crate) file_cache_hits: Counter,
}

impl Counters {
    pub(crate) fn snapshot(&self) -> IoCounters {
        IoCounters {
            inline_reads: self.inline_reads.get(),
            inline_bytes: self.inline_bytes.get(),
            ring_reads: self.ring_reads.get(),
            ring_bytes: self.ring_bytes.get(),
            submissions: self.submissions.get(),
            fallbacks: self.fallbacks.get(),
            files_opened: self.files_opened.get(),
            file_cache_hits: self.file_cache_hits.get(),
        }
    }
}
