//! The session that plans queries and hands their stages to workers.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, config_err};
use datafusion::execution::SessionStateBuilder;
use datafusion_distributed::{
    DistributedExt, DistributedLeafExec, NetworkBoundaryExt, RouteTasksEvent,
    RouteTasksEventResponse, SessionStateBuilderExt, WorkerResolver,
    get_distributed_worker_resolver,
};
use datafusion_fastscan_common::plan::file_scan;
use datafusion_fastscan_common::session;
use datafusion_fastscan_scan::internal::{PlanShape, with_plan_shape};
use url::Url;

use super::channels::WatchedChannels;
use super::planner::GuardedPlanner;
use crate::FastscanExt;

/// Makes a session the coordinator of some workers.
pub trait CoordinatorExt {
    /// Does what [`FastscanExt::with_fastscan`] does, and spreads large scans over `workers`.
    /// Calling it again only replaces the workers.
    ///
    /// Call it after `with_query_planner` and after adding a routing handler. A worker resolver
    /// or channel resolver of your own goes after it.
    #[must_use]
    fn with_fastscan_coordinator(self, workers: impl IntoIterator<Item = Url>) -> Self;
}

/// Marks a session that is a coordinator already.
struct Installed;

impl CoordinatorExt for SessionStateBuilder {
    fn with_fastscan_coordinator(self, workers: impl IntoIterator<Item = Url>) -> Self {
        let workers = Workers(workers.into_iter().collect());
        let mut builder = with_plan_shape(self.with_fastscan(), PlanShape::Travelling)
            .with_distributed_worker_resolver(workers);
        let config = session::config(&mut builder);
        if config.get_extension::<Installed>().is_some() {
            return builder;
        }
        config.set_extension(Arc::new(Installed));
        let local = builder.query_planner().take();
        // Only for its settings and handlers: our planner calls on its planner.
        builder
            .with_distributed_planner()
            .with_query_planner(Arc::new(GuardedPlanner { local }))
            .with_distributed_channel_resolver(WatchedChannels::default())
            .with_distributed_route_tasks_handler(route_by_first_file)
    }
}

struct Workers(Vec<Url>);

impl WorkerResolver for Workers {
    fn get_urls(&self) -> Result<Vec<Url>> {
        match self.0.is_empty() {
            true => config_err!("with_fastscan_coordinator was given no workers"),
            false => Ok(self.0.clone()),
        }
    }
}

/// Sends the same files to the same workers each time, where their footers are cached. By
/// default a stage starts at a random worker.
fn route_by_first_file(event: RouteTasksEvent<'_>) -> Option<Result<RouteTasksEventResponse>> {
    let mut start = None;
    let search = event.plan.apply(|node| {
        let leaf = node.downcast_ref::<DistributedLeafExec>().map(DistributedLeafExec::original);
        let groups = leaf.and_then(|leaf| Some(&file_scan(leaf.as_ref())?.file_groups));
        let file = groups.and_then(|groups| groups.first()?.files().first());
        start = file.map(|file| BuildHasherDefault::<DefaultHasher>::new().hash_one(file.path()));
        Ok(match start {
            Some(_) => TreeNodeRecursion::Stop,
            None if node.is_network_boundary() => TreeNodeRecursion::Jump,
            None => TreeNodeRecursion::Continue,
        })
    });
    let start = search.ok().and(start)?;
    let resolver = get_distributed_worker_resolver(event.task_ctx.session_config()).ok()?;
    let mut urls = resolver.get_urls().ok().filter(|urls| !urls.is_empty())?;
    urls.sort_unstable();
    let turns = urls.iter().cycle().skip((start % urls.len() as u64) as usize);
    Some(Ok(RouteTasksEventResponse::new(turns.take(event.task_count).cloned().collect())))
}
