//! How large a cache is, and what it reports about itself.
//!
//! When the sessions that share a cache disagree, it takes the size of the latest `SET`. It never
//! takes more than its share of the smallest memory limit among them.

use std::fmt::Debug;
use std::sync::Arc;

use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool};
use parking_lot::Mutex;

use crate::options::{FastscanOptions, SetOrder};

/// One of the caches in memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CacheKind {
    /// Parquet metadata.
    Footers,
    /// Listings and file statistics.
    Statistics,
    /// Remote bytes, pages and matches.
    Data,
}

impl CacheKind {
    fn setting(self, options: &FastscanOptions) -> (SetOrder, usize) {
        match self {
            Self::Footers => (options.footer_cache_set, options.footer_cache_size),
            Self::Statistics => (options.statistics_cache_set, options.statistics_cache_size),
            Self::Data => (options.data_cache_set, options.data_cache_size),
        }
    }

    /// Together they leave half of a memory limit to queries.
    fn share_of(self, limit: usize) -> usize {
        if self == Self::Data { limit / 4 } else { limit / 8 }
    }
}

/// The size that a cache last took from a session.
pub struct Budget(CacheKind, Mutex<Applied>);

#[derive(Clone, Copy, PartialEq, Eq)]
struct Applied {
    order: u64,
    asked: usize,
    ceiling: usize,
}

impl Budget {
    /// For a cache that starts at `bytes`.
    pub fn new(kind: CacheKind, bytes: usize) -> Self {
        Self(kind, Mutex::new(Applied { order: 0, asked: bytes, ceiling: usize::MAX }))
    }

    /// Calls `resize` with the cache's new size, if `options` change it. It runs under a lock, so
    /// that an older size cannot overtake a newer one.
    pub fn follow(&self, options: &FastscanOptions, resize: impl FnOnce(usize)) {
        let ((SetOrder(order), asked), mut applied) = (self.0.setting(options), self.1.lock());
        // Assigning to the option's field changes the size but not the order.
        if order >= applied.order && (order, asked) != (applied.order, applied.asked) {
            (applied.order, applied.asked) = (order, asked);
            resize(asked.min(applied.ceiling));
        }
    }

    /// Calls `resize` with the cache's new size, if the limit of `pool` lowers it.
    pub fn fit(&self, pool: &dyn MemoryPool, resize: impl FnOnce(usize)) {
        let MemoryLimit::Finite(limit) = pool.memory_limit() else { return };
        let (ceiling, mut applied) = (self.0.share_of(limit), self.1.lock());
        if ceiling < applied.ceiling {
            applied.ceiling = ceiling;
            resize(applied.asked.min(ceiling));
        }
    }
}

/// A row of `fastscan_cache_stats()`.
#[derive(Debug, Clone, Copy)]
pub struct CacheReport {
    /// The cache's name.
    pub name: &'static str,
    /// The bytes that it holds, if it knows.
    pub bytes: Option<usize>,
    /// The most that it may hold.
    pub capacity: usize,
    /// The lookups that it answered.
    pub hits: u64,
    /// Those that it could not.
    pub misses: u64,
}

/// A cache of another plug-in, which SQL can inspect and clear along with the footer cache.
pub trait ReportingCache: Debug + Send + Sync {
    /// What it holds now.
    fn report(&self) -> CacheReport;

    /// Drops every entry.
    fn clear(&self);
}

/// Among a session's extensions: its statistics cache.
#[derive(Debug)]
pub struct OtherCache(pub Arc<dyn ReportingCache>);
