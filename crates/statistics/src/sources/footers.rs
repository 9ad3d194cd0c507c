//! Loads statistics from Parquet footers, which are the default source.
//!
//! A footer is read only if neither the snapshot nor the index has its file's statistics for the
//! requested columns. The scan's own expression adapter says which leaf of the file a table's
//! column comes from and how it is cast, so that bounds always describe the rows that are read.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::stats::Precision;
use datafusion::common::{Result, ScalarValue};
use datafusion::functions::core::get_field;
use datafusion::physical_expr::expressions::{Column, Literal, lit};
use datafusion::physical_expr::simplifier::PhysicalExprSimplifier;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_expr_adapter::PhysicalExprAdapterFactory;
use datafusion_fastscan_common::ColumnPath;
use datafusion_fastscan_common::adapter::TableTypes;
use datafusion_fastscan_common::pruning::{Summary, ordered_operand};
use datafusion_fastscan_common::tasks::for_each_file;
use datafusion_fastscan_footer::FooterCache;
use datafusion_fastscan_footer::internal::files::FileStore;
use datafusion_fastscan_footer::internal::metadata::{Chunk, Footer};
use parking_lot::Mutex;

use crate::index::TableIndex;
use crate::listing::Files;
use crate::listing::snapshot::Snapshot;
use crate::model::column::{ColumnStats, ColumnStatsArray};
use crate::model::files::{FileStats, LoadedStatistics, SortKey, TypedPath, put_column_stats};
use crate::sources::columns::TableColumns;

/// Files read between merges, which bounds the statistics that are held row by row.
const STATS_PER_ROUND: usize = 1 << 20;

/// Where the values of a table's column come from in files of one layout.
enum Origin {
    /// A leaf, and the types that its values are cast through.
    Leaf(usize, Vec<DataType>),
    /// The file lacks the column.
    Constant(ScalarValue),
    Unknown,
}

struct Origins {
    columns: Vec<Origin>,
    /// The leaves among them, ascending.
    leaves: Vec<usize>,
}

struct Loader {
    cache: Arc<FooterCache>,
    store: Arc<FileStore>,
    snapshot: Arc<Snapshot>,
    schema: SchemaRef,
    adapter: Option<Arc<dyn PhysicalExprAdapterFactory>>,
    columns: Vec<TypedPath>,
    origins: Mutex<HashMap<(u64, u64), Arc<Origins>>>,
}

/// What the footers say about `columns` in at least the `selected` files, and how many
/// footers that took. The index, if there is one, is asked first.
pub(crate) async fn load_statistics(
    table: &TableColumns,
    files: &Files<'_>,
    snapshot: &Arc<Snapshot>,
    selected: &[u32],
    columns: &[TypedPath],
) -> Result<(LoadedStatistics, usize)> {
    let mut statistics = snapshot.statistics.lock().clone();
    let lacks = |statistics: &LoadedStatistics, column: &TypedPath| {
        let known = statistics.columns.get(column);
        known.is_none_or(|known: &Arc<ColumnStatsArray>| {
            selected.iter().any(|file| !known.is_known(*file as usize))
        })
    };
    let columns: Vec<_> =
        columns.iter().filter(|column| lacks(&statistics, column)).cloned().collect();
    let mut missing = lacking(&statistics, selected, &columns);
    files.caches.statistics.count(selected.len() - missing.len(), missing.len());
    if missing.is_empty() {
        return Ok((statistics, 0));
    }
    let mut unread = columns.clone();
    let index = TableIndex::open(files, snapshot);
    if let Some(index) = &index {
        statistics = index.restore(statistics, &missing, &columns).await?;
        unread.retain(|column| lacks(&statistics, column));
        missing = lacking(&statistics, &missing, &unread);
    }
    if !missing.is_empty() {
        read_footers(table, files, snapshot, &mut statistics, &missing, &unread).await?;
        if let Some(index) = &index {
            index.save(&statistics, &missing, &unread).await?;
        }
    }
    // A query that ran meanwhile may lose what it added, and then only reads it again.
    let mut shared = snapshot.statistics.lock();
    shared.files = Arc::clone(&statistics.files);
    shared.columns.extend(
        columns.iter().filter_map(|c| Some((c.clone(), Arc::clone(statistics.columns.get(c)?)))),
    );
    drop(shared);
    files.caches.statistics.put(snapshot);
    Ok((statistics, missing.len()))
}

