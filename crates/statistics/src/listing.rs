//! Keeps what is known about a table's files from one query to the next.
//!
//! Each query lists its table. The result is compared with the last [`Snapshot`], so that what is
//! known about unchanged files is kept.

pub(crate) mod cache;
pub(crate) mod fingerprint;
pub(crate) mod snapshot;

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion_fastscan_footer::internal::files::FileStore;
use datafusion_fastscan_footer::internal::listing::{Listed, Listing, MAX_ATTEMPTS, Scope};
use object_store::ObjectMeta;
use object_store::path::Path;

use crate::listing::cache::Caches;
use crate::listing::snapshot::{ListingKey, Snapshot};

/// Where a table's files come from.
#[derive(Debug, Clone)]
pub(crate) enum Location {
    /// Whatever each query finds there.
    Listed(Listed),
    /// These files, which never change.
    Fixed { store: ObjectStoreUrl, files: Arc<[ObjectMeta]> },
}

impl Location {
    pub fn store_url(&self) -> ObjectStoreUrl {
        match self {
            Self::Listed(listed) => listed.store_url(),
            Self::Fixed { store, .. } => store.clone(),
        }
    }
}

/// One query's access to a table's files.
pub(crate) struct Files<'a> {
    pub session: &'a dyn Session,
    pub store: Arc<FileStore>,
    pub caches: Caches,
    location: &'a Location,
    key: ListingKey,
}

impl<'a> Files<'a> {
    pub fn new(
        session: &'a dyn Session,
        caches: &Caches,
        location: &'a Location,
        owner: Option<u64>,
    ) -> Result<Self> {
        let store = FileStore::new(session.runtime_env().object_store(location.store_url())?);
        let listed = match location {
            Location::Listed(listed) => listed.clone(),
            Location::Fixed { .. } => Listed::default(),
        };
        let scope = Scope::new(session, listed);
        let key = ListingKey { store: Arc::clone(store.name()), scope, owner };
        let caches = caches.for_session(session);
        caches.footers.note_url(&location.store_url());
        Ok(Self { session, store, caches, location, key })
    }

    /// Leaves out the partition folders other than `prefix`.
    pub fn under(mut self, prefix: Option<Path>) -> Self {
        self.key.scope.prefix = prefix;
        self
    }

    /// Runs `plan` on the current files, and again if one of them changes meanwhile.
    pub async fn with_snapshot<T, F>(&self, plan: impl Fn(Arc<Snapshot>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut attempts = 1;
        loop {
            let snapshot = self.snapshot().await?;
            match plan(Arc::clone(&snapshot)).await {
                Err(_) if attempts < MAX_ATTEMPTS && snapshot.is_outdated() => attempts += 1,
                result => return result,
            }
            // A snapshot that the cache has no room for cannot pass the news on.
            self.key.scope.forget_stock_listing(self.session);
        }
    }

    async fn snapshot(&self) -> Result<Arc<Snapshot>> {
        let (previous, scope) = (self.caches.statistics.get(&self.key), &self.key.scope);
        let known = previous.as_ref().map(|previous| &previous.listing);
        let listing = match (self.location, known) {
            (Location::Fixed { .. }, Some(known)) => Arc::clone(known),
            (Location::Fixed { files, .. }, None) => {
                let ids = files.iter().map(|meta| self.store.immutable_id(meta.clone()));
                Arc::new(Listing::of(scope.clone(), ids.collect()))
            }
            (Location::Listed(_), _) => {
                Listing::take(self.session, &self.store, scope, known).await?
            }
        };
        match previous {
            Some(previous) if Arc::ptr_eq(&previous.listing, &listing) => Ok(previous),
            _ => {
                let snapshot =
                    Arc::new(Snapshot::new(self.key.clone(), listing, previous.as_deref())?);
                self.caches.statistics.put(&snapshot);
                Ok(snapshot)
            }
        }
    }
}
