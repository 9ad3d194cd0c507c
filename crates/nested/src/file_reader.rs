//! Streams one file: chooses its row groups, then reads them run by run.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch};
use datafusion::arrow::compute::{concat_batches, filter_record_batch};
use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::listing::FileRange;
use datafusion_fastscan_common::adapter::UnreadableColumn;
use datafusion_fastscan_footer::internal::{Columns, Footer};
use futures::StreamExt;
use futures::stream::{self, BoxStream};

use crate::decode::{Batches, Decoder};
use crate::filter::Filter;
use crate::opener::Scan;
use crate::pieces;
use crate::prune::{LeafPruner, group_bounds};
use crate::read_plan::ReadPlan;
use crate::selection::{Part, Rows, Run};

/// Row groups join a run until it holds this many rows or compressed bytes.
const RUN_ROWS: usize = 64 << 10;
const RUN_BYTES: u64 = 8 << 20;
/// The most passing rows whose filter columns are held while the other columns are read.
const MAX_HELD_ROWS: usize = 1 << 20;
/// After this many rows, filtering first is given up if it is not paying.
const SAMPLE_ROWS: usize = 16 << 10;

/// A file, and how its scan reads it.
pub(crate) struct OpenFile {
    pub scan: Arc<Scan>,
    pub footer: Footer,
    pub columns: Arc<Columns>,
    pub plan: Arc<ReadPlan>,
}

impl OpenFile {
    fn bytes(&self, group: usize, decoder: &Decoder) -> u64 {
        decoder.leaves.iter().map(|leaf| self.columns.byte_count(group, *leaf)).sum()
    }

    /// Any other error comes from the query's own expressions, or names the file already.
    fn name_if_to_blame(&self, error: DataFusionError) -> DataFusionError {
        match UnreadableColumn::behind(&error) {
            Some(cause) => self.footer.error(cause),
            None => error,
        }
    }

    fn pruner(&self) -> Option<Arc<LeafPruner>> {
        self.plan.pruning.as_ref()?.pruner()
    }

    /// Loads the page index of `part` if any of `leaves` has pages to skip.
    async fn load_pages(&self, part: &mut Part, leaves: &[usize]) -> Result<()> {
        if let Some(pruning) = &self.plan.pruning
            && self.scan.options.enable_page_index
            && part.pages.is_none()
            && leaves.iter().any(|leaf| self.columns.has_several_pages(part.group, *leaf))
        {
            part.pages = Some(self.footer.pages(&self.columns, part.group, &pruning.leaves).await?);
        }
        Ok(())
    }

    /// If `run` is one large local row group that may be filtered first, shortens it to its first
    /// piece and returns the rest.
    async fn cut(&self, run: &mut Run) -> Result<Option<Part>> {
        let (plan, is_local) = (&self.plan, self.footer.store().is_local());
        if let ([part], Some(filter), Some((first, _))) =
            (&mut run.0[..], &plan.filter, &plan.split)
            && is_local
            && self.scan.payoff.adapts()
            && pieces::is_large(part)
            && !filter.passes_everything()
        {
            self.load_pages(part, &plan.all.leaves).await?;
            let pieces = pieces::cut(part, &self.columns, &plan.all.leaves, &first.leaves);
            if let Some((piece, rest)) = pieces {
                self.scan.metrics.cuts.add(1);
                *part = piece;
                return Ok(Some(rest));
            }
        }
        Ok(None)
    }
}

/// A run that is being decoded.
enum Reading {
    /// All slots at once.
    Together(Batches),
    /// The other slots of the rows that passed, whose filter slots are already decoded.
    Filtered { passed: RecordBatch, others: Batches },
}

pub(crate) struct FileReader {
    file: OpenFile,
    /// The row groups still to read, the next one last.
    groups: Vec<usize>,
    /// The pruner that `groups` last went through.
    pruned_by: Option<Arc<LeafPruner>>,
    /// The rows that are still wanted, if no filter will drop any.
    limit: Option<usize>,
    reading: Option<Reading>,
    /// What is left of a row group that is being read in pieces.
    rest: Option<Part>,
}

