//! Makes DataFusion's Parquet scans cost only the columns, struct fields and files that a
//! query touches.
//!
//! ```
//! use datafusion::execution::SessionStateBuilder;
//! use datafusion::prelude::SessionContext;
//! use datafusion_fastscan::FastscanExt;
//!
//! let state = SessionStateBuilder::new().with_default_features().with_fastscan().build();
//! let context = SessionContext::new_with_state(state);
//! assert!(context.table_function("fastscan_cache").is_ok());
//! ```
//!
//! Each plug-in is a Cargo feature and a module here, and also a crate that works alone.
//!
//! | Feature | What it adds | Default |
//! |---|---|---|
//! | `footer` | Cached footers, decoded only for the leaves that a scan touches | on |
//! | `statistics` | Fresh listings, sparse statistics, and pruning of files while planning | on |
//! | `scan` | A scan that filters rows before it decodes them | on |
//! | `nested` | The same for the parts of structs, lists and maps | on |
//! | `uring` | Fast reads of local files | on |
//! | `proto` | Serialising physical plans with datafusion-proto | on |
//! | `sql` | SQL on DataFusion's listing tables whose files also hold their partition columns | on |
//! | `iceberg` | Iceberg tables and catalogs, and purging tables | off |
//! | `distributed` | A coordinator and workers on datafusion-distributed | off |

#[cfg(feature = "distributed")]
pub mod distributed;

use datafusion::execution::SessionStateBuilder;
pub use datafusion_fastscan_common::{
    AccessTree, ColumnPath, FastscanOptions, ResolvedAccess, RowFilterMode,
};
#[cfg(feature = "footer")]
pub use datafusion_fastscan_footer::{self as footer, FileChanged, FooterCache, FooterExt};
#[cfg(feature = "iceberg")]
pub use datafusion_fastscan_iceberg as iceberg;
#[cfg(feature = "nested")]
pub use datafusion_fastscan_nested::{self as nested, NestedExt};
#[cfg(feature = "scan")]
pub use datafusion_fastscan_scan::{self as scan, ScanExt};
#[cfg(feature = "statistics")]
pub use datafusion_fastscan_statistics::{
    self as statistics, FastscanContextExt, FastscanTable, StatisticsCache, StatisticsExt,
};
#[cfg(feature = "uring")]
pub use datafusion_fastscan_uring::{self as uring, UringExt};

/// Installs the plug-ins in a session.
pub trait FastscanExt {
    /// Installs every plug-in whose feature is on. Calling it again changes nothing, and a
    /// store, reader factory or expression adapter of your own is kept.
    ///
    /// Call it after `with_config` and `with_runtime_env`, which replace what it has set up.
    #[must_use]
    fn with_fastscan(self) -> Self;
}

impl FastscanExt for SessionStateBuilder {
    fn with_fastscan(self) -> Self {
        let mut builder = self;
        datafusion_fastscan_common::session::config(&mut builder);
        #[cfg(feature = "footer")]
        let builder = builder.with_fastscan_footer();
        #[cfg(feature = "statistics")]
        let builder = builder.with_fastscan_statistics();
        #[cfg(feature = "scan")]
        let builder = builder.with_fastscan_scan();
        #[cfg(feature = "nested")]
        let builder = builder.with_fastscan_nested();
        #[cfg(feature = "uring")]
        let builder = builder.with_fastscan_uring();
        #[cfg(feature = "iceberg")]
        let builder = iceberg::IcebergExt::with_fastscan_iceberg(builder);
        builder
    }
}
