//! The ring thread, as its callers see it.
//!
//! ```text
//!  caller ── Request (file, buffers) ─► Inbox ─► Driver ─► Scheduler ─► io_uring
//!     ▲                                                        │
//!     └───────────────── the buffers, filled ◄─────────────────┘
//! ```
//!
//! A request gives its buffers away, so dropping the caller's future frees nothing that
//! the kernel may still write to.

mod driver;
mod inbox;
mod scheduler;
#[cfg(test)]
mod tests;

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Once, OnceLock, mpsc};
use std::task::{Context, Poll};
use std::thread::{self, JoinHandle};

use futures::channel::oneshot;

use self::driver::Driver;
use self::inbox::Inbox;
use self::scheduler::{Limits, Request};
use super::extent::Extent;
use super::file::OpenFile;
use crate::counters::Counters;
use crate::options::{RingMode, UringOptions};

const STOPPED: &str = "the ring stopped after an error";

/// A ring that starts on first use, so that a store of cached files costs no thread.
pub(super) struct LazyRing {
    mode: RingMode,
    limits: Limits,
    ring: OnceLock<Result<Ring, String>>,
}

impl LazyRing {
    pub(super) fn new(options: &UringOptions) -> Self {
        Self {
            mode: options.ring,
            limits: Limits {
                reads: options.queue_depth as usize,
                bytes: options.max_bytes_in_flight,
            },
            ring: OnceLock::new(),
        }
    }

    /// The ring, or why there is none.
    pub(super) fn get(&self) -> Result<&Ring, &str> {
        match self.ring.get_or_init(|| self.start()) {
            Ok(ring) if ring.inbox.is_closed() => Err(STOPPED),
            Ok(ring) => Ok(ring),
            Err(reason) => Err(reason),
        }
    }

    fn start(&self) -> Result<Ring, String> {
        static LOGGED: Once = Once::new();
        if self.mode == RingMode::Off {
            return Err("the ring is turned off".into());
        }
        Ring::start(self.limits).map_err(|error| {
            let reason = format!("cannot set up io_uring: {error}");
            if self.mode == RingMode::Auto {
                LOGGED.call_once(|| log::warn!("{reason}; uncached reads use the blocking pool"));
            }
            reason
        })
    }
}

pub(super) struct Ring {
    inbox: Arc<Inbox>,
    thread: Option<JoinHandle<()>>,
}

impl Ring {
    fn start(limits: Limits) -> io::Result<Self> {
        let inbox = Arc::new(Inbox::new()?);
        let (report, outcome) = mpsc::channel();
        let driver_inbox = Arc::clone(&inbox);
        // The kernel ties a single-issuer ring to the thread that creates it.
        let run = move || match Driver::new(driver_inbox, limits) {
            Ok(driver) => {
                let _ = report.send(Ok(()));
                driver.run();
            }
            Err(error) => drop(report.send(Err(error))),
        };
        let thread = thread::Builder::new().name("fastscan-uring".into()).spawn(run)?;
        let ring = Self { inbox, thread: Some(thread) };
        outcome.recv().map_err(io::Error::other)??;
        Ok(ring)
    }

    /// Starts reading whatever `extents` still lack.
    pub(super) fn fill(
        &self,
        file: &Arc<OpenFile>,
        extents: Vec<Extent>,
        counters: &Arc<Counters>,
    ) -> Filling {
        let (reply, answer) = oneshot::channel();
        match file.make_blocking() {
            Ok(()) => {
                let (file, counters) = (Arc::clone(file), Arc::clone(counters));
                self.inbox.send(Request { file, extents, counters, reply });
            }
            Err(error) => drop(reply.send(Err(error))),
        }
        Filling(answer)
    }
}

/// A request that the ring works on whether or not this is polled. Dropping it cancels the
/// reads that have not started.
pub(super) struct Filling(oneshot::Receiver<io::Result<Vec<Extent>>>);

impl Future for Filling {
    type Output = io::Result<Vec<Extent>>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let answer = Pin::new(&mut self.0).poll(context);
        answer.map(|answer| answer.unwrap_or_else(|_| Err(io::Error::other(STOPPED))))
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        self.inbox.close();
        // Waking a caller can drop its task, and with it the store, on the ring thread itself.
        if let Some(thread) = self.thread.take()
            && thread.thread().id() != thread::current().id()
        {
            let _ = thread.join();
        }
    }
}
