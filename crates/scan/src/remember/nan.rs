//! Finds out which chunks of a float column hold no NaN.
//!
//! A NaN sorts outside a chunk's bounds, so `x > 5` can only prune a chunk that is known to have
//! none. The footer or the table may say so. Otherwise a scan checks the pages that it decodes.

use std::ops::Range;
use std::sync::Arc;

use datafusion::datasource::listing::PartitionedFile;
use datafusion_fastscan_common::ColumnPath;
use datafusion_fastscan_common::pruning::{FileBounds, WantsNanProofs};
use datafusion_fastscan_footer::internal::data::DataKey;
use datafusion_fastscan_parquet::ranges::merge;

use crate::file::OpenFile;

/// A float column by whose bounds the scan or its table would prune, and its leaf in some files.
pub(crate) type FloatColumn = (ColumnPath, usize);

/// What the table knows about the float columns of one file.
#[derive(Default)]
pub(crate) struct TableKnowledge {
    nan_free_leaves: Vec<usize>,
    wants_proofs: Option<Arc<WantsNanProofs>>,
}

impl TableKnowledge {
    pub fn of(file: &PartitionedFile, floats: &[FloatColumn]) -> Self {
        let Some(bounds) = file.extension::<FileBounds>() else { return Self::default() };
        let known = floats.iter().filter(|(path, _)| {
            bounds.columns.get(path).is_some_and(|it| it.nan_free(bounds.index))
        });
        Self {
            nan_free_leaves: known.map(|(_, leaf)| *leaf).collect(),
            wants_proofs: file.extensions.get_arc(),
        }
    }
}

impl OpenFile {
    fn checked_rows(&self, group: usize, leaf: usize) -> Option<Arc<Vec<Range<u64>>>> {
        self.footer.data_cache()?.get(
            Some(self.footer.id()),
            DataKey::NanFree(self.columns.byte_range(group, leaf).start),
        )
    }

    fn is_proved_nan_free(&self, group: usize, leaf: usize) -> bool {
        let (rows, summary) =
            (self.group_rows(group) as u64, &self.columns.chunk(group, leaf).summary);
        summary.nan_free
            || self
                .checked_rows(group, leaf)
                .is_some_and(|checked| checked.first() == Some(&(0..rows)))
    }

    /// Whether the bounds of a chunk, and of its pages, cover all of its values.
    pub fn is_nan_free(&self, group: usize, leaf: usize) -> bool {
        self.scan.settings.assumes_no_nan
            || self.table.nan_free_leaves.contains(&leaf)
            || self.is_proved_nan_free(group, leaf)
    }

    /// Whether the pages of a chunk are worth checking.
    pub fn looks_for_nan(&self, group: usize, leaf: usize) -> bool {
        self.plan.floats.iter().any(|(_, float)| *float == leaf)
            && self.footer.data_cache().is_some()
            && !self.is_nan_free(group, leaf)
    }

    /// Notes that `rows` of a chunk hold no NaN.
    pub fn note_nan_free(&self, group: usize, leaf: usize, rows: Vec<Range<usize>>) {
        let (Some(cache), false) = (self.footer.data_cache(), rows.is_empty()) else { return };
        let (known, new) = (
            self.checked_rows(group, leaf).unwrap_or_default(),
            rows.iter().map(|it| it.start as u64..it.end as u64),
        );
        let rows = merge(new.chain(known.iter().cloned()), |last, next| last.end == next.start);
        let (key, bytes) = (
            DataKey::NanFree(self.columns.byte_range(group, leaf).start),
            size_of_val(rows.as_slice()),
        );
        cache.put(Some(self.footer.id()), key, Arc::new(rows), bytes);
    }
}

/// Tells the table of each column that is now known to have no NaN in the whole file.
impl Drop for OpenFile {
    fn drop(&mut self) {
        let Some(table) = &self.table.wants_proofs else { return };
        for (path, leaf) in
            self.plan.floats.iter().filter(|(_, leaf)| !self.table.nan_free_leaves.contains(leaf))
        {
            if (0..self.columns.metadata().num_row_groups())
                .all(|group| self.is_proved_nan_free(group, *leaf))
            {
                table.0.proved(self.footer.id().meta().location.as_ref(), path);
            }
        }
    }
}
