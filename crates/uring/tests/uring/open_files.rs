//! The open-file cache: never stale, and within the descriptor limit.

use std::fs::{self, File};
use std::os::unix::fs::symlink;

use futures::future::try_join_all;
use object_store::{Error, ObjectStore, ObjectStoreExt};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::{Fixture, in_own_process, open_descriptors, ring_only, runtime};

async fn read(store: &dyn ObjectStore, name: &str) -> object_store::Result<bytes::Bytes> {
    store.get_range(&name.into(), 0..100).await
}

/// Reads twice, which gets the file kept.
async fn read_and_keep(store: &dyn ObjectStore, name: &str) -> bytes::Bytes {
    let first = read(store, name).await.unwrap();
    assert_eq!(read(store, name).await.unwrap(), first);
    first
}

fn limit_descriptors(limit: u64) {
    let limits = Rlimit { current: Some(limit), ..getrlimit(Resource::Nofile) };
    setrlimit(Resource::Nofile, limits).unwrap();
}

#[test]
fn a_changed_path_is_never_served_from_the_old_file() {
    // Alone, because other tests' open files count against the room for keeping this one.
    let name = "open_files::a_changed_path_is_never_served_from_the_old_file";
    in_own_process(name, || runtime().block_on(change_a_path_in_every_way()));
}

async fn change_a_path_in_every_way() {
    let fixture = Fixture::new();
    let store = fixture.store(<_>::default());
    let rename = |from, to| fs::rename(fixture.path(from), fixture.path(to)).unwrap();
    let expect = async |content: &str| {
        assert_eq!(read_and_keep(&store, "link/data").await, content);
        let hits = store.counters().file_cache_hits;
        assert_eq!(read(&store, "link/data").await.unwrap(), content);
        assert_eq!(store.counters().file_cache_hits, hits + 1);
    };
    fixture.write("a/data", "one");
    symlink("a", fixture.path("link")).unwrap();
    expect("one").await;

    // Replaced by a file of the same size and time.
    let time = fs::metadata(fixture.path("a/data")).unwrap().modified();
    fixture.write("next", "two");
    let next = File::open(fixture.path("next")).unwrap();
    next.set_modified(time.unwrap()).unwrap();
    rename("next", "a/data");
    expect("two").await;

    fixture.write("a/data", "rewritten in place");
    expect("rewritten in place").await;

    rename("a", "old");
    fixture.write("a/data", "new directory");
    expect("new directory").await;

    fixture.write("b/data", "new link");
    symlink("b", fixture.path("next")).unwrap();
    rename("next", "link");
    expect("new link").await;

    fs::remove_file(fixture.path("b/data")).unwrap();
    let error = read(&store, "link/data").await.unwrap_err();
    assert!(matches!(error, Error::NotFound { .. }));
}

#[test]
fn kept_files_are_bounded_and_closed() {
    in_own_process("open_files::kept_files_are_bounded_and_closed", || {
        let (fixture, runtime) = (Fixture::new(), runtime());
        let before = open_descriptors();
        let store = fixture.store(<_>::default());
        store.backend();
        let idle = open_descriptors();

        let path = fixture.write("deleted", "x");
        runtime.block_on(read_and_keep(&store, "deleted"));
        assert_eq!(open_descriptors(), idle + 1);
        runtime.block_on(store.delete(&path)).unwrap();
        assert_eq!(open_descriptors(), idle);

        for name in (0..500).map(|index| index.to_string()) {
            fixture.write(&name, &name);
            assert_eq!(runtime.block_on(read_and_keep(&store, &name)), name);
        }
        assert!((idle + 1..=idle + 32).contains(&open_descriptors()));
        drop(store);
        assert_eq!(open_descriptors(), before);
    });
}

#[test]
fn more_calls_at_once_than_descriptors() {
    in_own_process("open_files::more_calls_at_once_than_descriptors", || {
        limit_descriptors(64);
        let fixture = Fixture::new();
        let store = fixture.store(ring_only());
        let names: Vec<_> = (1000..3000).map(|index| index.to_string()).collect();
        let paths: Vec<_> = names.iter().map(|name| fixture.write(name, name)).collect();
        let ranges = [0..4];
        let calls = paths.iter().map(|path| store.get_ranges(path, &ranges));

        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.max_blocking_threads(8).build().unwrap();
        let answers = runtime.block_on(try_join_all(calls)).unwrap();
        assert_eq!(answers.concat(), names);
    });
}

#[test]
fn kept_files_make_way_when_descriptors_run_out() {
    let name = "open_files::kept_files_make_way_when_descriptors_run_out";
    in_own_process(name, || {
        limit_descriptors(64);
        let (fixture, runtime) = (Fixture::new(), runtime());
        let store = fixture.store(<_>::default());
        fixture.write("first", "first");
        fixture.write("second", "second");
        runtime.block_on(read_and_keep(&store, "first"));

        let hoard: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
        assert_eq!(runtime.block_on(read(&store, "second")).unwrap(), "second");
        drop(hoard);
    });
}
