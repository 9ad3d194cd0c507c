//! What regular files will not do on demand: pipes stand in for slow and short reads, and
//! the tests play the kernel for the scheduler.

#![allow(unsafe_code)]

use std::fs::File;
use std::io::{ErrorKind, PipeWriter, Write};
use std::os::fd::OwnedFd;

use futures::FutureExt;
use futures::executor::block_on;

use super::scheduler::Scheduler;
use super::*;
use crate::linux::file::Ticket;

const LIMITS: Limits = Limits { reads: 8, bytes: 64 << 10 };
const DEFAULT_LIMITS: Limits = Limits { reads: 256, bytes: 64 << 20 };
const MIB: u64 = 1 << 20;

fn open(file: File) -> Arc<OpenFile> {
    let file = OpenFile::new(file, "test".into(), Ticket::take(), &<_>::default(), false);
    Arc::new(file.unwrap())
}

fn pipe() -> (Arc<OpenFile>, PipeWriter) {
    let (reader, writer) = io::pipe().unwrap();
    (open(OwnedFd::from(reader).into()), writer)
}

fn file_of(content: &[u8]) -> Arc<OpenFile> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(content).unwrap();
    open(file)
}

fn extents(count: usize, length: u64) -> Vec<Extent> {
    let extent = |_| Extent::new(0..length, false).unwrap();
    (0..count).map(extent).collect()
}

fn ring_with(limits: Limits) -> Ring {
    Ring::start(limits).expect("this test needs io_uring")
}

type Answer = oneshot::Receiver<io::Result<Vec<Extent>>>;

fn add(scheduler: &mut Scheduler, extents: Vec<Extent>) -> Answer {
    let (reply, answer) = oneshot::channel();
    scheduler.add(Request { file: file_of(b""), extents, counters: Arc::default(), reply });
    answer
}

fn started(scheduler: &mut Scheduler) -> Vec<scheduler::Read> {
    let mut reads = Vec::new();
    scheduler.start_reads(|read| reads.push(read));
    reads
}

/// Completes `read` with `result`, writing each byte's offset into it.
fn play(scheduler: &mut Scheduler, read: scheduler::Read, result: i32) -> Option<scheduler::Read> {
    let count = result.max(0) as usize;
    assert!(count <= read.length);
    // SAFETY: the read is outstanding, so its memory is valid, and `count` bytes are written.
    unsafe {
        for index in 0..count {
            let byte = (read.offset as usize + index) as u8;
            read.address.add(index).write(byte);
        }
        scheduler.complete(read.slot, result)
    }
}

#[test]
#[ignore = "needs io_uring and RWF_NOWAIT; ci/test.sh runs it where they work"]
fn a_stuck_request_holds_up_no_other() {
    let ring = ring_with(LIMITS);
    let counters = Arc::default();
    let (stuck_file, mut writer) = pipe();
    // More reads than the ring has entries.
    let mut stuck = ring.fill(&stuck_file, extents(20, 1), &counters);
    assert!((&mut stuck).now_or_never().is_none());

    let mut quick = block_on(ring.fill(&file_of(b"quick"), extents(1, 5), &counters)).unwrap();
    assert_eq!(quick.remove(0).into_bytes(), "quick");

    assert!((&mut stuck).now_or_never().is_none());
    writer.write_all(&[7; 20]).unwrap();
    let bytes = block_on(stuck).unwrap().into_iter().map(Extent::into_bytes);
    assert_eq!(bytes.collect::<Vec<_>>().concat(), [7; 20]);
}

/// Reads that end as they are submitted never give the driver a reason to wait.
#[test]
#[ignore = "needs io_uring and RWF_NOWAIT; ci/test.sh runs it where they work"]
fn a_long_request_for_cached_bytes_holds_up_no_other() {
    drop(ring_with(DEFAULT_LIMITS));
    let inbox = Arc::new(Inbox::new().unwrap());
    let mut driver = Driver::new(Arc::clone(&inbox), DEFAULT_LIMITS).unwrap();
    let counters = Arc::<Counters>::default();
    let send = |reads: usize| {
        let ((file, mut writer), (reply, answer)) = (pipe(), oneshot::channel());
        writer.write_all(&vec![7; reads]).unwrap();
        let (extents, counters) = (extents(reads, 1), Arc::clone(&counters));
        inbox.send(Request { file, extents, counters, reply });
        answer
    };

    let _long = send(4_000);
    while counters.snapshot().ring_reads == 0 {
        driver.turn().unwrap();
    }
    let mut quick = send(1);
    while quick.try_recv().unwrap().is_none() {
        driver.turn().unwrap();
    }
    let reads = counters.snapshot().ring_reads;
    assert!(reads < 1_000, "it waited for {reads} reads");
}

