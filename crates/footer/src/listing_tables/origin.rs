//! Whether a table's types came from its files, so that no value may be rounded to fit them.

use std::sync::{Arc, OnceLock};

use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::listing::{ListingTable, ListingTableUrl};
use datafusion_catalog_listing::SchemaSource;

use crate::file_format::has_inferred;
use crate::identity::FileId;

/// Where a table's types came from.
#[derive(Debug, Clone, Default)]
pub enum TypesFrom {
    /// They were declared.
    #[default]
    User,
    /// They were inferred.
    Files,
    /// `register_parquet` does not record whether it was given a schema. If it was not, its
    /// inference has left footers in DataFusion's cache, which our own scans never fill.
    Unrecorded(Arc<OnceLock<bool>>),
}

impl TypesFrom {
    /// As far as it can be told for `table`.
    ///
    /// `register_parquet` reports every schema as specified. Its tables differ from those that a
    /// program builds in having a name, and from those of `CREATE` in having no definition.
    pub fn of(table: &ListingTable) -> Self {
        let named = table.table_paths().iter().any(|url| url.get_table_ref().is_some());
        if has_inferred(table.options().format.as_ref()) {
            Self::Files
        } else if table.schema_source() == SchemaSource::Inferred
            || (named && table.get_table_definition().is_none())
        {
            Self::Unrecorded(Arc::default())
        } else {
            Self::User
        }
    }

    /// Whether inference is known to have found files at `url`.
    pub fn had_files_at(&self, session: &dyn Session, url: &ListingTableUrl) -> bool {
        match self {
            Self::User => false,
            Self::Files => true,
            Self::Unrecorded(_) => {
                let footers = session.runtime_env().cache_manager.get_file_metadata_cache();
                footers.list_entries().keys().any(|file| url.strip_prefix(file).is_some())
            }
        }
    }

    /// Whether the types may have been inferred.
    pub(super) fn may_be_files(&self) -> bool {
        !matches!(self, Self::User)
    }

    /// Whether the types were inferred. The first call settles it for good.
    pub fn are_inferred(&self, session: &dyn Session, files: &[Arc<FileId>]) -> bool {
        match self {
            Self::User => false,
            Self::Files => true,
            Self::Unrecorded(settled) => *settled.get_or_init(|| {
                let footers = session.runtime_env().cache_manager.get_file_metadata_cache();
                files.iter().any(|file| footers.contains_key(&file.meta().location))
            }),
        }
    }
}
