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

/// Fills `extents` in order, up to the first byte that is not cached.
///
/// Trying the later extents would cost the runtime dearly when they miss too, because each
/// miss starts its own I/O from this thread. The ring starts them as one batch.
pub(super) async fn fill(file: &OpenFile, extents: &mut [Extent], counters: &Counters) {
    // tmpfs refuses `RWF_NOWAIT`, but has no device to wait for.
    let wait = match file.storage() {
        Storage::Memory => Wait::Yes,
        Storage::Disk | Storage::Remote => Wait::No,
    };
    let (mut reads, mut bytes) = (0, 0);
    'extents: for extent in extents {
        while !extent.is_full() {
            take_turn().await;
            // Errors and the end of the file are left for the waiting read to meet again:
            // here they may only mean that the kernel or the file system lacks `RWF_NOWAIT`.
            let count = extent.read_more(file, BYTES_PER_TURN, wait).unwrap_or(0);
            SPENT.set(SPENT.get() + count);
            if count == 0 {
                break 'extents;
            }
            reads += 1;
            bytes += count;
        }
    }
    counters.inline_reads.add(reads);
    counters.inline_bytes.add(bytes);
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
