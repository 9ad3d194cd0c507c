//! Requests for the next files of a scan overlap, within bounds.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use datafusion::arrow::array::BinaryArray;
use datafusion::parquet::file::properties::EnabledStatistics;
use futures::{StreamExt, TryStreamExt};

use crate::bucket::{Bucket, pause};
use crate::support::{batch, encode, layout, run};

const ONE_PARTITION: &str = "SET datafusion.execution.target_partitions = 1";
const NO_STEALING: &str = "SET datafusion.execution.enable_file_stream_work_stealing = false";

#[tokio::test]
async fn each_file_is_read_once_while_others_are_in_flight() {
    let cases: [(&[&str], usize); 4] =
        [(&[ONE_PARTITION], 1), (&[ONE_PARTITION, NO_STEALING], 1), (&[], 2), (&[NO_STEALING], 2)];
    for (settings, partitions) in cases {
        let bucket = Bucket::with_files(60, 2).await;
        let context = bucket.open(settings).await;
        bucket.take_gets();
        bucket.most_in_flight.store(0, SeqCst);

        let query = run(&context, "SELECT c0 FROM t").await;
        let mut values: Vec<i64> = query.rows.iter().map(|row| row.parse().unwrap()).collect();
        if partitions > 1 {
            values.sort_unstable();
        }
        assert!(values.into_iter().eq(0..6000), "{settings:?}");
        assert_eq!(bucket.take_gets().len(), 60);
        assert!((60 - 2 * partitions..60).contains(&query.metric("files_read_ahead")));
        let in_flight = bucket.most_in_flight.load(SeqCst);
        assert!((4 * partitions..=9 * partitions).contains(&in_flight), "{in_flight}");
    }
}

#[tokio::test]
async fn a_query_that_needs_one_file_reads_one() {
    let bucket = Bucket::with_files(20, 2).await;
    let context = bucket.open(&[ONE_PARTITION]).await;
    bucket.take_gets();
    let top = run(&context, "SELECT c1 FROM t ORDER BY c0 DESC LIMIT 2").await;
    assert_eq!(top.rows, ["2999", "2998"]);
    assert_eq!(bucket.take_files_read(), ["t/19.parquet"]);
    assert_eq!(run(&context, "SELECT c1 FROM t LIMIT 2").await.rows, ["1000", "1001"]);
    assert_eq!(bucket.take_files_read(), ["t/00.parquet"]);
}

#[tokio::test]
async fn reading_stays_near_its_consumer_and_stops_with_it() {
    let bucket = Bucket::with_files(60, 2).await;
    let context = bucket.open(&[ONE_PARTITION]).await;
    for (idles, most_gets) in [(true, 20 + 8), (false, 20 + 7)] {
        bucket.take_gets();
        let frame = context.sql("SELECT c0 FROM t").await.unwrap();
        let plan = frame.create_physical_plan().await.unwrap();
        let mut batches = plan.execute(0, context.task_ctx()).unwrap();
        assert_eq!(batches.by_ref().take(20).count().await, 20);
        let _kept = idles.then_some(batches);
        pause(1000).await;
        let gets = bucket.take_gets().len();
        assert!(if idles { gets == most_gets } else { gets <= most_gets }, "{gets}");
    }
}

#[tokio::test]
async fn a_large_read_waits_for_its_turn() {
    let bucket = Arc::new(Bucket::default());
    let rows = batch([("blob", Arc::new(BinaryArray::from_iter_values([vec![7; 5 << 20]])))]);
    let properties = layout(1, 1).set_statistics_enabled(EnabledStatistics::None);
    let bytes = encode(&rows, properties.set_dictionary_enabled(false));
    for n in 0..6 {
        bucket.store(n, bytes.clone()).await;
    }
    let context = bucket.open(&[ONE_PARTITION]).await;
    bucket.take_gets();
    let frame = context.sql("SELECT blob FROM t").await.unwrap();
    let mut batches = frame.execute_stream().await.unwrap();
    assert_eq!(batches.by_ref().take(3).count().await, 3);
    pause(1000).await;
    assert_eq!(bucket.take_gets().len(), 3);
    assert_eq!(batches.try_collect::<Vec<_>>().await.unwrap().len(), 3);
}
