//! Serves stock Parquet listing tables through a [`FastscanTable`], once the footer plug-in's rule
//! has found them in a plan.

use datafusion::datasource::listing::ListingTable;
use datafusion_fastscan_footer::internal::tables::{Replacement, ServeTable};

use crate::listing::cache::Caches;
use crate::table::FastscanTable;

#[derive(Debug, Clone)]
pub(crate) struct TakeOver(pub Caches);

impl TakeOver {
    /// The table that serves `stock`, if it is one that we can serve.
    pub fn table(&self, stock: &ListingTable) -> Option<FastscanTable> {
        let table = FastscanTable::try_from_listing(stock.clone());
        if let Err(reason) = &table {
            let url = stock.table_paths().first().map_or("", |url| url.as_str());
            log::debug!("The table at {url} is left to DataFusion: {}", reason.message());
        }
        Some(table.ok()?.with_default_caches(&self.0))
    }
}

impl ServeTable for TakeOver {
    fn serve(&self, stock: &ListingTable) -> Option<Replacement> {
        Some(Replacement::new(stock, self.table(stock)?, FastscanTable::with_nullable_columns))
    }
}
