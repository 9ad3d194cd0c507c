//! Collects the wanted statistics of some files: from folder names, the source, then footers.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::UInt32Array;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::stats::Precision;
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::logical_expr::statistics::StatisticsRequest;
use datafusion_fastscan_common::pruning::{Summary, keeps_order, value_type};
use datafusion_fastscan_common::{ColumnPath, FastscanOptions};
use datafusion_fastscan_footer::internal::listing::Partitions;

use crate::listing::Files;
use crate::listing::snapshot::Snapshot;
use crate::model::column::{ColumnStats, ColumnStatsArray, exact};
use crate::model::files::{FileStats, TypedPath};
use crate::model::request::{RequestedStatistics, StatisticKinds};
use crate::model::value::{StatisticsSource, StatisticsValue};
use crate::sources::columns::TableColumns;
use crate::sources::footers::load_statistics;

/// Statistics for a list of files. Each part has an entry for each of them.
#[derive(Debug, Default)]
pub(crate) struct SelectedStatistics {
    pub files: Vec<FileStats>,
    pub columns: HashMap<ColumnPath, Arc<ColumnStatsArray>>,
    /// The number of files whose footers were consulted.
    pub loaded: usize,
}

impl SelectedStatistics {
    /// Keeps the files at `positions`.
    pub fn take(&mut self, positions: &UInt32Array) -> Result<()> {
        self.files = positions.values().iter().map(|at| self.files[*at as usize].clone()).collect();
        for column in self.columns.values_mut() {
            *column = Arc::new(column.take(positions)?);
        }
        Ok(())
    }
}

/// A table's files at one moment.
pub(crate) struct TableSnapshot<'a> {
    pub table: &'a TableColumns,
    pub files: &'a Files<'a>,
    pub snapshot: Arc<Snapshot>,
    pub partitions: Arc<Partitions>,
}

impl<'a> TableSnapshot<'a> {
    pub fn new(
        table: &'a TableColumns,
        files: &'a Files<'a>,
        snapshot: Arc<Snapshot>,
    ) -> Result<Self> {
        let partitions = snapshot.partitions(&table.partition_columns, &files.store)?;
        Ok(Self { table, files, snapshot, partitions })
    }

    /// Statistics for `selected`. Without `fill_gaps`, a table with a source opens no footer.
    pub async fn gather(
        &self,
        selected: &[u32],
        wanted: &RequestedStatistics,
        fill_gaps: bool,
    ) -> Result<SelectedStatistics> {
        let typed = |path: &ColumnPath| {
            let data_type = value_type(path.find(self.table.file_schema.fields())?.data_type());
            (!data_type.is_nested()).then(|| (path.clone(), data_type.clone()))
        };
        let columns: Vec<_> = wanted.columns.keys().filter_map(typed).collect();
        let mut gathered = match &self.table.source {
            _ if selected.is_empty() => return Ok(SelectedStatistics::default()),
            Some(source) => {
                self.ask_source(source.as_ref(), selected, &columns, wanted, fill_gaps).await?
            }
            None => self.ask_footers(selected, &columns).await?,
        };
        if FastscanOptions::of(self.files.session.config_options()).assume_no_nan {
            let floats =
                gathered.columns.values_mut().filter(|it| it.bounds.min.data_type().is_floating());
            floats.for_each(|column| *column = Arc::new(column.without_nan(|_| true)));
        }
        for (position, field) in self.table.partition_columns.iter().enumerate() {
            let (path, data_type) = (ColumnPath::new(field.name()), value_type(field.data_type()));
            if wanted.columns.contains_key(&path) {
                let stats = selected.iter().zip(&gathered.files).map(|(file, stats)| {
                    Some(constant_stats(
                        &self.partitions.values(*file)[position],
                        data_type,
                        stats.rows,
                    ))
                });
                gathered.columns.insert(
                    path,
                    Arc::new(ColumnStatsArray::new(data_type, &stats.collect::<Vec<_>>())),
                );
            }
        }
        Ok(gathered)
    }

