//! The table provider.
//!
//! [`FastscanTable`] is a thin public shell around a `Definition`. For each query, `scan` lists
//! the files, drops those that partition values and statistics rule out, and hands DataFusion a
//! Parquet scan whose schema has only the columns that the query touches.

pub(crate) mod answers;
mod definition;
mod folder_values;
mod ordering;
mod scan;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{ScanArgs, ScanResult, Session, TableProvider};
use datafusion::common::{Constraints, Result, not_impl_err, plan_err};
use datafusion::datasource::listing::ListingTable;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::statistics::StatisticsRequest;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr_adapter::PhysicalExprAdapterFactory;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_fastscan_common::FastscanOptions;
use datafusion_fastscan_common::leaves::nullable_schema;
use datafusion_fastscan_common::upstream::debug_text::may_have_adapter;
use datafusion_fastscan_footer::FooterCache;
use datafusion_fastscan_footer::internal::listing::Listed;
use datafusion_fastscan_footer::internal::schemas::plain_parquet_options;
use datafusion_fastscan_footer::internal::tables::TypesFrom;
use object_store::ObjectMeta;

use self::answers::{Answers, FileStatistics};
use self::definition::{Definition, new_owner};
pub use self::scan::Subset;
use crate::listing::Location;
use crate::listing::cache::Caches;
use crate::model::value::{StatisticsSource, StatisticsValue};

/// A Parquet table that loads only the statistics that a query requests, prunes its files
/// while planning, and scans only the columns that the query touches.
#[derive(Debug, Clone)]
pub struct FastscanTable(Definition);

impl FastscanTable {
    /// A table over the locations of `table`, which are listed again for each query.
    ///
    /// It fails unless `table` is plain Parquet: not encrypted, without a declared output
    /// partitioning, and without an adapter. Give that to [`Self::with_expr_adapter`].
    pub fn try_from_listing(table: ListingTable) -> Result<Self> {
        if plain_parquet_options(table.options().format.as_ref()).is_some()
            && may_have_adapter(&table)
        {
            return plan_err!(
                "A ListingTable's expression adapter must be given to with_expr_adapter"
            );
        }
        let listed = Listed::new(table.table_paths(), &table.options().file_extension)?;
        let types_from = TypesFrom::of(&table);
        let mut table = Self::new(table, listed)?;
        table.0.columns.types_from = types_from;
        Ok(table)
    }

    /// A table over `listed`, with the columns and options of `table`, which has no adapter.
    pub(crate) fn new(table: ListingTable, listed: Listed) -> Result<Self> {
        Definition::listed(table, listed).map(Self)
    }

    /// A read-only table over exactly `files`, as a catalog or a table format lists them.
    ///
    /// The files must never be rewritten in place. Their sizes must be right; their times and
    /// ETags may be left unset.
    pub fn from_files(store: ObjectStoreUrl, schema: SchemaRef, files: Vec<ObjectMeta>) -> Self {
        Self(Definition::fixed(store, schema, files))
    }

    /// Asks `source` for statistics first. Footers fill its gaps.
    #[must_use]
    pub fn with_statistics_source(mut self, source: Arc<dyn StatisticsSource>) -> Self {
        self.0.columns.source = Some(source);
        self
    }

    /// Matches the table's columns to each file's through `adapter`, for statistics as for rows.
    #[must_use]
    pub fn with_expr_adapter(mut self, adapter: Arc<dyn PhysicalExprAdapterFactory>) -> Self {
        (self.0.columns.adapter, self.0.owner) = (Some(adapter), new_owner());
        self
    }

    /// The answer to each of `requests` for the whole table. No data is scanned.
    ///
    /// [`crate::ColumnPath::to_column`] names a struct field in a request.
    pub async fn table_statistics(
        &self,
        session: &dyn Session,
        requests: &[StatisticsRequest],
    ) -> Result<Vec<StatisticsValue>> {
        Ok(self.answers(session, requests).await?.table(requests))
    }

    /// The answers to `requests` for each file, in order of path. No data is scanned.
    pub async fn file_statistics(
        &self,
        session: &dyn Session,
        requests: &[StatisticsRequest],
    ) -> Result<Vec<FileStatistics>> {
        Ok(self.answers(session, requests).await?.files(requests))
    }

    pub(crate) async fn answers(
        &self,
        session: &dyn Session,
        requests: &[StatisticsRequest],
    ) -> Result<Answers> {
        Answers::load(&self.0, session, requests).await
    }

    /// The cache that serves a session which has none of its own.
    #[doc(hidden)]
    pub fn footer_cache(&self) -> Arc<FooterCache> {
        Arc::clone(&self.0.caches.footers)
    }

    /// Plans a scan of the part of the table that a table format has chosen.
    #[doc(hidden)]
    pub async fn scan_subset(
        &self,
        session: &dyn Session,
        args: &ScanArgs<'_>,
        subset: Subset<'_>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        scan::plan(&self.0, session, args, subset).await
    }

    pub(crate) fn with_default_caches(mut self, caches: &Caches) -> Self {
        self.0.caches = caches.clone();
        self
    }

    pub(crate) fn with_inferred_schema(mut self, inferred: bool) -> Self {
        self.0.columns.types_from = if inferred { TypesFrom::Files } else { TypesFrom::User };
        self
    }

    pub(crate) fn with_nullable_columns(mut self) -> Self {
        for schema in [&mut self.0.schema, &mut self.0.columns.file_schema] {
            *schema = Arc::new(nullable_schema(schema));
        }
        self
    }
}

#[async_trait]
impl TableProvider for FastscanTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.0.schema)
    }

    fn constraints(&self) -> Option<&Constraints> {
        self.0.stock.as_ref()?.constraints()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn get_table_definition(&self) -> Option<&str> {
        self.0.stock.as_ref()?.get_table_definition()
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.0.stock.as_ref()?.get_column_default(column)
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match self.0.is_partition_filter(filter) {
            true => TableProviderFilterPushDown::Exact,
            false => TableProviderFilterPushDown::Inexact,
        };
        Ok(filters.iter().map(support).collect())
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
        let enabled = FastscanOptions::of(session.config_options()).enabled;
        if let Some(stock) = &self.0.stock
            && !enabled
            && self.0.columns.adapter.is_none()
        {
            log::debug!("A scan is left to DataFusion: fastscan.enabled is false");
            return stock.scan_with_args(session, args).await;
        }
        scan::plan(&self.0, session, &args, Subset::ALL).await.map(ScanResult::new)
    }

    async fn insert_into(
        &self,
        session: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (Some(stock), Location::Listed(listed)) = (&self.0.stock, &self.0.location) else {
            return not_impl_err!("A table with a fixed list of files cannot be inserted into");
        };
        if FastscanOptions::of(session.config_options()).enabled {
            if let Some(glob) = listed.urls.first().and_then(|url| url.get_glob().as_ref())
                && !["*", "*.parquet", "**/*", "**/*.parquet"].contains(&glob.as_str())
            {
                return plan_err!(
                    "New files might not match the table's glob {glob}, and their rows would be \
                     lost to it. Insert into a table whose location is the folder"
                );
            }
            // Listing refuses the folder of a table format, whose log would lack the new files.
            self.0.files(session)?.with_snapshot(|_| async { Ok(()) }).await?;
        }
        stock.insert_into(session, input, operation).await
    }
}
