//! The table provider.

pub(crate) mod answers;
mod ordering;
mod scan;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use datafusion::arrow::datatypes::{FieldRef, Fields, Schema, SchemaRef};
use datafusion::catalog::{ScanArgs, ScanResult, Session, TableProvider};
use datafusion::common::{Constraints, Result, exec_err, not_impl_err, plan_err};
use datafusion::config::TableParquetOptions;
use datafusion::datasource::listing::helpers::expr_applicable_for_cols;
use datafusion::datasource::listing::{ListingTable, ListingTableUrl};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr_adapter::PhysicalExprAdapterFactory;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_catalog_listing::SchemaSource;
use datafusion_fastscan_footer::internal::{FileId, FileStore, plain_parquet_options};
use object_store::ObjectMeta;

use crate::listing::cache::Caches;
use crate::listing::snapshot::Snapshot;
use crate::listing::{Files, Listed, Location};
use crate::open::swap::may_have_adapter;
use crate::{FastscanOptions, StatisticsSource};

/// A Parquet table that loads only the statistics that a query requests, prunes its files
/// while planning, and scans only the columns that the query touches.
#[derive(Debug, Clone)]
pub struct FastscanTable {
    pub(crate) schema: SchemaRef,
    pub(crate) file_schema: SchemaRef,
    pub(crate) partition_columns: Fields,
    pub(crate) location: Location,
    /// For each listed URL, whether it is a local folder that was there when the table was made.
    existing_folders: Vec<bool>,
    /// `None` takes the session's.
    pub(crate) options: Option<TableParquetOptions>,
    pub(crate) source: Option<Arc<dyn StatisticsSource>>,
    pub(crate) adapter: Option<Arc<dyn PhysicalExprAdapterFactory>>,
    /// Whether the schema came from the files, so that nobody has asked for a cast.
    pub(crate) inferred: bool,
    /// Writes, and serves queries while `fastscan.enabled` is false.
    pub(crate) stock: Option<Arc<ListingTable>>,
    /// For sessions that have no caches of their own.
    caches: Caches,
    owner: Option<u64>,
}

fn new_owner() -> Option<u64> {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    Some(NEXT.fetch_add(1, Ordering::Relaxed))
}

/// Whether DataFusion may have inferred the schema of `table`.
///
/// `register_parquet` reports every schema as specified. Its tables differ from those that a
/// program builds in having a name, and from those of `CREATE` in having no definition.
pub(crate) fn may_be_inferred(table: &ListingTable) -> bool {
    let named = table.table_paths().iter().any(|url| url.get_table_ref().is_some());
    table.schema_source() == SchemaSource::Inferred
        || (named && table.get_table_definition().is_none())
}

impl FastscanTable {
    /// A table over the locations of `table`, which are listed again for each query.
    ///
    /// It fails unless `table` is plain Parquet: not encrypted, without a declared output
    /// partitioning, and without an adapter. Give that to [`Self::with_expr_adapter`].
    pub fn try_from_listing(table: ListingTable) -> Result<Self> {
        if plain_parquet_options(table.options().format.as_ref()).is_some()
            && may_have_adapter(&table)
        {
            return plan_err!(
                "A ListingTable's expression adapter must be given to with_expr_adapter"
            );
        }
        let listed = Listed::new(table.table_paths(), &table.options().file_extension)?;
        let had_files = may_be_inferred(&table);
        let mut table = Self::new(table, listed)?;
        table.existing_folders.iter_mut().for_each(|existed| *existed |= had_files);
        Ok(table)
    }

    /// A table over `listed`, with the columns and options of `table`, which has no adapter.
    pub(crate) fn new(table: ListingTable, listed: Listed) -> Result<Self> {
        let listing = table.options();
        let options = plain_parquet_options(listing.format.as_ref());
        let Some(options) = options.filter(|_| listing.output_partitioning.is_none()) else {
            return plan_err!(
                "FastscanTable needs unencrypted Parquet without a declared output partitioning"
            );
        };
        let schema = table.schema();
        let (in_files, in_paths) =
            schema.fields().split_at(schema.fields().len() - listing.table_partition_cols.len());
        let existed = |url: &ListingTableUrl| {
            url.is_folder() && url.get_url().to_file_path().is_ok_and(|it| it.exists())
        };
        Ok(Self {
            file_schema: Arc::new(Schema::new_with_metadata(in_files, schema.metadata().clone())),
            partition_columns: in_paths.into(),
            existing_folders: listed.urls.iter().map(existed).collect(),
            location: Location::Listed(listed),
            options: Some(options.clone()),
            source: None,
            adapter: None,
            inferred: false,
            caches: Caches::default(),
            owner: None,
            schema,
            stock: Some(Arc::new(table)),
        })
    }

    /// A read-only table over exactly `files`, as a catalog or a table format lists them.
    ///
    /// The files must never be rewritten in place. Their sizes must be right; their times and
    /// ETags may be left unset.
    pub fn from_files(store: ObjectStoreUrl, schema: SchemaRef, files: Vec<ObjectMeta>) -> Self {
        Self {
            file_schema: Arc::clone(&schema),
            partition_columns: Fields::empty(),
            location: Location::Fixed { store, files: files.into() },
            existing_folders: Vec::new(),
            options: None,
            source: None,
            adapter: None,
            inferred: false,
            stock: None,
            caches: Caches::default(),
            owner: new_owner(),
            schema,
        }
    }

