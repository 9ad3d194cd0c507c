//! All that a table knows before it has listed its files.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, plan_err};
use datafusion::config::TableParquetOptions;
use datafusion::datasource::listing::ListingTable;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::Expr;
use datafusion_fastscan_footer::internal::listing::{Listed, is_partition_filter};
use datafusion_fastscan_footer::internal::schemas::plain_parquet_options;
use object_store::ObjectMeta;

use crate::listing::cache::Caches;
use crate::listing::snapshot::Snapshot;
use crate::listing::{Files, Location};
use crate::sources::columns::TableColumns;
use crate::sources::gather::TableSnapshot;

#[derive(Debug, Clone)]
pub(crate) struct Definition {
    /// The columns in the files, and then the partition columns.
    pub schema: SchemaRef,
    pub columns: TableColumns,
    pub location: Location,
    /// For each listed URL, whether it was there when the table was made.
    pub existing_folders: Vec<bool>,
    /// `None` takes the session's.
    pub options: Option<TableParquetOptions>,
    /// Writes, and serves queries while `fastscan.enabled` is false.
    pub stock: Option<Arc<ListingTable>>,
    /// For sessions that have no caches of their own.
    pub caches: Caches,
    /// Set if the table's statistics suit no other table over the same files.
    pub owner: Option<u64>,
}

pub(crate) fn new_owner() -> Option<u64> {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    Some(NEXT.fetch_add(1, Ordering::Relaxed))
}

impl Definition {
    pub fn listed(table: ListingTable, listed: Listed) -> Result<Self> {
        let listing = table.options();
        let options = plain_parquet_options(listing.format.as_ref());
        let (Some(options), None) = (options, &listing.output_partitioning) else {
            return plan_err!(
                "FastscanTable needs unencrypted Parquet without a declared output partitioning"
            );
        };
        let schema = table.schema();
        let (in_files, in_paths) =
            schema.fields().split_at(schema.fields().len() - listing.table_partition_cols.len());
        let file_schema = Arc::new(Schema::new_with_metadata(in_files, schema.metadata().clone()));
        Ok(Self {
            columns: TableColumns::new(file_schema, in_paths.into()),
            existing_folders: listed.existing_folders(),
            location: Location::Listed(listed),
            options: Some(options.clone()),
            caches: Caches::default(),
            owner: None,
            schema,
            stock: Some(Arc::new(table)),
        })
    }

    pub fn fixed(store: ObjectStoreUrl, schema: SchemaRef, files: Vec<ObjectMeta>) -> Self {
        Self {
            columns: TableColumns::new(Arc::clone(&schema), Fields::empty()),
            location: Location::Fixed { store, files: files.into() },
            existing_folders: Vec::new(),
            options: None,
            stock: None,
            caches: Caches::default(),
            owner: new_owner(),
            schema,
        }
    }

    pub fn files<'a>(&'a self, session: &'a dyn Session) -> Result<Files<'a>> {
        Files::new(session, &self.caches, &self.location, self.owner)
    }

    /// The table as it is in `snapshot`.
    pub fn view<'a>(
        &'a self,
        files: &'a Files<'a>,
        snapshot: Arc<Snapshot>,
    ) -> Result<TableSnapshot<'a>> {
        let had_files = |url: &_| self.columns.types_from.had_files_at(files.session, url);
        snapshot.check_exists(&files.store, &self.existing_folders, had_files)?;
        TableSnapshot::new(&self.columns, files, snapshot)
    }

    /// Whether `filter` can be decided from folder names alone.
    pub fn is_partition_filter(&self, filter: &Expr) -> bool {
        is_partition_filter(&self.columns.partition_columns, filter)
    }
}
