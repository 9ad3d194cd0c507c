//! Chooses which row groups of a file are read, in what order, and which of their pages.

use std::ops::Range;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::ParquetRowSelection;
use datafusion_fastscan_footer::internal::metadata::GroupPages;
use datafusion_fastscan_parquet::decode::Selection;

use super::leaves::{LeafPruner, group_bounds};
use crate::file::OpenFile;
use crate::metrics::Unpruned;
use crate::ranges::RowRanges;
use crate::spec::{SharedByRows, WantedRows};

/// How many of the next row groups are tested when a dynamic filter has changed.
const LOOKAHEAD: usize = 32;
/// A row group is only shared among partitions if it has this many bytes to decode, and more than
/// this share of its file's rows. Each of them must decode its dictionaries.
const MIN_SHARED_BYTES: u64 = 4 << 20;
const MIN_SHARED_FRACTION: usize = 8;

/// A row group, and those of its rows that may pass.
#[derive(Debug)]
pub(crate) struct Candidate {
    pub group: usize,
    /// The position of its first row in the file.
    pub first_row: usize,
    pub rows: RowRanges,
    /// Whether another partition reads some of its rows.
    pub is_shared: bool,
    pub pages: Option<Arc<GroupPages>>,
}

/// The row groups of a file that are still to be read.
pub(crate) struct RowGroups {
    /// The next one is last.
    queue: Vec<Candidate>,
    /// The pruner that some of them have passed, and how many at the queue's start have not.
    pruned_by: Option<Arc<LeafPruner>>,
    untested: usize,
}

