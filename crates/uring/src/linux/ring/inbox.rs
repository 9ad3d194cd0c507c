//! The channel to the ring thread. That thread sleeps in the kernel, so a descriptor wakes it.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use parking_lot::Mutex;
use rustix::event::{EventfdFlags, eventfd};

use super::scheduler::Request;

pub(super) struct Inbox {
    /// `None` once closed.
    requests: Mutex<Option<Vec<Request>>>,
    bell: OwnedFd,
}

impl Inbox {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self {
            requests: Mutex::new(Some(Vec::new())),
            bell: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
        })
    }

    /// A closed inbox drops the request, which its caller sees as a cancelled reply.
    pub(super) fn send(&self, request: Request) {
        let mut guard = self.requests.lock();
        let Some(requests) = guard.as_mut() else {
            return;
        };
        requests.push(request);
        let first = requests.len() == 1;
        drop(guard);
        if first {
            self.ring_bell();
        }
    }

    /// The requests sent since the last call, or `None` once closed.
    pub(super) fn receive(&self) -> Option<Vec<Request>> {
        // The bell is silenced first, so that a request sent meanwhile rings it again.
        let _ = rustix::io::read(&self.bell, &mut [0; 8]);
        self.requests.lock().as_mut().map(std::mem::take)
    }

    pub(super) fn close(&self) {
        // Dropping a request wakes its caller, which must not happen under the lock.
        let unanswered = self.requests.lock().take();
        drop(unanswered);
        self.ring_bell();
    }

    pub(super) fn is_closed(&self) -> bool {
        self.requests.lock().is_none()
    }

    /// Readable when there is something to receive.
    pub(super) fn bell(&self) -> RawFd {
        self.bell.as_raw_fd()
    }

    fn ring_bell(&self) {
        // This fails only when the count would overflow, and then the bell is ringing already.
        let _ = rustix::io::write(&self.bell, &1_u64.to_ne_bytes());
    }
}
