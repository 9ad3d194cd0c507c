//! The optimizer rule that serves stock Parquet listing tables through a [`FastscanTable`].
//!
//! `register_parquet`, `read_parquet` and `FROM 'path'` offer no other hook.

use std::fmt;
use std::sync::{Arc, Weak};

use datafusion::catalog::TableProvider;
use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion_fastscan_common::FastscanOptions;
use datafusion_fastscan_common::checked_table::LISTING_TABLES_RULE;
use parking_lot::Mutex;

use crate::listing::cache::Caches;
use crate::open::checked::checked;
use crate::table::FastscanTable;
use crate::table::stock::may_be_inferred;

/// Each live table that was seen, and what serves it.
type Seen = Vec<(Weak<dyn TableProvider>, Option<Replacement>)>;

#[derive(Clone)]
struct Replacement {
    table: Arc<FastscanTable>,
    /// The same with every column nullable, if DataFusion may have inferred that one is not.
    nullable: Option<Arc<FastscanTable>>,
}

pub(crate) struct SwapListingTables {
    caches: Caches,
    seen: Mutex<Seen>,
}

impl fmt::Debug for SwapListingTables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SwapListingTables")
    }
}

impl SwapListingTables {
    pub fn new(caches: Caches) -> Self {
        Self { caches, seen: Mutex::default() }
    }

    /// The table that serves `provider`, if it is a listing table that we can serve.
    pub fn replacement(&self, provider: &Arc<dyn TableProvider>) -> Option<Arc<FastscanTable>> {
        Some(self.look_up(provider)?.table)
    }

    /// As [`Self::replacement`], but without an inferred `NOT NULL`, and only if it had one.
    pub fn nullable_replacement(
        &self,
        provider: &Arc<dyn TableProvider>,
    ) -> Option<Arc<FastscanTable>> {
        self.look_up(provider)?.nullable
    }

    fn served_or_checked(
        &self,
        provider: &Arc<dyn TableProvider>,
    ) -> Option<Arc<dyn TableProvider>> {
        match self.replacement(provider) {
            Some(table) => Some(table),
            None => Some(Arc::new(checked(provider.downcast_ref()?, &self.caches)?)),
        }
    }

    fn look_up(&self, provider: &Arc<dyn TableProvider>) -> Option<Replacement> {
        let listing = provider.downcast_ref::<ListingTable>()?;
        let mut seen = self.seen.lock();
        seen.retain(|(table, _)| table.strong_count() > 0);
        let provider = Arc::downgrade(provider);
        if let Some((_, replacement)) = seen.iter().find(|(table, _)| table.ptr_eq(&provider)) {
            return replacement.clone();
        }
        let table = FastscanTable::try_from_listing(listing.clone());
        if let Err(reason) = &table {
            let url = listing.table_paths().first().map_or("", |url| url.as_str());
            log::debug!("The table at {url} is left to DataFusion: {}", reason.message());
        }
        let replacement = table.ok().map(|table| {
            let inferred = may_be_inferred(listing);
            let table = table.with_default_caches(&self.caches);
            let relaxed = inferred.then(|| table.clone().with_nullable_columns());
            let nullable =
                relaxed.filter(|relaxed| relaxed.schema() != table.schema()).map(Arc::new);
            Replacement { table: Arc::new(table), nullable }
        });
        seen.push((provider, replacement.clone()));
        replacement
    }
}

impl OptimizerRule for SwapListingTables {
    fn name(&self) -> &str {
        LISTING_TABLES_RULE
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(
        &self,
        mut plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        if let LogicalPlan::TableScan(scan) = &mut plan
            && FastscanOptions::of(&config.options()).enabled
            && let Ok(provider) = source_as_provider(&scan.source)
            && let Some(table) = self.served_or_checked(&provider)
        {
            scan.source = provider_as_source(table);
            return Ok(Transformed::yes(plan));
        }
        Ok(Transformed::no(plan))
    }
}