    /// Asks `source` for statistics first. Footers fill its gaps.
    #[must_use]
    pub fn with_statistics_source(self, source: Arc<dyn StatisticsSource>) -> Self {
        Self { source: Some(source), ..self }
    }

    /// Matches the table's columns to each file's through `adapter`, for statistics as for rows.
    #[must_use]
    pub fn with_expr_adapter(self, adapter: Arc<dyn PhysicalExprAdapterFactory>) -> Self {
        Self { adapter: Some(adapter), owner: new_owner(), ..self }
    }

    pub(crate) fn with_default_caches(self, caches: &Caches) -> Self {
        Self { caches: caches.clone(), ..self }
    }

    pub(crate) fn with_inferred_schema(self, inferred: bool) -> Self {
        Self { inferred, ..self }
    }

    pub(crate) fn with_nullable_columns(self) -> Self {
        let relax = |schema: &Schema| {
            let nullable = |field: &FieldRef| field.as_ref().clone().with_nullable(true);
            let fields: Fields = schema.fields().iter().map(nullable).collect();
            Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()))
        };
        Self { schema: relax(&self.schema), file_schema: relax(&self.file_schema), ..self }
    }

    /// Fails if a file that the table names, or a local folder that it had, is gone. An empty
    /// folder is an empty table, and a remote store cannot tell that from a missing one.
    pub(crate) fn check_exists(&self, store: &FileStore, snapshot: &Snapshot) -> Result<()> {
        for (url, existed) in snapshot.key.listed.urls.iter().zip(&self.existing_folders) {
            let holds = |file: &Arc<FileId>| url.strip_prefix(&file.meta().location).is_some();
            if snapshot.file(url.prefix().as_ref()).is_some() || snapshot.files.iter().any(holds) {
                continue;
            }
            let is_folder = store.local_path(url.prefix()).map(|path| path.is_dir());
            if url.is_collection() && *existed && is_folder == Some(false) {
                return exec_err!(
                    "The table's folder {} is gone. Restore it, or drop the table",
                    store.show(url.prefix())
                );
            }
            if !url.is_collection() && is_folder != Some(true) && snapshot.key.prefix.is_none() {
                let cause = "is missing or empty. Restore it or drop the table. If it is meant \
                    to be a folder, end the table's location with a slash";
                return Err(store.error(url.prefix(), cause));
            }
        }
        Ok(())
    }

    pub(crate) fn files<'a>(&'a self, session: &'a dyn Session) -> Result<Files<'a>> {
        Files::new(session, &self.caches, &self.location, self.owner)
    }

    /// Whether `filter` can be decided from folder names alone.
    pub(crate) fn is_partition_filter(&self, filter: &Expr) -> bool {
        let names: Vec<_> =
            self.partition_columns.iter().map(|field| field.name().as_str()).collect();
        !names.is_empty() && expr_applicable_for_cols(&names, filter)
    }
}

#[async_trait]
impl TableProvider for FastscanTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn constraints(&self) -> Option<&Constraints> {
        self.stock.as_ref()?.constraints()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn get_table_definition(&self) -> Option<&str> {
        self.stock.as_ref()?.get_table_definition()
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.stock.as_ref()?.get_column_default(column)
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match self.is_partition_filter(filter) {
            true => TableProviderFilterPushDown::Exact,
            false => TableProviderFilterPushDown::Inexact,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let args = ScanArgs::default().with_projection(projection.map(Vec::as_slice));
        let args = args.with_filters(Some(filters)).with_limit(limit);
        Ok(self.scan_with_args(session, args).await?.into_inner())
    }

    async fn scan_with_args<'a>(
        &self,
        session: &dyn Session,
        args: ScanArgs<'a>,
    ) -> Result<ScanResult> {
        let enabled = FastscanOptions::of(session.config_options()).enabled;
        match self.stock.as_ref().filter(|_| !enabled && self.adapter.is_none()) {
            Some(stock) => stock.scan_with_args(session, args).await,
            None => crate::table::scan::plan(self, session, &args).await.map(ScanResult::new),
        }
    }

    async fn insert_into(
        &self,
        session: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (Some(stock), Location::Listed(listed)) = (&self.stock, &self.location) else {
            return not_impl_err!("A table with a fixed list of files cannot be inserted into");
        };
        if FastscanOptions::of(session.config_options()).enabled {
            if let Some(glob) = listed.urls.first().and_then(|url| url.get_glob().as_ref())
                && !["*", "*.parquet", "**/*", "**/*.parquet"].contains(&glob.as_str())
            {
                return plan_err!(
                    "New files might not match the table's glob {glob}, and their rows would be \
                     lost to it. Insert into a table whose location is the folder"
                );
            }
            // Listing refuses the folder of a table format, whose log would lack the new files.
            self.files(session)?.with_snapshot(|_| async { Ok(()) }).await?;
        }
        stock.insert_into(session, input, operation).await
    }
}
