//! Keeps a catalog's table current in a plan that outlives its query, as that of a view does.

use datafusion::catalog::Session;
use datafusion::common::{Result, plan_err};
use iceberg::TableIdent;
use tokio::sync::Mutex;

use super::catalog::IcebergCatalog;
use super::table::IcebergTable;

#[derive(Debug)]
pub(super) struct Latest {
    catalog: IcebergCatalog,
    name: TableIdent,
    /// The table as the last query saw it, and when that query started. Its scans share a snapshot.
    seen: Mutex<Option<(i64, IcebergTable)>>,
}

impl Latest {
    pub fn new(catalog: IcebergCatalog, name: TableIdent) -> Self {
        Self { catalog, name, seen: Mutex::default() }
    }

    /// The current snapshot, with the columns of `planned`.
    pub async fn table(
        &self,
        planned: &IcebergTable,
        session: &dyn Session,
    ) -> Result<IcebergTable> {
        let start = session.execution_props().query_execution_start_time;
        let (start, mut seen) =
            (start.and_then(|time| time.timestamp_nanos_opt()), self.seen.lock().await);
        if let Some((_, table)) = seen.as_ref().filter(|(time, _)| Some(*time) == start) {
            return Ok(table.clone());
        }
        let name = &self.name;
        let current = self.catalog.load(name.clone()).await?;
        let Some(current) = current.filter(|it| it.metadata().uuid() == planned.metadata().uuid())
        else {
            return plan_err!(
                "The table {name} has been dropped since this query or view was made"
            );
        };
        let earlier = seen.as_ref().map(|(_, table)| table);
        let Some(table) = current.with_columns_of(planned, earlier) else {
            return plan_err!(
                "The columns of {name} have changed since this query or view was made. Make it again"
            );
        };
        *seen = Some((start.unwrap_or(i64::MIN), table.clone()));
        Ok(table)
    }
}
