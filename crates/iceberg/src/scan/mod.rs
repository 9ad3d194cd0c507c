//! Reads one snapshot of a table through the statistics plug-in's `FastscanTable`.
//!
//! Manifests take the place of a listing, and their metrics answer statistics requests. Each is
//! read when a query first needs it. An expression adapter then translates the query to each data
//! file's own schema.
//!
//! ```text
//! metadata ─► manifest list ─► manifests ─┬─► data files ─► by partition ─► by statistics ─► scan
//!    │            (pruned by partition)   ├─► partition values, for columns that a file lacks ─┤
//!    │                                    └─► delete files ─► rows to skip, and a filter ──────┤
//!    └──────► schema ─► adapter, which finds each column in each file by field ID ─────────────┘
//! ```

mod catalog;
mod columns;
mod deletes;
mod factory;
mod file_set;
mod folder;
mod history;
mod identity;
mod latest;
mod open;
mod partitions;
mod pruning;
mod reader;
mod single_value;
mod snapshot;
mod statistics;
mod table;
mod table_stores;
#[cfg(feature = "sql")]
mod time_travel;
mod transforms;
mod version;

pub use self::catalog::IcebergCatalog;
pub use self::factory::IcebergExt;
pub use self::open::{provider_for_metadata_file, provider_for_table};
pub use self::table::IcebergTable;
pub use self::version::Version;
