//! The table provider.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{ScanArgs, ScanResult, Session, TableProvider};
use datafusion::common::{Result, internal_err};
use datafusion::datasource::physical_plan::{FileScanConfig, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion_fastscan_footer::FooterCache;
use datafusion_fastscan_footer::internal::source::NarrowedSource;
use datafusion_fastscan_statistics::FastscanTable;

use super::partitions::Partitions;

/// One snapshot of an Iceberg table, as a read-only `TableProvider`.
#[derive(Debug, Clone)]
pub struct IcebergTable {
    pub(super) files: FastscanTable,
    pub(super) partitions: Arc<Partitions>,
}

impl IcebergTable {
    /// `fastscan_statistics()` reports on a plain [`FastscanTable`] only.
    pub(super) fn into_provider(self) -> Arc<dyn TableProvider> {
        if self.partitions.fields.by_id.is_empty() { Arc::new(self.files) } else { Arc::new(self) }
    }
}

#[async_trait]
impl TableProvider for IcebergTable {
    fn schema(&self) -> SchemaRef {
        self.files.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        self.files.supports_filters_pushdown(filters)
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
        let plan = self.files.scan_with_args(session, args).await?.into_inner();
        let has_footer_rules = session.config().get_extension::<FooterCache>().is_some();
        if (self.partitions.fields.by_id.is_empty() && has_footer_rules) || plan.is::<EmptyExec>() {
            return Ok(ScanResult::new(plan));
        }
        let exec = plan.downcast_ref::<DataSourceExec>();
        let Some((scan, _)) = exec.and_then(|e| e.downcast_to_file_source::<ParquetSource>())
        else {
            return internal_err!("the scan of an Iceberg table is not a Parquet scan");
        };
        let mut scan = self.partitions.add_to(FileScanConfig::clone(scan))?;
        if !has_footer_rules && let Some(source) = scan.file_source.downcast_ref::<ParquetSource>()
        {
            // Left to itself, DataFusion's opener wraps INT96 timestamps and loses field IDs.
            scan.file_source =
                Arc::new(NarrowedSource::wrap(source.clone(), &self.files.footer_cache()));
        }
        Ok(ScanResult::new(DataSourceExec::from_data_source(scan)))
    }
}
