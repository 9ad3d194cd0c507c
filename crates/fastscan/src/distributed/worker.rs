//! The session of each task on a worker.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion_distributed::{
    DistributedExt, WorkerPlanRewriteEvent, WorkerPlanRewriteEventResponse,
    WorkerPlanRewriteHandler, WorkerQueryContext, WorkerSessionBuilder,
};
use datafusion_fastscan_scan::internal::{PlanShape, with_plan_shape};

use super::channels::WatchedChannels;
use super::settings;
use crate::{FastscanOptions, FooterCache, FooterExt, NestedExt};

/// Sets up a worker, through `Worker::from_session_builder`.
///
/// It applies our rules to each plan that arrives, and keeps one [`FooterCache`] for all tasks.
/// To add functions or codecs, use `MappedWorkerSessionBuilderExt::map`.
#[derive(Debug, Clone)]
pub struct WorkerSessions {
    rules: ScanRules,
    channels: WatchedChannels,
    /// Sessions share one ring and its open files only for as long as one of them lives.
    #[cfg(feature = "uring")]
    _ring: Option<Arc<datafusion::execution::runtime_env::RuntimeEnv>>,
}

impl WorkerSessions {
    /// Sessions that keep their footers in `cache`, whose size no coordinator can change.
    pub fn new(cache: Arc<FooterCache>) -> Self {
        let builder = SessionStateBuilder::new().with_fastscan_footer_cache(Arc::clone(&cache));
        let mut builder = with_plan_shape(builder.with_fastscan_nested(), PlanShape::Received);
        let rules = builder.physical_optimizer_rules().take().unwrap_or_default();
        Self {
            rules: ScanRules { rules, cache, options: FastscanOptions::default() },
            channels: WatchedChannels::default(),
            #[cfg(feature = "uring")]
            _ring: crate::UringExt::with_fastscan_uring(builder).runtime_env().take(),
        }
    }

    /// Takes the size and the folder of the worker's data cache from `options`.
    #[must_use]
    pub fn with_data_cache(mut self, options: &FastscanOptions) -> Self {
        let own = &mut self.rules.options;
        (own.data_cache_size, own.data_cache_dir_size) =
            (options.data_cache_size, options.data_cache_dir_size);
        own.data_cache_dir.clone_from(&options.data_cache_dir);
        self
    }
}

impl Default for WorkerSessions {
    fn default() -> Self {
        Self::new(Arc::default())
    }
}

#[async_trait]
impl WorkerSessionBuilder for WorkerSessions {
    async fn build_session_state(&self, task: WorkerQueryContext) -> Result<SessionState> {
        let builder = (task.builder.with_distributed_channel_resolver(self.channels.clone()))
            .with_distributed_worker_plan_rewrite_handler(self.rules.clone());
        #[cfg(feature = "uring")]
        let builder = crate::UringExt::with_fastscan_uring(builder);
        Ok(builder.build())
    }
}

/// The rules that replace a scan's source. They keep the plan's shape, as a handler must.
#[derive(Debug, Clone)]
struct ScanRules {
    rules: Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>>,
    cache: Arc<FooterCache>,
    options: FastscanOptions,
}

impl WorkerPlanRewriteHandler for ScanRules {
    fn rewrite_worker_plan(
        &self,
        event: WorkerPlanRewriteEvent<'_>,
    ) -> Result<WorkerPlanRewriteEventResponse> {
        let mut options = settings::received(&event.plan, self.options.clone())?;
        options.footer_cache_size = self.cache.capacity();
        let mut config = event.session_config.options().as_ref().clone();
        config.extensions.insert(options);
        let plan =
            self.rules.iter().try_fold(event.plan, |plan, rule| rule.optimize(plan, &config))?;
        Ok(WorkerPlanRewriteEventResponse::new(plan))
    }
}
