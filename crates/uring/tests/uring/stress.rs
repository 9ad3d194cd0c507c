//! Dropped and concurrent reads of real files.

#![allow(unsafe_code)]

use std::ops::Range;
use std::time::Duration;

use datafusion_fastscan_uring::{IoUringObjectStore, UringOptions};
use futures::FutureExt;
use futures::executor::block_on;
use object_store::ObjectStore;
use object_store::path::Path;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::support::{
    Fixture, in_own_process, kernel_workers, open_descriptors, random_bytes, require_ring,
    ring_only, ring_threads,
};

const FILE_BYTES: u64 = 1 << 20;
const READ_BYTES: usize = 8 << 10;
const READS_PER_CALL: u64 = 4;
const STORES: u64 = 50;
const BURST_CALLS: usize = 250;
const BURSTS_PER_STORE: u64 = 100_000 / STORES / BURST_CALLS as u64 / READS_PER_CALL;
const CANARY: [u8; READ_BYTES] = [0xa5; READ_BYTES];

/// Bytes that the C allocator has handed out, where it can say.
fn allocated_bytes() -> usize {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes no arguments and only reads the allocator's statistics.
    return unsafe { libc::mallinfo() }.uordblks as usize;
    #[cfg(not(target_env = "gnu"))]
    0
}

fn random_ranges(random: &mut SmallRng) -> Vec<Range<u64>> {
    let stride = FILE_BYTES / READS_PER_CALL;
    let range = |index| {
        let start = index * stride + random.random_range(0..stride / 2);
        start..start + READ_BYTES as u64
    };
    (0..READS_PER_CALL).map(range).collect()
}

/// Drops bursts of uncached reads, which by then are queued, in the kernel or just done.
fn drop_calls(fixture: &Fixture, store: IoUringObjectStore, content: &[u8], seed: u64) {
    let (path, mut random) = (Path::from("data"), SmallRng::seed_from_u64(seed));
    let mut canaries = Vec::new();
    for _ in 0..BURSTS_PER_STORE {
        let ranges = random_ranges(&mut random);
        let answers = block_on(store.get_ranges(&path, &ranges)).unwrap();
        for (answer, range) in answers.iter().zip(&ranges) {
            assert!(answer == &content[range.start as usize..range.end as usize]);
        }
        assert!(canaries.drain(..).all(|canary: Vec<u8>| canary == CANARY));

        fixture.evict("data");
        let before = store.counters().submissions;
        let burst = [(); BURST_CALLS].map(|()| random_ranges(&mut random));
        let mut calls: Vec<_> = burst.iter().map(|r| store.get_ranges(&path, r)).collect();
        while store.counters().submissions == before {
            calls.retain_mut(|call| call.now_or_never().is_none());
            std::thread::yield_now();
        }
        drop(calls);

        // A sanitizer cannot see the kernel write to freed memory. These can, because the
        // allocator would give them the buffers that were just freed.
        canaries.resize(BURST_CALLS * READS_PER_CALL as usize, CANARY.to_vec());
    }
    assert_eq!(ring_threads(), 1);
    // The last reads are still in flight.
    drop(store);
    assert!(canaries.iter().all(|canary| *canary == CANARY));
}

#[test]
#[ignore = "needs io_uring and RWF_NOWAIT; ci/test.sh runs it where they work"]
fn dropped_reads_leak_and_corrupt_nothing() {
    in_own_process("stress::dropped_reads_leak_and_corrupt_nothing", || {
        require_ring();
        let (fixture, content) = (Fixture::new(), random_bytes(FILE_BYTES as usize));
        fixture.write("data", &content);
        let (descriptors, allocated) = (open_descriptors(), allocated_bytes());
        for round in 0..STORES {
            let options = UringOptions {
                queue_depth: 2048,
                // Here the device itself writes to the buffers.
                direct_io: round % 5 == 0,
                ..ring_only()
            };
            drop_calls(&fixture, fixture.store(options), &content, round);
            assert_eq!((open_descriptors(), ring_threads()), (descriptors, 0));
        }
        let leaked = allocated_bytes().saturating_sub(allocated);
        assert!(leaked < 256 << 10, "{leaked} bytes leaked");
    });
}

#[test]
#[ignore = "needs io_uring and RWF_NOWAIT; ci/test.sh runs it where they work"]
fn large_reads_use_kernel_workers_that_end_with_the_store() {
    in_own_process("stress::large_reads_use_kernel_workers_that_end_with_the_store", || {
        require_ring();
        let (fixture, content) = (Fixture::new(), random_bytes(16 << 20));
        let path = fixture.write("data", &content);
        // The file is cached, so nothing but offloading needs a worker.
        let store = fixture.store(ring_only());
        let ranges = [0..7 << 20, 9 << 20..16 << 20];
        let answers = block_on(store.get_ranges(&path, &ranges)).unwrap();
        assert!(answers == [&content[..7 << 20], &content[9 << 20..]]);
        assert!(kernel_workers() > 0);

        let mut unfinished = store.get_ranges(&path, &ranges);
        let _ = (&mut unfinished).now_or_never();
        drop(unfinished);
        drop(store);
        // A worker reports its end a moment before it exits. An idle one would stay for seconds.
        let gone = (0..1_000).any(|_| {
            std::thread::sleep(Duration::from_millis(1));
            kernel_workers() == 0
        });
        assert!(gone);
    });
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn many_tasks_share_a_store() {
    let (fixture, content) = (Fixture::new(), random_bytes(FILE_BYTES as usize));
    let path = fixture.write("data", &content);
    let content = bytes::Bytes::from(content);
    for store in fixture.stores() {
        fixture.evict("data");
        let mut tasks = tokio::task::JoinSet::new();
        for seed in 0..64 {
            let (store, path, content) = (store.clone(), path.clone(), content.clone());
            tasks.spawn(async move {
                let mut random = SmallRng::seed_from_u64(seed);
                for _ in 0..5 {
                    let ranges = random_ranges(&mut random);
                    let answers = store.get_ranges(&path, &ranges).await.unwrap();
                    let expected = |r: &Range<u64>| content.slice(r.start as usize..r.end as usize);
                    assert!(answers.into_iter().eq(ranges.iter().map(expected)));
                }
            });
        }
        tasks.join_all().await;
    }
}
