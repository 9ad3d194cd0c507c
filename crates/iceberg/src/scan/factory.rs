//! `CREATE EXTERNAL TABLE … STORED AS ICEBERG`.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::CreateExternalTable;
use datafusion_fastscan_common::session::{self, ParquetProviders};
use datafusion_fastscan_footer::FooterExt;
use datafusion_fastscan_statistics::FastscanTable;
use datafusion_fastscan_statistics::internal::{FilesOfTable, TableFormat};

use super::history::SnapshotsFunction;
use super::open::provider_for_metadata_file;
use super::table::IcebergTable;

/// Lets a session read Iceberg tables.
pub trait IcebergExt: Sized {
    /// Adds `CREATE EXTERNAL TABLE t STORED AS ICEBERG LOCATION '….metadata.json'`, in the
    /// place of any other factory for `ICEBERG`, as well as time travel and `iceberg_snapshots()`.
    /// It installs the footer cache too, whose rules keep scans right. Calling it again changes nothing.
    #[must_use]
    fn with_fastscan_iceberg(self) -> Self;
}

impl IcebergExt for SessionStateBuilder {
    fn with_fastscan_iceberg(mut self) -> Self {
        let providers = session::shared::<ParquetProviders>(&mut self);
        providers.add::<IcebergTable>();
        providers.add::<FastscanTable>();
        session::config(&mut self)
            .set_extension(Arc::new(TableFormat(Box::new(IcebergTableFactory))));
        session::put_table_function(&mut self, "iceberg_snapshots", Arc::new(SnapshotsFunction));
        #[cfg(feature = "sql")]
        super::time_travel::TimeTravel::install(&mut self);
        self.with_fastscan_footer()
            .with_table_factory("ICEBERG".into(), Arc::new(IcebergTableFactory))
    }
}

#[derive(Debug)]
struct IcebergTableFactory;

#[async_trait]
impl TableProviderFactory for IcebergTableFactory {
    async fn create(
        &self,
        session: &dyn Session,
        statement: &CreateExternalTable,
    ) -> Result<Arc<dyn TableProvider>> {
        // Options in other namespaces, such as `aws.`, are for whoever registers the store.
        let has_format_options = statement.options.keys().any(|key| key.starts_with("format."));
        let clauses = [
            (!statement.schema.fields().is_empty(), "a list of columns"),
            (!statement.constraints.is_empty(), "constraints"),
            (!statement.table_partition_cols.is_empty(), "PARTITIONED BY"),
            (!statement.order_exprs.is_empty(), "WITH ORDER"),
            (statement.unbounded, "UNBOUNDED"),
            (has_format_options, "format options"),
        ];
        if let Some((_, clause)) = clauses.iter().find(|(is_present, _)| *is_present) {
            return plan_err!("An Iceberg table describes itself, so it cannot take {clause}");
        }
        let [location] = &statement.locations[..] else {
            return plan_err!(
                "An Iceberg table takes one LOCATION: its metadata.json file, or its folder"
            );
        };
        Ok(Arc::new(provider_for_metadata_file(session, location).await?))
    }
}

#[async_trait]
impl FilesOfTable for IcebergTableFactory {
    async fn files(
        &self,
        provider: &dyn TableProvider,
        session: &dyn Session,
    ) -> Result<Option<FastscanTable>> {
        match provider.downcast_ref::<IcebergTable>() {
            Some(table) => table.data_files(session).await.map(Some),
            None => Ok(None),
        }
    }
}
