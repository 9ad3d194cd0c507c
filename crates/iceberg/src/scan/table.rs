//! The table provider.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{ScanArgs, ScanResult, Session, TableProvider};
use datafusion::common::{Result, internal_err, plan_err};
use datafusion::datasource::physical_plan::{FileScanConfig, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::filter::FilterExecBuilder;
use datafusion_fastscan_common::metrics::summary_metric;
use datafusion_fastscan_footer::FooterCache;
use datafusion_fastscan_footer::internal::source::NarrowedSource;
use datafusion_fastscan_statistics::FastscanTable;
use datafusion_fastscan_statistics::internal::Subset;
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::{SnapshotRef, TableMetadata};
use tokio::sync::{Mutex, OnceCell};

use super::columns::field_ids::FieldIds;
use super::columns::schema;
use super::deletes::fence;
use super::file_set::{FileSet, TableInfo};
use super::latest::Latest;
use super::pruning::PartitionPruner;
use super::reader::Reader;
use super::snapshot::{Manifest, manifests};
use super::table_stores::TableStores;
use super::version::Version;
use crate::error::Error;
use crate::location::LOCAL_ROOT;
use crate::stores::CONCURRENT_READS;

/// One snapshot of an Iceberg table, as a read-only `TableProvider`.
#[derive(Debug, Clone)]
pub struct IcebergTable {
    info: Arc<TableInfo>,
    schema: SchemaRef,
    snapshot: Option<SnapshotRef>,
    loaded: Arc<Loaded>,
    /// Set if it stands for whatever snapshot is current in its catalog.
    latest: Option<Arc<Latest>>,
}

#[derive(Debug, Default)]
struct Loaded {
    manifests: OnceCell<Vec<Manifest>>,
    files: Mutex<Option<Arc<FileSet>>>,
    /// For sessions that have no cache of their own.
    cache: OnceLock<Arc<FooterCache>>,
}

impl IcebergTable {
    pub(super) fn new(
        name: String,
        metadata: Arc<TableMetadata>,
        view_types: bool,
        stores: Option<Arc<TableStores>>,
    ) -> Result<Self, Error> {
        let ids =
            Arc::new(FieldIds::new(&metadata).map_err(|reason| Error::unsupported(&name, reason))?);
        let schema = Arc::new(schema::to_arrow(&metadata, metadata.current_schema(), view_types));
        let snapshot = metadata.current_snapshot().cloned();
        let info = Arc::new(TableInfo { name, metadata, ids, view_types, stores });
        Ok(Self { info, schema, snapshot, loaded: Arc::default(), latest: None })
    }

    /// The same table at an earlier snapshot, a branch or a tag.
    pub fn at(&self, version: &Version) -> Result<Self, Error> {
        let TableInfo { name, metadata, view_types, .. } = self.info.as_ref();
        let missing =
            || Error::VersionNotFound { table: name.clone(), wanted: version.to_string() };
        let snapshot = version.find(metadata).ok_or_else(missing)?;
        let columns = match (version, snapshot.schema_id().and_then(|id| metadata.schema_by_id(id)))
        {
            (Version::Branch(_), _) | (_, None) => metadata.current_schema(),
            (_, Some(its_own)) => its_own,
        };
        let schema = Arc::new(schema::to_arrow(metadata, columns, *view_types));
        Ok(Self {
            info: Arc::clone(&self.info),
            schema,
            snapshot: Some(Arc::clone(snapshot)),
            loaded: Arc::default(),
            latest: None,
        })
    }

    pub(super) fn following(self, latest: Latest) -> Self {
        Self { latest: Some(Arc::new(latest)), ..self }
    }

    /// This snapshot with only the columns of `planned`, unless one of them is gone or has changed.
    /// `earlier` is what this gave last time.
    pub(super) fn with_columns_of(self, planned: &Self, earlier: Option<&Self>) -> Option<Self> {
        let schema = Arc::clone(&planned.schema);
        match earlier {
            _ if self.schema == schema => Some(self),
            Some(earlier) if Arc::ptr_eq(&earlier.info, &self.info) => Some(earlier.clone()),
            _ if schema
                .fields()
                .iter()
                .all(|field| self.schema.fields().iter().any(|it| it == field)) =>
            {
                Some(Self { schema, loaded: Arc::default(), ..self })
            }
            _ => None,
        }
    }

    /// What a query in `session` reads.
    pub(super) async fn current(&self, session: &dyn Session) -> Result<Self> {
        match &self.latest {
            Some(latest) => latest.table(self, session).await,
            None => Ok(self.clone()),
        }
    }

    /// The table's metadata, which lists its snapshots.
    pub fn metadata(&self) -> &TableMetadata {
        &self.info.metadata
    }

    pub(super) fn stores(&self) -> Option<&Arc<TableStores>> {
        self.info.stores.as_ref()
    }

    /// This table, once its manifest list has proved readable.
    pub(super) async fn checked(self, session: &dyn Session) -> Result<Self, Error> {
        self.manifests(&self.reader(session)).await?;
        Ok(self)
    }

    /// All of its data files, whose statistics are then the table's.
    pub(super) async fn data_files(&self, session: &dyn Session) -> Result<FastscanTable> {
        let reader = self.reader(session);
        let files =
            self.files(session, &reader, &vec![true; self.manifests(&reader).await?.len()]).await?;
        match files.deletes.is_empty() {
            true => Ok(files.table.clone()),
            false => plan_err!(
                "{} has delete files, so the statistics of its data files are not its own",
                self.info.name
            ),
        }
    }

    fn cache(&self, session: &dyn Session) -> Arc<FooterCache> {
        session
            .config()
            .get_extension()
            .unwrap_or_else(|| Arc::clone(self.loaded.cache.get_or_init(Arc::default)))
    }

    fn reader(&self, session: &dyn Session) -> Reader {
        Reader::new(session, self.info.stores.clone(), self.cache(session))
    }

    async fn manifests(&self, reader: &Reader) -> Result<&[Manifest], Error> {
        let Some(snapshot) = &self.snapshot else { return Ok(&[]) };
        Ok(self
            .loaded
            .manifests
            .get_or_try_init(|| manifests(self.metadata(), snapshot, &reader.files))
            .await?)
    }

    /// The files of at least the `wanted` manifests. Those that earlier queries wanted stay, so that
    /// the set, and the statistics that are loaded for it, soon stop changing.
    async fn files(
        &self,
        session: &dyn Session,
        reader: &Reader,
        wanted: &[bool],
    ) -> Result<Arc<FileSet>> {
        let mut latest = self.loaded.files.lock().await;
        let has = |at: usize| latest.as_ref().is_some_and(|files| files.has_manifest[at]);
        let needed: Vec<_> = (0..wanted.len()).map(|at| wanted[at] || has(at)).collect();
        let files = match latest.as_ref() {
            Some(files) if files.has_manifest == needed => Arc::clone(files),
            _ => {
                let (manifests, decoder) = (self.manifests(reader).await?, Arc::default());
                let positions = (0..needed.len()).filter(|at| needed[*at]);
                let reads: Vec<_> = positions
                    .map(|at| manifests[at].read(at, self.metadata(), reader, &decoder))
                    .collect();
                let listed =
                    stream::iter(reads).buffered(CONCURRENT_READS).boxed().try_concat().await?;
                Arc::clone(latest.insert(Arc::new(FileSet::new(
                    &self.info,
                    &self.schema,
                    needed,
                    listed,
                )?)))
            }
        };
        if let Some(stores) = self.stores().filter(|_| files.root != LOCAL_ROOT) {
            stores.register(&files.root, &session.runtime_env().object_store_registry)?;
        }
        Ok(files)
    }

    async fn plan(
        &self,
        session: &dyn Session,
        args: ScanArgs<'_>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let reader = self.reader(session);
        let manifests = self.manifests(&reader).await?;
        let pruner = PartitionPruner::new(
            session,
            &self.schema,
            self.metadata(),
            args.filters().unwrap_or_default(),
        );
        let wanted = pruner
            .as_ref()
            .map_or_else(|| vec![true; manifests.len()], |pruner| pruner.manifests(manifests));
        let files = self.files(session, &reader, &wanted).await?;
        // The other manifests' files may be here without their delete files.
        let mut candidates: Vec<_> = files
            .partitions
            .by_file
            .iter()
            .filter(|(_, entry)| wanted[entry.file.manifest])
            .collect();
        if let Some(pruner) = &pruner {
            let mut may_match = pruner
                .files(&Vec::from_iter(candidates.iter().map(|(_, entry)| &entry.file)))
                .into_iter();
            candidates.retain(|_| may_match.next() != Some(false));
        }
        let drops_rows = candidates.iter().any(|(_, entry)| files.deletes.apply_to(&entry.file));
        let has_all = candidates.len() == files.partitions.by_file.len();
        let chosen: HashSet<_> =
            candidates.iter().filter(|_| !has_all).map(|(path, _)| *path).collect();
        let subset =
            Subset { has_file: &|file| has_all || chosen.contains(&file.location), drops_rows };

        let projection = args
            .projection()
            .map_or_else(|| (0..self.schema.fields().len()).collect(), <[usize]>::to_vec);
        let limit = if drops_rows { None } else { args.limit() };
        let plan = files
            .table
            .scan_subset(
                session,
                &args.clone().with_projection(Some(&projection)).with_limit(limit),
                subset,
            )
            .await?;
        let mut scan = match plan
            .downcast_ref::<DataSourceExec>()
            .and_then(|exec| exec.downcast_to_file_source::<ParquetSource>())
        {
            Some((scan, _)) => FileScanConfig::clone(scan),
            None if plan.is::<EmptyExec>() => return Ok(plan),
            None => return internal_err!("the scan of an Iceberg table is not a Parquet scan"),
        };
        let count = |name: &'static str, count| {
            summary_metric(scan.file_source.metrics()).counter(name, 0).add(count)
        };
        count("manifests_listed", wanted.len());
        count("manifests_pruned", wanted.iter().filter(|is_wanted| !**is_wanted).count());

        let mut filter = None;
        if drops_rows {
            (scan, filter) = files
                .deletes
                .add_to(scan, &reader, &|file| {
                    files.partitions.entry(file).map(|entry| &entry.file)
                })
                .await?;
        }
        scan = files.partitions.add_to(scan)?;
        if let Some((stores, group)) = self.stores().zip(scan.file_groups.first_mut()) {
            // The plan may outlive the table, and needs its store to stay registered.
            *group =
                group.iter().cloned().map(|file| file.with_extension(Arc::clone(stores))).collect();
        }
        if session.config().get_extension::<FooterCache>().is_none()
            && let Some(source) = scan.file_source.downcast_ref::<ParquetSource>()
        {
            // Left to itself, DataFusion's opener wraps INT96 timestamps and loses field IDs.
            scan.file_source = Arc::new(NarrowedSource::wrap(source.clone(), &self.cache(session)));
        }
        let scan = DataSourceExec::from_data_source(scan);
        let Some(filter) = filter else { return Ok(scan) };
        let remaining = FilterExecBuilder::new(filter, scan)
            .with_default_selectivity(100)
            .apply_projection(Some((0..projection.len()).collect()))?;
        fence(Arc::new(remaining.build()?), args.filters().unwrap_or_default())
    }
}

#[async_trait]
impl TableProvider for IcebergTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let args = ScanArgs::default().with_projection(projection.map(Vec::as_slice));
        self.current(session)
            .await?
            .plan(session, args.with_filters(Some(filters)).with_limit(limit))
            .await
    }

    async fn scan_with_args<'a>(
        &self,
        session: &dyn Session,
        args: ScanArgs<'a>,
    ) -> Result<ScanResult> {
        self.current(session).await?.plan(session, args).await.map(ScanResult::new)
    }
}
