//! Parquet footers for DataFusion that cost only the columns a scan touches.
//!
//! ```text
//! footer bytes ── skim ──▶ index: where each chunk's metadata lies ─┐
//!                    └───▶ schema, decoded once for all files ──────┤
//!                                                                   ▼
//!            touched leaves ──▶ splice a small footer ──▶ decode ──▶ judge statistics
//! ```
//!
//! Every stage is kept in a [`FooterCache`]. Call [`FooterExt::with_fastscan_footer`] to put it
//! under every Parquet scan of a session, or use [`CachingReaderFactory`] directly.
//!
//! ```
//! use datafusion::execution::SessionStateBuilder;
//! use datafusion::prelude::SessionContext;
//! use datafusion_fastscan_footer::FooterExt;
//!
//! let state = SessionStateBuilder::new().with_default_features().with_fastscan_footer().build();
//! let context = SessionContext::new_with_state(state);
//! assert!(context.table_function("fastscan_cache").is_ok());
//! ```

mod cache;
mod column_use;
mod columns;
mod commits;
mod damage;
mod data;
mod distrust;
mod error;
mod factory;
mod field_ids;
mod file_format;
mod footer;
mod foreign;
mod function;
mod identity;
mod inference;
mod int96;
mod layout;
mod listing;
mod listing_tables;
mod merge;
mod metrics;
mod narrowing;
mod opener_metadata;
mod pages;
mod pinned;
mod rule;
mod shipped;
mod source;
mod stock;
mod store;
mod table_formats;
mod trust;
mod write;

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
pub use datafusion_fastscan_common::{AccessTree, ColumnPath, FastscanOptions, ResolvedAccess};
use datafusion_fastscan_common::{session, upstream};

pub use crate::cache::{CacheEntry, FooterCache};
pub use crate::error::FileChanged;
pub use crate::factory::CachingReaderFactory;

/// What the other plug-ins build on. It is not stable API.
#[doc(hidden)]
pub mod internal {
    /// Which version of a file is meant, and reads that return that version or fail.
    pub mod files {
        pub use crate::identity::FileId;
        pub use crate::store::FileStore;
    }

    /// Which files a table has, and what their folders say. Start at `Listing::take`.
    pub mod listing {
        pub use crate::listing::listed::Listed;
        pub use crate::listing::partitions::{
            Partitions, by_folder, confined_to, is_partition_filter, misplaced, partition_folders,
        };
        pub use crate::listing::spare_keys::SpareKey;
        pub use crate::listing::{Listing, MAX_ATTEMPTS, Scope};
    }

    /// How another provider takes the place of DataFusion's listing tables.
    pub mod tables {
        pub use crate::listing_tables::origin::TypesFrom;
        pub use crate::listing_tables::{Replacement, ServeTable, serve_tables};
    }

    /// A file's cached metadata. Start at `Footer::open`, narrow its `Layout`, and ask it for
    /// `Columns` and then `GroupPages`.
    pub mod metadata {
        pub use crate::columns::{Chunk, Columns};
        pub use crate::footer::Footer;
        pub use crate::layout::Layout;
        pub use crate::metrics::FooterMetrics;
        pub use crate::pages::{ChunkPages, GroupPages};
    }

    /// What scans keep of a file's data. Start at `Footer::data_cache`.
    pub mod data {
        pub use crate::data::{DataCache, DataKey};
    }

    /// A table's schema from its files' schemas.
    pub mod schemas {
        pub use crate::file_format::plain_parquet_options;
        pub use crate::inference::{FileSchema, file_schemas, infer_schema, table_schema};
        pub use crate::int96::{Int96Check, int96_for_table};
    }

    /// The scan that this plug-in runs alone, and that other scans fall back to.
    pub mod source {
        pub use crate::source::NarrowedSource;
        pub use crate::stock::StockOpener;
    }
}

/// Installs the footer cache in a session.
///
/// Call these after `with_config`, which would otherwise discard the `fastscan.*` settings.
pub trait FooterExt: Sized {
    /// Makes every Parquet scan read narrowed metadata through the session's [`FooterCache`].
    /// Calling it again changes nothing.
    #[must_use]
    fn with_fastscan_footer(self) -> Self;

    /// As [`Self::with_fastscan_footer`], with a cache that other sessions may share.
    #[must_use]
    fn with_fastscan_footer_cache(self, cache: Arc<FooterCache>) -> Self;
}

impl FooterExt for SessionStateBuilder {
    fn with_fastscan_footer(mut self) -> Self {
        let config = session::config(&mut self);
        let size = FastscanOptions::of(config.options()).footer_cache_size;
        let cache = config.get_extension().unwrap_or_else(|| Arc::new(FooterCache::new(size)));
        self.with_fastscan_footer_cache(cache)
    }

    fn with_fastscan_footer_cache(mut self, cache: Arc<FooterCache>) -> Self {
        let config = session::config(&mut self);
        let is_new = config.get_extension().is_none_or(|known| !Arc::ptr_eq(&known, &cache));
        if let Some(options) = config.options_mut().extensions.get_mut::<FastscanOptions>()
            && is_new
        {
            options.footer_cache_size = cache.capacity();
        }
        config.set_extension(Arc::clone(&cache));
        file_format::CachingFormatFactory::install(
            self.file_formats().get_or_insert_default(),
            &cache,
        );
        function::install(&mut self, &cache);
        upstream::sort_pushdown::install(&mut self);
        listing_tables::install(&mut self);
        session::put_first_physical_rule(&mut self, Arc::new(distrust::DistrustStatistics));
        session::put_physical_rule(&mut self, Arc::new(write::AtomicWrites));
        session::put_physical_rule(&mut self, Arc::new(rule::NarrowFooters(cache)));
        self
    }
}
