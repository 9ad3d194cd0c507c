//! The decoder of one slot in one row group.

use std::ops::Range;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::DataFusionError;
use datafusion_fastscan_parquet::Parsed;
use datafusion_fastscan_parquet::decode::{
    ChunkDecoder, FilterError, RepeatedDecoder, Rows, Selection, Verdicts,
};
use datafusion_fastscan_parquet::ranges::SparseBytes;

use crate::filter::test::Condition;

pub(super) enum Decoder {
    Flat(Box<ChunkDecoder>),
    Repeated(Box<RepeatedDecoder>),
}

/// Calls the method that both kinds have.
macro_rules! either {
    ($decoder:ident.$($call:tt)*) => {
        match $decoder {
            Decoder::Flat(it) => it.$($call)*,
            Decoder::Repeated(it) => it.$($call)*,
        }
    };
}

impl Decoder {
    pub fn missing(&self, selection: &Selection, ranges: &mut Vec<Range<u64>>) {
        either!(self.missing(selection, ranges));
    }

    pub fn supply(&mut self, selection: &Selection, bytes: &SparseBytes) -> Parsed<()> {
        either!(self.supply(selection, bytes))
    }

    pub fn filter(
        &mut self,
        selection: &mut Selection,
        condition: &Condition,
        verdicts: &mut Verdicts,
    ) -> Result<(), FilterError<DataFusionError>> {
        either!(self.filter(selection, condition, verdicts))
    }

    pub fn read(&mut self, rows: &Rows<'_>) -> Parsed<ArrayRef> {
        either!(self.read(rows))
    }

    pub fn release_before(&mut self, row: usize) {
        either!(self.release_before(row));
    }

    pub fn memory_size(&self) -> usize {
        either!(self.memory_size())
    }

    pub fn read_briefly(&mut self, rows: &Rows<'_>) -> Parsed<ArrayRef> {
        match self {
            Self::Flat(decoder) => decoder.read_briefly(rows),
            Self::Repeated(decoder) => decoder.read(rows),
        }
    }

    /// The decoder of each of the slot's leaves.
    pub fn leaves(&mut self) -> &mut [ChunkDecoder] {
        match self {
            Self::Flat(decoder) => std::slice::from_mut(decoder),
            Self::Repeated(decoder) => decoder.leaves(),
        }
    }

    /// Whether the dictionary of the slot's `nth` leaf shows that no row passes.
    pub fn dictionary_rules_out(
        &mut self,
        nth: usize,
        condition: &Condition,
        verdicts: &mut Verdicts,
    ) -> Parsed<bool> {
        match self {
            Self::Flat(decoder) => decoder.dictionary_rules_out(condition, verdicts),
            Self::Repeated(decoder) => decoder.dictionary_rules_out(nth, condition, verdicts),
        }
    }
}