    async fn ask_footers(
        &self,
        selected: &[u32],
        columns: &[TypedPath],
    ) -> Result<SelectedStatistics> {
        let (statistics, loaded) =
            load_statistics(self.table, self.files, &self.snapshot, selected, columns).await?;
        let files = selected
            .iter()
            .map(|file| statistics.files[*file as usize].clone().unwrap_or_default());
        let mut gathered =
            SelectedStatistics { files: files.collect(), loaded, ..SelectedStatistics::default() };
        let subset =
            (selected.len() < statistics.files.len()).then(|| UInt32Array::from(selected.to_vec()));
        for (path, column) in
            columns.iter().filter_map(|c| Some((&c.0, statistics.columns.get(c)?)))
        {
            let column = match &subset {
                Some(subset) => Arc::new(column.take(subset)?),
                None => Arc::clone(column),
            };
            gathered.columns.insert(path.clone(), column);
        }
        Ok(gathered)
    }

    async fn ask_source(
        &self,
        source: &dyn StatisticsSource,
        selected: &[u32],
        columns: &[TypedPath],
        wanted: &RequestedStatistics,
        fill_gaps: bool,
    ) -> Result<SelectedStatistics> {
        let mut requests = vec![StatisticsRequest::RowCount];
        requests.extend(wanted.total_bytes.then_some(StatisticsRequest::TotalByteSize));
        requests.extend(columns.iter().flat_map(|(path, _)| wanted.columns[path].requests(path)));
        let metas: Vec<_> =
            selected.iter().map(|f| self.snapshot.files[*f as usize].meta().clone()).collect();
        let answers = source.file_statistics(self.files.session, &metas, &requests).await?;
        if answers.len() != metas.len() || answers.iter().any(|file| file.len() != requests.len()) {
            return exec_err!(
                "The statistics source must give one answer for each file and request"
            );
        }

        let (mut files, mut gaps) = (Vec::new(), Vec::new());
        let mut by_column: Vec<Vec<Option<ColumnStats>>> = vec![Vec::new(); columns.len()];
        for (position, answers) in answers.into_iter().enumerate() {
            let mut answers = answers.into_iter().map(StatisticsValue::into_scalar);
            let mut next =
                |asked: bool| asked.then(|| answers.next()).flatten().unwrap_or_default();
            let (rows, bytes) = (count(next(true)), count(next(wanted.total_bytes)));
            let mut has_gap =
                rows == Precision::Absent || (wanted.total_bytes && bytes == Precision::Absent);
            for ((path, data_type), column) in columns.iter().zip(&mut by_column) {
                let kinds = wanted.columns[path];
                let all = [
                    StatisticKinds::MIN,
                    StatisticKinds::MAX,
                    StatisticKinds::NULLS,
                    StatisticKinds::DISTINCT,
                    StatisticKinds::SUM,
                    StatisticKinds::BYTES,
                ];
                let stats = answered_stats(all.map(|kind| next(kinds.has(kind))), data_type, rows);
                has_gap |= lacks(&stats, kinds);
                column.push(Some(stats));
            }
            files.push(FileStats { rows, bytes, sorted_by: None });
            gaps.extend((has_gap && fill_gaps).then_some(position));
        }

        let gap_files: Vec<_> = gaps.iter().map(|position| selected[*position]).collect();
        let footers = self.ask_footers(&gap_files, columns).await?;
        for (at, &position) in gaps.iter().enumerate() {
            files[position].rows = or(files[position].rows, footers.files[at].rows);
            files[position].bytes = or(files[position].bytes, footers.files[at].bytes);
            for ((path, _), column) in columns.iter().zip(&mut by_column) {
                let found = footers.columns.get(path).and_then(|column| column.stats(at));
                column[position]
                    .iter_mut()
                    .zip(found)
                    .for_each(|(stats, found)| fill(stats, found));
            }
        }
        let build = |((path, data_type), stats): (&TypedPath, Vec<_>)| {
            (path.clone(), Arc::new(ColumnStatsArray::new(data_type, &stats)))
        };
        Ok(SelectedStatistics {
            files,
            columns: columns.iter().zip(by_column).map(build).collect(),
            loaded: footers.loaded,
        })
    }
}

