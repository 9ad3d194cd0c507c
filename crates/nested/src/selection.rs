//! Which rows of some row groups are read.

use std::ops::Range;
use std::sync::Arc;

use datafusion_fastscan_footer::internal::{ChunkPages, GroupPages};

/// Ascending row ranges that neither touch nor are empty.
#[derive(Debug, Clone, Default)]
pub(crate) struct Rows(Vec<Range<usize>>);

impl Rows {
    pub fn push(&mut self, range: Range<usize>) {
        match self.0.last_mut() {
            _ if range.is_empty() => {}
            Some(last) if last.end == range.start => last.end = range.end,
            _ => self.0.push(range),
        }
    }

    pub fn ranges(&self) -> &[Range<usize>] {
        &self.0
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(Range::len).sum()
    }

    /// From the first row to the last.
    pub fn span(&self) -> Range<usize> {
        self.0.first().map_or(0, |first| first.start)..self.0.last().map_or(0, |last| last.end)
    }
}

impl FromIterator<Range<usize>> for Rows {
    fn from_iter<I: IntoIterator<Item = Range<usize>>>(ranges: I) -> Self {
        let mut rows = Self::default();
        ranges.into_iter().for_each(|range| rows.push(range));
        rows
    }
}

/// The rows that are read from one row group.
#[derive(Debug, Clone)]
pub(crate) struct Part {
    pub group: usize,
    pub group_rows: usize,
    pub selected: Rows,
    pub pages: Option<Arc<GroupPages>>,
}

impl Part {
    pub fn whole(group: usize, group_rows: usize) -> Self {
        Self { group, group_rows, selected: std::iter::once(0..group_rows).collect(), pages: None }
    }

    pub fn is_whole(&self) -> bool {
        self.selected.ranges().first().is_some_and(|first| first.len() == self.group_rows)
    }

    /// The page index of `leaf`, if it is loaded.
    pub fn index(&self, leaf: usize) -> Option<&ChunkPages> {
        self.pages.as_ref()?.0[leaf].as_ref()
    }

    /// Only the selected rows that lie in `span`.
    pub fn within(&self, span: Range<usize>) -> Self {
        let clip = |range: &Range<usize>| range.start.max(span.start)..range.end.min(span.end);
        let selected = self.selected.ranges().iter().map(clip).collect();
        Self { selected, pages: self.pages.clone(), ..*self }
    }
}

/// Row groups that one reader decodes in turn. Small ones then share a request and fill batches.
#[derive(Debug, Clone, Default)]
pub(crate) struct Run(pub Vec<Part>);

impl Run {
    pub fn selected_rows(&self) -> usize {
        self.0.iter().map(|part| part.selected.count()).sum()
    }

    /// The selected rows, counted from the start of the run's first row group.
    pub fn selected(&self) -> Rows {
        let mut start = 0;
        let mut rows = Rows::default();
        for part in &self.0 {
            part.selected.ranges().iter().for_each(|r| rows.push(start + r.start..start + r.end));
            start += part.group_rows;
        }
        rows
    }

    /// Keeps `kept`, which counts only the rows that are selected now.
    pub fn narrow(self, kept: &Rows) -> Self {
        let mut kept = kept.ranges().iter().peekable();
        let mut seen = 0;
        let mut parts = self.0;
        for part in &mut parts {
            let mut selected = Rows::default();
            for range in part.selected.ranges() {
                let end = seen + range.len();
                while let Some(next) = kept.peek().filter(|next| next.start < end) {
                    let (from, to) = (next.start.max(seen) - seen, next.end.min(end) - seen);
                    selected.push(range.start + from..range.start + to);
                    if next.end > end {
                        break;
                    }
                    kept.next();
                }
                seen = end;
            }
            part.selected = selected;
        }
        parts.retain(|part| !part.selected.ranges().is_empty());
        Self(parts)
    }
}
