//! Decides, run by run, whether filtering before decoding the other leaves pays.

use datafusion_fastscan_common::RowFilterMode;
use parking_lot::Mutex;

use crate::selection::Rows;

/// One skip costs about as much as decoding this many rows.
const ROWS_PER_SKIP: usize = 64;
/// Above this share, what is skipped does not make up for holding and filtering the rest.
const MAX_PASSING_SHARE: f64 = 0.8;
/// The most runs that go by before a filter that did not pay is tried again.
const MAX_PAUSE: u32 = 256;
/// Looking a row up in a partitioned join's hash tables costs more than decoding a few columns.
const MIN_LEAVES_FOR_PROBING: usize = 8;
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

    /// Whether each run chooses for itself.
    pub fn adapts(&self) -> bool {
        self.mode == RowFilterMode::Auto
    }

    /// Whether to filter the next run first, given the bytes that it could save.
    pub fn should_try(&self, is_local: bool, other_bytes: impl FnOnce() -> u64) -> bool {
        if !self.adapts() {
            return self.mode == RowFilterMode::Always;
        }
        let (left, _) = &mut *self.pause.lock();
        let paused = *left > 0;
        *left = left.saturating_sub(1);
        !paused && (is_local || other_bytes() >= MIN_REMOTE_BYTES)
    }

    /// Whether a partitioned join's filter pays, if it can save decoding `other_leaves`.
    pub fn probing_pays(&self, other_leaves: usize) -> bool {
        self.mode == RowFilterMode::Always || other_leaves >= MIN_LEAVES_FOR_PROBING
    }

    /// Whether it pays that `passed` of `rows` rows, in `ranges` stretches, pass.
    pub fn pays(&self, passed: usize, ranges: &Rows, rows: usize) -> bool {
        let skips_are_long = rows - passed >= ranges.ranges().len() * ROWS_PER_SKIP;
        self.mode == RowFilterMode::Always
            || (skips_are_long && passed as f64 <= rows as f64 * MAX_PASSING_SHARE)
    }

    /// Each failure in a row pauses for four times as long.
    pub fn record(&self, paid: bool) {
        let mut pause = self.pause.lock();
        let length = if paid { 0 } else { (pause.1 * 4).clamp(2, MAX_PAUSE) };
        *pause = (length, length);
    }
}
