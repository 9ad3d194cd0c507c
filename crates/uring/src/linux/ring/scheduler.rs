//! Splits requests into reads, shares the ring between them, and owns their buffers
//! until the kernel is done.

#![allow(unsafe_code)]

use std::collections::{HashMap, VecDeque};
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::Arc;
use std::thread::available_parallelism;

use futures::channel::oneshot;

use crate::counters::Counters;
use crate::linux::extent::{DIRECT_ALIGNMENT, Extent, truncated};
use crate::linux::file::OpenFile;

/// Longer extents are read in several pieces at once.
const MAX_READ_BYTES: usize = 1 << 20;
/// How often a read is repeated after `EAGAIN` or `EINTR` without progress.
const MAX_RETRIES: u32 = 100;
/// Copying a read of this size out of the page cache costs more than waking a thread to do it.
const MIN_OFFLOADED_BYTES: usize = 256 << 10;
/// Half of the workers that the kernel gives a ring. If a slow file's reads took them all, other
/// reads that need one would wait.
const OFFLOADED_READS_PER_CPU: usize = 2;

/// An amount of work in the kernel.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Limits {
    pub(super) reads: usize,
    pub(super) bytes: usize,
}

pub(super) struct Request {
    pub(super) file: Arc<OpenFile>,
    pub(super) extents: Vec<Extent>,
    pub(super) counters: Arc<Counters>,
    pub(super) reply: oneshot::Sender<io::Result<Vec<Extent>>>,
}

/// A read for the kernel. Its descriptor and memory stay valid until it is completed.
pub(super) struct Read {
    pub(super) slot: usize,
    pub(super) descriptor: RawFd,
    pub(super) offset: u64,
    pub(super) address: *mut u8,
    pub(super) length: usize,
    /// Have a kernel thread do it: it is offloaded, or trying without waiting has failed.
    pub(super) on_worker: bool,
}

/// A request being served.
struct Job {
    request: Request,
    /// Reads have been started for everything before this position of this extent.
    next_extent: usize,
    next_position: usize,
    in_flight: Limits,
    queued: bool,
    error: Option<io::Error>,
}

impl Job {
    fn is_wanted(&self) -> bool {
        self.error.is_none() && !self.request.reply.is_canceled()
    }

    /// Skips what is already read or started, and tells whether anything is left.
    fn has_unstarted(&mut self) -> bool {
        while let Some(extent) = self.request.extents.get(self.next_extent) {
            self.next_position = self.next_position.max(extent.filled());
            if self.next_position < extent.needed() {
                return true;
            }
            self.next_extent += 1;
            self.next_position = 0;
        }
        false
    }
}

/// The part of an extent that one slot of the ring is reading.
struct Piece {
    job: u64,
    extent: usize,
    unread: Range<usize>,
    /// Its share of the bytes in flight.
    size: usize,
    retries: u32,
    /// Whether a kernel thread copies it, because the ring thread has enough to copy.
    offloaded: bool,
}

impl Piece {
    fn read(&self, slot: usize, request: &mut Request) -> Read {
        let (offset, address) = request.extents[self.extent].target(self.unread.start);
        Read {
            slot,
            descriptor: request.file.as_fd().as_raw_fd(),
            offset,
            address,
            length: self.unread.len(),
            on_worker: self.offloaded || self.retries > 0,
        }
    }
}

pub(super) struct Scheduler {
    limits: Limits,
    /// The most that one request may hold, so that a large or stuck one holds up no other.
    share: Limits,
    piece_bytes: usize,
    jobs: HashMap<u64, Job>,
    next_job: u64,
    /// Jobs with reads to start, served in turn.
    queue: VecDeque<u64>,
    slots: Vec<Option<Piece>>,
    free_slots: Vec<usize>,
    bytes_in_flight: usize,
    offloaded_reads: usize,
    max_offloaded_reads: usize,
}

impl Scheduler {
    pub(super) fn new(limits: Limits) -> Self {
        let cpus = available_parallelism().map_or(1, usize::from);
        let share = Limits { reads: limits.reads.div_ceil(2), bytes: limits.bytes / 2 };
        Self {
            limits,
            share,
            piece_bytes: MAX_READ_BYTES.min(share.bytes - share.bytes % DIRECT_ALIGNMENT),
            jobs: HashMap::new(),
            next_job: 0,
            queue: VecDeque::new(),
            slots: (0..limits.reads).map(|_| None).collect(),
            free_slots: (0..limits.reads).collect(),
            bytes_in_flight: 0,
            offloaded_reads: 0,
            max_offloaded_reads: OFFLOADED_READS_PER_CPU * cpus,
        }
    }

    pub(super) fn add(&mut self, request: Request) {
        let job = Job {
            request,
            next_extent: 0,
            next_position: 0,
            in_flight: Limits::default(),
            queued: true,
            error: None,
        };
        self.jobs.insert(self.next_job, job);
        self.queue.push_back(self.next_job);
        self.next_job += 1;
    }

    /// Gives `start` every read that the limits allow now.
    pub(super) fn start_reads(&mut self, mut start: impl FnMut(Read)) {
        for _ in 0..self.queue.len() {
            if self.free_slots.is_empty()
                || self.bytes_in_flight + self.piece_bytes > self.limits.bytes
            {
                return;
            }
            if let Some(id) = self.queue.pop_front() {
                self.serve(id, &mut start);
            }
        }
    }

