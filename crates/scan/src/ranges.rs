//! Stretches of rows, as pruning leaves them.

use std::ops::Range;

/// Ascending row ranges that neither touch nor are empty.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct RowRanges(Vec<Range<usize>>);

impl RowRanges {
    pub fn all(rows: Range<usize>) -> Self {
        std::iter::once(rows).collect()
    }

    pub fn ranges(&self) -> &[Range<usize>] {
        &self.0
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(Range::len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// From the first row to the last.
    pub fn span(&self) -> Range<usize> {
        self.0.first().map_or(0, |first| first.start)..self.0.last().map_or(0, |last| last.end)
    }

    /// The parts that lie in `window`.
    pub fn within(&self, window: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let rest = &self.0[self.0.partition_point(|range| range.end <= window.start)..];
        let overlapping = rest.iter().take_while(move |range| range.start < window.end);
        overlapping.map(move |range| range.start.max(window.start)..range.end.min(window.end))
    }

    pub fn intersect(&self, other: &Self) -> Self {
        self.0.iter().flat_map(|range| other.within(range.clone())).collect()
    }

    /// Only the first `count` rows.
    pub fn first(&self, mut count: usize) -> Self {
        let shortened = self.0.iter().map(|range| {
            let kept = range.len().min(count);
            count -= kept;
            range.start..range.start + kept
        });
        shortened.collect()
    }
}

impl FromIterator<Range<usize>> for RowRanges {
    fn from_iter<I: IntoIterator<Item = Range<usize>>>(ranges: I) -> Self {
        let mut joined: Vec<Range<usize>> = Vec::new();
        for range in ranges.into_iter().filter(|range| !range.is_empty()) {
            match joined.last_mut() {
                Some(last) if last.end == range.start => last.end = range.end,
                _ => joined.push(range),
            }
        }
        Self(joined)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_join_intersect_and_shorten() {
        let rows = RowRanges::from_iter([0..2, 2..5, 7..7, 8..12]);
        assert_eq!(rows.ranges(), [0..5, 8..12]);
        assert_eq!(
            rows.intersect(&RowRanges::from_iter([3..9, 11..20])).ranges(),
            [3..5, 8..9, 11..12]
        );
        assert_eq!(rows.first(6).ranges(), [0..5, 8..9]);
    }
}
