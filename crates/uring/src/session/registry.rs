//! Swaps the local store for one session without touching a registry that others share.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::object_store::{ObjectStoreRegistry, ObjectStoreUrl};
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use url::Url;

use crate::store::IoUringObjectStore;

/// A view of `inner` that answers with `substitute` wherever it would answer with `stock`.
#[derive(Debug)]
pub(super) struct SubstitutingRegistry {
    inner: Arc<dyn ObjectStoreRegistry>,
    stock: Arc<dyn ObjectStore>,
    substitute: Arc<dyn ObjectStore>,
}

impl SubstitutingRegistry {
    /// `None` unless `inner` serves `file://` with a plain `LocalFileSystem`.
    pub(super) fn over_stock(
        inner: &Arc<dyn ObjectStoreRegistry>,
        substitute: impl FnOnce() -> IoUringObjectStore,
    ) -> Option<Self> {
        let url = ObjectStoreUrl::local_filesystem();
        let stock = inner.get_store(url.as_ref()).ok()?;
        // Stores cannot be downcast. Unlike `Display`, `Debug` shows settings and wrappers.
        let is_stock = format!("{stock:?}") == format!("{:?}", LocalFileSystem::new());
        is_stock.then(|| Self {
            inner: Arc::clone(inner),
            stock,
            substitute: Arc::new(substitute()),
        })
    }

    fn substituted(&self, store: Arc<dyn ObjectStore>) -> Arc<dyn ObjectStore> {
        match Arc::ptr_eq(&store, &self.stock) {
            true => Arc::clone(&self.substitute),
            false => store,
        }
    }
}

#[deny(clippy::missing_trait_methods)]
impl ObjectStoreRegistry for SubstitutingRegistry {
    fn register_store(
        &self,
        url: &Url,
        store: Arc<dyn ObjectStore>,
    ) -> Option<Arc<dyn ObjectStore>> {
        let replaced = self.inner.register_store(url, store)?;
        Some(self.substituted(replaced))
    }

    fn deregister_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        Ok(self.substituted(self.inner.deregister_store(url)?))
    }

    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        Ok(self.substituted(self.inner.get_store(url)?))
    }
}