    fn serve(&mut self, id: u64, start: &mut impl FnMut(Read)) {
        let Some(job) = self.jobs.get_mut(&id) else {
            return;
        };
        let wanted = job.is_wanted();
        let reads_before = job.in_flight.reads;
        while wanted && job.has_unstarted() {
            let room = job.request.extents[job.next_extent].room();
            let size = self.piece_bytes.min(room - job.next_position);
            let fits = job.in_flight.reads < self.share.reads
                && job.in_flight.bytes + size <= self.share.bytes
                && self.bytes_in_flight + size <= self.limits.bytes;
            let Some(slot) = self.free_slots.pop_if(|_| fits) else {
                break;
            };
            let piece = Piece {
                job: id,
                extent: job.next_extent,
                unread: job.next_position..job.next_position + size,
                size,
                retries: 0,
                offloaded: size >= MIN_OFFLOADED_BYTES
                    && self.bytes_in_flight >= MAX_READ_BYTES
                    && self.offloaded_reads < self.max_offloaded_reads
                    && !job.request.file.is_direct(),
            };
            self.offloaded_reads += usize::from(piece.offloaded);
            job.next_position += size;
            job.in_flight.reads += 1;
            job.in_flight.bytes += size;
            self.bytes_in_flight += size;
            start(piece.read(slot, &mut job.request));
            self.slots[slot] = Some(piece);
        }
        if job.in_flight.reads > reads_before {
            job.request.counters.submissions.add(1);
        }
        job.queued = wanted && job.has_unstarted();
        if job.queued {
            self.queue.push_back(id);
        } else if job.in_flight.reads == 0 {
            self.finish(id);
        }
    }

    /// Takes a read's result: a byte count or a negated `errno`. Returns the read that
    /// continues it, if it came short or was interrupted.
    ///
    /// # Safety
    ///
    /// The read last given out for `slot` is over, and it wrote the bytes that `result` counts.
    pub(super) unsafe fn complete(&mut self, slot: usize, result: i32) -> Option<Read> {
        let piece = self.slots.get_mut(slot)?.as_mut()?;
        let job = self.jobs.get_mut(&piece.job)?;
        let offloaded = std::mem::take(&mut piece.offloaded);
        self.offloaded_reads -= usize::from(offloaded);
        match result {
            1.. => {
                piece.unread.start += result as usize;
                piece.retries = 0;
                job.request.counters.ring_reads.add(1);
                job.request.counters.ring_bytes.add(result as usize);
            }
            0 => drop(job.error.get_or_insert_with(truncated)),
            // The process may not start another thread, and the kernel is slow to find that out.
            _ if -result == libc::ECANCELED && offloaded => self.max_offloaded_reads = 0,
            _ if matches!(-result, libc::EAGAIN | libc::EINTR) && piece.retries < MAX_RETRIES => {
                piece.retries += 1;
            }
            _ => drop(job.error.get_or_insert(io::Error::from_raw_os_error(-result))),
        }
        let needed = job.request.extents[piece.extent].needed();
        if piece.unread.start < piece.unread.end.min(needed) && job.is_wanted() {
            return Some(piece.read(slot, &mut job.request));
        }

        let id = piece.job;
        job.in_flight.reads -= 1;
        job.in_flight.bytes -= piece.size;
        self.bytes_in_flight -= piece.size;
        self.slots[slot] = None;
        self.free_slots.push(slot);
        if job.in_flight.reads == 0 && !job.queued {
            self.finish(id);
        }
        None
    }

    /// Answers a job that has nothing in flight and nothing left to start.
    fn finish(&mut self, id: u64) {
        let Some(mut job) = self.jobs.remove(&id) else {
            return;
        };
        let answer = match job.error {
            Some(error) => Err(error),
            None if job.request.reply.is_canceled() => return,
            None => {
                for extent in &mut job.request.extents {
                    // SAFETY: a job never becomes wanted again, so this one was wanted
                    // throughout. Pieces were therefore started for every unfilled byte,
                    // and each was continued until the kernel had written all of it.
                    unsafe { extent.assume_full() };
                }
                Ok(job.request.extents)
            }
        };
        // Released first, so that a caller who has its answer finds the file closed.
        drop(job.request.file);
        let _ = job.request.reply.send(answer);
    }

    /// Fails every request, so that no further read is started or continued.
    pub(super) fn abandon_all(&mut self) {
        for job in self.jobs.values_mut() {
            job.error = Some(io::Error::other("the store was dropped"));
        }
    }

    pub(super) fn busy_slots(&self) -> impl Iterator<Item = usize> {
        (0..self.slots.len()).filter(|&slot| self.slots[slot].is_some())
    }

    /// Whether the kernel holds no buffer.
    pub(super) fn is_idle(&self) -> bool {
        self.free_slots.len() == self.slots.len()
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        // Reads are in flight here only if the ring broke. Nothing can tell when the kernel
        // is done with their buffers, so those must never be reused.
        for (_, job) in self.jobs.drain() {
            if job.in_flight.reads > 0 {
                std::mem::forget((job.request.extents, job.request.file));
            }
        }
    }
}
