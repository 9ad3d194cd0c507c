//! Plans one scan: lists, prunes, and describes the surviving files to DataFusion.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::UInt32Array;
use datafusion::arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::catalog::{ScanArgs, Session, TableProvider};
use datafusion::common::instant::Instant;
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, DFSchema, Result, Statistics};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileGroup, FileScanConfig, FileScanConfigBuilder, FileSource, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{LexOrdering, conjunction_opt};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_datasource::file_scan_config::output_partitioning_from_partition_fields;
use datafusion_fastscan_common::ColumnPath;
use datafusion_fastscan_common::metrics::summary_metric;
use datafusion_fastscan_common::notes::note_inferred;
use datafusion_fastscan_common::pruning::{FileBounds, Pruner, WantsNanProofs};
use datafusion_fastscan_common::session::HasScanEngine;
use datafusion_fastscan_footer::CachingReaderFactory;
use datafusion_fastscan_footer::internal::listing::confined_to;
use object_store::ObjectMeta;

use crate::model::column::{exact, total};
use crate::model::request::{RequestedStatistics, StatisticKinds, for_each_path};
use crate::rules::aggregate::LeafStatistics;
use crate::sources::gather::{SelectedStatistics, TableSnapshot};
use crate::sources::proofs::NanProofs;
use crate::table::definition::Definition;
use crate::table::folder_values::{check_repeated_key, check_spare_keys};
use crate::table::ordering::orderings;

/// The widest scan whose files get dense statistics merely for DataFusion's opener.
const MAX_DENSE_COLUMNS: usize = 64;

/// The part of a table that a scan may read.
#[derive(Clone, Copy)]
pub struct Subset<'a> {
    /// Whether a file is in it.
    pub has_file: &'a (dyn Fn(&ObjectMeta) -> bool + Sync),
    /// Whether the caller drops some rows of those files, so that no statistic is exact.
    pub drops_rows: bool,
}

impl Subset<'_> {
    pub(crate) const ALL: Self = Self { has_file: &|_| true, drops_rows: false };
}

pub(crate) async fn plan(
    table: &Definition,
    session: &dyn Session,
    args: &ScanArgs<'_>,
    subset: Subset<'_>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let started = Instant::now();
    let request = &Request::new(table, session, args)?;
    let files = &table
        .files(session)?
        .under(confined_to(&table.columns.partition_columns, &request.partition_filters));
    let plan = |snapshot| async move {
        let view = table.view(files, snapshot)?;
        let mut selected = view.partitions.select(session, &request.partition_filters)?;
        selected.retain(|file| (subset.has_file)(view.snapshot.files[*file as usize].meta()));
        let source = request.source(table, &view);
        let metrics = source.metrics().clone();
        summary_metric(&metrics).subset_time("listing_time", 0).add_elapsed(started);
        if view.snapshot.files.is_empty() {
            let schema = request.schema.table_schema().project(&request.projection)?;
            return Ok(Arc::new(EmptyExec::new(Arc::new(schema))) as _);
        }
        // An adapter decides for itself where a column comes from.
        if table.columns.adapter.is_none() {
            check_spare_keys(&view, &selected, request.schema.file_schema().fields()).await?;
        }
        let mut planner = Planner {
            table,
            request,
            view,
            selected,
            gathered: None,
            orderings: Vec::new(),
            is_inexact: subset.drops_rows,
        };
        planner.choose_files(&metrics).await?;
        planner.check_keys().await?;
        Ok(DataSourceExec::from_data_source(planner.config(source)?) as _)
    };
    files.with_snapshot(plan).await
}

/// What a query asks of the table, over only the columns that it touches.
struct Request {
    schema: TableSchema,
    /// For each column of `schema`, its position in the table.
    table_positions: Vec<usize>,
    projection: Vec<usize>,
    partition_filters: Vec<Expr>,
    pruner: Option<Pruner>,
    wanted: RequestedStatistics,
    /// The limit, if any rows will do.
    limit: Option<usize>,
}

