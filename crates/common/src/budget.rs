//! Whose size a cache follows when the sessions that share it disagree: that of the latest `SET`.

use std::sync::{Mutex, PoisonError};

use crate::options::{FastscanOptions, SetOrder};

/// The size that a cache last took from a session's options.
pub struct Budget(Mutex<(u64, usize)>);

impl Budget {
    /// For a cache that starts at `bytes`.
    pub fn new(bytes: usize) -> Self {
        Self(Mutex::new((0, bytes)))
    }

    /// Calls `resize` with the footer cache's new size, or with `None` if `options` do not change it.
    pub fn follow_footer_size(
        &self,
        options: &FastscanOptions,
        resize: impl FnOnce(Option<usize>),
    ) {
        self.follow(options.footer_cache_set, options.footer_cache_size, resize);
    }

    /// The same for the statistics cache.
    pub fn follow_statistics_size(
        &self,
        options: &FastscanOptions,
        resize: impl FnOnce(Option<usize>),
    ) {
        self.follow(options.statistics_cache_set, options.statistics_cache_size, resize);
    }

    // `resize` runs under the lock, so that an older size cannot overtake a newer one.
    fn follow(&self, SetOrder(order): SetOrder, bytes: usize, resize: impl FnOnce(Option<usize>)) {
        let mut applied = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // Assigning to the option's field changes the size but not the order.
        let is_news = order >= applied.0 && (order, bytes) != *applied;
        if is_news {
            *applied = (order, bytes);
        }
        resize(is_news.then_some(bytes));
    }
}
