//! Reads from the page cache on the calling thread, without ever waiting for a device.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::Poll;

use super::extent::{Extent, Wait};
use super::file::OpenFile;
use super::mounts::Storage;
use crate::counters::Counters;

/// A thread copies about this much before it lets other tasks run.
const BYTES_PER_TURN: usize = 1 << 20;
/// What a system call costs, in bytes copied.
const CALL_COST: usize = 4 << 10;

thread_local! {
    /// Kept per thread so that a loop of small calls yields too. tokio's own budget would
    /// hang callers that block on a future from inside a worker.
    static SPENT: Cell<usize> = const { Cell::new(0) };
}

/// How far [`fill`] got.
pub(super) enum Outcome {
    Full,
    Missed,
    /// The file system lacks `RWF_NOWAIT`.
    Unsupported,
}

/// Fills `extents` in order, up to the first byte that is not cached.
///
/// Trying the later extents would cost the runtime dearly when they miss too, because each
/// miss starts its own I/O from this thread. The ring starts them as one batch.
pub(super) async fn fill(file: &OpenFile, extents: &mut [Extent], counters: &Counters) -> Outcome {
    // tmpfs refuses `RWF_NOWAIT`, but has no device to wait for.
    let wait = match file.storage() {
        Storage::Memory => Wait::Yes,
        Storage::Disk | Storage::Remote => Wait::No,
    };
    let (mut reads, mut bytes, mut outcome) = (0, 0, Outcome::Full);
    'extents: for extent in extents {
        while !extent.is_full() {
            take_turn().await;
            match extent.read_more(file, BYTES_PER_TURN, wait) {
                Ok(count @ 1..) => {
                    SPENT.set(SPENT.get() + count);
                    reads += 1;
                    bytes += count;
                    continue;
                }
                Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => {
                    outcome = Outcome::Unsupported;
                }
                // A real error, or the end of the file, is met again by the waiting read.
                _ => outcome = Outcome::Missed,
            }
            break 'extents;
        }
    }
    counters.inline_reads.add(reads);
    counters.inline_bytes.add(bytes);
    outcome
}

/// Accounts for a system call, first yielding if this thread has had its turn.
pub(super) async fn take_turn() {
    if SPENT.get() >= BYTES_PER_TURN {
        SPENT.set(0);
        yield_now().await;
    }
    SPENT.set(SPENT.get() + CALL_COST);
}

async fn yield_now() {
    let mut yielded = false;
    poll_fn(|context| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
