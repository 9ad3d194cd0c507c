//! Metadata for code that takes statistics at their word: DataFusion's opener and the parquet
//! crate's readers.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, ScalarValue};
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::metadata::{
    ColumnChunkMetaData, ColumnIndexBuilder, KeyValue, OffsetIndexBuilder, ParquetMetaData,
    ParquetMetaDataBuilder,
};
use datafusion::parquet::file::page_index::column_index::ColumnIndexMetaData;
use datafusion::parquet::file::page_index::offset_index::{OffsetIndexMetaData, PageLocation};
use datafusion::parquet::file::statistics::Statistics;
use datafusion_fastscan_common::AccessTree;
use datafusion_fastscan_common::pruning::Summary;
use datafusion_fastscan_parquet::format::chunk::RawStatistics;
use datafusion_fastscan_parquet::format::skim::SPARK_KEYS;

use crate::cache::{Key, Weighed};
use crate::column_use::ColumnUse;
use crate::columns::{Columns, metadata_weight};
use crate::footer::Footer;
use crate::layout::Layout;
use crate::pages::IndexBytes;

/// Metadata, and the layout that owns its schema.
pub(crate) struct Sanitised<T> {
    pub value: T,
    weight: usize,
    _layout: Arc<Layout>,
}

impl<T: Send + Sync + 'static> Weighed for Sanitised<T> {
    fn weight(&self) -> usize {
        self.weight
    }
}

impl Footer {
    /// Metadata for `layout` on which DataFusion prunes soundly, given how its filter uses the
    /// leaves in `uses`. It has a page index if that filter could use one.
    pub(crate) async fn opener_metadata(
        &self,
        layout: &Arc<Layout>,
        uses: &Arc<[(usize, ColumnUse)]>,
    ) -> Result<Arc<ParquetMetaData>> {
        let key = Key::Opener(Arc::clone(self.id()), layout.id(), Arc::clone(uses));
        let entry = self.cached(key, |footer| {
            let (layout, uses) = (Arc::clone(layout), Arc::clone(uses));
            async move {
                let columns = footer.load_columns(Arc::clone(&layout)).await?;
                let metadata = footer.for_filter(&columns, &uses).await?;
                let weight = metadata_weight(&metadata, &layout);
                Ok(Sanitised { value: Arc::new(metadata), weight, _layout: layout })
            }
        });
        Ok(Arc::clone(&entry.await?.value))
    }

    async fn for_filter(
        &self,
        columns: &Columns,
        uses: &[(usize, ColumnUse)],
    ) -> Result<ParquetMetaData> {
        let use_of = |leaf| uses.iter().find(|(used, _)| *used == leaf).map(|(_, found)| *found);
        let groups = columns.sanitised(|group, leaf, safe| {
            let written = columns.metadata().row_group(group).column(leaf);
            restore(safe, written, &columns.chunk(group, leaf).summary, use_of(leaf))
        })?;
        let layout = columns.layout();
        let pairs = match Arc::ptr_eq(layout, self.layout()) {
            true => self.key_values().await?,
            false => {
                // This one key saves a check of the file's INT96 values.
                let by_spark = KeyValue::new(SPARK_KEYS[0].to_owned(), None);
                layout.narrow_key_values(self.index.skim.is_by_spark.then(|| vec![by_spark]))
            }
        };
        let file = layout.file_metadata(&self.index.skim, pairs);
        let metadata = ParquetMetaDataBuilder::new(file).set_row_groups(groups);

        let groups = 0..columns.metadata().num_row_groups();
        let filtered: Vec<_> = uses.iter().map(|(leaf, _)| *leaf).collect();
        let paged = |group| filtered.iter().any(|leaf| columns.has_several_pages(group, *leaf));
        if !groups.clone().any(paged) {
            return Ok(metadata.build());
        }
        let raw = self.index_bytes(columns, groups.clone(), |_, _| true, &filtered).await?;
        let by_group = raw.chunks(columns.layout().file_leaves().len()).enumerate();
        let indexes = by_group.map(|(group, raw)| {
            let chunk = |(leaf, raw)| chunk_index(columns, (group, leaf), raw, use_of(leaf));
            raw.iter().enumerate().map(chunk).collect::<Option<(Vec<_>, Vec<_>)>>()
        });
        // The reader needs the page locations of every chunk or of none.
        let (statistics, offsets) = indexes.collect::<Option<(Vec<_>, Vec<_>)>>().unzip();
        Ok(metadata.set_column_index(statistics).set_offset_index(offsets).build())
    }

