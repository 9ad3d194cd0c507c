//! Remote bytes are fetched once, and never outlive their version or reach another store's user.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use datafusion::parquet::basic::Compression::UNCOMPRESSED;
use datafusion::prelude::SessionContext;
use datafusion_fastscan::{FastscanExt, FooterCache, FooterExt};

use crate::bucket::{Bucket, CREATE, NO_DATA_CACHE, URL, file};
use crate::support::{Folder, encode, failure, layout, run, session, wide};

fn query(constant: i64) -> String {
    format!("SELECT sum(c1) FROM t WHERE c0 % 100 = {constant}")
}

async fn on_disk(bucket: &Arc<Bucket>, folder: &Folder) -> SessionContext {
    let place = format!("SET fastscan.data_cache_dir = '{}cache'", folder.url());
    bucket.open(&["SET fastscan.data_cache_dir_size = '32M'", &place]).await
}

/// Runs a query as a process that then ends would.
async fn in_new_process(bucket: &Arc<Bucket>, folder: &Folder, sql: &str) -> Vec<String> {
    let context = on_disk(bucket, folder).await;
    let rows = run(&context, sql).await.rows;
    context.copied_config().get_extension::<FooterCache>().unwrap().flush().await;
    rows
}

#[tokio::test]
async fn a_new_constant_makes_no_get() {
    for (settings, is_cached) in [(&[][..], true), (&[NO_DATA_CACHE], false)] {
        let bucket = Bucket::with_files(4, 3).await;
        let context = bucket.open(settings).await;
        assert_eq!(run(&context, &query(1)).await.rows, ["4604"]);
        bucket.take_gets();
        assert_eq!(run(&context, &query(2)).await.rows, ["4608"]);
        assert_eq!(bucket.take_gets().is_empty(), is_cached);
    }
}

#[tokio::test]
async fn concurrent_queries_share_their_requests() {
    let bucket = Arc::new(Bucket::default());
    bucket.store(0, encode(&wide(2, 0..100_000), layout(100_000, 100_000))).await;
    let alone = bucket.open(&[]).await;
    bucket.take_gets();
    let expected = (run(&alone, &query(1)).await.rows, bucket.take_gets().len());
    let (context, sql) = (bucket.open(&[]).await, query(1));
    bucket.take_gets();
    let mut all = futures::future::join_all((0..8).map(|_| run(&context, &sql))).await;
    assert_eq!((all.remove(7).rows, bucket.take_gets().len()), expected);
    assert!(expected.1 > 0);
}

#[tokio::test]
async fn a_restart_makes_no_get_unless_a_file_has_changed() {
    let (bucket, folder) = (Bucket::with_files(4, 3).await, Folder::new());
    in_new_process(&bucket, &folder, &query(1)).await;
    bucket.take_gets();
    assert_eq!(in_new_process(&bucket, &folder, &query(2)).await, ["4608"]);
    assert_eq!(bucket.take_gets(), []);
    bucket.store(3, file(3, 5000..5100)).await;
    assert_eq!(in_new_process(&bucket, &folder, &query(2)).await, ["9308"]);
    assert_eq!(bucket.take_files_read(), ["t/03.parquet"]);
}

#[tokio::test]
async fn a_damaged_or_unusable_folder_costs_only_requests() {
    let (bucket, folder) = (Bucket::with_files(4, 3).await, Folder::new());
    let blocks = folder.path().join("cache/blocks.fastscan");
    let damages: [fn(&mut Vec<u8>); 3] = [
        |bytes| bytes.iter_mut().step_by(1009).for_each(|byte| *byte ^= 0x55),
        |bytes| bytes.truncate(5000),
        |bytes| bytes.fill(0xff),
    ];
    for damage in damages {
        in_new_process(&bucket, &folder, &query(1)).await;
        for file in fs::read_dir(&blocks).unwrap().map(|entry| entry.unwrap().path()) {
            let mut bytes = fs::read(&file).unwrap();
            if !file.ends_with("size") {
                damage(&mut bytes);
            }
            fs::write(&file, bytes).unwrap();
        }
        bucket.take_gets();
        assert_eq!(in_new_process(&bucket, &folder, &query(2)).await, ["4608"]);
        assert_ne!(bucket.take_gets(), []);
    }
    // Unlike a lack of permission, this stops an administrator too.
    let blocked = Folder::new();
    blocked.put("cache", "a file");
    assert_eq!(in_new_process(&bucket, &blocked, &query(2)).await, ["4608"]);
}