impl Request {
    fn new(table: &Definition, session: &dyn Session, args: &ScanArgs<'_>) -> Result<Self> {
        let (fields, in_files) = (table.schema.fields(), table.columns.file_schema.fields().len());
        let projected =
            args.projection().map_or_else(|| (0..fields.len()).collect(), <[usize]>::to_vec);
        let filters = args.filters().unwrap_or_default().iter().cloned();
        let (partition_filters, filters): (Vec<_>, Vec<_>) =
            filters.partition(|f| table.is_partition_filter(f));

        let mut touched: BTreeSet<_> =
            projected.iter().copied().chain(in_files..fields.len()).collect();
        let named = filters.iter().flat_map(Expr::column_refs);
        touched.extend(named.filter_map(|column| Some(fields.find(&column.name)?.0)));
        // A file may lack `id` and have `ID`. That is an error, unless the table has both.
        let lower_case = |at: &usize| fields[*at].name().to_lowercase();
        let names: HashSet<_> = touched.iter().map(lower_case).collect();
        touched
            .extend(table.columns.case_twins.iter().filter(|at| names.contains(&lower_case(at))));
        // An adapter may compute one column from others.
        if table.columns.adapter.is_some() {
            touched.extend(0..in_files);
        }
        let table_positions: Vec<_> = touched.into_iter().collect();
        let kept = table_positions
            .iter()
            .take_while(|at| **at < in_files)
            .map(|at| Arc::clone(&fields[*at]));
        let file_schema =
            Schema::new_with_metadata(kept.collect::<Fields>(), table.schema.metadata().clone());
        let schema = TableSchema::builder(Arc::new(file_schema))
            .with_table_partition_cols(table.columns.partition_columns.clone())
            .build();

        let mut wanted = RequestedStatistics::new(args.statistics_requests());
        if args.statistics_requests().is_empty() {
            let kinds =
                StatisticKinds::BOUNDS.and(StatisticKinds::DISTINCT).and(StatisticKinds::BYTES);
            projected.iter().for_each(|at| wanted.add(ColumnPath::new(fields[*at].name()), kinds));
        }
        filters.iter().for_each(|filter| {
            for_each_path(filter, |_, path| wanted.add(path, StatisticKinds::BOUNDS))
        });
        let names = DFSchema::try_from(Arc::clone(schema.table_schema()))?;
        // A filter that cannot be planned here, such as a subquery, only prunes later.
        let conjuncts =
            filters.iter().filter_map(|f| session.create_physical_expr(f.clone(), &names).ok());
        let prunes = session.config_options().execution.parquet.pruning
            && table.options.as_ref().is_none_or(|options| options.global.pruning);
        let predicate = if prunes { conjunction_opt(conjuncts) } else { None };
        Ok(Self {
            pruner: predicate.and_then(|p| Pruner::new(&p, schema.table_schema().fields())),
            projection: projected
                .iter()
                .map(|at| table_positions.partition_point(|other| other < at))
                .collect(),
            limit: if filters.is_empty() { args.limit() } else { None },
            schema,
            table_positions,
            partition_filters,
            wanted,
        })
    }

    fn source(&self, table: &Definition, view: &TableSnapshot<'_>) -> ParquetSource {
        let options = table.options.clone();
        let mut options =
            options.unwrap_or_else(|| view.files.session.default_table_options().parquet);
        if table.columns.types_from.are_inferred(view.files.session, &view.snapshot.files) {
            note_inferred(&mut options);
        }
        let (store, cache) =
            (Arc::clone(&view.files.store), Arc::clone(&view.files.caches.footers));
        ParquetSource::new(self.schema.clone())
            .with_table_parquet_options(options)
            .with_parquet_file_reader_factory(Arc::new(CachingReaderFactory::provisional(
                store, cache,
            )))
    }
}

