//! Decides, run by run, whether filtering before decoding the other leaves pays.

use datafusion_fastscan_common::RowFilterMode;
use parking_lot::Mutex;

use crate::selection::Rows;

/// Skipping scattered rows costs about as much as decoding them once this share passes.
const MAX_SCATTERED_SHARE: f64 = 0.04;
/// Passing rows that lie together leave long skips, which are nearly free.
const MAX_CLUSTERED_SHARE: f64 = 0.8;
const MIN_CLUSTER_ROWS: usize = 64;
/// The most runs that go by before a filter that did not pay is tried again.
const MAX_PAUSE: u32 = 256;
/// Looking a row up in a partitioned join's hash tables costs more than decoding a few columns.
const MIN_SLOTS_FOR_PROBING: usize = 8;
/// Filtering first costs a second request, which on a remote store must save this much.
const MIN_REMOTE_BYTES: u64 = 1 << 20;

/// One partition's record of what filtering first has saved.
#[derive(Debug)]
pub(crate) struct Payoff {
    mode: RowFilterMode,
    /// The runs left before the next try, and the length of the last pause.
    pause: Mutex<(u32, u32)>,
}

impl Payoff {
    pub fn new(mode: RowFilterMode) -> Self {
        Self { mode, pause: Mutex::new((0, 0)) }
    }

    /// Whether to filter the next run first, given the bytes that it could save.
    pub fn should_try(&self, is_local: bool, other_bytes: impl FnOnce() -> u64) -> bool {
        if self.mode != RowFilterMode::Auto {
            return self.mode == RowFilterMode::Always;
        }
        let (left, _) = &mut *self.pause.lock();
        let paused = *left > 0;
        *left = left.saturating_sub(1);
        !paused && (is_local || other_bytes() >= MIN_REMOTE_BYTES)
    }

    /// Whether a partitioned join's filter pays, if it can save decoding `other_slots`.
    pub fn probing_pays(&self, other_slots: usize) -> bool {
        self.mode == RowFilterMode::Always || other_slots >= MIN_SLOTS_FOR_PROBING
    }

    /// Whether it pays that `passed` of `rows` rows, in `ranges` stretches, pass.
    pub fn pays(&self, passed: usize, ranges: &Rows, rows: usize) -> bool {
        let share = passed as f64 / rows.max(1) as f64;
        let clustered = passed >= ranges.ranges().len() * MIN_CLUSTER_ROWS;
        self.mode == RowFilterMode::Always
            || share <= if clustered { MAX_CLUSTERED_SHARE } else { MAX_SCATTERED_SHARE }
    }

    /// Each failure in a row pauses for four times as long.
    pub fn record(&self, paid: bool) {
        let mut pause = self.pause.lock();
        let length = if paid { 0 } else { (pause.1 * 4).clamp(2, MAX_PAUSE) };
        *pause = (length, length);
    }
}
