//! A file that one partition of a scan has opened.

use std::ops::Range;
use std::sync::Arc;

use datafusion::common::{DataFusionError, Result};
use datafusion_fastscan_common::adapter::UnreadableColumn;
use datafusion_fastscan_footer::internal::metadata::{Columns, Footer, GroupPages};
use datafusion_fastscan_parquet::Malformed;
use datafusion_fastscan_parquet::ranges::{SparseBytes, merge};

use crate::metrics::Metrics;
use crate::prune::leaves::LeafPruner;
use crate::read_plan::ReadPlan;
use crate::remember::nan::TableKnowledge;
use crate::spec::ScanSpec;

pub(crate) struct OpenFile {
    pub scan: Arc<ScanSpec>,
    pub metrics: Arc<Metrics>,
    pub footer: Footer,
    pub columns: Arc<Columns>,
    pub plan: Arc<ReadPlan>,
    pub table: TableKnowledge,
}

impl OpenFile {
    pub fn is_local(&self) -> bool {
        self.footer.store().is_local()
    }

    pub fn group_rows(&self, group: usize) -> usize {
        self.columns.metadata().row_group(group).num_rows() as usize
    }

    /// The bytes that the scan's leaves take in `group` once decompressed.
    pub fn uncompressed_size(&self, group: usize) -> u64 {
        let leaves = 0..self.plan.layout.parquet().num_columns();
        leaves
            .map(|leaf| self.columns.chunk(group, leaf).uncompressed_size)
            .fold(0, u64::saturating_add)
    }

    pub fn pruner(&self) -> Option<Arc<LeafPruner>> {
        self.plan.pruning.as_ref()?.pruner()
    }

    /// The page index of `group`, if any of `leaves` has pages to skip.
    pub async fn page_index(
        &self,
        group: usize,
        mut leaves: impl Iterator<Item = usize>,
    ) -> Result<Option<Arc<GroupPages>>> {
        if !self.scan.options.enable_page_index
            || !leaves.any(|leaf| self.columns.has_several_pages(group, leaf))
        {
            return Ok(None);
        }
        let filtered = self.plan.pruning.as_ref().map(|pruning| Arc::clone(&pruning.leaves));
        self.footer.pages(&self.columns, group, &filtered.unwrap_or_default()).await.map(Some)
    }

    /// Reads `ranges`, joining those that touch.
    pub async fn fetch(&self, ranges: Vec<Range<u64>>) -> Result<SparseBytes> {
        let ranges = merge(ranges, |last, next| last.end == next.start);
        let bytes = SparseBytes::new(&ranges, self.footer.read(&ranges).await?);
        self.metrics.parquet.bytes_scanned.add(bytes.size());
        Ok(bytes)
    }

    /// The bytes `at_hand`, and those of `ranges` that are not among them.
    pub async fn fetch_more(
        &self,
        at_hand: &SparseBytes,
        mut ranges: Vec<Range<u64>>,
    ) -> Result<SparseBytes> {
        ranges.retain(|range| at_hand.get(range).is_none());
        Ok(self.fetch(ranges).await?.with(at_hand))
    }

    /// The error for damage in the pages of `slot`.
    pub fn damaged_slot(&self, slot: usize, cause: Malformed) -> DataFusionError {
        match &self.plan.slots[slot].slot {
            slot if slot.leaves().count() > 1 => self.damaged_column(&slot.path, cause),
            slot => self.damaged(slot.first_leaf, cause),
        }
    }

    /// The error for damage in the pages of `leaf`.
    pub fn damaged(&self, leaf: usize, cause: Malformed) -> DataFusionError {
        self.damaged_column(self.plan.layout.parquet().columns()[leaf].path().string(), cause)
    }

    fn damaged_column(&self, column: impl std::fmt::Display, cause: Malformed) -> DataFusionError {
        self.footer
            .error(format_args!("is damaged, and its column {column} cannot be decoded: {cause}"))
    }

    /// Any other error comes from the query's own expressions, or names the file already.
    pub fn name_if_to_blame(&self, error: DataFusionError) -> DataFusionError {
        match UnreadableColumn::behind(&error) {
            Some(cause) => self.footer.error(cause),
            None => error,
        }
    }
}
