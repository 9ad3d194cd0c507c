//! A fast, resumable purge for Apache Iceberg tables.

// `inventory`, under `typetag`, expands to a `cfg` for a target that this compiler does not know.
#![allow(unexpected_cfgs)]
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod avro;
mod catalog_storage;
mod error;
mod location;
#[doc(hidden)]
pub mod manifest;
mod metadata;
mod purge;
mod stores;

pub use error::{Error, Problem, Result};
pub use purge::{FileKind, KeepReason, Progress, Purge, PurgePlan, PurgeReport, TableFile, Tally};
pub use stores::Stores;
