//! The ways in which a Parquet table comes to be a `FastscanTable`.
//!
//! Where DataFusion has a hook for opening a table, we find its files and infer its columns
//! ourselves, through `survey`. Where it has none, DataFusion makes a `ListingTable`, and we take
//! that over while a query is planned.
//!
//! | Entry point | Module |
//! |---|---|
//! | `CREATE EXTERNAL TABLE` | `create` |
//! | `fastscan_register_parquet`, `fastscan_read_parquet` | `context` |
//! | `FROM 'path'` after `fastscan_enable_url_table` | `url_table` |
//! | Any Parquet `ListingTable` | `swap`, helped by `repeated_keys` |

pub(crate) mod context;
pub(crate) mod create;
#[cfg(feature = "sql")]
pub(crate) mod repeated_keys;
pub(crate) mod survey;
pub(crate) mod swap;
pub(crate) mod url_table;
