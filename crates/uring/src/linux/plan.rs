//! Turns a call's ranges into extents to read, and the extents back into its answers.

use std::ops::Range;

use bytes::Bytes;

use super::extent::Extent;
use super::file::OpenFile;
use crate::error::Error;

/// Copying a gap of this size costs less than another system call.
const MAX_GAP_BYTES: u64 = 2 << 10;
/// Beyond this size a merge saves nothing, and one live answer would pin much memory.
const MAX_MERGED_BYTES: u64 = 256 << 10;

/// Where each requested range lies in the extents.
pub(super) enum Plan {
    /// Extent `i` is range `i`.
    OneToOne,
    /// For each range, its extent and its place there. An empty range has neither.
    Slices(Vec<Option<(usize, Range<usize>)>>),
}

impl Plan {
    pub(super) fn new(
        file: &OpenFile,
        ranges: &[Range<u64>],
    ) -> Result<(Self, Vec<Extent>), Error> {
        let size = file.metadata().len();
        // As in `LocalFileSystem`, an empty range is valid wherever it lies.
        let invalid = |range: &&Range<u64>| {
            range.start > range.end || (range.start < range.end && range.end > size)
        };
        if let Some(range) = ranges.iter().find(invalid) {
            return Err(Error::OutOfBounds {
                path: file.path().into(),
                range: range.clone(),
                size,
            });
        }

        let allocate = |spans: &[Range<u64>]| {
            let mut extents = Vec::with_capacity(spans.len());
            for span in spans {
                let extent = Extent::new(span.clone(), file.is_direct());
                extents.push(extent.map_err(|error| file.read_error(error))?);
            }
            Ok(extents)
        };
        let apart = |a: &Range<u64>, b: &Range<u64>| a.end + MAX_GAP_BYTES < b.start;
        if !ranges.iter().any(Range::is_empty) && ranges.is_sorted_by(apart) {
            return Ok((Self::OneToOne, allocate(ranges)?));
        }
        let (plan, spans) = Self::merge(ranges);
        Ok((plan, allocate(&spans)?))
    }

    fn merge(ranges: &[Range<u64>]) -> (Self, Vec<Range<u64>>) {
        let mut order: Vec<usize> = (0..ranges.len()).collect();
        order.retain(|&index| !ranges[index].is_empty());
        order.sort_unstable_by_key(|&index| ranges[index].start);

        let mut spans: Vec<Range<u64>> = Vec::new();
        let mut slices = vec![None; ranges.len()];
        for index in order {
            let range = &ranges[index];
            let span_start = match spans.last_mut() {
                Some(span)
                    if range.start <= span.end + MAX_GAP_BYTES
                        && range.end <= span.end.max(span.start + MAX_MERGED_BYTES) =>
                {
                    span.end = span.end.max(range.end);
                    span.start
                }
                _ => {
                    spans.push(range.clone());
                    range.start
                }
            };
            let within = (range.start - span_start) as usize..(range.end - span_start) as usize;
            slices[index] = Some((spans.len() - 1, within));
        }
        (Self::Slices(slices), spans)
    }

    /// The answers, in the order of the ranges. The extents must be full.
    pub(super) fn cut(self, extents: Vec<Extent>) -> Vec<Bytes> {
        let buffers: Vec<Bytes> = extents.into_iter().map(Extent::into_bytes).collect();
        match self {
            Self::OneToOne => buffers,
            Self::Slices(slices) => slices
                .into_iter()
                .map(|slice| match slice {
                    Some((extent, within)) => buffers[extent].slice(within),
                    None => Bytes::new(),
                })
                .collect(),
        }
    }
}
