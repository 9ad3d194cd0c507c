//! An Iceberg schema as an Arrow one, with each field's ID in its metadata.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion::common::{Result, exec_err};
use datafusion::parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use iceberg::spec::{NestedField, PrimitiveType, TableMetadata, Type};

use crate::metadata::adapt::type_property;

/// In a field's metadata: the Iceberg type, which cannot be read, for which binary stands in.
const UNREADABLE_TYPE: &str = "fastscan:unreadable_type";

/// With `view_types`, top-level strings and binaries are views, as in DataFusion's own
/// Parquet tables.
pub(crate) fn to_arrow(
    metadata: &TableMetadata,
    schema: &iceberg::spec::Schema,
    view_types: bool,
) -> Schema {
    let has_stand_ins = metadata.properties().keys().any(|key| key.starts_with("fastscan."));
    let real_type = |id: i32| match has_stand_ins {
        true => {
            metadata.properties().get(&type_property(schema.schema_id().into(), id.into())).cloned()
        }
        false => None,
    };
    let fields = schema.as_struct().fields().iter().map(|column| {
        let field = field(column, &real_type);
        match field.data_type() {
            DataType::Utf8 if view_types => field.with_data_type(DataType::Utf8View),
            DataType::Binary if view_types => field.with_data_type(DataType::BinaryView),
            _ => field,
        }
    });
    Schema::new(fields.collect::<Vec<_>>())
}

/// Some writers give -1 to a field that has no ID.
pub(crate) fn field_id(field: &Field) -> Option<i32> {
    field.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok().filter(|id| *id >= 0)
}

/// Fails if `field`, or a part of it, has a type that cannot be read.
pub(crate) fn check_readable(field: &Field) -> Result<()> {
    if let Some(kind) = field.metadata().get(UNREADABLE_TYPE) {
        return exec_err!(
            "column {} has the Iceberg type {kind}, which cannot be read; leave it out of the query",
            field.name()
        );
    }
    match field.data_type() {
        DataType::Struct(children) => children.iter().try_for_each(|child| check_readable(child)),
        DataType::List(child) | DataType::Map(child, _) => check_readable(child),
        _ => Ok(()),
    }
}

fn field(source: &NestedField, real_type: &dyn Fn(i32) -> Option<String>) -> Field {
    let child = |source| field(source, real_type);
    let data_type = match (real_type(source.id), &*source.field_type) {
        (Some(name), _) => match name.as_str() {
            "unknown" => Ok(DataType::Null),
            "timestamp_ns" => primitive(&PrimitiveType::TimestampNs).ok_or(name),
            "timestamptz_ns" => primitive(&PrimitiveType::TimestamptzNs).ok_or(name),
            _ => Err(name),
        },
        (_, Type::Primitive(kind)) => primitive(kind).ok_or_else(|| kind.to_string()),
        (_, Type::Struct(kind)) => {
            Ok(DataType::Struct(kind.fields().iter().map(|it| child(it)).collect()))
        }
        (_, Type::List(kind)) => Ok(DataType::List(Arc::new(child(&kind.element_field)))),
        (_, Type::Map(kind)) => {
            let pair = vec![child(&kind.key_field), child(&kind.value_field)];
            Ok(DataType::Map(Arc::new(Field::new_struct("key_value", pair, false)), false))
        }
        (_, other @ Type::Variant(_)) => Err(other.to_string()),
    };
    let mut metadata =
        HashMap::from([(PARQUET_FIELD_ID_META_KEY.to_owned(), source.id.to_string())]);
    let data_type = data_type.unwrap_or_else(|name| {
        metadata.insert(UNREADABLE_TYPE.to_owned(), name);
        DataType::Binary
    });
    Field::new(&source.name, data_type, !source.required).with_metadata(metadata)
}

pub(crate) fn primitive(kind: &PrimitiveType) -> Option<DataType> {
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
        PrimitiveType::TimestampNs => DataType::Timestamp(TimeUnit::Nanosecond, None),
        PrimitiveType::TimestamptzNs => {
            DataType::Timestamp(TimeUnit::Nanosecond, Some("UTC".into()))
        }
        PrimitiveType::Decimal { .. } => return None,
    })
}
