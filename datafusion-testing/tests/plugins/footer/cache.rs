use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use datafusion_fastscan::footer::CachingReaderFactory;
use datafusion_fastscan::{FooterCache, FooterExt};
use futures::FutureExt;
use object_store::limit::LimitStore;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::throttle::{ThrottleConfig, ThrottledStore};
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};

use crate::support::{Folder, encode, layout, run, wide};

async fn put(store: &dyn ObjectStore, name: impl ToString, width: i64) -> ObjectMeta {
    let path = Path::from(name.to_string());
    store.put(&path, encode(&wide(width, 0..4), layout(4, 4)).into()).await.unwrap();
    store.head(&path).await.unwrap()
}

fn folder(files: i64) -> Folder {
    let folder = Folder::new();
    (0..files)
        .for_each(|n| drop(folder.write(&format!("{n}.parquet"), &wide(40, n * 10..n * 10 + 10))));
    folder
}

#[tokio::test]
async fn concurrent_misses_load_a_file_once() {
    let slow = ThrottleConfig { wait_get_per_call: Duration::from_millis(5), ..Default::default() };
    let store = Arc::new(ThrottledStore::new(InMemory::new(), slow));
    let (file, cache) = (put(store.as_ref(), "f", 3).await, Arc::<FooterCache>::default());
    let factory = CachingReaderFactory::new(store, Arc::clone(&cache));
    let loads = (0..32).map(|_| factory.arrow_reader_metadata(&file, None));
    let loaded = futures::future::try_join_all(loads).await.unwrap();
    assert!(loaded.iter().all(|metadata| Arc::ptr_eq(metadata.metadata(), loaded[0].metadata())));
    // One skim and one decode.
    assert_eq!(cache.misses(), 2);
}

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Outside tokio nothing is spawned, so the test decides who is polled when.
#[test]
fn a_load_gives_way_to_those_that_waited_for_it() {
    let store = Arc::new(LimitStore::new(InMemory::new(), 1));
    let factory = CachingReaderFactory::new(Arc::clone(&store) as _, Arc::default());
    let [lone, shared] = ["a", "b"].map(|name| put(&store, name, 3).now_or_never().unwrap());
    factory.arrow_reader_metadata(&lone, None).now_or_never().unwrap().unwrap();

    let only_permit = store.get(&lone.location).now_or_never().unwrap().unwrap();
    let [mut loader, mut waiter] =
        [(); 2].map(|()| Box::pin(factory.arrow_reader_metadata(&shared, None)));
    assert!((&mut loader).now_or_never().is_none() && (&mut waiter).now_or_never().is_none());
    drop(only_permit);
    let woken = Arc::new(Woken::default());
    let waker = Waker::from(Arc::clone(&woken));
    assert!(loader.poll_unpin(&mut Context::from_waker(&waker)).is_pending(), "the loader ran on");
    assert!(woken.0.load(Ordering::Relaxed), "the loader would never go on");
    waiter.now_or_never().unwrap().unwrap();
    loader.now_or_never().unwrap().unwrap();
}

#[tokio::test]
async fn files_share_one_decoded_schema() {
    let folder = folder(5);
    let context = folder.open(FooterExt::with_fastscan_footer).await;
    run(&context, "SELECT c3 FROM t").await;
    let kinds =
        run(&context, "SELECT kind, count(*) FROM fastscan_cache() WHERE bytes > 0 GROUP BY kind")
            .await;
    assert_eq!(
        kinds.sorted(),
        ["arrow_schema 1", "footer_index 5", "narrowed_schema 1", "opener_metadata 5", "schema 1"]
    );
}

