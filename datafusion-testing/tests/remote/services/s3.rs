//! The CLI on MinIO.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use datafusion_fastscan::FastscanExt;
use futures::{StreamExt, stream};
use object_store::{ObjectStoreExt, parse_url_opts};
use tokio::runtime::Runtime;

use super::proxy::{Counts, Proxy};
use super::{BUCKET, Printed, cli, create, data, minio, s3_settings, upload, variable};
use crate::bucket::{NO_DATA_CACHE, file};
use crate::index::setting;
use crate::support::{Folder, failure, session};

fn through(proxy: &Proxy, statements: &[&str]) -> Printed {
    Printed::by(cli(statements).envs(s3_settings(&proxy.endpoint)))
}

async fn put(key: &str, bytes: Vec<u8>) {
    minio().put(&key.into(), bytes.into()).await.unwrap();
}

#[tokio::test]
#[ignore = "run by ci/integration.sh"]
async fn a_point_query_on_256_wide_files_takes_few_requests() {
    let point = "SELECT service, latency FROM t WHERE id = 500123";
    assert_eq!(super::files_under(&data("wide")).len(), 256);
    upload(&data("wide"), "wide").await;
    let one_file = format!("'{}'", data("wide/part-00125.parquet").display());
    let stock = cli(&[&point.replace(" t ", &format!(" {one_file} "))]).arg("--stock").output();
    let stock = String::from_utf8(stock.unwrap().stdout).unwrap();
    let row = stock.lines().find(|line| line.starts_with("service-")).unwrap();

    let (proxy, index, create) = (Proxy::new(), Folder::new(), create("s3://lake/wide"));
    let requests = |statements: &[&str]| {
        through(&proxy, statements).expect(row);
        proxy.take()
    };
    let first = requests(&[&create, point]);
    let both = requests(&[&setting(index.path()), &create, point, point]);
    let indexed = requests(&[&setting(index.path()), &create, point]);
    println!("first: {first:?}\nwith a repeat: {both:?}\nfrom the index: {indexed:?}");
    assert!((256..=280).contains(&first.gets));
    assert_eq!(both.gets, first.gets);
    assert_eq!(both.listings - first.listings, 1);
    assert!((1..=6).contains(&indexed.gets));
    assert_eq!([first, both, indexed].map(|counts| counts.heads + counts.others), [0; 3]);
}

#[tokio::test]
#[ignore = "run by ci/integration.sh"]
async fn a_listing_of_several_pages_is_read_to_its_end() {
    let store = &minio();
    let put = |n: i64| async move {
        let key = format!("paged/{n:04}.parquet").into();
        store.put(&key, file(1, n..n + 1).into()).await.unwrap();
    };
    stream::iter(0..1100).for_each_concurrent(4, put).await;
    let proxy = Proxy::new();
    let query = "SELECT count(*), max(c0) FROM t";
    through(&proxy, &[&create("s3://lake/paged"), query]).expect("1100,1099");
    assert_eq!(proxy.take(), Counts { listings: 4, gets: 1100, ..Counts::default() });
}

#[tokio::test]
#[ignore = "run by ci/integration.sh"]
async fn urls_work_as_tables() {
    put("urls/a.parquet", file(2, 0..100)).await;
    let proxy = Proxy::new();
    for url in ["s3://lake/urls/a.parquet", "s3://lake/urls/"] {
        through(&proxy, &[&format!("SELECT sum(c0) FROM '{url}'")]).expect("4950");
    }
}

#[tokio::test]
#[ignore = "run by ci/integration.sh"]
async fn faults_name_their_cause() {
    put("torn/a.parquet", file(2, 0..100)[..500].to_vec()).await;
    for (bucket, secret, cause) in [
        (BUCKET, None, "torn/a.parquet in AmazonS3(lake) is truncated"),
        (BUCKET, Some("wrong"), "SignatureDoesNotMatch"),
        ("s3://no-such-bucket", None, "NoSuchBucket"),
    ] {
        let secret = secret.map(|secret| ("AWS_SECRET_ACCESS_KEY", secret.into()));
        let settings = s3_settings(&variable("FASTSCAN_MINIO")).into_iter().chain(secret);
        let (context, url) = (session(FastscanExt::with_fastscan), bucket.parse().unwrap());
        context.register_object_store(&url, parse_url_opts(&url, settings).unwrap().0.into());
        let error = failure(&context, &create(&format!("{bucket}/torn"))).await;
        assert!(error.contains(cause), "{error}");
    }
}

/// Replaces an object just before each request of a session in turn.
#[test]
#[ignore = "run by ci/integration.sh"]
fn an_overwrite_at_any_moment_gives_the_old_rows_the_new_rows_or_an_error() {
    let runtime = Arc::new(Runtime::new().unwrap());
    let query = "SELECT 'sum', sum(c0) FROM t WHERE c0 >= 50";
    let (old, same_size, shorter) = (file(2, 0..100), file(2, 1000..1100), file(2, 1000..1001));
    assert_eq!(old.len(), same_size.len());
    for (new, new_row) in [(same_size, "sum,104950"), (shorter, "sum,1000")] {
        let mut outcomes = Vec::new();
        // Listing and footer to create the table, then listing and data for each query.
        for moment in 0..6 {
            runtime.block_on(put("moving/a.parquet", old.clone()));
            let (seen, runtime, new) = (AtomicUsize::new(0), Arc::clone(&runtime), new.clone());
            let proxy = Proxy::calling(move |_| {
                if seen.fetch_add(1, SeqCst) == moment {
                    runtime.block_on(put("moving/a.parquet", new.clone()));
                }
            });
            let printed =
                through(&proxy, &[NO_DATA_CACHE, &create("s3://lake/moving"), query, query]);
            let rows = printed.out.lines().filter(|line| line.starts_with("sum,"));
            let name = |row: &str| match row {
                "sum,3725" => "old",
                _ if row == new_row => "new",
                _ => panic!("wrong row {row}"),
            };
            let mut outcome: Vec<_> = rows.map(name).collect();
            if !printed.succeeded {
                let changed = "moving/a.parquet in AmazonS3(lake) was changed or deleted";
                assert!(printed.errors.contains(changed), "{}", printed.errors);
                outcome.push("error");
            }
            outcomes.push(outcome.join(" "));
        }
        assert_eq!(outcomes, ["new new", "new new", "new new", "error", "old new", "old error"]);
    }
}
