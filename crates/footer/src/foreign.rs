//! Judges metadata that did not come through the footer cache: that of an encrypted file, or from
//! a reader factory of the user's own.

use std::sync::Arc;

use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::parquet::basic::ColumnOrder;
use datafusion::parquet::errors::Result;
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use datafusion_fastscan_common::leaves::leaf_types;
use datafusion_fastscan_parquet::format::chunk::RawStatistics;

use crate::columns::sanitise;
use crate::trust::{LeafTrust, Provenance, TYPE_DEFINED_ORDER, WriterFaults};

/// `metadata`, with only the statistics that hold under any filter. Those of pages are left out,
/// since DataFusion's opener would load them for itself.
pub(crate) fn judged(metadata: Arc<ParquetMetaData>) -> Result<Arc<ParquetMetaData>> {
    let file = metadata.file_metadata();
    let (parquet, writer) = (file.schema_descr(), WriterFaults::of(file.created_by()));
    let arrow = parquet_to_arrow_schema(parquet, file.key_value_metadata())?;
    let leaves = parquet.columns().iter().zip(leaf_types(arrow.fields())).enumerate();
    let trust: Vec<_> = leaves
        .map(|(position, (leaf, data_type))| {
            let order = match file.column_order(position) {
                ColumnOrder::UNDEFINED => None,
                ColumnOrder::TYPE_DEFINED_ORDER(_) => Some(TYPE_DEFINED_ORDER),
                _ => Some(0),
            };
            LeafTrust::new(leaf, data_type, Provenance { order, writer })
        })
        .collect();

    // The builder keeps the file's decryptor, which nothing else can carry over.
    let mut builder = Arc::unwrap_or_clone(metadata).into_builder().set_column_index(None);
    let mut groups = builder.take_row_groups();
    for group in &mut groups {
        let rows = group.num_rows().try_into().unwrap_or(0);
        for (column, judge) in group.columns_mut().iter_mut().zip(&trust) {
            let summary = judge.summarise(&claims(column), rows);
            *column = (sanitise(column.clone(), &summary)?.into_builder())
                .set_column_index_offset(None)
                .set_column_index_length(None)
                .build()?;
        }
    }
    Ok(Arc::new(builder.set_row_groups(groups).build()))
}

fn claims(column: &ColumnChunkMetaData) -> RawStatistics<'_> {
    let Some(written) = column.statistics() else {
        return RawStatistics::default();
    };
    RawStatistics {
        min: written.min_bytes_opt(),
        max: written.max_bytes_opt(),
        deprecated: written.is_min_max_deprecated(),
        has_dictionary: column.dictionary_page_offset().is_some(),
        null_count: written.null_count_opt().map(u64::cast_signed),
        ..RawStatistics::default()
    }
}
