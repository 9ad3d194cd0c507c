//! A table of ours, for the `datafusion` package.
//!
//! Little crosses DataFusion's FFI: a projection, filters and a limit do, but no rule, setting or
//! object store. So each scan is planned and run in our own session, and the host sees one leaf.

mod codec;
mod scan;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, Result, TableReference, exec_datafusion_err, exec_err};
use datafusion::datasource::provider_as_source;
use datafusion::execution::{TaskContext, TaskContextProvider};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_fastscan_cli::Engine;
use datafusion_ffi::table_provider::FFI_TableProvider;
use tokio::runtime::Handle;

use self::codec::AnyFunction;
use self::scan::OwnScan;
use crate::runtime::{Cancel, FORKED, Inheritable, catching, is_forked};

/// The functions by which a scan skips rows or leaves. Any other may be the host's own.
const FUNCTIONS: [&str; 9] = [
    "get_field",
    "array_element",
    "array_has",
    "array_has_any",
    "cardinality",
    "map_extract",
    "starts_with",
    "contains",
    "date_trunc",
];

pub async fn export(
    engine: Arc<Engine>,
    name: TableReference,
    runtime: &'static Handle,
) -> Result<FFI_TableProvider> {
    let schema = engine.context().table_provider(name.clone()).await?.schema();
    let functions = Arc::new(Functions(engine.context().task_ctx()));
    let table = ExportedTable {
        schema,
        name,
        runtime,
        engine: Inheritable::new(engine),
        _functions: Inheritable::new(Arc::clone(&functions)),
    };
    Ok(FFI_TableProvider::new(
        Arc::new(table),
        true,
        Some(runtime.clone()),
        &(functions as Arc<dyn TaskContextProvider>),
        Some(Arc::new(AnyFunction)),
    ))
}

/// What the host's filters are decoded with.
struct Functions(Arc<TaskContext>);

impl TaskContextProvider for Functions {
    fn task_ctx(&self) -> Arc<TaskContext> {
        Arc::clone(&self.0)
    }
}

struct ExportedTable {
    schema: SchemaRef,
    name: TableReference,
    runtime: &'static Handle,
    engine: Inheritable<Arc<Engine>>,
    /// The FFI holds this only weakly.
    _functions: Inheritable<Arc<Functions>>,
}

impl fmt::Debug for ExportedTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ExportedTable({})", self.name)
    }
}

#[async_trait]
impl TableProvider for ExportedTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        let is_foreign = |node: &Expr| {
            Ok(match node {
                Expr::ScalarFunction(call) => !FUNCTIONS.contains(&call.name()),
                other => matches!(
                    other,
                    Expr::Placeholder(_)
                        | Expr::ScalarVariable(..)
                        | Expr::ScalarSubquery(_)
                        | Expr::HigherOrderFunction(_)
                ),
            })
        };
        let support = |filter: &&Expr| match filter.exists(is_foreign)? {
            true => Ok(TableProviderFilterPushDown::Unsupported),
            false => Ok(TableProviderFilterPushDown::Exact),
        };
        filters.iter().map(support).collect()
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if is_forked() {
            return exec_err!("{FORKED}");
        }
        let schema = projection.map_or_else(
            || Ok(self.schema()),
            |columns| self.schema.project(columns).map(Arc::new),
        )?;
        let (engine, name, runtime) = (Arc::clone(&self.engine), self.name.clone(), self.runtime);
        let filters: Vec<_> = filters.iter().cloned().map(unnormalize_col).collect();
        let planning = runtime.spawn(catching(async move {
            // By name, since a catalog's table may have a new snapshot, and new columns.
            let table = engine.context().table_provider(name.clone()).await?;
            let (all, outputs) = (table.schema(), schema.fields().iter().map(|field| field.name()));
            let read = filters
                .iter()
                .flat_map(Expr::column_refs)
                .map(|column| &column.name)
                .chain(outputs.clone());
            let read = read.map(|name| all.index_of(name)).collect::<Result<BTreeSet<_>, _>>()?;
            let mut plan = LogicalPlanBuilder::scan(
                name,
                provider_as_source(table),
                Some(read.into_iter().collect()),
            )?;
            if let Some(filter) = filters.iter().cloned().reduce(Expr::and) {
                plan = plan.filter(filter)?;
            }
            plan = plan.project(outputs.map(|name| Expr::Column(Column::new_unqualified(name))))?;
            if limit.is_some() {
                plan = plan.limit(0, limit)?;
            }
            let state = engine.context().state();
            let plan = state.create_physical_plan(&plan.build()?).await?;
            Ok(Arc::new(OwnScan::new(plan, schema, state.task_ctx(), runtime)) as _)
        }));
        let _cancel = Cancel(planning.abort_handle());
        planning.await.map_err(|cause| exec_datafusion_err!("planning was lost: {cause}"))?
    }
}
