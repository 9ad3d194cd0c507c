//! Running metadata work on the tokio runtime, or in place where there is none.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Poll;

use datafusion::catalog::Session;
use datafusion::common::runtime::JoinSet;
use datafusion::common::{DataFusionError, Result};
use futures::FutureExt;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::task::JoinError;

/// The error for a task that panicked or was cancelled.
pub fn join_error(error: JoinError) -> DataFusionError {
    DataFusionError::ExecutionJoin(Box::new(error))
}

/// Runs `work`, which may block.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    match Handle::try_current() {
        Ok(runtime) => runtime.spawn_blocking(work).await.map_err(join_error),
        Err(_) => Ok(work()),
    }
}

/// Runs `load` to its end even if the caller pauses or is cancelled, since other queries may be
/// waiting for its result.
pub async fn detached<T: Send + 'static>(
    load: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let mut load = ALLOWANCE.scope(None, load).boxed();
    match (futures::poll!(&mut load), Handle::try_current()) {
        (Poll::Ready(result), _) => result,
        (Poll::Pending, Ok(runtime)) => runtime.spawn(load).await.map_err(join_error)?,
        (Poll::Pending, Err(_)) => load.await,
    }
}

/// tokio keeps the task that was woken last on the waking thread, where no other thread can take
/// it. It would wait there for all the decoding that follows a load.
///
/// `yield_now` would only swap the two, since it holds this task back until the thread is idle.
pub async fn let_woken_tasks_run() {
    poll_fn(|context| Poll::Ready(context.waker().clone())).await.wake();
    futures::pending!();
}

tokio::task_local! {
    static ALLOWANCE: Option<Allowance>;
}

/// The bytes that work may fetch before anyone waits for it. Loads that are [`detached`] are
/// exempt: the cache's budget covers them, and others may be waiting.
#[derive(Clone)]
pub struct Allowance(Arc<Semaphore>);

impl Allowance {
    pub fn new(bytes: usize) -> Self {
        Self(Arc::new(Semaphore::new(bytes)))
    }

    pub fn applied_to<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        ALLOWANCE.scope(Some(self.clone()), work)
    }

    pub fn lift(&self) {
        self.0.close();
    }

    /// If the current work has an allowance and `bytes` exceed it, waits until that is lifted.
    pub async fn spend(bytes: u64) {
        if let Ok(Some(allowance)) = ALLOWANCE.try_with(Clone::clone)
            && let Ok(spent) = allowance.0.acquire_many(bytes.try_into().unwrap_or(u32::MAX)).await
        {
            spent.forget();
        }
    }
}

/// Calls `work` for each of `0..count` in parallel, and returns the results in order.
///
/// The first item runs alone: what it learns, such as the size of a footer, serves the rest.
pub async fn for_each_file<T, F>(
    session: &dyn Session,
    count: usize,
    work: impl Fn(usize) -> F + Send + Sync + 'static,
) -> Result<Vec<T>>
where
    T: Send + 'static,
    F: Future<Output = Result<T>> + Send,
{
    let mut results = Vec::with_capacity(count);
    let in_place = if Handle::try_current().is_ok() { count.min(1) } else { count };
    for item in 0..in_place {
        results.push((item, work(item).await?));
    }
    let execution = &session.config_options().execution;
    let workers = execution.meta_fetch_concurrency.get().min(count - in_place);
    let shared = Arc::new((work, AtomicUsize::new(in_place)));
    let mut tasks = JoinSet::new();
    for _ in 0..workers {
        let shared = Arc::clone(&shared);
        tasks.spawn(async move {
            let mut done = Vec::new();
            while let item = shared.1.fetch_add(1, Ordering::Relaxed)
                && item < count
            {
                done.push((item, shared.0(item).await?));
                // Reads of cached local files never suspend.
                tokio::task::coop::consume_budget().await;
            }
            Ok::<_, DataFusionError>(done)
        });
    }
    while let Some(done) = tasks.join_next().await {
        results.extend(done.map_err(join_error)??);
    }
    results.sort_unstable_by_key(|(item, _)| *item);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}
