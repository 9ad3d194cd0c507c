//! Reads a table's current snapshot through the statistics plug-in's `FastscanTable`.
//!
//! The manifests are read once, when the table is opened. They take the place of a listing, and
//! their metrics answer statistics requests. An expression adapter then translates each query to
//! each data file's own schema.
//!
//! ```text
//! metadata ─► manifest list ─► manifests ─┬─► the list of files
//!    │                                    ├─► statistics, which prune before any footer is read
//!    │                                    └─► partition values, for columns that a file lacks
//!    └──────► schema ─► adapter, which finds each column in each file by field ID
//! ```

mod absent;
mod adapter;
mod factory;
mod field_ids;
mod identity;
mod matcher;
mod open;
mod partitions;
mod schema;
mod single_value;
mod snapshot;
mod statistics;
mod table;

pub use self::factory::IcebergExt;
pub use self::open::{provider_for_metadata_file, provider_for_table};
pub use self::table::IcebergTable;
