//! A `ListingTable` whose files DataFusion chooses, with a check of that choice.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{ScanArgs, ScanResult, Session, TableProvider};
use datafusion::common::{Constraints, Result};
use datafusion::datasource::listing::ListingTable;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;

/// The name of the rule that takes a session's listing tables. The statistics plug-in's rule takes
/// the place of the footer plug-in's.
pub const LISTING_TABLES_RULE: &str = "fastscan_listing_tables";

/// Stands between a query and a listing table.
#[async_trait]
pub trait ScanCheck: Debug + Send + Sync + 'static {
    /// The scan of `table`, or an error if it would read the wrong files.
    async fn scan(
        &self,
        table: &ListingTable,
        session: &dyn Session,
        args: ScanArgs<'_>,
    ) -> Result<ScanResult>;
}

/// `stock`, with each of its scans made through `check`.
#[derive(Debug)]
pub struct CheckedTable {
    /// The table.
    pub stock: ListingTable,
    /// The check.
    pub check: Arc<dyn ScanCheck>,
}

#[async_trait]
impl TableProvider for CheckedTable {
    fn schema(&self) -> SchemaRef {
        self.stock.schema()
    }

    fn constraints(&self) -> Option<&Constraints> {
        self.stock.constraints()
    }

    fn table_type(&self) -> TableType {
        self.stock.table_type()
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        self.stock.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let args = ScanArgs::default().with_projection(projection.map(Vec::as_slice));
        let args = args.with_filters(Some(filters)).with_limit(limit);
        Ok(self.scan_with_args(session, args).await?.into_inner())
    }

    async fn scan_with_args<'a>(
        &self,
        session: &dyn Session,
        args: ScanArgs<'a>,
    ) -> Result<ScanResult> {
        self.check.scan(&self.stock, session, args).await
    }
}
