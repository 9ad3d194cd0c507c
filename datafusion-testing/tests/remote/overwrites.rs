//! An object that is replaced by one of the same size and time never gives wrong rows.

use std::sync::atomic::Ordering::SeqCst;

use datafusion_fastscan::FileChanged;
use object_store::ObjectStoreExt;

use crate::bucket::{Bucket, file, path};
use crate::support::{execute, failure, run};

const QUERY: &str = "SELECT count(*), sum(c0) FROM t WHERE c0 >= 5000";
const CHANGED: &str = "t/07.parquet in Bucket was changed or deleted";

#[tokio::test]
async fn between_queries() {
    let bucket = Bucket::with_files(10, 2).await;
    let context = bucket.open(&[]).await;
    assert_eq!(run(&context, QUERY).await.rows, ["0 NULL"]);
    assert_eq!(file(2, 700..800).len(), file(2, 5000..5100).len());
    bucket.store(7, file(2, 5000..5100)).await;
    let query = run(&context, QUERY).await;
    assert_eq!(query.metric("statistics_files_loaded"), 1);
    assert_eq!(query.rows, ["100 504950"]);
}

#[tokio::test]
async fn while_planning_it_is_planned_again() {
    let bucket = Bucket::with_files(10, 2).await;
    *bucket.ambush.lock().unwrap() = Some((path(7), file(2, 5000..5100)));
    let context = bucket.open(&[]).await;
    assert_eq!(run(&context, QUERY).await.rows, ["100 504950"]);
}

#[tokio::test]
async fn while_reading_it_is_an_error() {
    for ignores_conditions in [false, true] {
        let bucket = Bucket::with_files(10, 2).await;
        bucket.ignores_conditions.store(ignores_conditions, SeqCst);
        let context = bucket.open(&[]).await;
        *bucket.ambush.lock().unwrap() = Some((path(7), file(2, 5000..5100)));
        let error = failure(&context, "SELECT sum(c0) FROM t").await;
        assert!(error.contains(CHANGED), "{error}");
        assert_eq!(run(&context, QUERY).await.rows, ["100 504950"]);
    }
}

#[tokio::test]
async fn a_delete_after_planning_is_an_error() {
    let bucket = Bucket::with_files(10, 2).await;
    let context = bucket.open(&[]).await;
    let frame = context.sql("SELECT sum(c0) FROM t").await.unwrap();
    let plan = frame.create_physical_plan().await.unwrap();
    bucket.delete(&path(7)).await.unwrap();
    let error = execute(&context, plan).await.map(|run| run.rows).unwrap_err();
    assert!(error.to_string().contains(CHANGED), "{error}");
    assert_eq!(FileChanged::behind(&error).unwrap().file(), "t/07.parquet in Bucket");
}

#[tokio::test]
async fn a_versioned_bucket_is_read_without_asking_for_versions() {
    let bucket = Bucket::with_files(3, 2).await;
    bucket.is_versioned.store(true, SeqCst);
    assert_eq!(run(&bucket.open(&[]).await, "SELECT sum(c0) FROM t").await.rows, ["44850"]);
}
