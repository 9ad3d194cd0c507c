//! `with_fastscan_uring` and `fastscan_io()`.

use std::sync::Arc;

use datafusion::arrow::util::display::array_value_to_string;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::prelude::SessionContext;
use datafusion_fastscan_uring::{IoUringObjectStore, RingMode, UringExt, UringOptions};
use object_store::limit::LimitStore;
use object_store::local::LocalFileSystem;
use object_store::memory::InMemory;
use object_store::{GetResultPayload, ObjectStore, ObjectStoreExt};
use url::Url;

use crate::support::{Fixture, in_own_process, require_ring, ring_threads, runtime};

const OURS: &str = "IoUringObjectStore(file:///)";

fn builder() -> SessionStateBuilder {
    SessionStateBuilder::new_with_default_features()
}

fn context(builder: SessionStateBuilder) -> SessionContext {
    SessionContext::new_with_state(builder.build())
}

fn url(text: &str) -> Url {
    text.parse().unwrap()
}

fn store(context: &SessionContext, at: &str) -> Arc<dyn ObjectStore> {
    let registry = &context.runtime_env().object_store_registry;
    registry.get_store(&url(at)).unwrap()
}

/// The first row of a query, or nothing.
async fn row(context: &SessionContext, sql: &str) -> Vec<String> {
    let batches = context.sql(sql).await.unwrap().collect().await.unwrap();
    let columns = batches.iter().take(1).flat_map(|batch| batch.columns());
    columns.map(|column| array_value_to_string(column, 0).unwrap()).collect()
}

#[tokio::test]
async fn queries_read_through_the_store_and_count_per_session() {
    let fixture = Fixture::new();
    let session = context(builder().with_fastscan_uring());
    let idle = context(builder().with_fastscan_uring());
    for format in ["parquet", "csv", "json", "arrow"] {
        let path = fixture.path(format!("table.{format}"));
        let path = path.display();
        let copy = format!("COPY (SELECT value FROM range(1000)) TO '{path}'");
        row(&session, &copy).await;
        let create =
            format!("CREATE EXTERNAL TABLE t_{format} STORED AS {format} LOCATION '{path}'");
        row(&session, &create).await;
        let sum = format!("SELECT sum(value) FROM t_{format}");
        assert_eq!(row(&session, &sum).await, ["499500"]);
    }
    let used = "SELECT inline_reads + ring_reads + fallbacks > 0 FROM fastscan_io()";
    assert_eq!(row(&session, used).await, ["true"]);
    assert_eq!(row(&idle, used).await, ["false"]);
}

#[tokio::test]
#[ignore = "needs io_uring and RWF_NOWAIT; ci/test.sh runs it where they work"]
async fn the_session_that_reads_shows_its_reads_and_its_ring() {
    let fixture = Fixture::new();
    require_ring();
    fixture.require_nowait();
    let session = context(builder().with_fastscan_uring());
    let path = fixture.path("table.parquet");
    let path = path.display();
    row(&session, &format!("COPY (SELECT value FROM range(1000)) TO '{path}'")).await;
    row(&session, &format!("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{path}'")).await;
    assert_eq!(row(&session, "SELECT sum(value) FROM t").await, ["499500"]);
    let io =
        "SELECT inline_reads + ring_reads > 0, backend, fallback_reason IS NULL FROM fastscan_io()";
    assert_eq!(row(&session, io).await, ["true", "io_uring", "true"]);
}

#[tokio::test]
async fn whole_files_reach_datafusion_as_files() {
    let fixture = Fixture::new();
    fixture.write("data", "x");
    let path = object_store::path::Path::from_filesystem_path(fixture.path("data")).unwrap();
    let store = store(&context(builder().with_fastscan_uring()), "file://");
    let payload = store.get(&path).await.unwrap().payload;
    assert!(matches!(payload, GetResultPayload::File(..)));
}

