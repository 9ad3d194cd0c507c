//! Installs the store in a DataFusion session.

mod io_table;
mod registry;

use std::sync::{Arc, Weak};

use datafusion::catalog::TableFunction;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnv;
use object_store::local::LocalFileSystem;
use parking_lot::Mutex;

use self::io_table::{FUNCTION_NAME, IoFunction};
use self::registry::SubstitutingRegistry;
use crate::options::UringOptions;
use crate::platform::Reader;
use crate::store::IoUringObjectStore;

/// Adds the io_uring store to a [`SessionStateBuilder`].
pub trait UringExt {
    /// Serves `file://` with an [`IoUringObjectStore`], and adds the table function
    /// `fastscan_io()`, which shows its backend and counters.
    ///
    /// A store that you register for `file://`, before or after, takes precedence. Other
    /// sessions on the same `RuntimeEnv` are not affected. Call this after `with_runtime_env`
    /// and `with_table_functions`, which replace what it installs. A second call does nothing.
    #[must_use]
    fn with_fastscan_uring(self) -> Self;
}

impl UringExt for SessionStateBuilder {
    fn with_fastscan_uring(mut self) -> Self {
        let runtime = self.runtime_env().get_or_insert_default();
        let registry = &runtime.object_store_registry;
        if let Some(registry) = SubstitutingRegistry::over_stock(registry, session_store) {
            // A copy shares the original's memory pool, disk manager and caches.
            let mut copy = RuntimeEnv::clone(runtime);
            copy.object_store_registry = Arc::new(registry);
            *runtime = Arc::new(copy);
        }
        let function = TableFunction::new(FUNCTION_NAME.into(), Arc::new(IoFunction));
        let functions = self.table_functions().get_or_insert_default();
        functions.insert(FUNCTION_NAME.into(), Arc::new(function));
        self
    }
}

/// Each session counts for itself, but all live sessions share one ring and its open files.
fn session_store() -> IoUringObjectStore {
    static SHARED: Mutex<Weak<Reader>> = Mutex::new(Weak::new());
    let mut shared = SHARED.lock();
    let reader = shared.upgrade().unwrap_or_else(|| {
        let options = UringOptions { file_payloads: true, ..UringOptions::default() };
        Arc::new(Reader::new(LocalFileSystem::new(), options))
    });
    *shared = Arc::downgrade(&reader);
    IoUringObjectStore::from_reader(reader)
}
