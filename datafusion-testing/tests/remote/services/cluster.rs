//! Worker processes, which are the `distributed` example.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use datafusion::prelude::SessionContext;
use object_store::ObjectStoreExt;
use url::Url;

use super::proxy::Proxy;
use super::{BUCKET, Printed, Process, create, data, minio, s3_settings, upload, variable};
use crate::bucket::file;
use crate::support::{Run, failure, run, session};
use crate::workers::{coordinator, on_workers};

/// Only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(180);

fn workers() -> Vec<Url> {
    variable("FASTSCAN_WORKERS").split(' ').map(|url| url.parse().unwrap()).collect()
}

async fn open(workers: &[Url], prefix: &str) -> SessionContext {
    let context = coordinator(workers).await;
    context.register_object_store(&BUCKET.parse().unwrap(), minio());
    run(&context, &create(&format!("{BUCKET}/{prefix}"))).await;
    context
}

/// Runs each query twice on the workers, over MinIO, and once in stock DataFusion, over the
/// local files. Gives the second run of each.
async fn compare<const N: usize>(workload: &str, queries: [&str; N]) -> [Run; N] {
    let folder = format!("small/{workload}");
    upload(&data(&folder), &folder).await;
    let (cluster, stock) = (open(&workers(), &folder).await, session(|builder| builder));
    run(&stock, &create(&data(&folder).display().to_string())).await;
    let mut repeats = Vec::new();
    for sql in queries {
        let expected = run(&stock, sql).await.sorted();
        assert!(!expected.is_empty(), "{sql}");
        assert_eq!(on_workers(&cluster, sql).await.sorted(), expected, "{sql}");
        let repeat = on_workers(&cluster, sql).await;
        assert_eq!(repeat.sorted(), expected, "{sql}");
        assert!(repeat.metric("footer_cache_hits") > 0, "{sql}");
        assert_eq!(repeat.metric("footer_cache_misses"), 0, "{sql}");
        repeats.push(repeat);
    }
    repeats.try_into().ok().unwrap()
}

/// How many leaves the workers decoded metadata for, in each file that they opened.
fn leaves_per_file(query: &Run) -> f64 {
    query.metric("leaves_decoded") as f64 / query.metric("footer_cache_hits") as f64
}

const FILTER: &str = "SELECT count(*), round(avg(latency), 6) FROM t WHERE status = 500";

#[tokio::test]
#[ignore = "run by ci/integration.sh"]
async fn wide_rows_are_those_of_one_process() {
    let queries = [
        "SELECT service, latency FROM t WHERE id = 10123",
        FILTER,
        "SELECT service, count(*), max(latency) FROM t GROUP BY service",
        "SELECT id, service FROM t ORDER BY ts DESC LIMIT 10",
    ];
    let runs = compare("wide", queries).await;
    assert_eq!(runs.each_ref().map(leaves_per_file), [3.0, 2.0, 2.0, 3.0]);
    assert_eq!(runs[0].metric("row_groups_pruned_statistics"), 3);
}

#[tokio::test]
#[ignore = "run by ci/integration.sh"]
async fn nested_rows_are_those_of_one_process() {
    let queries = [
        "SELECT s['service'], s['request']['http']['latency'] FROM t
         WHERE s['request']['id'] = 200123",
        "SELECT count(*), max(s['request']['user_id']) FROM t
         WHERE s['request']['id'] BETWEEN 100000 AND 150000
           AND s['request']['http']['status'] = 500 AND s['request']['http']['latency'] > 100",
        "SELECT s['service'], max(s['request']['http']['latency']) FROM t GROUP BY 1",
        "SELECT s['request']['id'] AS id, s['service'] FROM t ORDER BY id DESC LIMIT 10",
        "SELECT s FROM t WHERE s['request']['id'] = 200123",
    ];
    let runs = compare("nested", queries).await;
    assert_eq!(runs.each_ref().map(leaves_per_file), [3.0, 4.0, 2.0, 2.0, 205.0]);
    assert_eq!(runs[0].metric("row_groups_pruned_statistics"), 7);
    assert!(runs[0].metric("page_index_rows_pruned") > 0);
}