#[tokio::test]
async fn a_large_read_goes_to_disk_in_pieces() {
    let (bucket, folder) = (Arc::new(Bucket::default()), Folder::new());
    let rows = 1_200_000;
    let plain = layout(rows as usize, 100_000).set_dictionary_enabled(false);
    bucket.store(0, encode(&wide(2, 0..rows), plain.set_compression(UNCOMPRESSED))).await;
    let sql = "SELECT sum(c0), sum(c1 - c0) FROM t";
    let expected = run(&bucket.open(&[NO_DATA_CACHE]).await, sql).await.rows;
    bucket.take_gets();
    assert_eq!(in_new_process(&bucket, &folder, sql).await, expected);
    let sizes: Vec<_> = bucket.take_gets().into_iter().map(|(_, it)| it.end - it.start).collect();
    assert!(sizes.iter().sum::<u64>() > 16 << 20 && sizes.iter().all(|size| *size < 5 << 20));
}

#[tokio::test]
async fn a_session_without_a_folder_leaves_the_shared_one_alone() {
    let (cache, folder) = (Arc::new(FooterCache::default()), Folder::new());
    let [own, other] = [(); 2].map(|()| {
        session(|builder| builder.with_fastscan_footer_cache(Arc::clone(&cache)).with_fastscan())
    });
    run(&own, &format!("SET fastscan.data_cache_dir = '{}'", folder.url())).await;
    let capacity = "SELECT capacity FROM fastscan_cache_stats() WHERE cache = 'disk'";
    for size in ["50000000", "60000000"] {
        run(&own, &format!("SET fastscan.data_cache_dir_size = {size}")).await;
        for context in [&own, &other] {
            run(context, "SELECT 1").await;
        }
        assert_eq!(run(&other, capacity).await.rows, [size]);
    }
}

#[tokio::test]
async fn a_weak_etag_is_no_version() {
    let bucket = Bucket::with_files(1, 3).await;
    bucket.has_weak_etags.store(true, SeqCst);
    let context = bucket.open(&[]).await;
    for _ in 0..3 {
        assert_eq!(
            run(&context, "SELECT sum(c1) FROM t WHERE c0 % 1000 = 101").await.rows,
            ["NULL"]
        );
    }
    assert_eq!(
        run(&context, "SELECT count(*) FROM fastscan_data_cache() WHERE path IS NOT NULL")
            .await
            .rows,
        ["0"]
    );
    assert_eq!(file(3, 0..100).len(), file(3, 100..200).len());
    bucket.store(0, file(3, 100..200)).await;
    assert_eq!(run(&context, "SELECT sum(c1) FROM t WHERE c0 % 1000 = 101").await.rows, ["1101"]);
}

#[tokio::test]
async fn a_session_sees_only_the_entries_of_its_own_stores() {
    let (cache, folder) = (Arc::new(FooterCache::default()), Folder::new());
    let open = async |bucket: &Arc<Bucket>| {
        let context = session(|builder| {
            builder.with_fastscan_footer_cache(Arc::clone(&cache)).with_fastscan()
        });
        context.register_object_store(&URL.parse().unwrap(), Arc::clone(bucket) as _);
        run(&context, "SET fastscan.data_cache_dir_size = '32M'").await;
        run(&context, &format!("SET fastscan.data_cache_dir = '{}'", folder.url())).await;
        context
    };
    // The same names, sizes and ETags, as one bucket has under two users' keys.
    let (own, forbidden) = (Bucket::with_files(2, 3).await, Bucket::with_files(2, 3).await);
    forbidden.refuses_reads.store(true, SeqCst);
    let (owner, stranger) = (open(&own).await, open(&forbidden).await);
    run(&owner, CREATE).await;
    run(&owner, &query(1)).await;
    cache.flush().await;
    for function in ["fastscan_cache", "fastscan_data_cache"] {
        let files = format!("SELECT count(DISTINCT path) FROM {function}()");
        assert_eq!(
            [run(&owner, &files).await.rows, run(&stranger, &files).await.rows],
            [["2"], ["0"]]
        );
    }
    assert!(failure(&stranger, CREATE).await.contains("no keys"));
}
