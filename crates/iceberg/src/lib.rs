#![cfg_attr(feature = "scan", doc = include_str!("../README.md"))]
#![cfg_attr(
    not(feature = "scan"),
    doc = "Drops Apache Iceberg tables and deletes their files: see [`Purge`]."
)]
// `inventory`, under `typetag`, expands to a `cfg` for a target that this compiler does not know.
#![allow(unexpected_cfgs)]
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod avro;
#[cfg(feature = "catalogs")]
mod catalog;
mod catalog_storage;
mod credentials;
mod error;
mod local;
mod location;
#[doc(hidden)]
pub mod manifest;
mod metadata;
mod purge;
mod read_error;
#[cfg(feature = "scan")]
mod scan;
mod stores;

#[cfg(feature = "catalogs")]
pub use catalog::CatalogConnection;
#[cfg(feature = "scan")]
pub use datafusion_fastscan_statistics::FastscanTable;
pub use error::{Error, Problem, Result};
pub use purge::{FileKind, KeepReason, Progress, Purge, PurgePlan, PurgeReport, TableFile, Tally};
#[cfg(feature = "scan")]
pub use scan::{
    IcebergCatalog, IcebergExt, IcebergTable, Version, provider_for_metadata_file,
    provider_for_table,
};
pub use stores::Stores;