#[tokio::test]
async fn the_budget_follows_set_and_rows_stay_right() {
    let (folder, cache) = (folder(20), Arc::new(FooterCache::new(64 << 20)));
    let context =
        folder.open(|builder| builder.with_fastscan_footer_cache(Arc::clone(&cache))).await;
    let shown = run(&context, "SHOW fastscan.footer_cache_size").await;
    assert_eq!(shown.rows, ["fastscan.footer_cache_size 64M"]);
    for (setting, bytes) in
        [("1G", 1 << 30), ("100 kB", 100 << 10), ("1000", 1000), ("0", 0), ("1M", 1 << 20)]
    {
        run(&context, &format!("SET fastscan.footer_cache_size = '{setting}'")).await;
        assert_eq!(run(&context, "SELECT sum(c0), sum(c39) FROM t").await.rows, ["19900 7819900"]);
        assert_eq!(cache.capacity(), bytes);
        assert!(cache.bytes() <= bytes, "{cache:?}");
        assert_eq!(cache.bytes(), cache.entries().iter().map(|entry| entry.bytes).sum::<usize>());
    }
    assert!(cache.bytes() > 0);
}

#[tokio::test]
async fn a_table_larger_than_the_budget_is_still_partly_cached() {
    let (store, cache) = (Arc::new(InMemory::new()), Arc::<FooterCache>::default());
    let mut files = Vec::new();
    for n in 0..100 {
        files.push(put(store.as_ref(), n, 10).await);
    }
    let factory = CachingReaderFactory::new(store, Arc::clone(&cache));
    let misses_in_a_pass = async || {
        let before = cache.misses();
        for file in &files {
            factory.arrow_reader_metadata(file, None).await.unwrap();
        }
        cache.misses() - before
    };
    let cold = misses_in_a_pass().await;
    cache.set_capacity(cache.bytes() * 3 / 4);
    for _ in 0..3 {
        // Evicting the least recently used entry would miss every time.
        assert!((1..cold * 2 / 3).contains(&misses_in_a_pass().await));
    }
}

#[tokio::test]
async fn one_large_scan_does_not_flush_a_file_in_regular_use() {
    let (store, cache) = (Arc::new(InMemory::new()), Arc::new(FooterCache::new(200 << 10)));
    let factory = CachingReaderFactory::new(Arc::clone(&store) as _, Arc::clone(&cache));
    let favourite = put(store.as_ref(), "favourite", 10).await;
    for _ in 0..3 {
        factory.arrow_reader_metadata(&favourite, None).await.unwrap();
    }
    for n in 0..200 {
        factory.arrow_reader_metadata(&put(store.as_ref(), n, 10).await, None).await.unwrap();
    }
    let before = cache.misses();
    factory.arrow_reader_metadata(&favourite, None).await.unwrap();
    assert_eq!(cache.misses(), before);
}

#[tokio::test]
async fn schemas_that_entries_hold_count_against_the_budget() {
    let (store, cache) = (Arc::new(InMemory::new()), Arc::new(FooterCache::new(300 << 10)));
    let factory = CachingReaderFactory::new(Arc::clone(&store) as _, Arc::clone(&cache));
    for width in 20..80 {
        factory
            .arrow_reader_metadata(&put(store.as_ref(), width, width).await, None)
            .await
            .unwrap();
        let count = |kind| cache.entries().iter().filter(|entry| entry.kind == kind).count();
        assert!(count("schema") >= count("footer_index"));
        assert!(cache.bytes() <= cache.capacity());
    }
}

#[tokio::test]
async fn sessions_share_a_cache() {
    let (folder, cache) = (folder(3), Arc::<FooterCache>::default());
    for (hits, misses) in [(0, 3), (3, 0)] {
        let context =
            folder.open(|builder| builder.with_fastscan_footer_cache(Arc::clone(&cache))).await;
        let query = run(&context, "SELECT c1 FROM t").await;
        assert_eq!(
            (query.metric("footer_cache_hits"), query.metric("footer_cache_misses")),
            (hits, misses)
        );
    }
}

#[tokio::test]
async fn a_rewrite_with_the_same_size_and_time_is_not_served_from_the_cache() {
    let folder = Folder::new();
    folder.write("0.parquet", &wide(2, 0..3));
    let context = folder.open(FooterExt::with_fastscan_footer).await;
    assert!(run(&context, "SELECT c0 FROM t WHERE c0 > 5").await.rows.is_empty());
    folder.rewrite_in_disguise("0.parquet", &wide(2, 4..7));
    assert_eq!(run(&context, "SELECT c0 FROM t WHERE c0 > 5").await.rows, ["6"]);
}
