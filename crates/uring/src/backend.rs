//! Whether a store has a ring.

use std::fmt;

/// What reads the data that is not in the page cache.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Backend {
    /// A ring on a thread of its own.
    IoUring,
    /// tokio's blocking pool.
    Fallback {
        /// Why there is no ring.
        reason: String,
    },
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::IoUring => "io_uring",
            Self::Fallback { .. } => "fallback",
        })
    }
}