    /// The metadata that a reader of `access` needs, with the file's key-value pairs.
    pub(crate) async fn reader_metadata(
        &self,
        access: &Arc<AccessTree>,
        supplied: Option<&SchemaRef>,
    ) -> Result<ArrowReaderMetadata> {
        let key = Key::Reader(Arc::clone(self.id()), Arc::clone(access), supplied.cloned());
        let entry = self.cached(key, |footer| {
            let (access, supplied) = (Arc::clone(access), supplied.cloned());
            async move {
                let layout = footer.narrow(&access);
                let columns = footer.load_columns(Arc::clone(&layout)).await?;
                let mut pairs = footer.key_values().await?;
                if !Arc::ptr_eq(&layout, footer.layout()) {
                    pairs = layout.narrow_key_values(pairs);
                }
                let file = layout.file_metadata(&footer.index.skim, pairs);
                let metadata =
                    ParquetMetaData::new(file, columns.sanitised(|_, _, safe| Ok(safe))?);
                // The reader's tree of fields is about as large as the Arrow schema.
                let weight =
                    metadata_weight(&metadata, &layout) + 2 * layout.arrow().fields().size();
                let options =
                    supplied.into_iter().fold(ArrowReaderOptions::new(), |o, s| o.with_schema(s));
                let value =
                    ArrowReaderMetadata::try_new(Arc::new(metadata), options).map_err(|cause| {
                        footer.error(format_args!("cannot be read as asked: {cause}"))
                    })?;
                Ok(Sanitised { value, weight, _layout: layout })
            }
        });
        Ok(entry.await?.value.clone())
    }
}

/// Gives back to `safe` what sanitising took but this filter can use.
fn restore(
    safe: ColumnChunkMetaData,
    written: &ColumnChunkMetaData,
    summary: &Summary,
    used: Option<ColumnUse>,
) -> Result<ColumnChunkMetaData, ParquetError> {
    let lost_statistics = safe.statistics().is_none();
    // Without this the opener would load the page index itself, whole and unjudged.
    let mut builder =
        safe.into_builder().set_column_index_offset(None).set_column_index_length(None);
    if used == Some(ColumnUse::Equality) {
        builder = builder
            .set_bloom_filter_offset(written.bloom_filter_offset())
            .set_bloom_filter_length(written.bloom_filter_length());
    }
    // The opener also proves that every row passes. It cannot without a null count, nor for
    // equality when the bounds differ, so neither NULL nor NaN is overlooked.
    let statistics = match (used, &summary.min, &summary.max) {
        _ if !lost_statistics => None,
        (
            Some(ColumnUse::Equality),
            Some(ScalarValue::Float32(Some(min))),
            Some(ScalarValue::Float32(Some(max))),
        ) => Some(Statistics::float(Some(min.next_down()), Some(max.next_up()), None, None, false)),
        (
            Some(ColumnUse::Equality),
            Some(ScalarValue::Float64(Some(min))),
            Some(ScalarValue::Float64(Some(max))),
        ) => {
            Some(Statistics::double(Some(min.next_down()), Some(max.next_up()), None, None, false))
        }
        (Some(ColumnUse::Equality | ColumnUse::Comparison), Some(_), Some(_))
            if summary.nan_free =>
        {
            written.statistics().filter(|written| written.null_count_opt().is_none()).cloned()
        }
        _ => None,
    };
    statistics.into_iter().fold(builder, |builder, kept| builder.set_statistics(kept)).build()
}

fn chunk_index(
    columns: &Columns,
    (group, leaf): (usize, usize),
    raw: &IndexBytes,
    used: Option<ColumnUse>,
) -> Option<(ColumnIndexMetaData, OffsetIndexMetaData)> {
    let row_group = columns.metadata().row_group(group);
    let locations = match row_group.num_rows() {
        0 => Vec::new(),
        _ => raw.locations(columns, group, leaf)?,
    };
    let judged = raw.judged(columns, (group, leaf), &locations);

    let statistics = judged.and_then(|pages| column_index(row_group.column(leaf), &pages, used?));
    Some((statistics.unwrap_or(ColumnIndexMetaData::NONE), offset_index(locations)))
}

fn column_index(
    column: &ColumnChunkMetaData,
    pages: &[(RawStatistics<'_>, Summary)],
    used: ColumnUse,
) -> Option<ColumnIndexMetaData> {
    let mut index = ColumnIndexBuilder::new(column.column_type());
    for (claims, summary) in pages {
        let bounded = summary.min.is_some() && summary.max.is_some();
        let covers_all = summary.nan_free || used == ColumnUse::Equality;
        if !(summary.all_null || (bounded && covers_all)) {
            return None;
        }
        let null_count = summary.null_count.or((used != ColumnUse::Other).then_some(0))?;
        let bytes = |bound: Option<&[u8]>| bound.unwrap_or_default().to_vec();
        index.append(summary.all_null, bytes(claims.min), bytes(claims.max), null_count as i64);
    }
    index.build().ok()
}

fn offset_index(locations: Vec<PageLocation>) -> OffsetIndexMetaData {
    let mut index = OffsetIndexBuilder::new().build();
    index.page_locations = locations;
    index
}