#[tokio::test]
#[ignore = "run by ci/integration.sh"]
async fn many_rows_are_those_of_one_process() {
    let queries = [
        "SELECT service, latency FROM t WHERE id = 70123",
        FILTER,
        "SELECT day, count(*), sum(id) FROM t WHERE day <> '0001' GROUP BY day",
    ];
    let runs = compare("many", queries).await;
    assert_eq!(runs.each_ref().map(leaves_per_file), [3.0, 2.0, 1.0]);
}

#[test]
#[ignore = "run by ci/integration.sh"]
fn the_example_runs_a_query_on_the_workers() {
    let mut example = Command::new(variable("FASTSCAN_EXAMPLE"));
    example.arg("query").args(workers().iter().map(|url| format!("--worker={url}")));
    let printed = Printed::by(example.args([
        "SET distributed.file_scan_config_bytes_per_partition = 1",
        &create(&data("small/wide").display().to_string()),
        "EXPLAIN ANALYZE SELECT sum(id) FROM t",
        "SELECT sum(id) FROM t",
    ]));
    printed.expect("| 127992000 |");
    assert!(printed.out.contains("DistributedExec") && printed.out.contains("leaves_decoded"));
}

const SUM: &str = "SELECT sum(c0) FROM t";

/// Sends `signal` to a worker while it waits for MinIO, and checks that its query fails while the
/// other workers carry on. Gives the coordinator and the lost worker's URL.
async fn lose_a_worker(signal: &str) -> (SessionContext, Url) {
    let prefix = format!("lost-by-{signal}");
    for n in 0..8 {
        let key = format!("{prefix}/{n}.parquet").into();
        minio().put(&key, file(2, 100 * n..100 * (n + 1)).into()).await.unwrap();
    }
    let (arrived, mut has_arrived) = tokio::sync::mpsc::unbounded_channel();
    let (_release, released) = mpsc::channel::<()>();
    let released = Mutex::new(released);
    let proxy = Proxy::calling(move |_| {
        let _ = arrived.send(());
        let _ = released.lock().unwrap().recv();
    });
    let mut command = Command::new(variable("FASTSCAN_EXAMPLE"));
    command.args(["--bucket", BUCKET, "worker", "127.0.0.1:0"]).envs(s3_settings(&proxy.endpoint));
    let mut victim = Process(command.stdout(Stdio::piped()).spawn().unwrap());
    let url = BufReader::new(victim.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let url: Url = url.parse().unwrap();

    let context = open(&[workers().remove(0), url.clone()], &prefix).await;
    let strike = async {
        has_arrived.recv().await;
        let kill = format!("kill -{signal} {}", victim.0.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    };
    let both = futures::future::join(failure(&context, SUM), strike);
    let (error, ()) = tokio::time::timeout(PATIENCE, both).await.expect("the query hangs");
    assert!(error.contains(&format!("Lost the worker {url}")), "{error}");
    let survivors = open(&workers(), &prefix).await;
    assert_eq!(on_workers(&survivors, SUM).await.rows, ["319600"]);
    (context, url)
}

#[tokio::test]
#[ignore = "run by ci/integration.sh"]
async fn a_killed_worker_gives_an_error() {
    let (context, url) = lose_a_worker("KILL").await;
    for context in [context, open(&[workers().remove(0), url.clone()], "lost-by-KILL").await] {
        let next = tokio::time::timeout(PATIENCE, failure(&context, SUM)).await;
        let error = next.expect("the next query hangs");
        assert!(error.contains(&format!("the worker {url}: Connection refused")), "{error}");
    }
}

/// Its sockets stay open, as when a host loses power.
#[tokio::test]
#[ignore = "run by ci/integration.sh"]
async fn a_frozen_worker_gives_an_error() {
    lose_a_worker("STOP").await;
}
