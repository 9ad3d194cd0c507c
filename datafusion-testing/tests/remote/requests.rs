//! How many requests, and how many bytes, a remote read takes.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::ParquetFileReaderFactory;
use datafusion::parquet::file::metadata::KeyValue;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_fastscan::footer::CachingReaderFactory;
use object_store::ObjectStoreExt;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::bucket::{Bucket, NO_DATA_CACHE, path};
use crate::support::{encode, layout, run, wide};

const MIB: u64 = 1 << 20;

#[tokio::test]
async fn large_footers_take_one_get_each_after_the_first() {
    let bucket = Arc::new(Bucket::default());
    for n in 0..10 {
        // Larger than the first guess, and growing a little from file to file.
        let padding = KeyValue::new("padding".into(), "x".repeat(700_000 + 100 * n as usize));
        let properties = layout(100, 100).set_key_value_metadata(Some(vec![padding]));
        bucket.store(n, encode(&wide(200, 100 * n..100 * (n + 1)), properties)).await;
    }
    let context = bucket.open(&[NO_DATA_CACHE]).await;
    assert_eq!(bucket.take_gets().len(), 11);

    for _first_and_repeat in 0..2 {
        let query = run(&context, "SELECT c7, c190 FROM t WHERE c0 = 512").await;
        assert_eq!((query.metric("files_pruned"), query.rows), (9, vec!["7512 190512".into()]));
        assert_eq!(bucket.take_gets().len(), 1);
    }
}

/// An object of 40 MiB in which no two nearby stretches are alike.
struct Object {
    bucket: Arc<Bucket>,
    bytes: Vec<u8>,
}

impl Object {
    async fn new() -> Self {
        let stretch: Vec<_> = (0..=250).collect();
        let bytes = stretch.repeat(40 * MIB as usize / stretch.len() + 1);
        let bucket = Arc::new(Bucket::default());
        bucket.store(0, bytes.clone()).await;
        Self { bucket, bytes }
    }

    /// Checks the bytes that a read of `ranges` returns, and gives the size of each request.
    async fn requests_for(&self, ranges: &[Range<u64>]) -> Vec<u64> {
        let file = PartitionedFile::new_from_meta(self.bucket.head(&path(0)).await.unwrap());
        self.bucket.take_gets();
        let factory = CachingReaderFactory::new(Arc::clone(&self.bucket) as _, Arc::default());
        let reader = factory.create_reader(0, file, None, &ExecutionPlanMetricsSet::new());
        let parts = reader.unwrap().get_byte_ranges(ranges.to_vec()).await.unwrap();
        let expected = ranges.iter().map(|r| &self.bytes[r.start as usize..r.end as usize]);
        assert!(parts.iter().map(AsRef::<[u8]>::as_ref).eq(expected), "{ranges:?}");
        self.bucket.take_gets().into_iter().map(|(_, range)| range.end - range.start).collect()
    }
}

#[tokio::test]
async fn near_ranges_merge_and_far_ones_overlap() {
    let object = Object::new().await;
    assert_eq!(object.requests_for(&[5000..6000, 0..10, 5..20, 7..7]).await, [6000]);
    assert_eq!(object.requests_for(&[0..10, 2 * MIB..2 * MIB + 10]).await, [10, 10]);
    assert_eq!(object.bucket.most_in_flight.load(SeqCst), 2);

    let touching: Vec<_> = (0..8).map(|n| 4 * n * MIB..4 * (n + 1) * MIB).collect();
    assert_eq!(object.requests_for(&touching).await, [8 * MIB; 4]);
}

#[tokio::test]
async fn merging_fetches_a_bounded_number_of_unwanted_bytes() {
    let object = Object::new().await;
    // Forty pairs: the narrow gap within each is worth bridging before the wide ones between.
    let pair = |n| [n * MIB..n * MIB + 10, n * MIB + 1000..n * MIB + 1010];
    let requests = object.requests_for(&(0..40).flat_map(pair).collect::<Vec<_>>()).await;
    assert!(requests.iter().sum::<u64>() <= 8 * MIB + 800, "{requests:?}");
    assert!(requests.len() <= 40, "{requests:?}");
    assert_eq!(object.bucket.most_in_flight.load(SeqCst), 10);
}

#[tokio::test]
async fn any_ranges_give_their_own_bytes() {
    let (object, mut random) = (Object::new().await, StdRng::seed_from_u64(1));
    for _ in 0..200 {
        let (count, scale) = (random.random_range(0..30), 1 << random.random_range(2..25));
        let range = |_| {
            let start = random.random_range(0..scale);
            start..start + random.random_range(0..=scale / 4).min(MIB)
        };
        let ranges: Vec<_> = (0..count).map(range).collect();
        assert!(object.requests_for(&ranges).await.len() <= ranges.len());
    }
}
