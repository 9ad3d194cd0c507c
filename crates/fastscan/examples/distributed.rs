//! A worker and a coordinator. From the repository's root:
//!
//! ```sh
//! cargo build --workspace --all-features --example distributed
//! run=target/debug/examples/distributed
//! $run worker 127.0.0.1:7001 &
//! $run worker 127.0.0.1:7002 &
//! $run query --worker http://127.0.0.1:7001 --worker http://127.0.0.1:7002 \
//!     "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '/data/wide/'" \
//!     "EXPLAIN ANALYZE SELECT service, count(*) FROM t GROUP BY service"
//! ```

use std::error::Error;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{Parser, Subcommand};
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::prelude::SessionContext;
use datafusion_distributed::Worker;
use datafusion_fastscan::distributed::{CoordinatorExt, WorkerSessions};
use object_store::aws::AmazonS3Builder;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use url::Url;

/// Runs SQL on several processes
#[derive(Parser)]
struct Args {
    /// A bucket to read, as s3://NAME, configured by the AWS_* variables; may be repeated
    #[arg(long = "bucket", global = true, value_name = "URL")]
    buckets: Vec<Url>,
    #[command(subcommand)]
    role: Role,
}

#[derive(Subcommand)]
enum Role {
    /// Serve tasks, after printing this worker's URL. Port 0 picks a free port
    Worker { address: SocketAddr },
    /// Run statements on the workers
    Query {
        /// A worker's URL; may be repeated
        #[arg(long = "worker", required = true, value_name = "URL")]
        workers: Vec<Url>,
        #[arg(required = true)]
        statements: Vec<String>,
    },
}

async fn run(args: Args) -> Result<(), Box<dyn Error>> {
    // A plan names its stores and does not carry them, so each process registers its own.
    let runtime = Arc::new(RuntimeEnv::default());
    for bucket in &args.buckets {
        let store = AmazonS3Builder::from_env().with_url(bucket.as_str()).build()?;
        runtime.register_object_store(bucket, Arc::new(store));
    }
    match args.role {
        Role::Worker { address } => {
            let worker = Worker::from_session_builder(WorkerSessions::default());
            let service = worker.with_runtime_env(runtime).into_worker_server();
            let incoming = TcpIncoming::bind(address)
                .map_err(|cause| format!("cannot listen on {address}: {cause}"))?
                .with_nodelay(Some(true));
            println!("http://{}", incoming.local_addr()?);
            Server::builder().add_service(service).serve_with_incoming(incoming).await?;
        }
        Role::Query { workers, statements } => {
            let state = SessionStateBuilder::new()
                .with_default_features()
                .with_runtime_env(runtime)
                .with_fastscan_coordinator(workers)
                .build();
            let context = SessionContext::new_with_state(state);
            for statement in statements {
                let frame = context.sql(&statement).await?;
                if !frame.schema().fields().is_empty() {
                    frame.show().await?;
                }
            }
        }
    }
    Ok(())
}

#[tokio::main]
async fn main() -> ExitCode {
    match run(Args::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(cause) => {
            eprintln!("Error: {cause}");
            ExitCode::FAILURE
        }
    }
}
