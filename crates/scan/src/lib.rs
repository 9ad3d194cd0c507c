//! A Parquet scan for DataFusion that filters rows before it decodes them.
//!
//! ```text
//! prune files ─▶ footer ─▶ row groups ─▶ blooms ─▶ pages ─▶ dictionaries ─▶ filter ─▶ survivors
//! └──────────────────── prune/ ──────────────────────────┘ └─────────── read/ ────────────────┘
//! ```
//!
//! A physical rule (`plan/`) gives each Parquet scan our source, and moves the filter above the
//! scan into it. When the scan runs, `opener` opens each file, or hands it to DataFusion's opener
//! if ours cannot read it. A `ReadPlan` says how to read all the files that share a schema: it
//! rewrites the scan's expressions over *slots*, the values that are decoded as columns. A
//! [`adapter::PushdownAdapter`] chooses the slots. By default they are whole top-level columns.
//!
//! ```
//! use datafusion::execution::SessionStateBuilder;
//! use datafusion_fastscan_scan::ScanExt;
//!
//! let state = SessionStateBuilder::new().with_default_features().with_fastscan_scan().build();
//! assert!(state.physical_optimizers().iter().any(|rule| rule.name() == "fastscan_scan"));
//! ```

#[doc(hidden)]
pub mod adapter;
mod file;
mod filter;
mod generation;
mod grouping;
mod metrics;
mod opener;
mod plan;
mod prune;
mod ranges;
mod read;
mod read_plan;
mod remember;
mod spec;

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion_fastscan_common::session::{self, HasScanEngine};
pub use datafusion_fastscan_common::{FastscanOptions, RowFilterMode};
use datafusion_fastscan_footer::FooterExt;

use crate::plan::rule::ScanRule;

/// Installs the scan in a session.
pub trait ScanExt {
    /// Makes every Parquet scan prune and filter before it decodes. It installs the footer cache
    /// too, which supplies the metadata. Calling it again changes nothing.
    #[must_use]
    fn with_fastscan_scan(self) -> Self;
}

impl ScanExt for SessionStateBuilder {
    fn with_fastscan_scan(self) -> Self {
        install(self, |_| {})
    }
}

/// The session's rule is kept among its extensions too, so that each call builds on the last.
fn install(
    builder: SessionStateBuilder,
    change: impl FnOnce(&mut ScanRule),
) -> SessionStateBuilder {
    let mut builder = builder.with_fastscan_footer();
    let mut rule = ScanRule::clone(&session::shared(&mut builder));
    change(&mut rule);
    let rule = Arc::new(rule);
    session::shared::<HasScanEngine>(&mut builder);
    session::config(&mut builder).set_extension(Arc::clone(&rule));
    session::put_physical_rule(&mut builder, rule);
    session::put_physical_rule(&mut builder, Arc::new(grouping::GroupingRule));
    builder
}

/// What the other plug-ins build on. It is not stable API.
#[doc(hidden)]
pub mod internal {
    use super::*;
    use crate::adapter::PushdownAdapter;
    pub use crate::filter::test::evaluate_mask;
    pub use crate::grouping::group_by_codes;
    pub use crate::plan::rule::{PlanShape, with_hint};
    pub use crate::plan::source::{ScanSource, narrowed_source, with_stock_source};

    /// Installs the scan, with `adapter` to choose its slots.
    pub fn with_adapter(
        builder: SessionStateBuilder,
        adapter: Arc<dyn PushdownAdapter>,
    ) -> SessionStateBuilder {
        install(builder, |rule| rule.adapter = adapter)
    }

    /// Installs the scan for plans that travel between processes, and so must keep every node.
    pub fn with_plan_shape(builder: SessionStateBuilder, shape: PlanShape) -> SessionStateBuilder {
        install(builder, |rule| rule.shape = shape)
    }
}
