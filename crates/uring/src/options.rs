//! Settings of the store.

use crate::error::Error;

/// The kernel's limit on a ring's entries.
const MAX_QUEUE_DEPTH: u32 = 32_768;
const MIN_BYTES_IN_FLIGHT: usize = 64 << 10;

/// Whether the store uses io_uring.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum RingMode {
    /// Start the ring when a read first needs it. If that fails, log why and fall back.
    #[default]
    Auto,
    /// Start the ring when the store is created, and fail if it cannot be set up.
    Required,
    /// Never start a ring.
    Off,
}

/// Settings for [`IoUringObjectStore::with_options`](crate::IoUringObjectStore::with_options).
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UringOptions {
    /// Whether to use io_uring. Default: [`RingMode::Auto`].
    pub ring: RingMode,
    /// Reads on the ring at once, from 1 to 32,768. Default: 256.
    pub queue_depth: u32,
    /// Bytes being read by the ring at once, at least 64 KiB. Default: 64 MiB.
    pub max_bytes_in_flight: usize,
    /// Files kept open between calls; 0 keeps none. Default: 32.
    pub max_open_files: usize,
    /// Read cached data on the calling thread. Default: `true`.
    pub inline_reads: bool,
    /// Bypass the page cache with `O_DIRECT` where the file system allows it. This suits
    /// data that is read once. Default: `false`.
    pub direct_io: bool,
    /// Answer a `get` without a range with the open file, as `LocalFileSystem` does, rather
    /// than with a stream. DataFusion needs this to read an Arrow file without loading all
    /// of it. Default: `false`.
    pub file_payloads: bool,
}

impl Default for UringOptions {
    fn default() -> Self {
        Self {
            ring: RingMode::Auto,
            queue_depth: 256,
            max_bytes_in_flight: 64 << 20,
            // A process's descriptor table starts with 64 entries, and in a threaded process
            // each doubling waits for an RCU grace period: dearer than thousands of opens.
            max_open_files: 32,
            inline_reads: true,
            direct_io: false,
            file_payloads: false,
        }
    }
}

impl UringOptions {
    pub(crate) fn validate(&self) -> Result<(), Error> {
        if !(1..=MAX_QUEUE_DEPTH).contains(&self.queue_depth) {
            return Err(Error::InvalidOption {
                name: "queue_depth",
                requirement: format!("between 1 and {MAX_QUEUE_DEPTH}"),
            });
        }
        if self.max_bytes_in_flight < MIN_BYTES_IN_FLIGHT {
            return Err(Error::InvalidOption {
                name: "max_bytes_in_flight",
                requirement: format!("at least {MIN_BYTES_IN_FLIGHT}"),
            });
        }
        Ok(())
    }
}