/// Those of `files` whose own statistics, or those of one of `columns`, are not known.
fn lacking(statistics: &LoadedStatistics, files: &[u32], columns: &[TypedPath]) -> Vec<u32> {
    let known: Vec<_> = columns.iter().map(|column| statistics.columns.get(column)).collect();
    let is_missing = |file: &u32| {
        statistics.files[*file as usize].is_none()
            || known.iter().any(|c| c.is_none_or(|c| !c.is_known(*file as usize)))
    };
    files.iter().copied().filter(is_missing).collect()
}

async fn read_footers(
    table: &TableColumns,
    files: &Files<'_>,
    snapshot: &Arc<Snapshot>,
    statistics: &mut LoadedStatistics,
    missing: &[u32],
    columns: &[TypedPath],
) -> Result<()> {
    let per_round = (STATS_PER_ROUND / snapshot.files.len()).max(1);
    let rounds = columns.chunks(per_round).chain(columns.is_empty().then_some(&[][..]));
    for round in rounds.map(<[TypedPath]>::to_vec).collect::<Vec<_>>() {
        let loader = Arc::new(Loader {
            cache: Arc::clone(&files.caches.footers),
            store: Arc::clone(&files.store),
            snapshot: Arc::clone(snapshot),
            schema: Arc::clone(&table.file_schema),
            adapter: table.adapter.clone(),
            columns: round.clone(),
            origins: Mutex::default(),
        });
        let order: Arc<[u32]> = missing.into();
        let loaded = for_each_file(files.session, missing.len(), move |position| {
            let (loader, file) = (Arc::clone(&loader), order[position]);
            async move { loader.load(file as usize).await }
        });
        merge(statistics, &round, missing, loaded.await?);
    }
    Ok(())
}

fn merge(
    statistics: &mut LoadedStatistics,
    columns: &[TypedPath],
    files: &[u32],
    loaded: Vec<(FileStats, Vec<ColumnStats>)>,
) {
    let all_files = Arc::make_mut(&mut statistics.files);
    let mut by_file = Vec::with_capacity(files.len());
    for (file, (whole, stats)) in files.iter().zip(loaded) {
        all_files[*file as usize] = Some(whole);
        by_file.push((*file as usize, stats.into_iter()));
    }
    for column in columns {
        let stats = by_file.iter_mut().filter_map(|(file, stats)| Some((*file, stats.next()?)));
        put_column_stats(statistics, column, stats);
    }
}

impl Loader {
    async fn load(&self, file: usize) -> Result<(FileStats, Vec<ColumnStats>)> {
        let Some(footer) =
            Footer::open(&self.cache, &self.store, &self.snapshot.files[file]).await?
        else {
            return Ok((FileStats::default(), vec![ColumnStats::default(); self.columns.len()]));
        };
        let rows: u64 = footer.group_rows().sum();
        let whole = FileStats {
            rows: Precision::Exact(rows as usize),
            bytes: Precision::Inexact(footer.uncompressed_size() as usize),
            sorted_by: sort_keys(&footer).await?,
        };
        let origins = self.origins(&footer).await?;
        let chunks = footer.chunks(&origins.leaves).await?;
        let stats =
            origins.columns.iter().zip(&self.columns).map(
                |(origin, (_, data_type))| match origin {
                    Origin::Leaf(leaf, types) => {
                        let position = origins.leaves.partition_point(|other| other < leaf);
                        leaf_stats(
                            chunks.iter().skip(position).step_by(origins.leaves.len()),
                            types,
                            whole.rows,
                        )
                    }
                    Origin::Constant(value) => {
                        ColumnStats::new(Summary::of_constant(value, rows), data_type, whole.rows)
                    }
                    Origin::Unknown => ColumnStats::default(),
                },
            );
        let stats = stats.collect();
        Ok((whole, stats))
    }

