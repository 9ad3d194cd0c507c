//! Applies a scan's filter to a run, conjunct by conjunct.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::instant::Instant;
use datafusion::common::{DataFusionError, Result, internal_datafusion_err};
use datafusion_fastscan_common::RowFilterMode;
use datafusion_fastscan_parquet::decode::{FilterError, Reading, Selection, Verdicts};

use super::decoder::Decoder;
use super::fallback::FallbackBatches;
use super::group::GroupReader;
use super::output::{Position, concatenated};
use super::run::Run;
use crate::file::OpenFile;
use crate::filter::test::{Condition, Test};
use crate::filter::{Conjunct, Stage};

/// Fetching the other slots after the filter costs a second request, which on a remote store must
/// be able to save this much.
const MIN_REMOTE_BYTES: u64 = 1 << 20;
/// From these sizes on, a local or a remote chunk's dictionary is read before its other pages.
const DICTIONARY_FIRST_BYTES: [u64; 2] = [64 << 10, 4 << 20];

/// Why a test did not finish.
enum Failure {
    /// The file cannot be read.
    File(DataFusionError),
    /// The condition failed on some row, which another conjunct may rule out.
    Condition(DataFusionError),
}

impl From<DataFusionError> for Failure {
    fn from(error: DataFusionError) -> Self {
        Self::File(error)
    }
}

impl Run {
    /// Leaves only the rows that pass the filter selected.
    pub async fn filter(&mut self) -> Result<()> {
        let file = Arc::clone(&self.file);
        let (filter, metrics) = (&file.plan.filter, &file.metrics);
        let mut stages = filter.stages(|slot| self.bytes_per_row(slot))?;
        if stages.is_empty() {
            metrics.decoded_together.add(self.groups.len());
            return Ok(());
        }
        metrics.filtered_first.add(self.groups.len());
        let before = self.selected_rows();
        stages.retain(|(conjunct, _)| {
            !self
                .live()
                .all(|it| file.is_known_to_pass(it.candidate.group, conjunct, &it.selection))
        });
        if let Some((conjunct, test)) = stages.first()
            && let Test::Leaf(condition) = test.as_ref()
        {
            self.prune_by_dictionary(conjunct, condition).await?;
        }
        self.prefetch_for(&stages).await?;
        for stage in &stages {
            match self.apply(stage).await {
                Ok(()) => {}
                Err(Failure::File(error)) => return Err(error),
                Err(Failure::Condition(error)) => {
                    log::debug!("A conjunct failed before its turn, or is optional: {error}");
                    metrics.parquet.predicate_evaluation_errors.add(1);
                    if stage.0.is_required {
                        for stage in &filter.written_stages()? {
                            self.apply(stage)
                                .await
                                .map_err(|(Failure::File(e) | Failure::Condition(e))| e)?;
                        }
                        break;
                    }
                    filter.give_up(stage.0);
                }
            }
        }
        let passed = self.selected_rows();
        metrics.parquet.pushdown_rows_matched.add(passed);
        metrics.parquet.pushdown_rows_pruned.add(before - passed);
        Ok(())
    }

    fn bytes_per_row(&self, slot: usize) -> f64 {
        let Some(first) = self.groups.first() else { return 0.0 };
        let size =
            |leaf| self.file.columns.chunk(first.candidate.group, leaf).uncompressed_size as f64;
        self.file.plan.slots[slot].slot.leaves().map(size).sum::<f64>() / first.rows() as f64
    }

