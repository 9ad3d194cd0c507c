//! An Iceberg schema as an Arrow one, with each field's ID in its metadata.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion::parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use iceberg::spec::{NestedField, PrimitiveType, Type};

/// With `view_types`, top-level strings and binaries are views, as in DataFusion's own
/// Parquet tables. The error says which field cannot be read.
pub(super) fn to_arrow(schema: &iceberg::spec::Schema, view_types: bool) -> Result<Schema, String> {
    let fields = schema.as_struct().fields().iter().map(|column| {
        let field = field(column)?;
        Ok(match field.data_type() {
            DataType::Utf8 if view_types => field.with_data_type(DataType::Utf8View),
            DataType::Binary if view_types => field.with_data_type(DataType::BinaryView),
            _ => field,
        })
    });
    fields.collect::<Result<Vec<_>, _>>().map(Schema::new)
}

/// Some writers give -1 to a field that has no ID.
pub(super) fn field_id(field: &Field) -> Option<i32> {
    field.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok().filter(|id| *id >= 0)
}

fn field(source: &NestedField) -> Result<Field, String> {
    let unsupported = || format!("column {} has the type {}", source.name, source.field_type);
    let data_type = match &*source.field_type {
        Type::Primitive(kind) => primitive(kind).ok_or_else(unsupported)?,
        Type::Struct(kind) => {
            DataType::Struct(kind.fields().iter().map(|f| field(f)).collect::<Result<_, _>>()?)
        }
        Type::List(kind) => DataType::List(Arc::new(field(&kind.element_field)?)),
        Type::Map(kind) => {
            let pair = vec![field(&kind.key_field)?, field(&kind.value_field)?];
            DataType::Map(Arc::new(Field::new_struct("key_value", pair, false)), false)
        }
        Type::Variant(_) => return Err(unsupported()),
    };
    let id = HashMap::from([(PARQUET_FIELD_ID_META_KEY.to_owned(), source.id.to_string())]);
    Ok(Field::new(&source.name, data_type, !source.required).with_metadata(id))
}

fn primitive(kind: &PrimitiveType) -> Option<DataType> {
    Some(match *kind {
        PrimitiveType::Boolean => DataType::Boolean,
        PrimitiveType::Int => DataType::Int32,
        PrimitiveType::Long => DataType::Int64,
        PrimitiveType::Float => DataType::Float32,
        PrimitiveType::Double => DataType::Float64,
        PrimitiveType::Decimal { precision: precision @ 1..=38, scale } if scale <= precision => {
            DataType::Decimal128(precision as u8, scale as i8)
        }
        PrimitiveType::Date => DataType::Date32,
        PrimitiveType::Time => DataType::Time64(TimeUnit::Microsecond),
        PrimitiveType::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
        PrimitiveType::Timestamptz => {
            DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
        }
        PrimitiveType::String => DataType::Utf8,
        PrimitiveType::Uuid => DataType::FixedSizeBinary(16),
        PrimitiveType::Fixed(length) => DataType::FixedSizeBinary(length.try_into().ok()?),
        PrimitiveType::Binary => DataType::Binary,
        // Nanoseconds came with format version 3.
        PrimitiveType::TimestampNs | PrimitiveType::TimestamptzNs => return None,
        PrimitiveType::Decimal { .. } => return None,
    })
}
