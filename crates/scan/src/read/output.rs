//! Decodes the rows of a run that have passed the filter, batch by batch.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, RecordBatch, UInt32Array, UInt64Array, new_null_array,
};
use datafusion::arrow::compute::concat;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion_fastscan_parquet::decode::Rows;

use super::fallback::FallbackBatches;
use super::group::GroupReader;
use super::run::Run;
use crate::file::OpenFile;
use crate::read_plan::PlannedSlot;

/// The rows of a batch that lie in one group of its run.
pub(super) struct Piece {
    pub group: usize,
    range: Option<Range<usize>>,
    positions: Vec<u32>,
}

impl Piece {
    pub fn rows(&self) -> Rows<'_> {
        self.range.clone().map_or(Rows::At(&self.positions), Rows::Range)
    }
}

/// How far the selected rows of a run have been taken.
#[derive(Default)]
pub(super) struct Position {
    group: usize,
    row: usize,
}

impl Position {
    /// The next `count` selected rows.
    pub fn take(&mut self, groups: &[GroupReader], mut count: usize) -> Vec<Piece> {
        let mut pieces = Vec::new();
        while count > 0
            && let Some(reader) = groups.get(self.group)
        {
            let (mut rest, mut positions) = (self.row..reader.selection.window().end, Vec::new());
            let rows = reader.selection.next_rows(&mut rest, count, &mut positions);
            if rows.is_empty() {
                *self = Self { group: self.group + 1, row: 0 };
                continue;
            }
            (count, self.row) = (count - rows.len(), rest.start);
            let range = if let Rows::Range(range) = rows { Some(range) } else { None };
            pieces.push(Piece { group: self.group, range, positions });
        }
        pieces
    }
}

/// The values of `slot` in all of `pieces`.
pub(super) fn concatenated(
    file: &OpenFile,
    groups: &mut [GroupReader],
    pieces: &[Piece],
    slot: usize,
) -> Result<ArrayRef> {
    let mut read = |piece: &Piece| {
        let decoder = groups[piece.group].decoders[slot].as_mut();
        let decoder =
            decoder.ok_or_else(|| internal_datafusion_err!("slot {slot} was not opened"))?;
        decoder.read(&piece.rows()).map_err(|cause| file.damaged_slot(slot, cause))
    };
    if let [piece] = pieces {
        return read(piece);
    }
    let arrays: Vec<_> = pieces.iter().map(read).collect::<Result<_>>()?;
    Ok(concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?)
}

/// A run that has been filtered.
pub(super) struct Output {
    pub run: Run,
    fallback: Option<FallbackBatches>,
    position: Position,
    left: usize,
}

impl Output {
    /// Fetches the pages of the selected rows.
    pub async fn open(mut run: Run) -> Result<Self> {
        let (file, left) = (Arc::clone(&run.file), run.selected_rows());
        let mut fallback = None;
        if left > 0 {
            let slots: Vec<_> = (0..file.plan.output_slots).collect();
            run.prefetch(&slots, &Vec::from_iter(&file.plan.output_fallback)).await?;
            run.supply(&slots).await?;
            if let Some(columns) = &file.plan.output_fallback {
                fallback = Some(run.open_fallback(columns).await?);
            }
        }
        Ok(Self { run, fallback, position: Position::default(), left })
    }

    pub fn memory_size(&self) -> usize {
        self.run.memory_size() + self.fallback.as_ref().map_or(0, FallbackBatches::memory_size)
    }

    /// The next batch. With a `file_number`, its last two columns say where each row is.
    pub fn next(&mut self, file_number: Option<u32>) -> Result<Option<RecordBatch>> {
        let (file, groups) = (&self.run.file, &mut self.run.groups);
        let rows = self.left.min(file.scan.batch_size);
        if rows == 0 {
            return Ok(None);
        }
        let _timer = file.metrics.compute.timer();
        self.left -= rows;
        let planned = &file.plan.slots[..file.plan.output_slots];
        let needs_rows = file_number.is_some() || planned.iter().any(|slot| slot.has_decoder);
        let pieces = if needs_rows { self.position.take(groups, rows) } else { Vec::new() };
        let others = self.fallback.as_mut().map(|batches| batches.next(file, rows)).transpose()?;
        let mut others = others.into_iter().flatten();
        let (mut given, mut readers) =
            (vec![None; file.plan.output_count()], file.plan.readers.clone());
        if let [piece] = &pieces[..] {
            for output in &file.plan.per_entry {
                given[output.output] = groups[piece.group].look_up(output, &piece.rows())?;
                readers[output.slot] -= usize::from(given[output.output].is_some());
            }
        }
        let read = |(slot, planned): (usize, &PlannedSlot)| match planned.has_decoder {
            true if readers[slot] == 0 && planned.slot.field.is_nullable() => {
                Ok(new_null_array(planned.slot.field.data_type(), rows))
            }
            true => concatenated(file, groups, &pieces, slot),
            false => {
                others.next().ok_or_else(|| internal_datafusion_err!("slot {slot} was not decoded"))
            }
        };
        let slots = planned.iter().enumerate().map(read).collect::<Result<_>>()?;
        pieces.iter().for_each(|piece| groups[piece.group].release_before(piece.rows().span().end));
        if !planned.is_empty() {
            file.metrics.rows_decoded.add(rows);
        }
        if let (Some(number), Some(last_two)) = (file_number, given.last_chunk_mut()) {
            *last_two = places(number, groups, &pieces).map(Some);
        }
        file.plan.project(slots, rows, given).map(Some)
    }
}

fn places(file_number: u32, groups: &[GroupReader], pieces: &[Piece]) -> [ArrayRef; 2] {
    let mut in_file = Vec::with_capacity(pieces.iter().map(|piece| piece.rows().len()).sum());
    for piece in pieces {
        let first_row = groups[piece.group].candidate.first_row;
        piece.rows().for_each(|row| in_file.push((first_row + row) as u64));
    }
    [
        Arc::new(UInt32Array::from_value(file_number, in_file.len())),
        Arc::new(UInt64Array::from(in_file)),
    ]
}
