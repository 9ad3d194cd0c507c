use std::ops::Range;

use arrow::array::{Array, ArrayRef, RecordBatch, new_empty_array};
use arrow::compute::concat;
use bytes::Bytes;
use datafusion_fastscan_parquet::Parsed;
use datafusion_fastscan_parquet::decode::{ChunkDecoder, PageIndex, Rows, Selection};
use datafusion_fastscan_parquet::ranges::{SparseBytes, merge};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::file::metadata::{ColumnChunkMetaData, PageIndexPolicy};
use parquet::file::properties::WriterPropertiesBuilder;

/// A file of one column in one row group.
pub struct File {
    pub bytes: Bytes,
    pub metadata: ArrowReaderMetadata,
}

impl File {
    pub fn write(column: ArrayRef, is_optional: bool, properties: WriterPropertiesBuilder) -> Self {
        let rows = RecordBatch::try_from_iter_with_nullable([("c", column, is_optional)]).unwrap();
        let mut writer =
            ArrowWriter::try_new(Vec::new(), rows.schema(), Some(properties.build())).unwrap();
        writer.write(&rows).unwrap();
        let bytes = Bytes::from(writer.into_inner().unwrap());
        let options = ArrowReaderOptions::new().with_offset_index_policy(PageIndexPolicy::Required);
        Self { metadata: ArrowReaderMetadata::load(&bytes, options).unwrap(), bytes }
    }

    pub fn rows(&self) -> usize {
        self.metadata.metadata().row_group(0).num_rows() as usize
    }

    pub fn chunk(&self, leaf: usize) -> &ColumnChunkMetaData {
        self.metadata.metadata().row_group(0).column(leaf)
    }

    /// `dictionary_encoded` need not be true.
    pub fn index(&self, leaf: usize, dictionary_encoded: Option<usize>) -> PageIndex<'_> {
        let locations = self.metadata.metadata().offset_index().unwrap()[0][leaf].page_locations();
        PageIndex { locations, dictionary_encoded }
    }

    /// The column as the parquet crate reads it.
    pub fn reference(&self) -> ArrayRef {
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(
            self.bytes.clone(),
            self.metadata.clone(),
        );
        reader
            .with_batch_size(self.rows())
            .build()
            .unwrap()
            .next()
            .unwrap()
            .unwrap()
            .column(0)
            .clone()
    }

    pub fn decoder(&self, has_index: bool, block: u64) -> ChunkDecoder {
        let index = has_index.then(|| self.index(0, Some(1)));
        ChunkDecoder::new(
            self.chunk(0),
            self.rows(),
            self.metadata.schema().field(0).data_type().clone(),
            index,
            block,
        )
    }

    pub fn fetch(&self, ranges: Vec<Range<u64>>) -> SparseBytes {
        let ranges = merge(ranges, |_, _| false);
        SparseBytes::new(
            &ranges,
            ranges.iter().map(|it| self.bytes.slice(it.start as usize..it.end as usize)).collect(),
        )
    }

    pub fn supply(&self, decoder: &mut ChunkDecoder, selection: &Selection) -> Parsed<()> {
        loop {
            let mut ranges = Vec::new();
            decoder.recall(selection)?;
            decoder.missing(selection, &mut ranges);
            if ranges.is_empty() {
                return Ok(());
            }
            decoder.supply(selection, &self.fetch(ranges))?;
        }
    }
}

/// The selected rows, read `batch` at a time. `like` has their type.
pub fn read_all(
    selection: &Selection,
    batch: usize,
    like: &dyn Array,
    mut read: impl FnMut(&Rows<'_>) -> Parsed<ArrayRef>,
) -> Parsed<ArrayRef> {
    let (mut rest, mut arrays, room) =
        (selection.window(), vec![new_empty_array(like.data_type())], &mut Vec::new());
    loop {
        let rows = selection.next_rows(&mut rest, batch, room);
        if rows.is_empty() {
            return Ok(concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>()).unwrap());
        }
        let array = read(&rows)?;
        array.to_data().validate_full().unwrap();
        arrays.push(array);
    }
}
