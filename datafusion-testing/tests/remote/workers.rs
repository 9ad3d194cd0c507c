//! A coordinator, and workers that are tasks of this process.

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::prelude::SessionContext;
use datafusion_distributed::{
    DistributedExec, DistributedMetricsFormat, Worker, rewrite_distributed_plan_with_metrics,
};
use datafusion_fastscan::distributed::{CoordinatorExt, WorkerSessions};
use datafusion_fastscan::{FastscanTable, FooterCache};
use datafusion_fastscan_testing::adapter::Renamed;
use futures::TryStreamExt;
use object_store::ObjectStore;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use url::Url;

use crate::bucket::{self, Bucket, file};
use crate::support::{Folder, Run, execute, failure, run, session, wide};

/// A coordinator that gives every worker a share of even the smallest scan.
pub async fn coordinator(workers: &[Url]) -> SessionContext {
    let context = session(|builder| builder.with_fastscan_coordinator(workers.to_vec()));
    run(&context, "SET distributed.file_scan_config_bytes_per_partition = 1").await;
    context
}

/// Runs `sql`, which must be distributed, and fetches the workers' metrics.
pub async fn on_workers(context: &SessionContext, sql: &str) -> Run {
    let Run { rows, plan } = run(context, sql).await;
    assert!(plan.is::<DistributedExec>(), "{sql} was not distributed");
    let plan = rewrite_distributed_plan_with_metrics(plan, DistributedMetricsFormat::Aggregated);
    Run { rows, plan: plan.await.unwrap() }
}

fn start_worker(bucket: &Arc<Bucket>, sessions: WorkerSessions) -> Url {
    let runtime = RuntimeEnv::default();
    runtime.register_object_store(&bucket::URL.parse().unwrap(), Arc::clone(bucket) as _);
    let worker = Worker::from_session_builder(sessions).with_runtime_env(Arc::new(runtime));
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap().with_nodelay(Some(true));
    let url = format!("http://{}", incoming.local_addr().unwrap());
    let server = Server::builder().add_service(worker.into_worker_server());
    tokio::spawn(server.serve_with_incoming(incoming));
    url.parse().unwrap()
}

/// A coordinator of three workers, with the bucket's files as `t`. They keep no data, so each scan reads.
async fn cluster(bucket: &Arc<Bucket>) -> SessionContext {
    let mut options = datafusion_fastscan::FastscanOptions::default();
    options.data_cache_size = 0;
    let workers =
        [(); 3].map(|()| start_worker(bucket, WorkerSessions::default().with_data_cache(&options)));
    let context = coordinator(&workers).await;
    context.register_object_store(&bucket::URL.parse().unwrap(), Arc::clone(bucket) as _);
    run(&context, bucket::CREATE).await;
    context
}

const SUM: &str = "SELECT sum(c1) FROM t WHERE c0 % 50 = 0";

#[tokio::test]
async fn plans_of_many_shapes_give_the_rows_of_one_process() {
    let bucket = Bucket::with_files(12, 4).await;
    let (cluster, alone) = (cluster(&bucket).await, bucket.open(&[]).await);
    let queries = [
        "SELECT c0 % 7, sum(c3) FROM t WHERE c1 > 1250 GROUP BY 1",
        "SELECT c2 FROM t ORDER BY c0 DESC LIMIT 5",
        "SELECT a.c0, b.c2 FROM t a JOIN t b ON a.c0 = b.c1 WHERE b.c0 % 9 = 0",
        "SELECT c0 FROM t WHERE c0 % 99 = 0 UNION ALL SELECT c3 FROM t WHERE c1 % 77 = 0",
        "SELECT c0 FROM t WHERE c1 > (SELECT avg(c1) + 590 FROM t)",
        "SELECT c0, rank() OVER (PARTITION BY c0 % 3 ORDER BY c1) FROM t WHERE c0 % 100 = 0",
    ];
    for dynamic in [false, true] {
        run(&cluster, &format!("SET distributed.dynamic_task_count = {dynamic}")).await;
        for sql in queries {
            let (spread, expected) = (on_workers(&cluster, sql).await, run(&alone, sql).await);
            assert!(!expected.rows.is_empty() && spread.metric("leaves_decoded") > 0, "{sql}");
            assert_eq!(spread.sorted(), expected.sorted(), "{sql}");
        }
    }
}