#[test]
#[ignore = "needs io_uring and RWF_NOWAIT; ci/test.sh runs it where they work"]
fn dropping_the_ring_cancels_stuck_reads_and_releases_their_files() {
    let ring = ring_with(LIMITS);
    let counters = Arc::<Counters>::default();
    let (file, _writer) = pipe();
    let mut stuck = ring.fill(&file, extents(20, 1), &counters);
    assert!((&mut stuck).now_or_never().is_none());
    // Requests are served in order, so the stuck reads are in the kernel after this one.
    block_on(ring.fill(&file_of(b"x"), extents(1, 1), &counters)).unwrap();

    drop(stuck);
    assert_eq!(Arc::strong_count(&file), 2, "the driver keeps the file");
    drop(ring);
    assert_eq!(Arc::strong_count(&file), 1);
}

/// A read from an empty pipe is certain to be in the kernel when it is dropped.
#[test]
#[ignore = "needs io_uring and RWF_NOWAIT; ci/test.sh runs it where they work"]
fn the_kernel_never_writes_to_the_freed_buffer_of_a_dropped_read() {
    const BURST: usize = 200;
    const CANARY: [u8; 64] = [0xa5; 64];
    let limits = Limits { reads: BURST, bytes: 64 << 20 };
    let ring = ring_with(limits);
    let counters = Arc::<Counters>::default();
    let (file, mut writer) = pipe();
    for total in (BURST as u64..=100_000).step_by(BURST) {
        let read = |_| ring.fill(&file, extents(1, CANARY.len() as u64), &counters);
        let mut reads: Vec<_> = (0..BURST).map(read).collect();
        assert!(reads.iter_mut().all(|read| read.now_or_never().is_none()));
        while counters.snapshot().submissions < total {
            thread::yield_now();
        }
        drop(reads);

        // The allocator would give these the buffers, had they been freed.
        let canaries = vec![CANARY.to_vec(); BURST];
        writer.write_all(&[0; BURST * CANARY.len()]).unwrap();
        while counters.snapshot().ring_reads < total {
            thread::yield_now();
        }
        assert!(canaries.iter().all(|canary| *canary == CANARY));
    }
    drop(ring);
    assert_eq!(Arc::strong_count(&file), 1, "every request was freed");
}

#[test]
fn short_and_interrupted_reads_are_continued() {
    let mut scheduler = Scheduler::new(LIMITS);
    let answer = add(&mut scheduler, vec![Extent::new(10..20, false).unwrap()]);
    let mut read = started(&mut scheduler).remove(0);
    for result in [3, -libc::EINTR, -libc::EAGAIN, 4] {
        read = play(&mut scheduler, read, result).unwrap();
    }
    assert_eq!((read.offset, read.length), (17, 3));
    assert!(play(&mut scheduler, read, 3).is_none());

    let bytes = block_on(answer).unwrap().unwrap().remove(0).into_bytes();
    assert_eq!(bytes, (10..20).collect::<Vec<u8>>());
}

