//! Runs work on the package's own threads, while the caller waits without the GIL.

use std::ops::Deref;
use std::panic::AssertUnwindSafe;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{RecvTimeoutError, sync_channel};
use std::time::Duration;

use datafusion::common::{Result, internal_err};
use futures::FutureExt;
use pyo3::prelude::*;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::AbortHandle;

use crate::errors::{ForkError, InternalError, exception};

/// How often a waiting caller looks for Ctrl-C.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);
/// DataFusion plans by recursion, so its threads get the stack that a main thread has.
const STACK_BYTES: usize = 8 << 20;

pub const FORKED: &str = "fastscan was in use before this process was forked, and its threads stayed in the parent. \
    Start workers with multiprocessing.get_context('spawn'), or fork before the first connect()";

/// The process that started the threads, or 0.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// A forked child has neither the parent's threads nor a way to free the locks that they held.
pub fn is_forked() -> bool {
    ![0, std::process::id()].contains(&OWNER.load(Ordering::Relaxed))
}

pub fn handle() -> PyResult<&'static Handle> {
    static RUNTIME: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
    if is_forked() {
        return Err(ForkError::new_err(FORKED));
    }
    OWNER.store(std::process::id(), Ordering::Relaxed);
    let start = || {
        Builder::new_multi_thread()
            .thread_name("fastscan")
            .thread_stack_size(STACK_BYTES)
            .enable_all()
            .build()
    };
    let started = RUNTIME.get_or_init(start).as_ref();
    started
        .map(Runtime::handle)
        .map_err(|cause| InternalError::new_err(format!("cannot start threads: {cause}")))
}

/// `work`, with a panic as an error.
pub async fn catching<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| {
        let message = panic
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(panic.downcast_ref::<&str>().copied());
        internal_err!("a panic: {}", message.unwrap_or("no message"))
    })
}

/// Stops a task when it is dropped.
pub struct Cancel(pub AbortHandle);

impl Drop for Cancel {
    fn drop(&mut self) {
        if !is_forked() {
            self.0.abort();
        }
    }
}

/// Runs `work` to its end, unless `check` fails meanwhile. The caller must not hold the GIL.
pub fn run_checking<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
    check: impl Fn() -> PyResult<()>,
) -> PyResult<Result<T>> {
    let (sender, receiver) = sync_channel(1);
    let _cancel = Cancel(
        handle()?.spawn(async move { sender.send(catching(work).await).is_ok() }).abort_handle(),
    );
    loop {
        match receiver.recv_timeout(SIGNAL_INTERVAL) {
            Ok(result) => return Ok(result),
            Err(RecvTimeoutError::Timeout) => check()?,
            Err(RecvTimeoutError::Disconnected) => return Ok(internal_err!("a task was lost")),
        }
    }
}

pub fn check_signals() -> PyResult<()> {
    Python::try_attach(|py| py.check_signals()).unwrap_or(Ok(()))
}

/// Runs `work` without the GIL. Ctrl-C cancels it.
pub fn run<T: Send + 'static>(
    py: Python<'_>,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> PyResult<T> {
    py.detach(|| run_checking(work, check_signals))?.map_err(exception)
}

/// A value whose drop may wait for our threads, and which a forked child therefore leaks.
pub struct Inheritable<T: Send + 'static>(Option<T>);

impl<T: Send + 'static> Inheritable<T> {
    pub fn new(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T: Send + 'static> Deref for Inheritable<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("it is only taken when this is dropped")
    }
}

impl<T: Send + 'static> Drop for Inheritable<T> {
    fn drop(&mut self) {
        let value = self.0.take();
        if is_forked() {
            std::mem::forget(value);
        } else {
            // Some of a catalog's connections can only be closed within a runtime.
            let _within = handle().map(Handle::enter);
            drop(value);
        }
    }
}