#[tokio::test]
async fn a_repeat_finds_every_footer_on_its_worker() {
    let bucket = Bucket::with_files(12, 4).await;
    let context = cluster(&bucket).await;
    assert!(on_workers(&context, SUM).await.metric("footer_cache_misses") >= 12);
    for _ in 0..5 {
        bucket.take_gets();
        let repeat = on_workers(&context, SUM).await;
        assert_eq!(repeat.metric("footer_cache_misses"), 0);
        assert_eq!((bucket.take_gets().len(), repeat.rows), (12, vec!["37800".into()]));
    }
}

#[tokio::test]
async fn workers_follow_the_coordinators_switches_and_keep_their_own_cache_size() {
    let (bucket, index) = (Bucket::with_files(12, 4).await, Folder::new());
    let cache = Arc::new(FooterCache::new(3 << 20));
    let workers = [(); 2].map(|()| start_worker(&bucket, WorkerSessions::new(Arc::clone(&cache))));
    let context = coordinator(&workers).await;
    context.register_object_store(&bucket::URL.parse().unwrap(), Arc::clone(&bucket) as _);
    run(&context, &crate::index::setting(&index.path().join("é"))).await;
    run(&context, "SET fastscan.footer_cache_size = '1G'").await;
    run(&context, bucket::CREATE).await;

    for (setting, filters_first, narrows) in [
        ("row_filter = 'always'", true, true),
        ("row_filter = 'never'", false, true),
        ("enabled = false", false, false),
    ] {
        run(&context, &format!("SET fastscan.{setting}")).await;
        let query = on_workers(&context, SUM).await;
        assert_eq!(query.rows, ["37800"]);
        assert_eq!(query.metric("row_groups_filtered_first") > 0, filters_first, "{setting}");
        assert_eq!(query.metric("leaves_decoded") > 0, narrows, "{setting}");
    }
    assert_eq!((cache.capacity(), cache.bytes() > 0), (3 << 20, true));
}

#[tokio::test]
async fn workers_read_only_the_versions_that_were_planned() {
    let (bucket, folder) = (Bucket::with_files(12, 4).await, Folder::new());
    let context = cluster(&bucket).await;
    for n in 0..4 {
        folder.write(&format!("{n}.parquet"), &wide(2, 100 * n..100 * (n + 1)));
    }
    run(&context, &folder.create_statement().replace(" t ", " l ")).await;
    let mut planned = Vec::new();
    for table in ["t", "l"] {
        let sql = format!("SELECT sum(c0) FROM {table}");
        on_workers(&context, &sql).await;
        planned.push(context.sql(&sql).await.unwrap().create_physical_plan().await.unwrap());
    }
    bucket.store(2, file(4, 5000..5100)).await;
    folder.rewrite_in_disguise("2.parquet", &wide(2, 5000..5100));
    for plan in planned {
        let error = execute(&context, plan).await.map(|run| run.rows).unwrap_err().to_string();
        assert!(error.contains("2.parquet") && error.contains("was changed or deleted"), "{error}");
    }
    assert_eq!(on_workers(&context, "SELECT sum(c0) FROM t").await.rows, ["1199400"]);
    assert_eq!(on_workers(&context, "SELECT sum(c0) FROM l").await.rows, ["559800"]);
}

#[tokio::test]
async fn a_scan_with_an_adapter_stays_on_the_coordinator() {
    let bucket = Bucket::with_files(12, 2).await;
    let context = cluster(&bucket).await;
    let files: Vec<_> = bucket.list(None).try_collect().await.unwrap();
    let store = ObjectStoreUrl::parse(bucket::URL).unwrap();
    let table = FastscanTable::from_files(store, wide(1, 0..1).schema(), files);
    context.register_table("u", Arc::new(table.with_expr_adapter(Arc::new(Renamed)))).unwrap();
    let query = run(&context, "SELECT sum(c0) FROM u").await;
    assert_eq!(query.rows, ["1919400"]);
    assert!(!query.plan.is::<DistributedExec>());
}

#[tokio::test]
async fn setting_up_twice_replaces_the_workers() {
    let folder = Folder::new();
    folder.write("a.parquet", &wide(2, 0..50));
    folder.write("b.parquet", &wide(2, 50..100));
    let worker = start_worker(&Arc::default(), WorkerSessions::default());
    let twice = |builder: SessionStateBuilder| {
        builder.with_fastscan_coordinator([]).with_fastscan_coordinator([worker.clone(), worker])
    };
    let context = folder.open(twice).await;
    run(&context, "SET distributed.file_scan_config_bytes_per_partition = 1").await;
    assert_eq!(on_workers(&context, "SELECT sum(c0) FROM t").await.rows, ["4950"]);

    let context = session(|builder| builder.with_fastscan_coordinator([]));
    let error = failure(&context, &folder.create_statement()).await;
    assert!(error.contains("was given no workers"), "{error}");
}
