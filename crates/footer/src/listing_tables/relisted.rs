//! A Parquet `ListingTable` that DataFusion scans, but whose files we choose.
//!
//! DataFusion's own listing goes stale, and silently leaves out some files and takes in others.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use datafusion::arrow::datatypes::{FieldRef, Fields, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{
    Constraints, DataFusionError, Result, plan_datafusion_err, project_schema,
};
use datafusion::datasource::listing::{ListingTable, ListingTableConfig};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr_adapter::PhysicalExprAdapterFactory;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion_fastscan_common::leaves::nullable_schema;
use datafusion_fastscan_common::plan::file_scan;
use datafusion_fastscan_common::upstream::debug_text::may_have_adapter;
use object_store::ObjectMeta;
use parking_lot::Mutex;

use super::handover::Handover;
use super::origin::TypesFrom;
use super::urls::{accepts, as_written, folders_of};
use crate::cache::FooterCache;
use crate::file_format::{plain_parquet_options, through_cache};
use crate::listing::listed::Listed;
use crate::listing::partitions::{confined_to, is_partition_filter};
use crate::listing::spare_keys::SpareKey;
use crate::listing::{Listing, MAX_ATTEMPTS, Scope};
use crate::store::FileStore;

#[derive(Debug, Clone)]
pub(super) struct RelistedTable {
    stock: Arc<ListingTable>,
    /// The columns in the files, and then the partition columns.
    schema: SchemaRef,
    /// The partition columns.
    keys: Fields,
    listed: Listed,
    existing_folders: Vec<bool>,
    types_from: TypesFrom,
    /// Empty while the table may have an adapter that no scan has shown yet.
    adapter: OnceLock<Option<Adapter>>,
    cache: Arc<FooterCache>,
    /// The last listing, and the name of its store.
    last: Arc<Mutex<Option<Taken>>>,
}

type Adapter = Arc<dyn PhysicalExprAdapterFactory>;
type Taken = (Arc<str>, Arc<Listing>);

/// What a query asks of the table.
struct Request<'a> {
    projection: Option<&'a Vec<usize>>,
    /// The filters by which we choose partition folders.
    on_keys: Vec<Expr>,
    /// The filters for DataFusion.
    filters: Vec<Expr>,
    limit: Option<usize>,
}

impl RelistedTable {
    /// `None` unless `stock` is a Parquet table.
    pub fn new(stock: &ListingTable, cache: &Arc<FooterCache>) -> Option<Self> {
        let options = stock.options();
        if options.format.get_ext() != "parquet" {
            return None;
        }
        let listed = Listed::new(&as_written(stock).ok()?, &options.file_extension).ok()?;
        let schema = stock.schema();
        let in_files = schema.fields().len() - options.table_partition_cols.len();
        Some(Self {
            stock: Arc::new(stock.clone()),
            keys: schema.fields()[in_files..].into(),
            schema,
            existing_folders: listed.existing_folders(),
            listed,
            types_from: TypesFrom::of(stock),
            adapter: if may_have_adapter(stock) { OnceLock::new() } else { OnceLock::from(None) },
            cache: Arc::clone(cache),
            last: Arc::default(),
        })
    }

    pub fn with_nullable_columns(mut self) -> Self {
        self.schema = Arc::new(nullable_schema(&self.schema));
        self
    }

    fn file_columns(&self) -> &[FieldRef] {
        &self.schema.fields()[..self.schema.fields().len() - self.keys.len()]
    }

    /// Whether the table declares an output partitioning, which goes by the position of each file.
    fn goes_by_position(&self) -> bool {
        self.stock.options().output_partitioning.is_some()
    }

    async fn list(
        &self,
        session: &dyn Session,
        store: &Arc<FileStore>,
        scope: &Scope,
    ) -> Result<Arc<Listing>> {
        let last = self.last.lock().clone();
        let last = last.filter(|(name, last)| name == store.name() && last.scope == *scope);
        let listing = Listing::take(session, store, scope, last.as_ref().map(|it| &it.1)).await?;
        *self.last.lock() = Some((Arc::clone(store.name()), Arc::clone(&listing)));
        Ok(listing)
    }

    async fn plan(
        &self,
        session: &dyn Session,
        store: &Arc<FileStore>,
        listing: &Arc<Listing>,
        request: &Request<'_>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let had_files = |url: &_| self.types_from.had_files_at(session, url);
        listing.check_exists(store, &self.existing_folders, had_files)?;
        let partitions = listing.partitions(&self.keys, store)?;
        let selected = partitions.select(session, &request.on_keys)?;
        if selected.is_empty() {
            return Ok(Arc::new(EmptyExec::new(project_schema(&self.schema, request.projection)?)));
        }
        let adapter = self.adapter(session, store, listing).await?;
        // An adapter decides for itself where a column comes from.
        if adapter.is_none() {
            for key in SpareKey::all(&partitions, &selected, &self.touched(request)) {
                key.check(session, &self.cache, store, listing).await?;
            }
        }
        let table = self.unfiltered(session, listing, adapter)?;
        let files = selected.iter().map(|file| listing.files[*file as usize].meta().clone());
        let files: Vec<_> = files.collect();
        let is_accepted = |file: &ObjectMeta| {
            // A file that the table's author did not count on would shift the others.
            let is_expected =
                || accepts(&self.stock, &file.location, listing.scope.ignore_subfolders);
            accepts(&table, &file.location, false) && (!self.goes_by_position() || is_expected())
        };
        if let Some(missed) = files.iter().find(|file| !is_accepted(file)) {
            return Err(left_out(store, missed));
        }
        let session = Handover::new(session, &table, listing, files)?;
        table.scan(&session, request.projection, &request.filters, request.limit).await
    }

