//! Has the parquet crate decode the slots that our decoder does not.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::common::Result;
use datafusion::parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups, RowSelection};
use datafusion::parquet::column::page::{PageIterator, PageReader};
use datafusion::parquet::errors::Result as ParquetResult;
use datafusion::parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use datafusion_fastscan_footer::internal::metadata::Columns;
use datafusion_fastscan_parquet::guarded;
use datafusion_fastscan_parquet::ranges::SparseBytes;

use super::fallback_pages::{FetchedPages, WantedGroup, selected_in_all};
use super::int96::check_page;
use super::pages::visit_pages;
use crate::adapter::Extractor;
use crate::file::OpenFile;
use crate::read_plan::fallback_columns::FallbackColumns;

/// The selected rows of some slots, across the row groups of a run.
pub(super) struct FallbackBatches {
    reader: ParquetRecordBatchReader,
    /// Rows that the reader has returned, and the caller has not taken yet.
    spare: Option<RecordBatch>,
    extractor: Arc<Extractor>,
    memory_size: usize,
}

impl FallbackBatches {
    /// Reads the bytes of `groups` that are not among those `at_hand`. Some row is selected.
    pub async fn open(
        file: &OpenFile,
        slots: &FallbackColumns,
        groups: &[WantedGroup],
        at_hand: &SparseBytes,
    ) -> Result<Self> {
        let pages = FetchedPages::fetch(file, &slots.leaves, groups, at_hand).await?;
        file.metrics.left_to_parquet_crate.add(slots.leaves.len() * groups.len());
        let (memory_size, selected) = (pages.size(), selected_in_all(groups));
        let groups = Groups { columns: &file.columns, slots, groups, pages };
        let (count, total) = (selected.count(), groups.num_rows());
        let selection = (count < total).then(|| {
            RowSelection::from_consecutive_ranges(selected.ranges().iter().cloned(), total)
        });
        let batch_size = file.scan.batch_size.min(count);
        let reader = decoding(file, || {
            ParquetRecordBatchReader::try_new_with_row_groups(
                &slots.levels,
                &groups,
                batch_size,
                selection,
            )
        })?;
        Ok(Self { reader, spare: None, extractor: Arc::clone(&slots.extractor), memory_size })
    }

    pub fn memory_size(&self) -> usize {
        self.memory_size
    }

    /// The slots of the next `rows` rows.
    pub fn next(&mut self, file: &OpenFile, rows: usize) -> Result<Vec<ArrayRef>> {
        let mut batches = Vec::from_iter(self.spare.take());
        while batches.iter().map(RecordBatch::num_rows).sum::<usize>() < rows {
            let batch = decoding(file, || self.reader.next().transpose())?
                .filter(|batch| batch.num_rows() > 0);
            batches.push(batch.ok_or_else(|| {
                file.footer.error("is corrupt: its pages and its footer differ in rows")
            })?);
        }
        let mut batch = match &batches[..] {
            [only] => only.clone(),
            several => concat_batches(several[0].schema_ref(), several)?,
        };
        if batch.num_rows() > rows {
            self.spare = Some(batch.slice(rows, batch.num_rows() - rows));
            batch = batch.slice(0, rows);
        }
        Ok(self.extractor.extract(&batch)?)
    }
}

/// The parquet crate panics on some damaged pages.
fn decoding<T, E: std::fmt::Display>(
    file: &OpenFile,
    decode: impl FnOnce() -> Result<T, E>,
) -> Result<T> {
    guarded(decode).map_err(|cause| file.footer.error(format_args!("cannot be decoded: {cause}")))
}

struct Groups<'a> {
    columns: &'a Columns,
    slots: &'a FallbackColumns,
    groups: &'a [WantedGroup],
    pages: FetchedPages,
}

impl RowGroups for Groups<'_> {
    fn num_rows(&self) -> usize {
        self.groups.iter().map(|wanted| wanted.group_rows).sum()
    }

    fn column_chunks(&self, leaf: usize) -> ParquetResult<Box<dyn PageIterator>> {
        let pages = self.groups.iter().map(|wanted| {
            let mut reader = self.pages.reader(self.columns, wanted, leaf)?;
            if let Some(&(_, check)) = self.slots.int96_checks.iter().find(|(at, _)| *at == leaf) {
                let column =
                    self.metadata().row_group(wanted.group).column(leaf).column_descr_ptr();
                reader = visit_pages(reader, move |page| check_page(page, &column, check));
            }
            Ok(reader)
        });
        Ok(Box::new(Chunks(pages.collect::<Vec<_>>().into_iter())))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(self.groups.iter().map(|wanted| self.metadata().row_group(wanted.group)))
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.columns.metadata()
    }
}

struct Chunks(std::vec::IntoIter<ParquetResult<Box<dyn PageReader>>>);

impl Iterator for Chunks {
    type Item = ParquetResult<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next()
    }
}

impl PageIterator for Chunks {}
