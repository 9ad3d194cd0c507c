//! The optimizer rule that puts a provider of ours in the place of a Parquet `ListingTable`.
//!
//! `register_parquet`, `read_parquet` and `FROM 'path'` offer no other hook. The statistics
//! plug-in serves the tables that it can, and any other becomes a [`RelistedTable`].

mod handover;
mod nullability;
pub(crate) mod origin;
mod relisted;
mod urls;

use std::fmt;
use std::sync::{Arc, Weak};

use datafusion::catalog::TableProvider;
use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion_fastscan_common::{FastscanOptions, session};
use parking_lot::Mutex;

use self::nullability::RelaxNullability;
use self::origin::TypesFrom;
use self::relisted::RelistedTable;
use crate::cache::FooterCache;

type Provider = Arc<dyn TableProvider>;

/// The providers that stand in for one listing table.
#[derive(Clone)]
pub struct Replacement {
    table: Provider,
    /// The same with every column nullable, if DataFusion may have inferred that one is not.
    nullable: Option<Provider>,
}

impl Replacement {
    /// `table` in the place of `stock`. `relax` makes all of its columns nullable.
    pub fn new<T: TableProvider + Clone>(
        stock: &ListingTable,
        table: T,
        relax: fn(T) -> T,
    ) -> Self {
        let relaxed = TypesFrom::of(stock).may_be_files().then(|| relax(table.clone()));
        let nullable = relaxed.filter(|relaxed| relaxed.schema() != table.schema());
        Self { table: Arc::new(table), nullable: nullable.map(|it| Arc::new(it) as _) }
    }
}

/// Another plug-in's provider, which is asked first.
pub trait ServeTable: Send + Sync {
    /// `None` if it cannot serve `table`.
    fn serve(&self, table: &ListingTable) -> Option<Replacement>;
}

/// Among a session's extensions, this outlasts another call of `with_fastscan_footer`.
struct Server(Box<dyn ServeTable>);

/// Lets `server` take the session's listing tables.
pub fn serve_tables(builder: &mut SessionStateBuilder, server: impl ServeTable + 'static) {
    session::config(builder).set_extension(Arc::new(Server(Box::new(server))));
    install(builder);
}

pub(crate) fn install(builder: &mut SessionStateBuilder) {
    session::shared::<session::ParquetProviders>(builder).add::<RelistedTable>();
    let swap = Arc::new(SwapListingTables {
        server: session::config(builder).get_extension(),
        cache: session::shared(builder),
        seen: Mutex::default(),
    });
    RelaxNullability(Arc::clone(&swap)).install(builder);
    session::put_logical_rule(builder, swap);
}

/// Each live table that was seen, and what serves it.
type Seen = Vec<(Weak<dyn TableProvider>, Option<Replacement>)>;

struct SwapListingTables {
    server: Option<Arc<Server>>,
    cache: Arc<FooterCache>,
    seen: Mutex<Seen>,
}

impl fmt::Debug for SwapListingTables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SwapListingTables")
    }
}

impl SwapListingTables {
    /// What serves `provider`, if it is a listing table of Parquet files.
    fn replacement(&self, provider: &Provider) -> Option<Replacement> {
        let stock = provider.downcast_ref::<ListingTable>()?;
        let (mut seen, provider) = (self.seen.lock(), Arc::downgrade(provider));
        seen.retain(|(table, _)| table.strong_count() > 0);
        if let Some((_, replacement)) = seen.iter().find(|(table, _)| table.ptr_eq(&provider)) {
            return replacement.clone();
        }
        let replacement = self.server.as_ref().and_then(|it| it.0.serve(stock)).or_else(|| {
            let table = RelistedTable::new(stock, &self.cache)?;
            Some(Replacement::new(stock, table, RelistedTable::with_nullable_columns))
        });
        seen.push((provider, replacement.clone()));
        replacement
    }
}

impl OptimizerRule for SwapListingTables {
    fn name(&self) -> &str {
        "fastscan_listing_tables"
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
            && let Some(replacement) = self.replacement(&provider)
        {
            scan.source = provider_as_source(replacement.table);
            return Ok(Transformed::yes(plan));
        }
        Ok(Transformed::no(plan))
    }
}
