//! The node that runs our source, and that other code sees as a `DataSourceExec`.
//!
//! A `FileSource` never sees the query's `TaskContext`. This node does, and builds the
//! `DataSourceExec` that really runs when its first partition starts. Code that takes the node
//! apart and builds another around its source loses only that, and gets the same rows.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, Statistics, internal_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, StatisticsArgs,
};
use datafusion_fastscan_common::plan::file_scan;
use futures::{TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::source::ScanSource;
use super::split::balance;
use super::top_k::TopK;

#[derive(Debug)]
pub(super) struct ScanExec {
    shown: Arc<dyn ExecutionPlan>,
    /// Those of the nodes that it replaces, on which the nodes above were planned.
    properties: Arc<PlanProperties>,
    top_k: Option<TopK>,
    running: Mutex<Option<Arc<DataSourceExec>>>,
    /// What runs for a top-k, once its rows have been found.
    narrowed: Arc<OnceCell<Result<Arc<DataSourceExec>, Arc<DataFusionError>>>>,
}

impl ScanExec {
    /// `scan` has a [`ScanSource`].
    pub fn wrap(
        scan: FileScanConfig,
        properties: Option<Arc<PlanProperties>>,
        top_k: Option<TopK>,
    ) -> Arc<dyn ExecutionPlan> {
        let shown = DataSourceExec::from_data_source(scan);
        Self::around(
            Arc::clone(&shown) as _,
            properties.unwrap_or_else(|| Arc::clone(shown.properties())),
            top_k,
        )
    }

    fn around(
        shown: Arc<dyn ExecutionPlan>,
        properties: Arc<PlanProperties>,
        top_k: Option<TopK>,
    ) -> Arc<dyn ExecutionPlan> {
        Arc::new(Self {
            shown,
            properties,
            top_k,
            running: Mutex::default(),
            narrowed: Arc::default(),
        })
    }
}

fn parts(shown: &dyn ExecutionPlan) -> Result<(FileScanConfig, &ScanSource)> {
    let parts =
        file_scan(shown).and_then(|scan| Some((scan.clone(), scan.file_source.downcast_ref()?)));
    parts.ok_or_else(|| internal_datafusion_err!("a Parquet scan has lost its source"))
}

fn runnable(
    mut scan: FileScanConfig,
    source: &ScanSource,
    context: &TaskContext,
) -> Arc<DataSourceExec> {
    scan.file_source = Arc::new(source.executing(context.memory_pool()));
    DataSourceExec::from_data_source(scan)
}

async fn narrowed(
    shown: &dyn ExecutionPlan,
    top_k: &TopK,
    context: &Arc<TaskContext>,
) -> Result<Arc<DataSourceExec>> {
    let (mut scan, source) = parts(shown)?;
    balance(&mut scan, context.session_config().options());
    top_k.narrow(&mut scan, source, Arc::clone(context)).await?;
    Ok(runnable(scan, source, context))
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shown.fmt_as(format, f)?;
        match (&self.top_k, format) {
            (None, _) | (_, DisplayFormatType::TreeRender) => Ok(()),
            _ => f.write_str(", keys_first=true"),
        }
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        self.shown.name()
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(self.shown.as_ref())
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.shown.apply_expressions(visit)
    }

    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Self::around(Arc::clone(&self.shown), Arc::clone(&self.properties), self.top_k.clone()))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let Some(top_k) = self.top_k.clone() else {
            let mut running = self.running.lock();
            let exec = match running.clone() {
                Some(exec) => exec,
                None => {
                    let (mut scan, source) = parts(self.shown.as_ref())?;
                    balance(&mut scan, context.session_config().options());
                    Arc::clone(running.insert(runnable(scan, source, &context)))
                }
            };
            drop(running);
            return exec.execute(partition, context);
        };
        let (shown, cell) = (Arc::clone(&self.shown), Arc::clone(&self.narrowed));
        let rows = stream::once(async move {
            let find = async || narrowed(shown.as_ref(), &top_k, &context).await.map_err(Arc::new);
            let exec = cell.get_or_init(find).await.clone().map_err(DataFusionError::Shared)?;
            exec.execute(partition, context)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows.try_flatten())))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.shown.metrics()
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        self.shown.statistics_from_inputs(inputs, args)
    }

    fn fetch(&self) -> Option<usize> {
        self.shown.fetch()
    }

    fn with_fetch(&self, limit: Option<usize>) -> Option<Arc<dyn ExecutionPlan>> {
        Some(Self::around(self.shown.with_fetch(limit)?, Arc::clone(&self.properties), None))
    }

    fn repartitioned(
        &self,
        partitions: usize,
        config: &ConfigOptions,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        self.shown.repartitioned(partitions, config)
    }

    fn with_preserve_order(&self, preserve_order: bool) -> Option<Arc<dyn ExecutionPlan>> {
        let shown = self.shown.with_preserve_order(preserve_order)?;
        Some(Self::around(shown, Arc::clone(&self.properties), self.top_k.clone()))
    }

    fn try_swapping_with_projection(
        &self,
        projection: &ProjectionExec,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let swapped = self.shown.try_swapping_with_projection(projection)?;
        Ok(swapped.map(|shown| {
            Self::around(shown, Arc::clone(projection.properties()), self.top_k.clone())
        }))
    }
}
