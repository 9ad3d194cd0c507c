//! The database that sqllogictest talks to.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::physical_plan::{common, execute_stream};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion_sqllogictest::{
    DFColumnType, DFOutput, DFSqlLogicTestError, convert_batches, convert_schema_to_types,
    is_spark_path,
};
use sqllogictest::{AsyncDB, DBOutput};

use crate::last_scan::{self, LastScan};
use crate::parquet_tables::ParquetTables;
use crate::setup::{Plugins, Setup};

/// What expected results call the scratch folder.
const ROOT_NAME: &str = "WORKSPACE_ROOT";

/// Clones are connections to one session.
#[derive(Clone)]
pub struct Engine {
    context: SessionContext,
    setup: Setup,
    is_spark: bool,
    /// The scratch folder as object stores spell it, without a leading slash.
    root: String,
    tables: Arc<tokio::sync::Mutex<ParquetTables>>,
    last_scan: Arc<LastScan>,
    scanned: Arc<AtomicBool>,
}

/// An error's text, with the scratch folder under its fixed name.
#[derive(Debug)]
pub struct Failure(String);

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Failure {}

impl Engine {
    pub fn new(context: SessionContext, setup: Setup, name: &Path, root: &Path) -> Self {
        setup.install(&context);
        let tables = ParquetTables::new(root.join(crate::workspace::TABLES));
        Self {
            context,
            setup,
            is_spark: is_spark_path(name),
            root: root.to_string_lossy().trim_start_matches('/').to_owned(),
            tables: Arc::new(tables.into()),
            last_scan: Arc::default(),
            scanned: Arc::default(),
        }
    }

    pub fn context(&self) -> &SessionContext {
        &self.context
    }

    pub fn register_last_scan(&self) {
        self.context.register_udtf(last_scan::NAME, Arc::clone(&self.last_scan) as _);
    }

    /// Whether a query ran our decoder, or else the most that the plug-ins in use have, since the last call.
    pub fn take_scanned(&self) -> bool {
        self.scanned.swap(false, Ordering::Relaxed)
    }

    fn last_scan_was_ours(&self) -> bool {
        let counted = |name| self.last_scan.counted(name);
        if matches!(self.setup.plugins, Plugins::All | Plugins::Nested) {
            return counted("chunks_decoded_flat") || counted("chunks_decoded_repeated");
        }
        if self.setup.plugins != Plugins::Uring {
            return counted("footer_cache_hits") || counted("footer_cache_misses");
        }
        // Alone, the store adds no metric to a scan.
        let store = self.context.runtime_env().object_store(ObjectStoreUrl::local_filesystem());
        counted("bytes_scanned") && store.is_ok_and(|store| store.to_string().contains("IoUring"))
    }

    async fn plan(&self, sql: &str) -> datafusion::common::Result<DataFrame> {
        self.setup.hold_settings(&self.context);
        let frame = self.context.sql(sql).await?;
        if !self.setup.from_parquet || !crate::sql::only_reads(sql) {
            return Ok(frame);
        }
        let (state, plan) = frame.into_parts();
        Ok(DataFrame::new(state, self.tables.lock().await.redirect(plan)?))
    }

    async fn execute(&self, sql: &str) -> Result<DFOutput, DFSqlLogicTestError> {
        let frame = self.plan(sql).await?;
        let plan = frame.create_physical_plan().await?;
        let stream = execute_stream(Arc::clone(&plan), Arc::new(frame.task_ctx()))?;
        let types = convert_schema_to_types(stream.schema().fields());
        let batches = common::collect(stream).await?;
        if !sql.contains(last_scan::NAME) {
            self.last_scan.remember(plan.as_ref());
            self.scanned.store(self.last_scan_was_ours(), Ordering::Relaxed);
        }
        let mut rows = convert_batches(&plan.schema(), batches, self.is_spark)?;
        for cell in rows.iter_mut().flatten().filter(|cell| cell.contains(&self.root)) {
            *cell = cell.replace(&self.root, ROOT_NAME);
        }
        Ok(match rows.is_empty() && types.is_empty() {
            true => DBOutput::StatementComplete(0),
            false => DBOutput::Rows { types, rows },
        })
    }
}

#[async_trait]
impl AsyncDB for Engine {
    type Error = Failure;
    type ColumnType = DFColumnType;

    async fn run(&mut self, sql: &str) -> Result<DFOutput, Failure> {
        let result = self.execute(sql).await;
        result.map_err(|error| Failure(error.to_string().replace(&self.root, ROOT_NAME)))
    }

    async fn shutdown(&mut self) {}

    fn engine_name(&self) -> &str {
        "DataFusion"
    }

    async fn sleep(duration: std::time::Duration) {
        tokio::time::sleep(duration).await;
    }
}
