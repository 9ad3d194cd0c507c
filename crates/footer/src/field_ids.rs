//! Keeps the field IDs of a Parquet schema, by which Iceberg finds its columns.
//!
//! If a file stores an Arrow schema, the parquet crate takes each field's metadata from that alone,
//! and some writers leave the IDs out of it.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef, Fields};
use datafusion::parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use datafusion_fastscan_common::leaves::{item_of, with_item};

/// `hinted`, with the IDs of `plain`, which is the same schema read without its Arrow schema.
pub(crate) fn with_field_ids(hinted: &Fields, plain: &Fields) -> Fields {
    hinted.iter().zip(plain).map(|(hinted, plain)| with_ids(hinted, plain)).collect()
}

fn with_ids(hinted: &FieldRef, plain: &FieldRef) -> FieldRef {
    let (own, other) = (hinted.data_type(), plain.data_type());
    let data_type = match (own, other, item_of(own).zip(item_of(other))) {
        (DataType::Struct(own), DataType::Struct(other), _) => {
            DataType::Struct(with_field_ids(own, other))
        }
        (.., Some((own_item, other))) => with_item(own, with_ids(own_item, other)),
        _ => own.clone(),
    };
    let mut field = hinted.as_ref().clone().with_data_type(data_type);
    let id = plain.metadata().get_key_value(PARQUET_FIELD_ID_META_KEY);
    field.metadata_mut().extend(id.map(|(key, id)| (key.clone(), id.clone())));
    Arc::new(field)
}