    /// Asks the scan's own adapter where each column comes from, so the two cannot disagree.
    async fn origins(&self, footer: &Footer) -> Result<Arc<Origins>> {
        let layout = footer.layout();
        let key = (layout.id(), if self.adapter.is_some() { footer.key_values_hash() } else { 0 });
        if let Some(known) = self.origins.lock().get(&key) {
            return Ok(Arc::clone(known));
        }
        let file: SchemaRef = match &self.adapter {
            Some(_) => Arc::new(footer.schema_with_metadata().await?),
            None => Arc::clone(layout.arrow()),
        };
        // Tables share these statistics, so none is kept that only holds once values are rounded.
        let factory = self.adapter.as_deref().unwrap_or(&TableTypes::Inferred);
        let adapter = factory.create(Arc::clone(&self.schema), Arc::clone(&file))?;
        let origin = |(path, data_type): &TypedPath| {
            let expr = adapter.rewrite(access(path, &self.schema).ok()?).ok()?;
            let expr = PhysicalExprSimplifier::new(&file).simplify(expr).ok()?;
            if let Some(literal) = expr.downcast_ref::<Literal>() {
                return Some(Origin::Constant(literal.value().cast_to(data_type).ok()?));
            }
            let operand = ordered_operand(&expr, file.fields())?;
            let leaf = layout.leaf_of(&operand.path)?;
            let types = operand.cast_types()?;
            (types.last() == Some(data_type)).then_some(Origin::Leaf(leaf, types))
        };
        let columns: Vec<_> =
            self.columns.iter().map(|c| origin(c).unwrap_or(Origin::Unknown)).collect();
        let leaf =
            |origin: &Origin| if let Origin::Leaf(leaf, _) = origin { Some(*leaf) } else { None };
        let mut leaves: Vec<_> = columns.iter().filter_map(leaf).collect();
        leaves.sort_unstable();
        leaves.dedup();
        let origins = Arc::new(Origins { columns, leaves });
        self.origins.lock().insert(key, Arc::clone(&origins));
        Ok(origins)
    }
}

/// The expression that reads `path`.
fn access(path: &ColumnPath, schema: &Schema) -> Result<Arc<dyn PhysicalExpr>> {
    let column: Arc<dyn PhysicalExpr> = Arc::new(Column::new_with_schema(path.root(), schema)?);
    if !path.is_nested() {
        return Ok(column);
    }
    let arguments =
        std::iter::once(column).chain(path.segments()[1..].iter().map(|name| lit(name.as_str())));
    Ok(Arc::new(ScalarFunctionExpr::try_new(
        get_field(),
        arguments.collect(),
        schema,
        Arc::default(),
    )?))
}

fn leaf_stats<'a>(
    chunks: impl Iterator<Item = &'a Chunk> + Clone,
    types: &[DataType],
    rows: Precision<usize>,
) -> ColumnStats {
    let mut summary =
        chunks.clone().fold(Summary::of_nulls(0), |all, chunk| all.merge(&chunk.summary));
    for data_type in &types[1..] {
        summary.min = summary.min.and_then(|min| min.cast_to(data_type).ok());
        summary.max = summary.max.and_then(|max| max.cast_to(data_type).ok());
    }
    let mut stats = ColumnStats::new(summary, &types[types.len() - 1], rows);
    // Writers may estimate, and row groups may share values.
    let distinct = chunks.clone().filter_map(|chunk| chunk.distinct_count).max();
    stats.counts.distinct =
        distinct.map_or(Precision::Absent, |count| Precision::Inexact(count as usize));
    if stats.counts.bytes == Precision::Absent {
        let bytes = chunks.map(|chunk| chunk.uncompressed_size).fold(0, u64::saturating_add);
        stats.counts.bytes = Precision::Inexact(bytes as usize);
    }
    stats
}

/// The top-level columns by which the file is provably sorted.
async fn sort_keys(footer: &Footer) -> Result<Option<Arc<[SortKey]>>> {
    let layout = footer.layout();
    let keys = footer.sort_order().await?.into_iter().map_while(|key| {
        let leaf = key.column_idx as usize;
        let column = layout.parquet().column(leaf);
        let [name] = column.path().parts() else { return None };
        let options = SortOptions { descending: key.descending, nulls_first: key.nulls_first };
        Some(SortKey { name: name.clone(), data_type: layout.leaf_type(leaf).clone(), options })
    });
    Ok(Some(keys.collect::<Vec<_>>()).filter(|keys| !keys.is_empty()).map(Into::into))
}
