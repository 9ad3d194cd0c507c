//! `fastscan_io()`: one row with the backend and counters of the session's local store.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray, UInt64Array};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::plan_err;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore};

use crate::backend::Backend;
use crate::counters::IoCounters;
use crate::error::STORE_NAME;
use crate::store::{IoUringObjectStore, Probe};

pub(super) const FUNCTION_NAME: &str = "fastscan_io";

#[derive(Debug)]
pub(super) struct IoFunction;

impl TableFunctionImpl for IoFunction {
    fn call_with_args(&self, args: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        if !args.exprs().is_empty() {
            return plan_err!("{FUNCTION_NAME}() takes no arguments");
        }
        let schema = row(None)?.schema();
        Ok(Arc::new(IoTable { schema }))
    }
}

#[derive(Debug)]
struct IoTable {
    schema: SchemaRef,
}

#[async_trait]
impl TableProvider for IoTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let url = ObjectStoreUrl::local_filesystem();
        let store = session.runtime_env().object_store(url)?;
        let partitions = [vec![row(find_store(store.as_ref()).await)?]];
        let plan =
            MemorySourceConfig::try_new_exec(&partitions, self.schema(), projection.cloned());
        Ok(plan?)
    }
}

/// The row for `store`, or for some other kind of store if `None`.
fn row(store: Option<IoUringObjectStore>) -> Result<RecordBatch> {
    let backend = store.as_ref().map(IoUringObjectStore::backend);
    let name = backend.as_ref().map_or("other".into(), Backend::to_string);
    let reason = match backend {
        Some(Backend::Fallback { reason }) => Some(reason),
        _ => None,
    };
    let counters = store.map(|store| store.counters());
    let text = |value: Option<String>| Arc::new(StringArray::from(vec![value])) as ArrayRef;
    let count = |field: fn(IoCounters) -> u64| {
        Arc::new(UInt64Array::from(vec![counters.map(field)])) as ArrayRef
    };
    Ok(RecordBatch::try_from_iter_with_nullable([
        ("backend", text(Some(name)), false),
        ("fallback_reason", text(reason), true),
        ("inline_reads", count(|c| c.inline_reads), true),
        ("inline_bytes", count(|c| c.inline_bytes), true),
        ("ring_reads", count(|c| c.ring_reads), true),
        ("ring_bytes", count(|c| c.ring_bytes), true),
        ("submissions", count(|c| c.submissions), true),
        ("fallbacks", count(|c| c.fallbacks), true),
        ("files_opened", count(|c| c.files_opened), true),
        ("file_cache_hits", count(|c| c.file_cache_hits), true),
    ])?)
}

/// A `dyn ObjectStore` cannot be downcast, so this asks it. That also finds a store that the
/// user registered, or that sits inside a wrapper.
async fn find_store(store: &dyn ObjectStore) -> Option<IoUringObjectStore> {
    if !format!("{store} {store:?}").contains(STORE_NAME) {
        return None;
    }
    let probe = Probe::default();
    let mut options = GetOptions::new().with_head(true);
    options.extensions.insert(probe.clone());
    // The root is no object, so the request itself fails before it does any I/O.
    let _ = store.get_opts(&Path::ROOT, options).await;
    probe.0.get().cloned()
}
