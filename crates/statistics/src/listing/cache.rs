//! Listings and their statistics, within one byte budget.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::catalog::Session;
use datafusion_fastscan_common::FastscanOptions;
use datafusion_fastscan_common::budget::{Budget, CacheKind, CacheReport, ReportingCache};
use datafusion_fastscan_footer::FooterCache;
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use crate::listing::snapshot::{ListingKey, Snapshot};

#[derive(Clone)]
struct BySize;

impl Weighter<ListingKey, (Arc<Snapshot>, usize)> for BySize {
    fn weight(&self, _: &ListingKey, (_, bytes): &(Arc<Snapshot>, usize)) -> u64 {
        *bytes as u64
    }
}

/// The last listing of each table, with the statistics that queries have asked for.
///
/// Every query lists its table again, so an entry only saves reading unchanged files.
pub struct StatisticsCache {
    snapshots: Cache<ListingKey, (Arc<Snapshot>, usize), BySize>,
    budget: Budget,
    /// How many files' statistics were in memory, and how many had to be loaded.
    lookups: [AtomicU64; 2],
}

impl Default for StatisticsCache {
    fn default() -> Self {
        Self::new(FastscanOptions::default().statistics_cache_size)
    }
}

impl fmt::Debug for StatisticsCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StatisticsCache({} of {} bytes)", self.bytes(), self.capacity())
    }
}

impl StatisticsCache {
    /// A cache that holds at most `capacity` bytes.
    pub fn new(capacity: usize) -> Self {
        // So few expected items make one shard, which lets one table use the whole budget.
        let snapshots = Cache::with_weighter(32, capacity as u64, BySize);
        Self {
            snapshots,
            budget: Budget::new(CacheKind::Statistics, capacity),
            lookups: Default::default(),
        }
    }

    /// The budget, in bytes.
    pub fn capacity(&self) -> usize {
        self.snapshots.capacity() as usize
    }

    /// The bytes in use.
    pub fn bytes(&self) -> usize {
        self.snapshots.weight() as usize
    }

    /// Drops every entry.
    pub fn clear(&self) {
        self.snapshots.clear();
    }

    pub(crate) fn count(&self, hits: usize, misses: usize) {
        self.lookups[0].fetch_add(hits as u64, Ordering::Relaxed);
        self.lookups[1].fetch_add(misses as u64, Ordering::Relaxed);
    }

    pub(crate) fn get(&self, key: &ListingKey) -> Option<Arc<Snapshot>> {
        Some(self.snapshots.get(key)?.0)
    }

    /// Stores `snapshot`, or weighs it again after it has grown.
    pub(crate) fn put(&self, snapshot: &Arc<Snapshot>) {
        if snapshot.memory_size() > self.capacity() / 10 * 9 {
            snapshot.forget_columns();
        }
        self.snapshots.insert(snapshot.key.clone(), (Arc::clone(snapshot), snapshot.memory_size()));
    }
}

impl ReportingCache for StatisticsCache {
    fn report(&self) -> CacheReport {
        let [hits, misses] = self.lookups.each_ref().map(|count| count.load(Ordering::Relaxed));
        CacheReport {
            name: "statistics",
            bytes: Some(self.bytes()),
            capacity: self.capacity(),
            hits,
            misses,
        }
    }

    fn clear(&self) {
        self.snapshots.clear();
    }
}

/// Both caches.
#[derive(Debug, Clone, Default)]
pub(crate) struct Caches {
    pub footers: Arc<FooterCache>,
    pub statistics: Arc<StatisticsCache>,
}

impl Caches {
    /// The caches of `session`, or these where it has none, at the sizes that it has set.
    pub fn for_session(&self, session: &dyn Session) -> Self {
        let config = session.config();
        let caches = Self {
            footers: config.get_extension().unwrap_or_else(|| Arc::clone(&self.footers)),
            statistics: config.get_extension().unwrap_or_else(|| Arc::clone(&self.statistics)),
        };
        caches.footers.follow_session(session);
        let StatisticsCache { snapshots, budget, .. } = caches.statistics.as_ref();
        let resize = |bytes: usize| snapshots.set_capacity(bytes as u64);
        if let Some(options) = config.options().extensions.get::<FastscanOptions>() {
            budget.follow(options, resize);
        }
        budget.fit(session.runtime_env().memory_pool.as_ref(), resize);
        caches
    }
}