#[test]
fn endless_eagain_becomes_an_error() {
    let mut scheduler = Scheduler::new(LIMITS);
    let answer = add(&mut scheduler, extents(1, 10));
    let mut next = started(&mut scheduler).pop();
    while let Some(read) = next {
        next = play(&mut scheduler, read, -libc::EAGAIN);
    }
    let error = block_on(answer).unwrap().err().unwrap();
    assert_eq!(error.kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_failure_is_reported_only_after_the_other_reads_end() {
    let mut scheduler = Scheduler::new(LIMITS);
    let mut answer = add(&mut scheduler, extents(2, 10));
    let mut reads = started(&mut scheduler);
    assert!(play(&mut scheduler, reads.remove(0), 0).is_none());
    assert!(answer.try_recv().unwrap().is_none());

    assert!(play(&mut scheduler, reads.remove(0), 5).is_none());
    let error = block_on(answer).unwrap().err().unwrap();
    assert_eq!(error.kind(), ErrorKind::UnexpectedEof);
}

#[test]
fn reads_and_bytes_in_flight_are_bounded() {
    let mut scheduler = Scheduler::new(LIMITS);
    let shapes = [(1, 1_000_000), (100, 10), (5, 50_000), (30, 9_000)];
    let answers = shapes.map(|(count, length)| add(&mut scheduler, extents(count, length)));

    let mut in_flight = std::collections::VecDeque::from(started(&mut scheduler));
    while !in_flight.is_empty() {
        assert!(in_flight.len() <= LIMITS.reads);
        assert!(in_flight.iter().map(|read| read.length).sum::<usize>() <= LIMITS.bytes);
        let read = in_flight.pop_front().unwrap();
        let length = read.length as i32;
        assert!(play(&mut scheduler, read, length).is_none());
        in_flight.extend(started(&mut scheduler));
    }
    for (answer, (_, length)) in answers.into_iter().zip(shapes) {
        let expected: Vec<u8> = (0..length).map(|offset| offset as u8).collect();
        for extent in answer.now_or_never().unwrap().unwrap().unwrap() {
            assert!(extent.into_bytes() == expected);
        }
    }
}

#[test]
fn only_large_reads_behind_others_are_offloaded() {
    let offloaded = |count, length| {
        let mut scheduler = Scheduler::new(DEFAULT_LIMITS);
        let _answer = add(&mut scheduler, extents(count, length));
        let reads = started(&mut scheduler);
        let on_worker: Vec<_> = reads.iter().map(|read| read.on_worker).collect();
        for read in reads {
            assert!(play(&mut scheduler, read, -libc::EIO).is_none());
        }
        on_worker
    };
    assert_eq!(offloaded(1, MIB), [false]);
    assert_eq!(offloaded(3, MIB), [false, true, true]);
    assert_eq!(offloaded(100, 16 << 10), [false; 100]);
}

#[test]
fn offloaded_reads_leave_half_of_the_workers_free() {
    let workers = 2 * thread::available_parallelism().unwrap().get();
    let count = workers + 10;
    let mut scheduler = Scheduler::new(Limits { reads: 2 * count, bytes: usize::MAX });
    // The second request shows that a failed one gives its workers back.
    for _ in 0..2 {
        let _answer = add(&mut scheduler, extents(count, MIB));
        let reads = started(&mut scheduler);
        assert_eq!(reads.iter().filter(|read| read.on_worker).count(), workers);
        for read in reads {
            assert!(play(&mut scheduler, read, -libc::EIO).is_none());
        }
    }
}

#[test]
fn once_a_read_gets_no_worker_the_ring_thread_does_them_all() {
    let mut scheduler = Scheduler::new(DEFAULT_LIMITS);
    let answer = add(&mut scheduler, extents(2, MIB));
    let mut reads = started(&mut scheduler);
    let again = play(&mut scheduler, reads.remove(1), -libc::ECANCELED).unwrap();
    assert!(!again.on_worker);
    for read in [reads.remove(0), again] {
        assert!(play(&mut scheduler, read, MIB as i32).is_none());
    }
    let expected: Vec<u8> = (0..MIB).map(|offset| offset as u8).collect();
    let filled = block_on(answer).unwrap().unwrap();
    assert!(filled.into_iter().all(|extent| extent.into_bytes() == expected));

    let _answer = add(&mut scheduler, extents(3, MIB));
    for read in started(&mut scheduler) {
        assert!(!read.on_worker);
        assert!(play(&mut scheduler, read, -libc::EIO).is_none());
    }
}

#[test]
fn a_dropped_request_starts_no_more_reads() {
    let mut scheduler = Scheduler::new(LIMITS);
    let answer = add(&mut scheduler, extents(100, 10));
    let reads = started(&mut scheduler);
    drop(answer);
    for read in reads {
        assert!(!scheduler.is_idle());
        assert!(play(&mut scheduler, read, 5).is_none());
    }
    assert!(started(&mut scheduler).is_empty());
    assert!(scheduler.is_idle());
}