impl FileReader {
    /// `pruned_as_file` says that the file's own bounds have just passed the predicate.
    pub async fn new(
        file: OpenFile,
        range: Option<&FileRange>,
        pruned_as_file: bool,
    ) -> Result<Self> {
        let metadata = file.columns.metadata();
        let is_ours = |group: &usize| {
            let start = || match metadata.row_group(*group).num_columns() {
                0 => 0,
                _ => file.columns.byte_range(*group, 0).start as i64,
            };
            metadata.row_group(*group).num_rows() > 0
                && range.is_none_or(|range| range.contains(start()))
        };
        let mut groups: Vec<_> = (0..metadata.num_row_groups()).filter(is_ours).collect();
        let (scan, pruner) = (&file.scan, file.pruner());
        let metrics = &scan.metrics.parquet;

        let candidates = groups.len();
        let same_as_file = pruned_as_file
            && metadata.num_row_groups() == 1
            && file.plan.pruning.as_ref().is_some_and(|p| p.leaves.len() == 1);
        if let Some(pruner) = pruner.as_ref().filter(|_| scan.options.pruning && !same_as_file) {
            let _timer = metrics.statistics_eval_time.timer();
            let keep =
                pruner.pruner.prune(groups.len(), &pruner.group_bounds(&file.columns, &groups));
            retain(&mut groups, keep);
        }
        metrics.row_groups_pruned_statistics.add_matched(groups.len());
        metrics.row_groups_pruned_statistics.add_pruned(candidates - groups.len());

        let candidates = groups.len();
        if let Some(pruner) = pruner.as_ref().filter(|_| scan.options.bloom_filter_on_read)
            && let Some(keep) = file.prune_by_blooms(pruner, &groups).await?
        {
            retain(&mut groups, keep);
        }
        metrics.row_groups_pruned_bloom_filter.add_matched(groups.len());
        metrics.row_groups_pruned_bloom_filter.add_pruned(candidates - groups.len());

        if let (Some(top_k), Some(leaf)) = (&scan.top_k, file.plan.order_leaf) {
            let all: Vec<_> = (0..metadata.num_row_groups()).collect();
            let bounds = group_bounds(&file.columns, &all, leaf, file.plan.layout.leaf_type(leaf));
            if let Some(compare) = top_k.comparator(&bounds) {
                groups.sort_by(|a, b| compare(*a, *b));
            }
        }
        groups.reverse();
        let limit = scan.limit.filter(|_| file.plan.filter.is_none());
        Ok(Self { file, groups, pruned_by: pruner, limit, reading: None, rest: None })
    }

    /// The file's batches, or `None` if all of it was pruned.
    pub fn into_stream(self) -> Option<BoxStream<'static, Result<RecordBatch>>> {
        let step = |mut reader: Box<Self>| async move {
            Ok(reader.next().await?.map(|batch| (batch, reader)))
        };
        (!self.groups.is_empty()).then(|| stream::try_unfold(Box::new(self), step).boxed())
    }

    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(batch) = self.decode().map_err(|error| self.file.name_if_to_blame(error))? {
                return Ok(Some(batch));
            }
            self.reading = None;
            let mut run = match self.rest.take() {
                Some(rest) => Run(vec![rest]),
                None => self.next_run().await?,
            };
            if run.0.is_empty() {
                return Ok(None);
            }
            self.rest = self.file.cut(&mut run).await?;
            self.reading = Some(self.start(run).await?);
            // A filter may reject run after run of cached reads without ever suspending.
            tokio::task::coop::consume_budget().await;
        }
    }

    fn decode(&mut self) -> Result<Option<RecordBatch>> {
        let (file, plan) = (&self.file, &self.file.plan);
        let metrics = &file.scan.metrics;
        let _timer = metrics.compute.timer();
        match &mut self.reading {
            None => Ok(None),
            Some(Reading::Filtered { passed, others }) => {
                let Some((others, rows)) = others.next(file)? else {
                    return Ok(None);
                };
                let first = passed.columns().iter().map(|column| column.slice(0, rows));
                let slots: Vec<ArrayRef> = first.chain(others).collect();
                *passed = passed.slice(rows, passed.num_rows() - rows);
                plan.project(&plan.batch(slots, rows)?).map(Some)
            }
            Some(Reading::Together(batches)) => {
                while let Some((slots, rows)) = batches.next(file)? {
                    let mut slots = plan.batch(slots, rows)?;
                    if let Some(filter) = plan.filter.as_ref().filter(|_| file.scan.must_filter) {
                        slots = filter_record_batch(&slots, &filter.evaluate(&slots)?)?;
                        metrics.parquet.pushdown_rows_matched.add(slots.num_rows());
                        metrics.parquet.pushdown_rows_pruned.add(rows - slots.num_rows());
                    }
                    if slots.num_rows() > 0 {
                        return plan.project(&slots).map(Some);
                    }
                }
                Ok(None)
            }
        }
    }

    /// The next row groups, without the pages that cannot pass. It is empty at the file's end.
    async fn next_run(&mut self) -> Result<Run> {
        if self.groups.is_empty() || self.limit == Some(0) {
            return Ok(Run::default());
        }
        let (file, metrics) = (&self.file, &self.file.scan.metrics.parquet);
        let pruner = file.pruner();
        if let Some(pruner) = pruner.as_ref().filter(|_| file.scan.options.pruning)
            && self.pruned_by.as_ref().is_none_or(|last| !Arc::ptr_eq(last, pruner))
        {
            let before = self.groups.len();
            let keep =
                pruner.pruner.prune(before, &pruner.group_bounds(&file.columns, &self.groups));
            retain(&mut self.groups, keep);
            metrics.row_groups_pruned_dynamic_filter.add(before - self.groups.len());
            self.pruned_by = Some(Arc::clone(pruner));
        }
        // A top-k filter tightens with each row group, and each has a dictionary of its own.
        let one_by_one = file.scan.top_k.is_some() || file.plan.all.yields_dictionaries;
        let max_rows =
            if one_by_one { 1 } else { file.scan.limit.unwrap_or(RUN_ROWS).clamp(1, RUN_ROWS) };
        let (mut run, mut rows, mut bytes) = (Run::default(), 0, 0);
        while rows < max_rows
            && bytes < RUN_BYTES
            && let Some(group) = self.groups.pop()
        {
            let mut part =
                Part::whole(group, file.columns.metadata().row_group(group).num_rows() as usize);
            if let Some(pruner) = &pruner
                && file.scan.options.pruning
            {
                file.load_pages(&mut part, &pruner.leaves).await?;
                if let Some(pages) = &part.pages {
                    let (selected, [kept, pruned]) = pruner.page_rows(&file.columns, group, pages);
                    metrics.page_index_pages_pruned.add_matched(kept);
                    metrics.page_index_pages_pruned.add_pruned(pruned);
                    metrics.page_index_rows_pruned.add_matched(selected.count());
                    metrics.page_index_rows_pruned.add_pruned(part.group_rows - selected.count());
                    part.selected = selected;
                }
            }
            if !part.selected.ranges().is_empty() {
                rows += part.selected.count();
                bytes += file.bytes(group, &file.plan.all);
                run.0.push(part);
            }
        }
        if let Some(limit) = &mut self.limit {
            run = run.narrow(&std::iter::once(0..*limit).collect());
            *limit = limit.saturating_sub(rows);
        }
        Ok(run)
    }

    async fn start(&mut self, run: Run) -> Result<Reading> {
        let (file, scan) = (&self.file, &self.file.scan);
        let groups = run.0.len();
        if let (Some(filter), Some((first, others))) = (&file.plan.filter, &file.plan.split)
            && !filter.passes_everything()
            && scan.payoff.should_try(file.footer.store().is_local(), || {
                run.0.iter().map(|part| file.bytes(part.group, others)).sum()
            })
        {
            let batches = first.open(file, &run).await?;
            if let Some((passed, rows)) = filter_first(file, filter, batches, run.selected_rows())?
            {
                let mut run = run.narrow(&rows);
                for part in run.0.iter_mut().filter(|part| !part.is_whole()) {
                    file.load_pages(part, &others.leaves).await?;
                }
                scan.metrics.filtered_first.add(groups);
                return Ok(Reading::Filtered { passed, others: others.open(file, &run).await? });
            }
        }
        scan.metrics.decoded_together.add(groups);
        Ok(Reading::Together(file.plan.all.open(file, &run).await?))
    }
}