fn constant_stats(
    value: &ScalarValue,
    data_type: &DataType,
    rows: Precision<usize>,
) -> ColumnStats {
    let mut summary = Summary::of_constant(value, exact(rows).unwrap_or(1));
    if exact(rows).is_none() {
        // The file may have no rows, and then holds no value at all.
        (summary.min_exact, summary.max_exact) = (false, false);
        summary.null_count = summary.null_count.filter(|nulls| *nulls == 0);
    }
    let mut stats = ColumnStats::new(summary, data_type, rows);
    stats.counts.distinct = Precision::Inexact(usize::from(!stats.summary.all_null));
    stats
}

fn count(answer: Precision<ScalarValue>) -> Precision<usize> {
    match answer.get_value().and_then(|value| value.cast_to(&DataType::UInt64).ok()) {
        Some(ScalarValue::UInt64(Some(count))) if answer.is_exact() == Some(true) => {
            Precision::Exact(count as usize)
        }
        Some(ScalarValue::UInt64(Some(count))) => Precision::Inexact(count as usize),
        _ => Precision::Absent,
    }
}

fn answered_stats(
    answers: [Precision<ScalarValue>; 6],
    data_type: &DataType,
    rows: Precision<usize>,
) -> ColumnStats {
    let [min, max, nulls, distinct, sum, bytes] = answers;
    let bound = |answer: &Precision<ScalarValue>| {
        let value =
            answer.get_value().filter(|value| keeps_order(&value.data_type(), data_type))?;
        value.cast_to(data_type).ok()
    };
    let (min_exact, max_exact) = (min.is_exact() == Some(true), max.is_exact() == Some(true));
    let nulls = Some(count(nulls))
        .filter(|nulls| exact(*nulls).zip(exact(rows)).is_none_or(|(n, rows)| n <= rows));
    let nulls = nulls.unwrap_or_default();
    let summary = match exact(rows) {
        Some(rows) if rows == 0 || exact(nulls) == Some(rows) => Summary::of_nulls(rows),
        _ => Summary {
            min: bound(&min),
            max: bound(&max),
            min_exact,
            max_exact,
            null_count: exact(nulls),
            all_null: false,
            nan_free: !data_type.is_floating() || (min_exact && max_exact),
        }
        .with_sound_bounds(),
    };
    let mut stats = ColumnStats { sum, ..ColumnStats::new(summary, data_type, rows) };
    stats.counts.nulls = or(stats.counts.nulls, nulls);
    stats.counts.distinct = count(distinct);
    stats.counts.bytes = or(count(bytes), stats.counts.bytes);
    stats
}

/// Whether a footer is likely to have something that is wanted and missing. Few have distinct
/// counts and none has sums, so those alone do not open one.
fn lacks(stats: &ColumnStats, kinds: StatisticKinds) -> bool {
    let ColumnStats { summary, counts, .. } = stats;
    (kinds.has(StatisticKinds::MIN) && summary.min.is_none() && !summary.all_null)
        || (kinds.has(StatisticKinds::MAX) && summary.max.is_none() && !summary.all_null)
        || (kinds.has(StatisticKinds::NULLS) && counts.nulls == Precision::Absent)
        || (kinds.has(StatisticKinds::BYTES) && counts.bytes == Precision::Absent)
}

fn fill(stats: &mut ColumnStats, found: ColumnStats) {
    let (summary, theirs) = (&mut stats.summary, found.summary);
    if summary.min.is_none() {
        (summary.min, summary.min_exact) = (theirs.min, theirs.min_exact);
    }
    if summary.max.is_none() {
        (summary.max, summary.max_exact) = (theirs.max, theirs.max_exact);
    }
    summary.null_count = summary.null_count.or(theirs.null_count);
    summary.all_null |= theirs.all_null;
    summary.nan_free |= theirs.nan_free;
    stats.counts.nulls = or(stats.counts.nulls, found.counts.nulls);
    stats.counts.distinct = or(stats.counts.distinct, found.counts.distinct);
    stats.counts.bytes = or(stats.counts.bytes, found.counts.bytes);
}

fn or(first: Precision<usize>, second: Precision<usize>) -> Precision<usize> {
    if first == Precision::Absent { second } else { first }
}
