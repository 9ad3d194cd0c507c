//! Builds small, valid footers out of the parts of a large one, for the parquet crate to decode.

use std::sync::Arc;

use parquet::file::metadata::{
    ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader, RowGroupMetaData,
};
use parquet::schema::types::SchemaDescPtr;

use super::shape::{COLUMN_CHUNK, COLUMN_ORDERS, SCHEMA};
use super::skim::{Skim, check_schema_tree};
use super::thrift::{I16, I32, I64, LIST, STRUCT, Writer};
use crate::{Malformed, Parsed, guarded};

/// Decodes a footer that holds a schema and its column orders, but no row groups.
pub fn decode_schema(schema: &[u8], column_orders: Option<&[u8]>) -> Parsed<ParquetMetaData> {
    let mut footer = Writer::default();
    SCHEMA.append(schema, footer.field(1, I32).int(1).field(2, LIST))?;
    check_schema_tree(schema)?;
    footer.field(3, I64).int(0).field(4, LIST).list(0, STRUCT);
    if let Some(orders) = column_orders {
        COLUMN_ORDERS.append(orders, footer.field(7, LIST))?;
    }
    guarded(|| ParquetMetaDataReader::decode_metadata(&footer.stop().0))
}

/// Decodes every row group of `skim` with only `chunks`, which are those of `schema`'s leaves,
/// row group by row group.
pub fn decode_row_groups(
    skim: &Skim,
    schema: &SchemaDescPtr,
    chunks: &[&[u8]],
) -> Parsed<Vec<RowGroupMetaData>> {
    let leaves = schema.num_columns();
    let chunk_bytes: usize = chunks.iter().map(|chunk| chunk.len()).sum();
    let mut footer = Writer(Vec::with_capacity(chunk_bytes + 48 * (skim.groups.len() + 1)));
    footer.field(1, I32).int(1).field(3, I64).int(0).field(4, LIST).list(skim.groups.len(), STRUCT);
    for (position, group) in skim.groups.iter().enumerate() {
        footer.field(1, LIST).list(leaves, STRUCT);
        for chunk in &chunks[position * leaves..][..leaves] {
            COLUMN_CHUNK.append(chunk, &mut footer)?;
        }
        footer.field(2, I64).int(group.total_byte_size).field(3, I64).int(group.rows as i64);
        if let Some(offset) = group.file_offset {
            footer.field(5, I64).int(offset);
        }
        footer.field(7, I16).int(group.ordinal.unwrap_or(position as i64)).stop();
    }
    let options = ParquetMetaDataOptions::new().with_schema(Arc::clone(schema));
    let decoded = guarded(|| {
        ParquetMetaDataReader::decode_metadata_with_options(&footer.stop().0, Some(&options))
    })?;
    let groups = decoded.into_builder().take_row_groups();
    let shapes = groups.iter().map(|group| (group.num_rows() as u64, group.num_columns()));
    match shapes.eq(skim.groups.iter().map(|group| (group.rows, leaves))) {
        true => Ok(groups),
        false => Err(Malformed::new("its row groups can be read in two ways")),
    }
}