/// The filter slots of the rows that pass, and which rows those are. `None` if it is better to
/// decode all slots together after all.
fn filter_first(
    file: &OpenFile,
    filter: &Filter,
    mut batches: Batches,
    total: usize,
) -> Result<Option<(RecordBatch, Rows)>> {
    let (scan, metrics) = (&file.scan, &file.scan.metrics.parquet);
    let _timer = scan.metrics.compute.timer();
    let (mut held, mut ranges, mut passed, mut seen) = (Vec::new(), Rows::default(), 0, 0);
    while let Some((slots, rows)) = batches.next(file)? {
        let slots = filter.batch(slots, rows)?;
        // Whoever must apply the filter meets the same error again, and reports it.
        let Ok(mask) = filter.evaluate(&slots) else {
            metrics.predicate_evaluation_errors.add(1);
            scan.payoff.record(false);
            return Ok(None);
        };
        mask.values().set_slices().for_each(|(start, end)| ranges.push(seen + start..seen + end));
        held.push(filter_record_batch(&slots, &mask)?);
        (passed, seen) = (passed + mask.true_count(), seen + rows);
        // Giving up wastes what was decoded, so it is only done early in a run.
        let early = seen >= SAMPLE_ROWS && seen <= total / 4;
        if passed > MAX_HELD_ROWS || (early && !scan.payoff.pays(passed, &ranges, seen)) {
            scan.payoff.record(false);
            return Ok(None);
        }
    }
    scan.payoff.record(scan.payoff.pays(passed, &ranges, seen));
    // Joining fails if the values outgrow one array's offsets or dictionary keys.
    let Some(held) = held.first().and_then(|first| concat_batches(first.schema_ref(), &held).ok())
    else {
        return Ok(None);
    };
    metrics.pushdown_rows_matched.add(passed);
    metrics.pushdown_rows_pruned.add(seen - passed);
    Ok(Some((held, ranges)))
}

fn retain(groups: &mut Vec<usize>, keep: Vec<bool>) {
    let mut keep = keep.into_iter();
    groups.retain(|_| keep.next().unwrap_or(true));
}
