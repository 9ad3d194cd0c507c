//! Runs queries on several processes, with [datafusion-distributed](datafusion_distributed).
//!
//! ```text
//! coordinator: list ─▶ prune files ─▶ ordinary Parquet scans, with each file's version
//!                                        │
//! each worker: our rules again ◀─────────┘ ─▶ narrowed footers, cached across tasks ─▶ leaves
//! ```
//!
//! ```
//! use datafusion::execution::SessionStateBuilder;
//! use datafusion_distributed::Worker;
//! use datafusion_fastscan::distributed::{CoordinatorExt, WorkerSessions};
//!
//! // In each worker, as a service of a tonic server:
//! let service = Worker::from_session_builder(WorkerSessions::default()).into_worker_server();
//!
//! // In the coordinator:
//! let workers = ["http://10.0.0.1:7000".parse()?, "http://10.0.0.2:7000".parse()?];
//! let builder = SessionStateBuilder::new().with_default_features();
//! let state = builder.with_fastscan_coordinator(workers).build();
//! # Ok::<_, url::ParseError>(())
//! ```

mod channels;
mod coordinator;
mod planner;
mod settings;
mod worker;

pub use self::coordinator::CoordinatorExt;
pub use self::worker::WorkerSessions;