    /// Drops the row groups in which all pages refer to a dictionary that has no match, without
    /// reading those pages.
    async fn prune_by_dictionary(
        &mut self,
        conjunct: &Conjunct,
        condition: &Condition,
    ) -> Result<()> {
        let (file, slot) = (Arc::clone(&self.file), condition.slots[0]);
        let planned = &file.plan.slots[slot];
        if !file.scan.options.pruning
            || matches!(planned.repeated, Some((Reading::Whole(_) | Reading::Length, _)))
        {
            return Ok(());
        }
        for group in self.live().filter(|it| it.candidate.rows.count() * 8 >= it.rows()) {
            let position = group.candidate.group;
            let size: u64 =
                planned.slot.leaves().map(|leaf| file.columns.byte_count(position, leaf)).sum();
            for (nth, leaf) in planned.slot.leaves().enumerate() {
                if size < DICTIONARY_FIRST_BYTES[usize::from(!file.is_local())]
                    || !file.columns.chunk(position, leaf).has_only_codes()
                {
                    continue;
                }
                group.open(slot);
                let decoder = opened(&mut group.decoders, slot)?;
                let no_rows = Selection::new(0..0, []);
                decoder.leaves()[nth]
                    .recall(&no_rows)
                    .map_err(|cause| file.damaged(leaf, cause))?;
                if let Some(range) = decoder.leaves()[nth].missing_dictionary() {
                    let bytes = file.fetch(vec![range]).await?;
                    let supplied = decoder.leaves()[nth].supply(&no_rows, &bytes);
                    supplied.map_err(|cause| file.damaged(leaf, cause))?;
                }
                // Only a request is worth more tests than the rows themselves would take.
                let rows = group.candidate.rows.count();
                let is_flat = planned.repeated.is_none();
                if file.is_local() && is_flat && !decoder.leaves()[nth].dictionary_suits(rows) {
                    continue;
                }
                let (_timer, verdicts) =
                    (file.metrics.compute.timer(), group.verdicts.entry(condition.id).or_default());
                if decoder
                    .dictionary_rules_out(nth, condition, verdicts)
                    .map_err(|cause| file.damaged(leaf, cause))?
                {
                    if file.remembers(conjunct) {
                        let all = 0..group.rows();
                        file.note_failures(
                            position,
                            conjunct,
                            &Selection::new(all.clone(), [all.clone()]),
                            &Selection::new(all, []),
                        );
                    }
                    group.selection.remove(group.selection.window());
                    group.candidate.rows = Default::default();
                    file.metrics.pruned_by_dictionary.add(1);
                    break;
                }
            }
        }
        Ok(())
    }

    /// Fetches all of a remote filter's slots at once, and the others too if they are small.
    async fn prefetch_for(&mut self, stages: &[Stage<'_>]) -> Result<()> {
        let file = Arc::clone(&self.file);
        if file.is_local() {
            return Ok(());
        }
        let mut slots: Vec<_> =
            stages.iter().flat_map(|(conjunct, _)| conjunct.slots.clone()).collect();
        let mut fallbacks: Vec<_> =
            slots.iter().flat_map(|slot| &file.plan.slots[*slot].fallback).collect();
        let others = || (0..file.plan.output_slots).filter(|slot| !slots.contains(slot));
        if file.scan.settings.row_filter != RowFilterMode::Always
            && self.stored_size(others()) < MIN_REMOTE_BYTES
        {
            slots.extend(others().collect::<Vec<_>>());
            fallbacks.extend(&file.plan.output_fallback);
        }
        self.prefetch(&slots, &fallbacks).await
    }

    async fn apply(&mut self, (conjunct, test): &Stage<'_>) -> Result<(), Failure> {
        let (file, tested) = (Arc::clone(&self.file), self.selected_rows());
        if tested == 0 {
            return Ok(());
        }
        self.supply(&conjunct.slots).await?;
        let mut fallbacks = HashMap::new();
        for &slot in &conjunct.slots {
            if let Some(columns) = &file.plan.slots[slot].fallback {
                fallbacks.insert(slot, self.open_fallback(columns).await?);
            }
        }
        let noted = self.groups.iter().take(if file.remembers(conjunct) { usize::MAX } else { 0 });
        let noted: Vec<_> = noted.map(|group| group.selection.clone()).collect();
        let (_timer, started) = (file.metrics.compute.timer(), Instant::now());
        match test.as_ref() {
            Test::Rows(condition) if !fallbacks.is_empty() => {
                self.test_with_fallbacks(condition, fallbacks)?
            }
            test => {
                for GroupReader { selection, decoders, verdicts, .. } in self.live() {
                    Tester { file: &file, decoders, verdicts }.run(test, selection)?;
                }
            }
        }
        let spanned = self.groups.iter().map(|group| group.selection.window().len()).sum();
        conjunct.record(spanned, tested, self.selected_rows(), started.elapsed());
        for (group, tested) in self.groups.iter().zip(&noted) {
            file.note_failures(group.candidate.group, conjunct, tested, &group.selection);
        }
        Ok(())
    }

    /// The parquet crate's batches run across row groups, so the other slots follow those.
    fn test_with_fallbacks(
        &mut self,
        condition: &Condition,
        mut fallbacks: HashMap<usize, FallbackBatches>,
    ) -> Result<(), Failure> {
        let (file, mut position, mut left) =
            (Arc::clone(&self.file), Position::default(), self.selected_rows());
        file.metrics.tested_by_value.add(left);
        while left > 0 {
            let rows = left.min(file.scan.batch_size);
            let pieces = position.take(&self.groups, rows);
            let mut slots = Vec::with_capacity(condition.slots.len());
            for slot in &condition.slots {
                slots.push(match fallbacks.get_mut(slot) {
                    Some(batches) => batches.next(&file, rows)?.remove(0),
                    None => concatenated(&file, &mut self.groups, &pieces, *slot)?,
                });
            }
            let (mask, mut done) =
                (condition.evaluate(slots, rows).map_err(Failure::Condition)?, 0);
            for piece in &pieces {
                let rows = piece.rows();
                self.groups[piece.group].selection.retain(&rows, &mask.slice(done, rows.len()));
                done += rows.len();
            }
            left -= rows;
        }
        Ok(())
    }
}

/// Runs tests on one row group, whose slots all have decoders.
struct Tester<'a> {
    file: &'a OpenFile,
    decoders: &'a mut [Option<Decoder>],
    verdicts: &'a mut HashMap<u64, Verdicts>,
}

