//! Which path serves a read, and the edges of reading.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::{FileExt, symlink};
use std::time::{Duration, UNIX_EPOCH};

use datafusion_fastscan_uring::{IoUringObjectStore, UringOptions};
use futures::{StreamExt, TryStreamExt};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{GetResultPayload, ObjectStore, ObjectStoreExt};

use crate::support::{Fixture, outcome, random_bytes, require_ring, ring_only};

const MIB: u64 = 1 << 20;

fn spaced(count: u64, length: u64, stride: u64) -> Vec<Range<u64>> {
    (0..count).map(|i| i * stride..i * stride + length).collect()
}

async fn assert_reads(store: &dyn ObjectStore, content: &[u8], ranges: &[Range<u64>]) {
    let answers = store.get_ranges(&"data".into(), ranges).await.unwrap();
    assert_eq!(answers.len(), ranges.len());
    for (answer, range) in answers.iter().zip(ranges) {
        assert!(answer == &content[range.start as usize..range.end as usize]);
    }
}

#[test]
fn display_names_the_root() {
    let store = IoUringObjectStore::new();
    assert_eq!(store.to_string(), "IoUringObjectStore(file:///)");
    let store = IoUringObjectStore::new_with_prefix("/usr").unwrap();
    assert_eq!(store.to_string(), "IoUringObjectStore(file:///usr)");
}

#[test]
fn bad_options_are_named() {
    let message = |options| {
        let result = IoUringObjectStore::with_options(LocalFileSystem::new(), options);
        result.unwrap_err().to_string()
    };
    let no_depth = UringOptions { queue_depth: 0, ..<_>::default() };
    let no_bytes = UringOptions { max_bytes_in_flight: 0, ..<_>::default() };
    assert!(message(no_depth).contains("queue_depth must be between 1 and"));
    assert!(message(no_bytes).contains("max_bytes_in_flight must be at least"));
}

#[tokio::test]
#[ignore = "needs io_uring and RWF_NOWAIT; ci/test.sh runs it where they work"]
async fn cached_ranges_are_read_inline_and_neighbours_together() {
    let (fixture, content) = (Fixture::new(), random_bytes(1 << 20));
    fixture.require_nowait();
    fixture.write("data", &content);
    let store = fixture.store(<_>::default());
    assert_reads(&store, &content, &spaced(10, 100, 50_000)).await;
    assert_eq!(store.counters().inline_reads, 10);
    assert_reads(&store, &content, &spaced(200, 100, 150)).await;
    let counters = store.counters();
    assert_eq!(counters.inline_reads, 11);
    assert_eq!((counters.submissions, counters.fallbacks), (0, 0));
}

#[tokio::test]
#[ignore = "needs io_uring and RWF_NOWAIT; ci/test.sh runs it where they work"]
async fn uncached_ranges_go_to_the_ring() {
    require_ring();
    Fixture::new().require_nowait();
    let (fixture, content) = (Fixture::new(), random_bytes(8 << 20));
    fixture.write("data", &content);
    let store = fixture.store(<_>::default());
    // A fast disk can win the race with a single inline read.
    for _ in 0..5 {
        fixture.evict("data");
        assert_reads(&store, &content, &spaced(8, 16 << 10, MIB)).await;
    }
    let counters = store.counters();
    assert!(counters.ring_reads > 0);
    assert_eq!(counters.inline_bytes + counters.ring_bytes, 5 * 8 * (16 << 10));
    assert_eq!(counters.fallbacks, 0);
}

#[tokio::test]
#[ignore = "needs io_uring and RWF_NOWAIT; ci/test.sh runs it where they work"]
async fn a_call_is_one_batch_unless_it_exceeds_the_ring() {
    require_ring();
    let (fixture, content) = (Fixture::new(), random_bytes(4 << 20));
    fixture.write("data", &content);
    let store = fixture.store(ring_only());
    assert_reads(&store, &content, &spaced(100, 10, 4096)).await;
    let counters = store.counters();
    assert_eq!((counters.submissions, counters.ring_reads), (1, 100));

    assert_reads(&store, &content, &spaced(1000, 10, 4096)).await;
    let counters = store.counters();
    assert_eq!(counters.ring_reads, 1100);
    assert!(counters.submissions > 1000 / 256);
}

#[tokio::test]
#[ignore = "needs io_uring and RWF_NOWAIT; ci/test.sh runs it where they work"]
async fn a_long_cached_read_yields_to_other_tasks() {
    let fixture = Fixture::new();
    fixture.require_nowait();
    let path = fixture.write("data", random_bytes(8 << 20));
    let store = fixture.store(<_>::default());
    let ranges = [0..8 * MIB];
    let mut read = store.get_ranges(&path, &ranges);
    let mut yields = 0;
    while futures::poll!(&mut read).is_pending() {
        yields += 1;
    }
    assert!(yields >= 7, "{yields}");
    assert_eq!(store.counters().inline_bytes, 8 * MIB);
}

#[tokio::test]
async fn tmpfs_is_read_inline() {
    let (fixture, content) = (Fixture::under("/dev/shm"), random_bytes(100_000));
    fixture.write("data", &content);
    let stores = fixture.stores();
    for store in &stores {
        assert_reads(store, &content, &spaced(5, 1000, 10_000)).await;
    }
    assert_eq!(stores[0].counters().inline_reads, 5);
}

