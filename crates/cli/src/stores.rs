//! The shell's object stores, which are wrapped for profiling only while it is on.
//!
//! datafusion-cli wraps a store again for every table. That would hide that a store is local,
//! and make the same store look new to the caches.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::object_store::{DefaultObjectStoreRegistry, ObjectStoreRegistry};
use datafusion_cli::object_storage::instrumented::{
    InstrumentedObjectStoreMode, InstrumentedObjectStoreRegistry,
};
use object_store::ObjectStore;
use url::Url;

#[derive(Debug)]
pub struct ShellStores {
    plain: DefaultObjectStoreRegistry,
    profiled: Arc<InstrumentedObjectStoreRegistry>,
}

impl ShellStores {
    pub fn new(profiled: Arc<InstrumentedObjectStoreRegistry>) -> Self {
        Self { plain: DefaultObjectStoreRegistry::new(), profiled }
    }
}

impl ObjectStoreRegistry for ShellStores {
    fn register_store(
        &self,
        url: &Url,
        store: Arc<dyn ObjectStore>,
    ) -> Option<Arc<dyn ObjectStore>> {
        if self.get_store(url).is_ok_and(|current| Arc::ptr_eq(&current, &store)) {
            return Some(store);
        }
        self.profiled.register_store(url, Arc::clone(&store));
        self.plain.register_store(url, store)
    }

    fn deregister_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        self.profiled.deregister_store(url)?;
        self.plain.deregister_store(url)
    }

    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        match self.profiled.instrument_mode() {
            InstrumentedObjectStoreMode::Disabled => self.plain.get_store(url),
            _ => self.profiled.get_store(url),
        }
    }
}
