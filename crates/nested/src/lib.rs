//! Makes struct fields, list items and map values as fast as flat columns in DataFusion's Parquet scans.
//!
//! ```text
//! filter + projection ──▶ AccessTree ──▶ narrowed footer, leaf mask, pruned schema, slots
//! ```
//!
//! The scan decodes whole columns unless an adapter tells it better. This crate is that adapter.
//! It gathers the paths that expressions read in a trie, and makes each of them a column of its own
//! for the scan, which then prunes, filters and decodes a struct's leaf as it does a flat column.
//!
//! ```
//! use datafusion::execution::SessionStateBuilder;
//! use datafusion_fastscan_nested::NestedExt;
//!
//! let state = SessionStateBuilder::new().with_default_features().with_fastscan_nested().build();
//! assert!(state.physical_optimizers().iter().any(|rule| rule.name() == "fastscan_nested"));
//! ```
//!
//! Code that uses the parquet crate directly gets the same parts from [`LeafProjection`] and
//! [`row_filter`].

mod chain;
mod direct;
mod functions;
mod item_hints;
mod narrow;
mod rule;
mod slots;
mod uses;
mod views;

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion_fastscan_common::session;
pub use datafusion_fastscan_common::{
    AccessTree, ColumnPath, FastscanOptions, ResolvedAccess, RowFilterMode,
};
use datafusion_fastscan_scan::internal::with_adapter;

pub use crate::direct::{LeafProjection, row_filter};

/// Installs leaf pruning and row filters in a session.
pub trait NestedExt {
    /// Makes every Parquet scan prune and filter by leaves. It installs the scan and the footer
    /// cache too. Calling it again changes nothing.
    #[must_use]
    fn with_fastscan_nested(self) -> Self;
}

impl NestedExt for SessionStateBuilder {
    fn with_fastscan_nested(self) -> Self {
        let mut builder = with_adapter(self, Arc::new(slots::LeafAdapter));
        session::put_physical_rule(&mut builder, Arc::new(rule::NestedRule));
        let providers = session::shared(&mut builder);
        session::put_logical_rule(&mut builder, Arc::new(narrow::NarrowLists(providers)));
        builder
    }
}
