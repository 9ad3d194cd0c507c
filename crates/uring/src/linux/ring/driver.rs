//! The ring thread's loop: moves reads from the scheduler to the kernel, and results back.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use io_uring::{IoUring, Probe, opcode, squeue, types};
use rustix::io::Errno;

use super::inbox::Inbox;
use super::scheduler::{Limits, Read, Scheduler};

/// Tags of the operations that are not reads. A read's tag is its scheduler slot.
const BELL: u64 = u64::MAX;
const IGNORED: u64 = u64::MAX - 1;

/// The pause when the kernel is short of memory and there is no completion to free any.
const BACKOFF: Duration = Duration::from_millis(1);

/// The kernel prepares all the reads of one system call before the device sees any. In smaller
/// groups, the device works on one while the next is prepared.
const READS_PER_CALL: usize = 8;

pub(super) struct Driver {
    ring: IoUring,
    inbox: Arc<Inbox>,
    scheduler: Scheduler,
    /// Operations waiting for room in the submission queue.
    backlog: VecDeque<squeue::Entry>,
    /// Reused between turns.
    completions: Vec<(u64, i32)>,
    closing: bool,
}

impl Driver {
    pub(super) fn new(inbox: Arc<Inbox>, limits: Limits) -> io::Result<Self> {
        let entries = limits.reads as u32;
        // From Linux 6.1, completions can wait for this thread instead of interrupting it.
        // The flag has them collected by calls that do not wait, too.
        let ring = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_taskrun_flag()
            .build(entries)
            .or_else(|_| IoUring::new(entries))?;

        let mut probe = Probe::new();
        ring.submitter().register_probe(&mut probe)?;
        if !probe.is_supported(opcode::Read::CODE) {
            return Err(io::Error::other("the kernel's io_uring cannot read files"));
        }
        // A sandbox may allow creating a ring and still refuse entering it.
        ring.submit()?;

        let mut driver = Self {
            ring,
            inbox,
            scheduler: Scheduler::new(limits),
            backlog: VecDeque::new(),
            completions: Vec::new(),
            closing: false,
        };
        driver.listen();
        Ok(driver)
    }

    /// Serves requests until the inbox is closed and the kernel has let go of every buffer.
    pub(super) fn run(mut self) {
        while !(self.closing && self.scheduler.is_idle()) {
            if let Err(error) = self.turn() {
                log::error!("io_uring failed: {error}; uncached reads now use the blocking pool");
                return;
            }
        }
    }

    pub(super) fn turn(&mut self) -> io::Result<()> {
        self.push_backlog();
        let wait_for = usize::from(self.backlog.is_empty());
        let refused = match self.ring.submit_and_wait(wait_for) {
            Ok(_) => false,
            // What was not taken stays queued. `EBUSY` is a full completion queue, which
            // is drained below.
            Err(error) => match Errno::from_io_error(&error) {
                Some(Errno::INTR) => false,
                Some(Errno::AGAIN | Errno::BUSY | Errno::NOMEM) => true,
                _ => return Err(error),
            },
        };

        let mut completions = std::mem::take(&mut self.completions);
        completions.extend(self.ring.completion().map(|c| (c.user_data(), c.result())));
        if refused && completions.is_empty() {
            std::thread::sleep(BACKOFF);
        }
        for (tag, result) in completions.drain(..) {
            match tag {
                IGNORED => {}
                BELL if result < 0 => return Err(io::Error::from_raw_os_error(-result)),
                BELL => self.receive(),
                slot => {
                    // SAFETY: this is the kernel's one result for the read tagged `slot`.
                    let again = unsafe { self.scheduler.complete(slot as usize, result) };
                    self.backlog.extend(again.map(entry));
                }
            }
        }
        self.completions = completions;
        self.scheduler.start_reads(|read| self.backlog.push_back(entry(read)));
        Ok(())
    }

    fn push_backlog(&mut self) {
        let mut queue = self.ring.submission();
        while queue.len() < READS_PER_CALL
            && let Some(entry) = self.backlog.front()
        {
            // SAFETY: only reads refer to memory. The scheduler keeps a read's buffer and
            // file alive and untouched until it is given the result, or else leaks them.
            if unsafe { queue.push(entry) }.is_err() {
                break;
            }
            self.backlog.pop_front();
        }
    }

    fn listen(&mut self) {
        let poll = opcode::PollAdd::new(types::Fd(self.inbox.bell()), libc::POLLIN as u32);
        self.backlog.push_back(poll.build().user_data(BELL));
    }

    fn receive(&mut self) {
        if let Some(requests) = self.inbox.receive() {
            requests.into_iter().for_each(|r| self.scheduler.add(r));
            self.listen();
            return;
        }
        self.closing = true;
        self.scheduler.abandon_all();
        for slot in self.scheduler.busy_slots() {
            let cancel = opcode::AsyncCancel::new(slot as u64);
            self.backlog.push_back(cancel.build().user_data(IGNORED));
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // However the loop ended, nobody may be left waiting for it.
        self.inbox.close();
    }
}

fn entry(read: Read) -> squeue::Entry {
    let flags = match read.on_worker {
        true => squeue::Flags::ASYNC,
        false => squeue::Flags::empty(),
    };
    opcode::Read::new(types::Fd(read.descriptor), read.address, read.length as u32)
        .offset(read.offset)
        .build()
        .flags(flags)
        .user_data(read.slot as u64)
}
