//! Hands a `ListingTable` the files that it is to scan.
//!
//! The table takes no list of files, but it looks for one in its session's cache. So it is given a
//! view of the session with a cache of its own, which no other query sees.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{CatalogProviderList, Session};
use datafusion::common::{DFSchema, Result, internal_datafusion_err};
use datafusion::config::TableOptions;
use datafusion::datasource::listing::ListingTable;
use datafusion::execution::TaskContext;
use datafusion::execution::cache::cache_manager::CachedFileList;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::registry::ExtensionTypeRegistryRef;
use datafusion::logical_expr::{
    AggregateUDF, Expr, HigherOrderUDF, LogicalPlan, ScalarUDF, WindowUDF,
};
use datafusion::physical_plan::{ExecutionPlan, PhysicalExpr};
use datafusion::prelude::SessionConfig;
use object_store::ObjectMeta;

use crate::listing::Listing;
use crate::listing::listed::stock_cache_key;

pub(super) struct Handover<'a> {
    session: &'a dyn Session,
    config: SessionConfig,
    runtime: Arc<RuntimeEnv>,
    table_options: TableOptions,
}

impl<'a> Handover<'a> {
    /// `session`, in which `table` finds only `files`. They are among those of `listing`, and
    /// there must be one, since the cache drops an empty list.
    pub fn new(
        session: &'a dyn Session,
        table: &ListingTable,
        listing: &Arc<Listing>,
        files: Vec<ObjectMeta>,
    ) -> Result<Self> {
        let mut runtime = RuntimeEnvBuilder::from_runtime_env(session.runtime_env());
        runtime.cache_manager = (runtime.cache_manager.with_list_files_cache(None))
            .with_list_files_cache_limit(usize::MAX)
            .with_list_files_cache_ttl(None);
        let runtime = runtime.build_arc()?;
        let (cache, files) =
            (runtime.cache_manager.get_list_files_cache(), CachedFileList::new(files));
        let cache =
            cache.ok_or_else(|| internal_datafusion_err!("No cache of listings was made"))?;
        // Each URL picks out the files below it.
        for url in table.table_paths() {
            cache.put(&stock_cache_key(url), files.clone());
        }
        // The listing spares our file format from asking the store for each file's version.
        let mut config = session.config().clone().with_extension(Arc::clone(listing));
        config.options_mut().execution.listing_table_ignore_subdirectory = false;
        Ok(Self { session, config, runtime, table_options: session.table_options().clone() })
    }
}

#[async_trait]
impl Session for Handover<'_> {
    fn config(&self) -> &SessionConfig {
        &self.config
    }

    fn runtime_env(&self) -> &Arc<RuntimeEnv> {
        &self.runtime
    }

    fn table_options(&self) -> &TableOptions {
        &self.table_options
    }

    fn table_options_mut(&mut self) -> &mut TableOptions {
        &mut self.table_options
    }

    fn session_id(&self) -> &str {
        self.session.session_id()
    }

    fn catalog_list(&self) -> Arc<dyn CatalogProviderList> {
        self.session.catalog_list()
    }

    async fn create_physical_plan(&self, plan: &LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        self.session.create_physical_plan(plan).await
    }

    fn create_physical_expr(&self, expr: Expr, schema: &DFSchema) -> Result<Arc<dyn PhysicalExpr>> {
        self.session.create_physical_expr(expr, schema)
    }

    fn scalar_functions(&self) -> &HashMap<String, Arc<ScalarUDF>> {
        self.session.scalar_functions()
    }

    fn higher_order_functions(&self) -> &HashMap<String, Arc<HigherOrderUDF>> {
        self.session.higher_order_functions()
    }

    fn aggregate_functions(&self) -> &HashMap<String, Arc<AggregateUDF>> {
        self.session.aggregate_functions()
    }

    fn window_functions(&self) -> &HashMap<String, Arc<WindowUDF>> {
        self.session.window_functions()
    }

    fn extension_type_registry(&self) -> &ExtensionTypeRegistryRef {
        self.session.extension_type_registry()
    }

    fn execution_props(&self) -> &ExecutionProps {
        self.session.execution_props()
    }

    fn as_any(&self) -> &dyn Any {
        self.session.as_any()
    }

    fn task_ctx(&self) -> Arc<TaskContext> {
        self.session.task_ctx()
    }
}