struct Planner<'a> {
    table: &'a Definition,
    request: &'a Request,
    view: TableSnapshot<'a>,
    /// The files to scan, as positions in the snapshot.
    selected: Vec<u32>,
    /// Their statistics, unless `collect_statistics` is off.
    gathered: Option<SelectedStatistics>,
    orderings: Vec<LexOrdering>,
    /// Whether files were left out because others satisfy the limit, or rows will be dropped.
    is_inexact: bool,
}

impl Planner<'_> {
    async fn choose_files(&mut self, metrics: &ExecutionPlanMetricsSet) -> Result<()> {
        let (started, session, table) = (Instant::now(), self.view.files.session, self.table);
        let schema = self.request.schema.table_schema();
        let mut loaded = 0;
        if session.config().collect_statistics() {
            if let Some(pruner) = &self.request.pruner {
                let mut bounds = RequestedStatistics::default();
                pruner
                    .columns()
                    .iter()
                    .for_each(|(path, _)| bounds.add(path.clone(), StatisticKinds::BOUNDS));
                let gathered = self.view.gather(&self.selected, &bounds, false).await?;
                loaded += gathered.loaded;
                self.prune(pruner, &gathered);
            } else if let Some(limit) = self.request.limit {
                loaded += self.keep_enough_rows(limit).await?;
            }
            let mut gathered = self.view.gather(&self.selected, &self.request.wanted, true).await?;
            if let Some(pruner) = &self.request.pruner
                && table.columns.source.is_some()
            {
                let kept = self.prune(pruner, &gathered);
                gathered.take(&kept)?;
            }
            // DataFusion checks an ordering across files against the bounds of its keys.
            self.orderings = orderings(table, session, schema, &gathered.files)?;
            let mut with_keys = self.request.wanted.clone();
            self.sort_columns()
                .into_iter()
                .for_each(|path| with_keys.add(path, StatisticKinds::BOUNDS));
            if with_keys.columns != self.request.wanted.columns {
                loaded += gathered.loaded;
                gathered = self.view.gather(&self.selected, &with_keys, true).await?;
            }
            loaded += gathered.loaded;
            self.gathered = Some(gathered);
        } else {
            self.orderings = orderings(table, session, schema, &[])?;
        }
        let listed = self.view.snapshot.files.len();
        let count = |name: &'static str, count| summary_metric(metrics).counter(name, 0).add(count);
        count("files_listed", listed);
        count("files_pruned", listed - self.selected.len());
        count("statistics_files_loaded", loaded);
        let bytes = summary_metric(metrics).peak_memory_usage("statistics_bytes", 0);
        bytes.set(self.view.snapshot.memory_size());
        summary_metric(metrics).subset_time("statistics_load_time", 0).add_elapsed(started);
        Ok(())
    }

    /// Checks the partition columns that the query touches against the files that it reads. Declared
    /// columns come from the folders whatever the files hold, as in Hive.
    async fn check_keys(&self) -> Result<()> {
        let (columns, request, view) = (&self.table.columns, self.request, &self.view);
        let has_footers = self.gathered.is_some() && columns.source.is_none();
        if !has_footers
            || columns.adapter.is_some()
            || !columns.types_from.are_inferred(view.files.session, &view.snapshot.files)
        {
            return Ok(());
        }
        let in_files = request.schema.file_schema().fields().len();
        for (position, key) in columns.partition_columns.iter().enumerate() {
            let mut filtered = request.partition_filters.iter().flat_map(Expr::column_refs);
            if request.projection.contains(&(in_files + position))
                || filtered.any(|column| column.name == *key.name())
            {
                check_repeated_key(view, &self.selected, position).await?;
            }
        }
        Ok(())
    }

    /// Drops the files that cannot match, and returns the former positions of the others.
    fn prune(&mut self, pruner: &Pruner, gathered: &SelectedStatistics) -> UInt32Array {
        let bounds = pruner
            .columns()
            .iter()
            .map(|(path, _)| Some(gathered.columns.get(path)?.bounds.clone()));
        let keep = pruner.prune(self.selected.len(), &bounds.collect::<Vec<_>>());
        let kept = UInt32Array::from_iter_values(
            (0..).zip(keep).filter(|(_, keep)| *keep).map(|(at, _)| at),
        );
        self.selected = kept.values().iter().map(|at| self.selected[*at as usize]).collect();
        kept
    }

    /// Counts rows in ever longer prefixes of the files until one holds `limit`.
    async fn keep_enough_rows(&mut self, limit: usize) -> Result<usize> {
        let (mut length, mut loaded) = (1, 0);
        while length < self.selected.len() {
            let gathered = self
                .view
                .gather(&self.selected[..length], &RequestedStatistics::default(), true)
                .await?;
            loaded += gathered.loaded;
            if gathered.files.iter().filter_map(|file| exact(file.rows)).sum::<u64>()
                >= limit as u64
            {
                self.selected.truncate(length);
                self.is_inexact = true;
            }
            length *= 8;
        }
        Ok(loaded)
    }

    fn sort_columns(&self) -> BTreeSet<ColumnPath> {
        let keys = self.orderings.iter().flatten().flat_map(|key| collect_columns(&key.expr));
        keys.map(|column| ColumnPath::new(column.name())).collect()
    }

    /// The statistics of `files` for each column of `schema`. What was not requested is absent.
    fn statistics(&self, schema: &SchemaRef, files: Range<usize>) -> Statistics {
        let mut statistics = Statistics::new_unknown(schema);
        let Some(gathered) = &self.gathered else {
            return statistics;
        };
        let whole = || gathered.files[files.clone()].iter();
        statistics.num_rows = total(whole().map(|file| file.rows));
        if self.request.wanted.total_bytes {
            statistics.total_byte_size = total(whole().map(|file| file.bytes));
        }
        for (path, column) in gathered.columns.iter().filter(|(path, _)| !path.is_nested()) {
            if let Some((position, _)) = schema.fields().find(path.root()) {
                statistics.column_statistics[position] = column.statistics(files.clone());
            }
        }
        if self.is_inexact { statistics.to_inexact() } else { statistics }
    }

    /// DataFusion orders files by their bounds alone, but NaN and NULL sort outside those.
    fn file_statistics(
        &self,
        gathered: &SelectedStatistics,
        sort_columns: &BTreeSet<ColumnPath>,
        at: usize,
    ) -> Statistics {
        let schema = self.request.schema.file_schema();
        let mut statistics = self.statistics(schema, at..at + 1);
        for (path, column) in gathered.columns.iter().filter(|(path, _)| !path.is_nested()) {
            let bounds = &column.bounds;
            if (!bounds.nan_free(at) || (sort_columns.contains(path) && !bounds.null_free(at)))
                && let Some((position, _)) = schema.fields().find(path.root())
            {
                let ColumnStatistics { min_value, max_value, .. } =
                    &mut statistics.column_statistics[position];
                (*min_value, *max_value) = (Precision::Absent, Precision::Absent);
            }
        }
        statistics
    }

    fn partitioned_files(&self) -> Vec<PartitionedFile> {
        let gathered = self.gathered.as_ref().filter(|gathered| !gathered.columns.is_empty());
        let bounds = gathered.map(|gathered| {
            let columns =
                gathered.columns.iter().map(|(path, column)| (path.clone(), column.bounds.clone()));
            Arc::new(columns.collect::<HashMap<_, _>>())
        });
        // Our opener reads the sparse bounds. DataFusion's needs dense statistics.
        let stock_opener =
            self.view.files.session.config().get_extension::<HasScanEngine>().is_none();
        let narrow = self.request.table_positions.len() <= MAX_DENSE_COLUMNS;
        let dense =
            if !self.orderings.is_empty() || (stock_opener && narrow) { gathered } else { None };
        let sort_columns = self.sort_columns();
        let mut columns = gathered.iter().flat_map(|gathered| gathered.columns.values());
        let has_doubts =
            columns.any(|it| (0..self.selected.len()).any(|at| !it.bounds.nan_free(at)));
        let proofs = (has_doubts && self.table.columns.source.is_none()).then(|| {
            Arc::new(WantsNanProofs(Arc::new(NanProofs::new(self.view.files, &self.view.snapshot))))
        });
        let file = |(index, position): (usize, &u32)| {
            let id = &self.view.snapshot.files[*position as usize];
            let mut file = PartitionedFile::new_from_meta(id.meta().clone())
                .with_partition_values(self.view.partitions.values(*position).to_vec());
            file.extensions.insert_arc(Arc::clone(id));
            if let Some(proofs) = proofs.clone() {
                file.extensions.insert_arc(proofs);
            }
            if let Some(columns) = bounds.clone() {
                file.extensions.insert(FileBounds { columns, files: self.selected.len(), index });
            }
            match dense {
                Some(gathered) => file.with_statistics(Arc::new(self.file_statistics(
                    gathered,
                    &sort_columns,
                    index,
                ))),
                None => file,
            }
        };
        let mut files: Vec<_> = self.selected.iter().enumerate().map(file).collect();
        if let (Some(first), Some(gathered)) = (files.first_mut(), gathered)
            && !self.is_inexact
        {
            LeafStatistics::of(gathered).map(|statistics| first.extensions.insert(statistics));
        }
        files
    }

    fn config(self, source: ParquetSource) -> Result<FileScanConfig> {
        let (table, options) = (self.table, self.view.files.session.config_options());
        let (schema, target) =
            (self.request.schema.table_schema(), options.execution.target_partitions.max(1));
        let files = FileGroup::new(self.partitioned_files());

        let min_partitions = options.optimizer.preserve_file_partitions;
        let by_value = (min_partitions > 0 && !table.columns.partition_columns.is_empty())
            .then(|| files.clone().group_by_partition_values(target))
            .filter(|groups| groups.len() >= min_partitions);
        let by_bounds = if options.execution.split_file_groups_by_statistics {
            self.orderings.first()
        } else {
            None
        };
        let by_bounds = by_bounds.and_then(|ordering| {
            let all = std::slice::from_ref(&files);
            FileScanConfig::split_groups_by_statistics_with_target_partitions(
                schema, all, ordering, target,
            )
            .ok()
        });
        let partitioning = by_value.as_ref().and_then(|groups| {
            output_partitioning_from_partition_fields(
                schema,
                &table.columns.partition_columns,
                groups.len(),
            )
        });
        let groups =
            match by_value.or(by_bounds.filter(|groups| (1..=target).contains(&groups.len()))) {
                Some(groups) => groups,
                // An empty scan still shows what was pruned.
                None if files.is_empty() => vec![files],
                None => {
                    let mut start = 0;
                    let with_statistics = |group: FileGroup| {
                        start += group.len();
                        let statistics = self.statistics(schema, start - group.len()..start);
                        group.with_statistics(Arc::new(statistics))
                    };
                    files.split_files(target).into_iter().map(with_statistics).collect()
                }
            };
        let constraints = table
            .stock
            .as_ref()
            .and_then(|stock| stock.constraints()?.project(&self.request.table_positions));
        Ok(FileScanConfigBuilder::new(table.location.store_url(), Arc::new(source))
            .with_file_groups(groups)
            .with_statistics(self.statistics(schema, 0..self.selected.len()))
            .with_constraints(constraints.unwrap_or_default())
            .with_projection_indices(Some(self.request.projection.clone()))?
            .with_limit(self.request.limit)
            .with_output_ordering(self.orderings)
            .with_output_partitioning(partitioning)
            .with_expr_adapter(table.columns.adapter.clone())
            .build())
    }
}
