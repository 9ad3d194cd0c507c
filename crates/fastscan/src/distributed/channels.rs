//! Connections to workers that notice when a worker's host goes silent, and name the worker.
//!
//! A process that dies has its sockets closed. A host that loses power does not, and over
//! datafusion-distributed's default connections a query would wait for it for ever.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use dashmap::DashMap;
use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{
    ChannelResolver, CoordinatorToWorkerMsg, ExecuteTaskRequest, GetWorkerInfoRequest,
    GetWorkerInfoResponse, SetPlanRequest, WorkerChannel, WorkerToCoordinatorMsg,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tonic::Status;
use tonic::codegen::http::HeaderMap;
use tonic::transport::{Channel, Endpoint, Error};
use url::Url;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const PING_INTERVAL: Duration = Duration::from_secs(10);
/// Generous, since a busy worker answers pings on the threads that run its tasks.
const PING_TIMEOUT: Duration = Duration::from_secs(30);
/// Workers come and go. Beyond this many, connections are made afresh.
const MAX_CHANNELS: usize = 4096;

#[derive(Debug, Clone, Default)]
pub(super) struct WatchedChannels(Arc<DashMap<Url, Channel>>);

#[async_trait]
impl ChannelResolver for WatchedChannels {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        let known = self.0.get(url).map(|channel| channel.clone());
        let channel = match known {
            Some(channel) => channel,
            None => {
                let channel = connect(url).await.map_err(|cause| {
                    exec_datafusion_err!("Cannot reach the worker {url}: {}", root_cause(&cause))
                })?;
                if self.0.len() >= MAX_CHANNELS {
                    self.0.clear();
                }
                self.0.entry(url.clone()).or_insert(channel).clone()
            }
        };
        let client = create_worker_client(BoxCloneSyncChannel::new(channel));
        Ok(Box::new(Named { client, url: url.clone() }))
    }
}

/// A client whose errors name its worker.
struct Named {
    client: Box<dyn WorkerChannel>,
    url: Url,
}

impl Named {
    fn namer(&self) -> impl Fn(DataFusionError) -> DataFusionError + use<> {
        let url = self.url.clone();
        move |error| match &error {
            // A task's own errors arrive decoded, so a bare status is the connection's.
            DataFusionError::External(cause) if cause.is::<Status>() => {
                exec_datafusion_err!("Lost the worker {url}: {}", root_cause(cause.as_ref()))
            }
            _ => error,
        }
    }
}

#[async_trait]
impl WorkerChannel for Named {
    async fn coordinator_channel(
        &mut self,
        headers: HeaderMap,
        plan: SetPlanRequest,
        messages: BoxStream<'static, CoordinatorToWorkerMsg>,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<WorkerToCoordinatorMsg>>> {
        let answers = self.client.coordinator_channel(headers, plan, messages, metrics, context);
        Ok(answers.await.map_err(self.namer())?.map_err(self.namer()).boxed())
    }

    async fn execute_task(
        &mut self,
        headers: HeaderMap,
        request: ExecuteTaskRequest,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<Vec<BoxStream<'static, Result<RecordBatch>>>> {
        let partitions = self.client.execute_task(headers, request, metrics, context).await;
        let partitions = partitions.map_err(self.namer())?.into_iter();
        Ok(partitions.map(|batches| batches.map_err(self.namer()).boxed()).collect())
    }

    async fn get_worker_info(
        &mut self,
        request: GetWorkerInfoRequest,
    ) -> Result<GetWorkerInfoResponse> {
        self.client.get_worker_info(request).await.map_err(self.namer())
    }
}

async fn connect(url: &Url) -> Result<Channel, Error> {
    let endpoint = Endpoint::from_shared(url.to_string())?
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT);
    endpoint.connect().await
}

/// tonic's own message is only "transport error".
fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(cause) = error.source() {
        error = cause;
    }
    error.to_string()
}