#[tokio::test]
async fn order_and_repetition_do_not_matter() {
    let early = SessionStateBuilder::new().with_fastscan_uring();
    let first = context(early.with_default_features().with_fastscan_uring());
    let second = context(SessionStateBuilder::from(first.state()).with_fastscan_uring());
    assert!(Arc::ptr_eq(&store(&first, "file://"), &store(&second, "file://")));
    for session in [first, second] {
        // This rebuilds the session's `RuntimeEnv`.
        row(&session, "SET datafusion.runtime.memory_limit = '1G'").await;
        assert_eq!(store(&session, "file://").to_string(), OURS);
        assert_eq!(row(&session, "SELECT fallbacks FROM fastscan_io()").await, ["0"]);
    }
}

#[tokio::test]
async fn a_shared_runtime_keeps_its_stores() {
    let shared = Arc::new(RuntimeEnv::default());
    let on_shared = || builder().with_runtime_env(Arc::clone(&shared));
    shared.register_object_store(&url("memory://before"), Arc::new(InMemory::new()));
    let fast = context(on_shared().with_fastscan_uring());
    let stock = context(on_shared());
    shared.register_object_store(&url("memory://after"), Arc::new(InMemory::new()));

    assert_eq!(store(&fast, "file://").to_string(), OURS);
    assert_eq!(store(&stock, "file://").to_string(), "LocalFileSystem(file:///)");
    for at in ["memory://before", "memory://after"] {
        assert!(Arc::ptr_eq(&store(&fast, at), &store(&stock, at)));
    }
    assert!(Arc::ptr_eq(&fast.runtime_env().memory_pool, &shared.memory_pool));
}

#[tokio::test]
async fn a_users_own_local_store_wins() {
    let own: [Arc<dyn ObjectStore>; 3] = [
        Arc::new(InMemory::new()),
        Arc::new(LocalFileSystem::new().with_automatic_cleanup(true)),
        Arc::new(LimitStore::new(LocalFileSystem::new(), 4)),
    ];
    for own in own {
        let register = |b: SessionStateBuilder| b.with_object_store(&url("file://"), own.clone());
        let before = register(builder()).with_fastscan_uring();
        let after = register(builder().with_fastscan_uring());
        for session in [before, after].map(context) {
            assert!(Arc::ptr_eq(&store(&session, "file://"), &own));
            let sql = "SELECT backend, ring_reads IS NULL FROM fastscan_io()";
            assert_eq!(row(&session, sql).await, ["other", "true"]);
        }
    }
}

#[tokio::test]
async fn the_function_sees_a_configured_store_inside_a_wrapper() {
    let options = UringOptions { ring: RingMode::Off, ..<_>::default() };
    let own = IoUringObjectStore::with_options(LocalFileSystem::new(), options).unwrap();
    let own = Arc::new(LimitStore::new(own, 4));
    let session = context(builder().with_object_store(&url("file://"), own).with_fastscan_uring());
    let sql = "SELECT backend, fallback_reason FROM fastscan_io()";
    assert_eq!(row(&session, sql).await, ["fallback", "the ring is turned off"]);

    let error = session.sql("SELECT * FROM fastscan_io(1)").await.unwrap_err();
    assert!(error.to_string().contains("takes no arguments"));
}

#[test]
#[ignore = "needs io_uring and RWF_NOWAIT; ci/test.sh runs it where they work"]
fn sessions_share_one_lazy_thread() {
    in_own_process("session::sessions_share_one_lazy_thread", || {
        require_ring();
        let sessions = [(); 3].map(|()| context(builder().with_fastscan_uring()));
        assert_eq!(ring_threads(), 0);
        for session in &sessions {
            runtime().block_on(row(session, "SELECT backend FROM fastscan_io()"));
        }
        assert_eq!(ring_threads(), 1);
        drop(sessions);
        assert_eq!(ring_threads(), 0);
    });
}
