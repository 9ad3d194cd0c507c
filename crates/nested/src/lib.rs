//! Makes struct fields as fast as flat columns in DataFusion's Parquet scans.
//!
//! ```text
//! filter + projection ──▶ AccessTree ──▶ narrowed footer, leaf mask, pruned schema
//!
//! file ─▶ row groups ─▶ bloom filters ─▶ pages ─▶ filter leaves ─▶ other leaves, matching rows
//! ```
//!
//! Each step treats a struct leaf and a top-level column alike. Expressions, masks and pruning
//! predicates are built once for each schema that a scan meets, not once for each file.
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

mod bloom;
mod decode;
mod direct;
mod fetch;
mod file_reader;
mod filter;
mod int96;
mod lift;
mod opener;
mod order;
mod pages;
mod payoff;
mod pieces;
mod prune;
mod read_plan;
mod rule;
mod selection;
mod slots;
mod views;

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion_fastscan_common::session;
pub use datafusion_fastscan_common::{
    AccessTree, ColumnPath, FastscanOptions, ResolvedAccess, RowFilterMode,
};
use datafusion_fastscan_footer::FooterExt;

pub use crate::direct::{LeafProjection, row_filter};

/// Installs leaf pruning and row filters in a session.
pub trait NestedExt {
    /// Makes every Parquet scan prune and filter by leaves. It installs the footer cache too,
    /// which supplies the narrowed metadata. Calling it again changes nothing.
    #[must_use]
    fn with_fastscan_nested(self) -> Self;
}

impl NestedExt for SessionStateBuilder {
    fn with_fastscan_nested(self) -> Self {
        let mut builder = self.with_fastscan_footer();
        session::put_physical_rule(&mut builder, Arc::new(rule::PushDownToLeaves));
        builder
    }
}