    /// The table's adapter. It has no getter, but shows in the plan for a scan of one file.
    async fn adapter(
        &self,
        session: &dyn Session,
        store: &FileStore,
        listing: &Arc<Listing>,
    ) -> Result<Option<Adapter>> {
        if let Some(known) = self.adapter.get() {
            return Ok(known.clone());
        }
        let mut files = listing.files.iter().map(|file| file.meta());
        let Some(first) = files.clone().next() else { return Ok(None) };
        let file = files.find(|file| accepts(&self.stock, &file.location, false));
        let file = file.ok_or_else(|| left_out(store, first))?;
        let session = Handover::new(session, &self.stock, listing, vec![file.clone()])?;
        let plan = self.stock.scan(&session, None, &[], None).await?;
        let mut nodes = std::iter::successors(Some(&plan), |it| it.children().first().copied());
        let scan = nodes.find_map(|node| file_scan(node.as_ref())).ok_or_else(|| {
            let file = store.show(&file.location);
            plan_datafusion_err!(
                "The table of {file} has an adapter, but its format scans no files"
            )
        })?;
        Ok(self.adapter.get_or_init(|| scan.expr_adapter_factory.clone()).clone())
    }

    /// DataFusion's table, built again without the globs and the extension that it filters by.
    fn unfiltered(
        &self,
        session: &dyn Session,
        listing: &Listing,
        adapter: Option<Adapter>,
    ) -> Result<ListingTable> {
        let mut options = self.stock.options().clone().with_file_extension("");
        let inferred = adapter.is_none() && self.types_from.are_inferred(session, &listing.files);
        options.format = through_cache(&options.format, &self.cache, inferred);
        // That cache misses a rewrite that keeps a file's size and time. Ours does not.
        let statistics = (session.runtime_env().cache_manager.get_file_statistic_cache())
            .filter(|_| plain_parquet_options(options.format.as_ref()).is_none());
        let schema = Schema::new_with_metadata(self.file_columns(), self.schema.metadata().clone());
        let config =
            ListingTableConfig::new_with_multi_paths(folders_of(listing, !self.keys.is_empty())?)
                .with_listing_options(options)
                .with_schema(Arc::new(schema));
        let config =
            adapter.into_iter().fold(config, ListingTableConfig::with_expr_adapter_factory);
        let constraints = self.stock.constraints().cloned().unwrap_or_default();
        Ok(ListingTable::try_new(config)?.with_constraints(constraints).with_cache(statistics))
    }

    /// The columns in the files that `request` needs.
    fn touched(&self, request: &Request<'_>) -> Fields {
        let filtered: Vec<_> = request.filters.iter().flat_map(Expr::column_refs).collect();
        let touched = self.file_columns().iter().enumerate().filter(|(at, field)| {
            request.projection.is_none_or(|projection| projection.contains(at))
                || filtered.iter().any(|column| column.name == *field.name())
        });
        touched.map(|(_, field)| Arc::clone(field)).collect()
    }
}

fn left_out(store: &FileStore, file: &ObjectMeta) -> DataFusionError {
    let cause = "would be left out, since it does not have the name or the folders that DataFusion \
        expects in this table. Rename it, or give the table a glob or a list of locations that \
        says which files you mean";
    store.error(&file.location, cause)
}

#[async_trait]
impl TableProvider for RelistedTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn constraints(&self) -> Option<&Constraints> {
        self.stock.constraints()
    }

    fn table_type(&self) -> TableType {
        self.stock.table_type()
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        self.stock.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        // DataFusion would look for `month = 1` in `month=1` alone, and miss `month=01`. Where it
        // goes by position, it needs all files and looks at them all.
        let is_ours =
            |filter: &Expr| !self.goes_by_position() && is_partition_filter(&self.keys, filter);
        let (on_keys, filters): (Vec<_>, Vec<_>) = filters.iter().cloned().partition(is_ours);
        let store = FileStore::new(session.runtime_env().object_store(self.listed.store_url())?);
        let mut scope = Scope::new(session, self.listed.clone());
        scope.prefix = confined_to(&self.keys, &on_keys);
        let (request, mut attempts) = (Request { projection, on_keys, filters, limit }, 1);
        loop {
            let listing = self.list(session, &store, &scope).await?;
            match self.plan(session, &store, &listing, &request).await {
                Err(_) if attempts < MAX_ATTEMPTS && listing.is_outdated() => attempts += 1,
                result => return result,
            }
        }
    }
}
