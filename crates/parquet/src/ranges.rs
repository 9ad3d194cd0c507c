//! Byte ranges of a file: joining them into few reads, and holding what those reads return.

use std::ops::Range;

use bytes::{Buf, Bytes};
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::{ChunkReader, Length};

/// `ranges` in order, without the empty ones. Those that overlap are joined, and so are two
/// neighbours for which `joins` holds.
pub fn merge(
    ranges: impl IntoIterator<Item = Range<u64>>,
    mut joins: impl FnMut(&Range<u64>, &Range<u64>) -> bool,
) -> Vec<Range<u64>> {
    let mut ranges: Vec<_> = ranges.into_iter().filter(|range| !range.is_empty()).collect();
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let is_joined = next.start < last.end || joins(last, next);
        if is_joined {
            last.end = last.end.max(next.end);
        }
        is_joined
    });
    ranges
}

/// Parts of a file, each with its position.
#[derive(Debug, Clone, Default)]
pub struct SparseBytes(Vec<(u64, Bytes)>);

impl SparseBytes {
    /// `parts` are the bytes of `ranges`, which come from [`merge`].
    pub fn new(ranges: &[Range<u64>], parts: Vec<Bytes>) -> Self {
        Self(ranges.iter().map(|range| range.start).zip(parts).collect())
    }

    /// These parts together with those of `other`.
    #[must_use]
    pub fn with(mut self, other: &Self) -> Self {
        let end = |(at, part): &(u64, Bytes)| at + part.len() as u64;
        self.0.extend(other.0.iter().cloned());
        self.0.sort_by_key(|part| (part.0, std::cmp::Reverse(end(part))));
        // A part inside another would hide the rest of that one.
        self.0.dedup_by(|next, last| end(next) <= end(last));
        self
    }

    /// The bytes from `start` to the end of the part that holds it.
    pub fn from(&self, start: u64) -> Option<Bytes> {
        let (at, part) = self.0[..self.0.partition_point(|(at, _)| *at <= start)].last()?;
        (start - at <= part.len() as u64).then(|| part.slice((start - at) as usize..))
    }

    /// The bytes of `range`, if one part holds them all.
    pub fn get(&self, range: &Range<u64>) -> Option<Bytes> {
        let (mut bytes, length) = (self.from(range.start)?, (range.end - range.start) as usize);
        bytes.truncate(length);
        (bytes.len() == length).then_some(bytes)
    }

    /// How many bytes the parts hold.
    pub fn size(&self) -> usize {
        self.0.iter().map(|(_, part)| part.len()).sum()
    }
}

fn outside(start: u64) -> ParquetError {
    ParquetError::General(format!("the page at byte {start} lies outside its column chunk"))
}

impl Length for SparseBytes {
    fn len(&self) -> u64 {
        self.0.last().map_or(0, |(at, bytes)| at + bytes.len() as u64)
    }
}

impl ChunkReader for SparseBytes {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        self.from(start).map(Buf::reader).ok_or_else(|| outside(start))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        self.get(&(start..start.saturating_add(length as u64))).ok_or_else(|| outside(start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_ranges_always_join_and_neighbours_on_request() {
        let ranges = || [20..30, 0..5, 3..4, 5..8, 9..9];
        assert_eq!(merge(ranges(), |_, _| false), [0..5, 5..8, 20..30]);
        assert_eq!(merge(ranges(), |last, next| last.end == next.start), [0..8, 20..30]);
    }

    #[test]
    fn a_range_must_lie_in_one_part() {
        let bytes = SparseBytes::new(&[2..4, 6..8], vec!["ab".into(), "cd".into()]);
        assert_eq!(bytes.get(&(7..8)).as_deref(), Some(&b"d"[..]));
        assert_eq!([1..3, 3..7, 5..6].map(|range| bytes.get(&range)), [None, None, None]);
    }
}
