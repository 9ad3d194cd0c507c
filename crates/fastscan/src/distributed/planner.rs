//! Keeps a query on the coordinator if serialising one of its scans would change its rows.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::physical_plan::parquet::{ParquetAccessPlan, ParquetRowSelection};
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion_distributed::SessionStateBuilderExt;
use datafusion_fastscan_common::plan::file_scan;
use datafusion_fastscan_scan::internal::narrowed_source;

use super::settings;
use crate::FastscanOptions;

#[derive(Debug)]
pub(super) struct GuardedPlanner {
    /// The planner that the session had before.
    pub local: Option<Arc<dyn QueryPlanner + Send + Sync>>,
}

#[async_trait]
impl QueryPlanner for GuardedPlanner {
    async fn create_physical_plan(
        &self,
        logical: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = match &self.local {
            Some(planner) => planner.create_physical_plan(logical, session).await?,
            None => {
                DefaultPhysicalPlanner::default().create_physical_plan(logical, session).await?
            }
        };
        let options = FastscanOptions::of(session.config_options());
        if plan.exists(|node| Ok(file_scan(node.as_ref()).is_some_and(must_stay)))? {
            return Ok(plan);
        }
        let plan = settings::attach(plan, options)?;
        // The distributing planner is private, and can only be had wrapped around another.
        let builder = SessionStateBuilder::new().with_query_planner(Arc::new(Planned(plan)));
        let planner = builder.with_distributed_planner().query_planner().take();
        let missing = || internal_datafusion_err!("datafusion-distributed installed no planner");
        planner.ok_or_else(missing)?.create_physical_plan(logical, session).await
    }
}

/// Whether `scan` has a part that datafusion-proto drops without a word.
fn must_stay(scan: &FileScanConfig) -> bool {
    let selects_rows = |file: &PartitionedFile| {
        file.extension::<ParquetAccessPlan>().is_some()
            || file.extension::<ParquetRowSelection>().is_some()
    };
    // Such a scan has keys, or a reader factory of the user's own.
    narrowed_source(scan.file_source.as_ref()).is_some_and(|source| !source.is_cached())
        || scan.expr_adapter_factory.is_some()
        || !scan.file_source.table_schema().virtual_columns().is_empty()
        || scan.file_groups.iter().flat_map(|group| group.files()).any(selects_rows)
}

/// A planner whose work is done.
#[derive(Debug)]
struct Planned(Arc<dyn ExecutionPlan>);

#[async_trait]
impl QueryPlanner for Planned {
    async fn create_physical_plan(
        &self,
        _: &LogicalPlan,
        _: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::clone(&self.0))
    }
}