impl Tester<'_> {
    fn run(&mut self, test: &Test, selection: &mut Selection) -> Result<(), Failure> {
        match test {
            _ if selection.span().is_empty() => {}
            Test::Constant(condition) => {
                if !condition.evaluate(Vec::new(), 1).map_err(Failure::Condition)?.value(0) {
                    selection.remove(selection.window());
                }
            }
            Test::Leaf(condition) => {
                let (slot, verdicts) =
                    (condition.slots[0], self.verdicts.entry(condition.id).or_default());
                match opened(self.decoders, slot)?.filter(selection, condition, verdicts) {
                    Ok(()) => {}
                    Err(FilterError::Predicate(error)) => return Err(Failure::Condition(error)),
                    Err(FilterError::Page(cause)) => {
                        return Err(self.file.damaged_slot(slot, cause).into());
                    }
                }
            }
            Test::Rows(condition) => self.test_rows(condition, selection)?,
            Test::All(parts) => parts.iter().try_for_each(|part| self.run(part, selection))?,
            Test::Any(parts) => {
                let mut failing = selection.clone();
                for part in parts {
                    let mut passing = failing.clone();
                    self.run(part, &mut passing)?;
                    failing.subtract(&passing);
                }
                selection.subtract(&failing);
            }
        }
        Ok(())
    }

    fn test_rows(
        &mut self,
        condition: &Condition,
        selection: &mut Selection,
    ) -> Result<(), Failure> {
        selection.retain_by(selection.window(), self.file.scan.batch_size, |rows| {
            let read = |slot: &usize| -> Result<ArrayRef> {
                opened(self.decoders, *slot)?
                    .read_briefly(rows)
                    .map_err(|cause| self.file.damaged_slot(*slot, cause))
            };
            let slots = condition.slots.iter().map(read).collect::<Result<_>>()?;
            self.file.metrics.tested_by_value.add(rows.len());
            condition.evaluate(slots, rows.len()).map_err(Failure::Condition)
        })
    }
}

fn opened(decoders: &mut [Option<Decoder>], slot: usize) -> Result<&mut Decoder> {
    decoders[slot].as_mut().ok_or_else(|| internal_datafusion_err!("slot {slot} was not opened"))
}
