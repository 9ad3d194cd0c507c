//! What the datafusion-fastscan plug-ins share.
//!
//! Users need [`FastscanOptions`], [`ColumnPath`] and [`AccessTree`], which the plug-ins
//! re-export. The hidden modules connect the plug-ins to each other and are not stable API.

mod access;
mod options;
mod path;

#[doc(hidden)]
pub mod adapter;
#[doc(hidden)]
pub mod budget;
#[doc(hidden)]
pub mod casts;
#[doc(hidden)]
pub mod file_names;
#[doc(hidden)]
pub mod leaves;
#[doc(hidden)]
pub mod metrics;
#[doc(hidden)]
pub mod morsel;
#[doc(hidden)]
pub mod notes;
#[doc(hidden)]
pub mod plan;
#[doc(hidden)]
pub mod pruning;
#[doc(hidden)]
pub mod session;
#[doc(hidden)]
pub mod tasks;
#[doc(hidden)]
pub mod upstream;

pub use access::{AccessTree, ResolvedAccess};
pub use options::{FastscanOptions, RowFilterMode, parse_size};
pub use path::ColumnPath;
