//! A Parquet `TableProvider` that loads only the statistics a query can use.
//!
//! ```text
//! plan ──▶ StatisticsRequests ─┐
//!                              ▼
//! list files ─▶ partitions ─▶ prune ─▶ answers for the survivors ─▶ scan of the touched columns
//!                              ▲
//!            StatisticsSource, then footers; kept by column across files
//! ```
//!
//! The modules are layers, and each imports only from those before it: `model` (requests and
//! statistics), `listing` (what is kept of a listing), `index` (statistics on disk), `sources` (where
//! statistics come from), `rules` (the optimizer rules), `table` (the provider and its scan) and
//! `open` (the ways in which a table becomes ours).
//!
//! Files are listed for every query, and only those that changed are read again. With
//! `fastscan.index_dir` set, schemas and statistics also outlive the process.
//!
//! ```
//! use datafusion::execution::SessionStateBuilder;
//! use datafusion::prelude::SessionContext;
//! use datafusion_fastscan_statistics::StatisticsExt;
//!
//! let builder = SessionStateBuilder::new().with_default_features().with_fastscan_statistics();
//! let context = SessionContext::new_with_state(builder.build());
//! assert!(context.table_function("fastscan_statistics").is_ok());
//! ```

mod function;
mod index;
mod listing;
mod model;
mod open;
mod rules;
mod sources;
mod table;

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
pub use datafusion::logical_expr::statistics::StatisticsRequest;
use datafusion_fastscan_common::budget::OtherCache;
use datafusion_fastscan_common::session;
pub use datafusion_fastscan_common::{ColumnPath, FastscanOptions};
use datafusion_fastscan_footer::FooterExt;
use datafusion_fastscan_footer::internal::tables::serve_tables;

pub use crate::listing::cache::StatisticsCache;
pub use crate::model::value::{StatisticsSource, StatisticsValue};
pub use crate::open::context::FastscanContextExt;
pub use crate::table::FastscanTable;
pub use crate::table::answers::FileStatistics;

/// What a table format builds on. It is not stable API.
#[doc(hidden)]
pub mod internal {
    pub use crate::function::{FilesOfTable, TableFormat};
    pub use crate::table::Subset;
}

/// Installs the statistics provider in a session.
pub trait StatisticsExt: Sized {
    /// Serves every Parquet listing table through a [`FastscanTable`], and fills in each scan's
    /// statistics requests. It installs the footer cache too. Calling it again changes nothing.
    #[must_use]
    fn with_fastscan_statistics(self) -> Self;

    /// As [`Self::with_fastscan_statistics`], with a cache that other sessions may share.
    #[must_use]
    fn with_fastscan_statistics_cache(self, cache: Arc<StatisticsCache>) -> Self;
}

impl StatisticsExt for SessionStateBuilder {
    fn with_fastscan_statistics(self) -> Self {
        let mut builder = self.with_fastscan_footer();
        let caches = listing::cache::Caches {
            footers: session::shared(&mut builder),
            statistics: session::shared(&mut builder),
        };
        session::config(&mut builder)
            .set_extension(Arc::new(OtherCache(Arc::clone(&caches.statistics) as _)));
        session::shared::<session::ParquetProviders>(&mut builder).add::<FastscanTable>();
        open::create::ParquetTableFactory::install(&mut builder, &caches);
        let swap = open::swap::TakeOver(caches);
        let function = function::StatisticsFunction(swap.clone());
        session::put_table_function(&mut builder, "fastscan_statistics", Arc::new(function));
        #[cfg(feature = "sql")]
        open::repeated_keys::MergeRepeatedKeys::install(&mut builder);
        serve_tables(&mut builder, swap);
        session::put_logical_rule(&mut builder, Arc::new(rules::requests::RequestStatistics));
        session::put_physical_rule(&mut builder, Arc::new(rules::aggregate::AnswerLeafAggregates));
        builder
    }

    fn with_fastscan_statistics_cache(mut self, cache: Arc<StatisticsCache>) -> Self {
        let config = session::config(&mut self);
        if let Some(options) = config.options_mut().extensions.get_mut::<FastscanOptions>() {
            options.statistics_cache_size = cache.capacity();
        }
        config.set_extension(cache);
        self.with_fastscan_statistics()
    }
}