#[tokio::test]
async fn a_file_system_not_known_to_be_local_is_opened_every_time() {
    let (store, path) = (IoUringObjectStore::new(), Path::from("proc/version"));
    for _ in 0..3 {
        assert_eq!(store.head(&path).await.unwrap().location, path);
    }
    assert_eq!(store.counters().files_opened, 3);
}

#[tokio::test]
async fn large_objects_stream_in_chunks() {
    let (fixture, content) = (Fixture::new(), random_bytes((17 << 20) + 123));
    let path = fixture.write("data", &content);
    for store in fixture.stores() {
        let stream = store.get(&path).await.unwrap().into_stream();
        let chunks: Vec<_> = stream.try_collect().await.unwrap();
        assert!(chunks.iter().all(|chunk| chunk.len() as u64 <= MIB));
        assert!(chunks.concat() == content);
    }
}

#[tokio::test]
async fn a_stream_outlives_its_store() {
    let fixture = Fixture::new();
    let path = fixture.write("data", "still here");
    for store in fixture.stores() {
        let result = store.get(&path).await.unwrap();
        drop(store);
        assert_eq!(result.bytes().await.unwrap(), "still here");
    }
}

#[tokio::test]
async fn truncation_during_a_read_is_an_error() {
    let fixture = Fixture::new();
    for store in fixture.stores() {
        let path = fixture.write("data", random_bytes(300_000));
        let result = store.get(&path).await.unwrap();
        let file = File::options().write(true).open(fixture.path("data"));
        file.unwrap().set_len(100_001).unwrap();

        let mut stream = result.into_stream();
        let error = stream.next().await.unwrap().unwrap_err().to_string();
        assert!(error.contains("data: the file was truncated"), "{error}");
        assert!(stream.next().await.is_none());
    }
}

#[cfg(target_pointer_width = "64")]
#[tokio::test]
async fn a_range_over_2_gib_is_read_whole() {
    // Sparse, and beyond what one system call reads or a 32-bit offset reaches.
    let range = 3 << 30..(5 << 30) + 4096;
    let fixture = Fixture::new();
    let file = File::create(fixture.path("data")).unwrap();
    file.write_all_at(b"head", range.start).unwrap();
    file.write_all_at(b"tail", range.end - 4).unwrap();
    for options in [UringOptions::default(), crate::support::pool_only()] {
        let store = fixture.store(options);
        let (path, ranges) = (Path::from("data"), [range.clone()]);
        let bytes = store.get_ranges(&path, &ranges).await.unwrap().remove(0);
        assert_eq!(bytes.len() as u64, range.end - range.start);
        assert!(bytes.starts_with(b"head") && bytes.ends_with(b"tail"));
    }
}

#[tokio::test]
async fn absurd_ranges_are_errors_that_name_the_file() {
    let fixture = Fixture::new();
    let path = fixture.write("data", "0123456789");
    let store = fixture.store(<_>::default());
    let inverted = Range { start: 5, end: 2 };
    for range in [inverted, 0..u64::MAX, u64::MAX - 1..u64::MAX] {
        let error = store.get_ranges(&path, &[0..1, range]).await.unwrap_err();
        assert!(error.to_string().contains("data, which has 10 bytes"));
    }
    let empty = store.get_ranges(&path, &[u64::MAX..u64::MAX, 0..0]).await;
    assert_eq!(empty.unwrap(), ["", ""]);
}

#[tokio::test]
async fn unusual_files_behave_as_in_local_file_system() {
    let fixture = Fixture::new();
    fixture.write("directory/file", "content");
    fixture.write("upload#1", "content");
    fixture.write("ancient", "content");
    let ancient = File::open(fixture.path("ancient")).unwrap();
    let before_1970 = UNIX_EPOCH - Duration::from_millis(1500);
    ancient.set_modified(before_1970).unwrap();
    for (target, link) in [
        ("directory/file", "link"),
        ("directory", "directory-link"),
        ("missing", "broken"),
        ("loop", "loop"),
        ("/dev/zero", "device"),
    ] {
        symlink(target, fixture.path(link)).unwrap();
    }
    let long = "x".repeat(300);
    let names = "missing directory directory/file/child upload#1 ancient link directory-link \
                 directory-link/file broken loop device";
    for store in fixture.stores() {
        for name in names.split_whitespace().chain(["", &long]) {
            let path = Path::parse(name).unwrap();
            let observe = async |store: &dyn ObjectStore| {
                (
                    outcome(store.head(&path).await),
                    outcome(async { store.get(&path).await?.bytes().await }.await),
                    outcome(store.get_range(&path, 1..100).await),
                    outcome(store.get_ranges(&path, &[1..3]).await),
                    outcome(store.get_ranges(&path, &[]).await),
                )
            };
            assert_eq!(observe(&store).await, observe(&fixture.local).await, "{name}");
        }
    }
}

#[tokio::test]
async fn a_named_pipe_is_handed_over_as_a_file() {
    let fixture = Fixture::new();
    let pipe = fixture.path("pipe");
    rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, rustix::fs::Mode::RWXU).unwrap();
    let writer = std::thread::spawn(move || fs::write(pipe, "piped").unwrap());

    let store = fixture.store(<_>::default());
    let GetResultPayload::File(file, _) = store.get(&"pipe".into()).await.unwrap().payload else {
        panic!("a pipe cannot be streamed by size");
    };
    assert_eq!(std::io::read_to_string(file).unwrap(), "piped");
    writer.join().unwrap();
}