impl RowGroups {
    /// `pruned_as_file` says that the file's own bounds have just passed the predicate.
    pub async fn choose(
        file: &OpenFile,
        listed: &PartitionedFile,
        pruned_as_file: bool,
    ) -> Result<Self> {
        let mut queue = own_groups(file, listed)?;
        let (options, metrics, pruner) = (&file.scan.options, &file.metrics.parquet, file.pruner());
        let group_count = file.columns.metadata().num_row_groups();

        let candidates = queue.len();
        let has_one_leaf = file.plan.pruning.as_ref().is_some_and(|it| it.reads_one_leaf);
        let same_as_file = pruned_as_file && group_count == 1 && has_one_leaf;
        if let Some(pruner) = pruner.as_ref().filter(|_| options.pruning && !same_as_file) {
            let _timer = metrics.statistics_eval_time.timer();
            prune(file, pruner, &mut queue, 0);
        }
        metrics.row_groups_pruned_statistics.add_matched(queue.len());
        metrics.row_groups_pruned_statistics.add_pruned(candidates - queue.len());
        if options.pruning
            && queue.len() == candidates
            && !file.scan.required.is_empty()
            && let Some(first) = queue.first()
        {
            file.metrics.count_unpruned(why_unpruned(file, pruner.as_deref(), first.group));
        }

        let candidates = queue.len();
        if let Some(pruner) = pruner.as_ref().filter(|_| options.bloom_filter_on_read)
            && let Some(keep) = file.prune_by_blooms(pruner, &positions(&queue)).await?
        {
            let mut keep = keep.into_iter();
            queue.retain(|_| keep.next().unwrap_or(true));
        }
        metrics.row_groups_pruned_bloom_filter.add_matched(queue.len());
        metrics.row_groups_pruned_bloom_filter.add_pruned(candidates - queue.len());

        if let (Some(order), Some(leaf), 2..) =
            (&file.scan.order, file.plan.order_leaf, queue.len())
        {
            let all: Vec<_> = (0..group_count).collect();
            let bounds = group_bounds(file, &all, leaf, file.plan.layout.leaf_type(leaf));
            if let Some(compare) = order.comparator(&bounds) {
                queue.sort_by(|a, b| compare(a.group, b.group));
            }
        }
        queue.reverse();
        Ok(Self { queue, pruned_by: pruner, untested: 0 })
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// The next row group with a page that may pass.
    pub async fn next(&mut self, file: &OpenFile) -> Result<Option<Candidate>> {
        if self.queue.is_empty() {
            return Ok(None);
        }
        let Some(pruner) = file.pruner().filter(|_| file.scan.options.pruning) else {
            return Ok(self.queue.pop());
        };
        if self.pruned_by.as_ref().is_none_or(|last| !Arc::ptr_eq(last, &pruner)) {
            (self.pruned_by, self.untested) = (Some(Arc::clone(&pruner)), self.queue.len());
        }
        let metrics = &file.metrics.parquet;
        loop {
            while self.untested > 0 && self.untested == self.queue.len() {
                let before = self.queue.len();
                self.untested = before.saturating_sub(LOOKAHEAD);
                prune(file, &pruner, &mut self.queue, self.untested);
                metrics.row_groups_pruned_dynamic_filter.add(before - self.queue.len());
            }
            let Some(mut next) = self.queue.pop() else { return Ok(None) };
            next.pages = file.page_index(next.group, pruner.leaves.iter().copied()).await?;
            if let Some(pages) = &next.pages {
                let (passing, [kept, pruned]) = pruner.page_rows(file, next.group, pages);
                let before = next.rows.count();
                next.rows = next.rows.intersect(&passing);
                metrics.page_index_pages_pruned.add_matched(kept);
                metrics.page_index_pages_pruned.add_pruned(pruned);
                metrics.page_index_rows_pruned.add_matched(next.rows.count());
                metrics.page_index_rows_pruned.add_pruned(before - next.rows.count());
            }
            if !next.rows.is_empty() {
                return Ok(Some(next));
            }
        }
    }
}

fn positions(candidates: &[Candidate]) -> Vec<usize> {
    candidates.iter().map(|candidate| candidate.group).collect()
}

/// Drops, from position `start` of `queue` on, the row groups that their bounds rule out.
fn prune(file: &OpenFile, pruner: &LeafPruner, queue: &mut Vec<Candidate>, start: usize) {
    let groups = positions(&queue[start..]);
    let mut keep =
        pruner.pruner.prune(groups.len(), &pruner.group_bounds(file, &groups)).into_iter();
    queue.extract_if(start.., |_| keep.next() == Some(false)).for_each(drop);
}

fn why_unpruned(file: &OpenFile, pruner: Option<&LeafPruner>, group: usize) -> Unpruned {
    let Some(pruner) = pruner else { return Unpruned::Expression };
    let summaries = || pruner.leaves.iter().map(|leaf| &file.columns.chunk(group, *leaf).summary);
    if summaries().any(|it| !it.all_null && (it.min.is_none() || it.max.is_none())) {
        Unpruned::NoStatistics
    } else if pruner.leaves.iter().any(|leaf| !file.is_nan_free(group, *leaf)) {
        Unpruned::MayHoldNan
    } else {
        Unpruned::BoundsOverlap
    }
}

/// The row groups in the byte range of `listed`, with the rows of each that are wanted.
fn own_groups(file: &OpenFile, listed: &PartitionedFile) -> Result<Vec<Candidate>> {
    let mut edges = vec![0usize];
    for rows in file.footer.group_rows() {
        if rows > Selection::MAX_ROWS as u64 {
            let limit = Selection::MAX_ROWS;
            return Err(file
                .footer
                .error(format_args!("has a row group of {rows} rows; the limit is {limit}")));
        }
        edges.push(edges[edges.len() - 1] + rows as usize);
    }
    let total = edges[edges.len() - 1];
    let share =
        listed.range.as_ref().zip(listed.extension::<SharedByRows>()).map(|(range, shared)| {
            let row = |byte: i64| {
                (byte as u128 * total as u128 / u128::from(listed.object_meta.size.max(1))) as usize
            };
            [range.start, range.end]
                .map(|byte| nearest_cut(file, &edges, row(byte), shared.partitions))
        });
    let mut wanted = RowRanges::all(share.map_or(0..total, |[start, end]| start..end));
    if let Some(WantedRows(rows)) = listed.extension() {
        wanted = wanted.intersect(rows);
    }
    if let Some(given) = listed.extension::<ParquetRowSelection>() {
        wanted = wanted.intersect(&selected_rows(file, given, total)?);
    }
    let is_in_range = |group: usize| {
        let start = || match file.columns.metadata().row_group(group).num_columns() {
            0 => 0,
            _ => file.columns.byte_range(group, 0).start as i64,
        };
        share.is_some() || listed.range.as_ref().is_none_or(|range| range.contains(start()))
    };
    let candidate = |(group, edges): (usize, &[usize])| {
        let (first_row, end) = (edges[0], edges[1]);
        let own = |range: Range<usize>| range.start - first_row..range.end - first_row;
        let rows: RowRanges = wanted.within(first_row..end).map(own).collect();
        let is_shared = share.is_some_and(|share| share[0] > first_row || share[1] < end);
        (!rows.is_empty() && is_in_range(group)).then_some(Candidate {
            group,
            first_row,
            rows,
            is_shared,
            pages: None,
        })
    };
    Ok(edges.windows(2).enumerate().filter_map(candidate).collect())
}

/// The place nearest to `row` at which one share of a file may end and the next begin.
fn nearest_cut(file: &OpenFile, edges: &[usize], row: usize, partitions: usize) -> usize {
    let (total, next) = (edges[edges.len() - 1], edges.partition_point(|edge| *edge <= row));
    let Some(&end) = edges.get(next) else { return total };
    let (start, group) = (edges[next - 1], next - 1);
    let is_shared = file.is_local()
        && file.plan.reads_in_windows()
        && end - start > total / MIN_SHARED_FRACTION
        && file.uncompressed_size(group) >= MIN_SHARED_BYTES;
    let step = (end - start).div_ceil(if is_shared { partitions } else { 1 });
    end.min(start + (row - start + step / 2) / step * step)
}

fn selected_rows(file: &OpenFile, given: &ParquetRowSelection, total: usize) -> Result<RowRanges> {
    let mut end = 0usize;
    let stretches = given.selection().iter().filter_map(|selector| {
        let start = end;
        end = end.saturating_add(selector.row_count);
        (!selector.skip).then_some(start..end)
    });
    let rows = stretches.collect();
    match end == total {
        true => Ok(rows),
        false => Err(file
            .footer
            .error(format_args!("has {total} rows, but its ParquetRowSelection covers {end}"))),
    }
}
