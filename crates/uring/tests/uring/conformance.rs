//! object_store's own suite: every part of it that `LocalFileSystem` passes.

use datafusion_fastscan_uring::{IoCounters, UringOptions};
use object_store::integration as suite;

use crate::support::{Fixture, pool_only, require_ring, ring_only};

async fn run_suite(options: UringOptions) -> IoCounters {
    let fixture = Fixture::new();
    let store = fixture.store(options);
    suite::put_get_delete_list(&store).await;
    suite::list_with_offset_exclusivity(&store).await;
    suite::get_opts(&store).await;
    suite::list_uses_directories_correctly(&store).await;
    suite::list_with_delimiter(&store).await;
    suite::rename_and_copy(&store).await;
    suite::copy_if_not_exists(&store).await;
    suite::copy_rename_nonexistent_object(&store).await;
    suite::stream_get(&store).await;
    suite::put_opts(&store, false).await;
    suite::put_get_attributes(&store).await;
    suite::multipart_out_of_order(&store).await;
    suite::multipart_race_condition(&store, true).await;
    let missing = suite::get_nonexistent_object(&store, None).await;
    assert!(matches!(missing, Err(object_store::Error::NotFound { .. })));
    store.counters()
}

#[tokio::test]
#[ignore = "needs io_uring and RWF_NOWAIT; ci/test.sh runs it where they work"]
async fn on_the_ring() {
    require_ring();
    let counters = run_suite(ring_only()).await;
    assert!(counters.ring_reads > 0);
    assert_eq!((counters.inline_reads, counters.fallbacks), (0, 0));
}

#[tokio::test]
async fn on_the_fallback() {
    let counters = run_suite(pool_only()).await;
    assert!(counters.fallbacks > 0);
    assert_eq!((counters.inline_reads, counters.ring_reads), (0, 0));
}

#[tokio::test]
async fn with_default_options() {
    let counters = run_suite(UringOptions::default()).await;
    assert!(counters.inline_reads + counters.ring_reads + counters.fallbacks > 0);
}

#[tokio::test]
#[ignore = "needs io_uring and RWF_NOWAIT; ci/test.sh runs it where they work"]
async fn on_the_calling_thread() {
    Fixture::new().require_nowait();
    assert!(run_suite(UringOptions::default()).await.inline_reads > 0);
}

#[tokio::test]
async fn with_file_payloads_and_direct_io() {
    let options = UringOptions { file_payloads: true, direct_io: true, ..UringOptions::default() };
    assert!(run_suite(options).await.fallbacks > 0);
}

#[test]
fn without_tokio() {
    for options in [ring_only(), pool_only()] {
        let fixture = Fixture::new();
        let store = fixture.store(options);
        futures::executor::block_on(async {
            suite::put_get_delete_list(&store).await;
            suite::list_uses_directories_correctly(&store).await;
            suite::list_with_delimiter(&store).await;
        });
    }
}
