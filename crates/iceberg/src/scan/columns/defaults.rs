//! The `initial-default` of each field: its value in the rows that are older than the field.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, ListArray, MapArray, StructArray, new_empty_array,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::arrow::temporal_conversions::date32_to_datetime;
use datafusion::common::{Result, ScalarValue, exec_datafusion_err};
use iceberg::spec::{Literal, PrimitiveLiteral, PrimitiveType, TableMetadata, Type};
use serde_json::Value as Json;

use super::schema::field_id;
use crate::metadata::adapt::default_property;

/// Defaults in Iceberg's JSON encoding, by field ID.
#[derive(Debug)]
pub(super) struct Defaults(HashMap<i32, Json>);

impl Defaults {
    pub fn new(metadata: &TableMetadata) -> Self {
        let has_moved_ones = metadata.properties().keys().any(|key| key.starts_with("fastscan."));
        // A column's first type comes last and so wins, since its default converts to any later one.
        let mut schemas: Vec<_> = metadata.schemas_iter().collect();
        schemas.sort_by_key(|schema| Reverse(schema.schema_id()));
        let fields = schemas.into_iter().flat_map(|schema| schema.field_id_to_fields().values());
        let defaults = fields.filter_map(|field| {
            // A default that cannot be encoded stays as NULL, which fails the queries that need it.
            let json = match &field.initial_default {
                Some(default) => encode(default, &field.field_type).unwrap_or_default(),
                None if has_moved_ones => serde_json::from_str(
                    metadata.properties().get(&default_property(field.id.into()))?,
                )
                .unwrap_or_default(),
                None => return None,
            };
            Some((field.id, json))
        });
        Self(defaults.collect())
    }

    pub fn of(&self, field: &Field) -> Result<Option<ScalarValue>> {
        let Some(json) = field_id(field).and_then(|id| self.0.get(&id)) else { return Ok(None) };
        let value = self.decode(json, field.data_type()).filter(|value| !value.is_null());
        let unreadable = || {
            exec_datafusion_err!(
                "the default value {json} of column {} is not of its type",
                field.name()
            )
        };
        value.ok_or_else(unreadable).map(Some)
    }

    fn decode(&self, json: &Json, data_type: &DataType) -> Option<ScalarValue> {
        let array = |items: &Json, field: &Field| -> Option<ArrayRef> {
            let items = items.as_array()?.iter().map(|item| self.decode(item, field.data_type()));
            match items.collect::<Option<Vec<_>>>()? {
                items if items.is_empty() => Some(new_empty_array(field.data_type())),
                items => ScalarValue::iter_to_array(items).ok(),
            }
        };
        Some(match (json, data_type) {
            (Json::Null, _) => ScalarValue::try_new_null(data_type).ok()?,
            (Json::Object(given), DataType::Struct(fields)) => {
                let values = fields.iter().map(|field| {
                    let id = field_id(field)?;
                    let json =
                        given.get(&id.to_string()).or(self.0.get(&id)).unwrap_or(&Json::Null);
                    self.decode(json, field.data_type())?.to_array().ok()
                });
                ScalarValue::Struct(Arc::new(
                    StructArray::try_new(fields.clone(), values.collect::<Option<_>>()?, None)
                        .ok()?,
                ))
            }
            (_, DataType::List(item)) => {
                let items = array(json, item)?;
                let offsets = OffsetBuffer::from_lengths([items.len()]);
                ScalarValue::List(Arc::new(
                    ListArray::try_new(Arc::clone(item), offsets, items, None).ok()?,
                ))
            }
            (_, DataType::Map(entry, _)) => {
                let DataType::Struct(pair) = entry.data_type() else { return None };
                let halves =
                    vec![array(&json["keys"], &pair[0])?, array(&json["values"], &pair[1])?];
                let offsets = OffsetBuffer::from_lengths([halves[0].len()]);
                let entries = StructArray::try_new(pair.clone(), halves, None).ok()?;
                ScalarValue::Map(Arc::new(
                    MapArray::try_new(Arc::clone(entry), offsets, entries, None, false).ok()?,
                ))
            }
            (
                Json::String(text),
                DataType::Binary | DataType::BinaryView | DataType::FixedSizeBinary(_),
            ) => {
                // A UUID has dashes among its hexadecimal digits.
                let digits = text.replace('-', "");
                let bytes = (0..digits.len())
                    .step_by(2)
                    .map(|at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok());
                ScalarValue::Binary(Some(bytes.collect::<Option<_>>()?)).cast_to(data_type).ok()?
            }
            (Json::String(text), _) => {
                ScalarValue::try_from_string(text.clone(), data_type).ok()?
            }
            // Some writers give a date or a time as the integer that a file would store.
            (Json::Number(number), _) if data_type.is_temporal() => {
                ScalarValue::from(number.as_i64()?).cast_to(data_type).ok()?
            }
            (Json::Number(_) | Json::Bool(_), _) => {
                ScalarValue::try_from_string(json.to_string(), data_type).ok()?
            }
            _ => return None,
        })
    }
}

fn encode(default: &Literal, kind: &Type) -> Option<Json> {
    let hex =
        |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>().into();
    match (default, kind) {
        (Literal::Primitive(PrimitiveLiteral::Binary(bytes)), _) => Some(hex(bytes)),
        // This needs no calendar, whose range is narrower.
        (Literal::Primitive(PrimitiveLiteral::Long(number)), _) => Some((*number).into()),
        (Literal::Primitive(PrimitiveLiteral::Int(days)), Type::Primitive(PrimitiveType::Date)) => {
            // As text it still means the same once the column has become a timestamp.
            let text = date32_to_datetime(*days).map(|time| time.date().to_string());
            Some(text.map_or_else(|| (*days).into(), Json::from))
        }
        _ => default.clone().try_into_json(kind).ok(),
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::datatypes::TimeUnit;
    use serde_json::json;

    use super::*;

    #[test]
    fn each_kind_of_default_is_decoded() {
        let pair = Field::new_struct(
            "e",
            vec![Field::new("k", DataType::Utf8, false), Field::new("v", DataType::Int32, true)],
            false,
        );
        for (json, data_type, shown) in [
            (json!(-1), DataType::Int64, "-1"),
            (json!(true), DataType::Boolean, "true"),
            (json!("14.20"), DataType::Decimal128(9, 2), "14.20"),
            (json!("2017-11-16"), DataType::Date32, "2017-11-16"),
            (json!(1), DataType::Date32, "1970-01-02"),
            (
                json!("2017-11-16T22:31:08.123456"),
                DataType::Timestamp(TimeUnit::Microsecond, None),
                "2017-11-16T22:31:08.123456",
            ),
            (json!("00FF"), DataType::FixedSizeBinary(2), "00ff"),
            (json!([1, null]), DataType::new_list(DataType::Int32, true), "[1, ]"),
            (json!({"keys": ["a"], "values": [1]}), DataType::Map(pair.into(), false), "{a: 1}"),
        ] {
            let value =
                Defaults(HashMap::new()).decode(&json, &data_type).unwrap().to_array().unwrap();
            assert_eq!(value.data_type(), &data_type);
            assert_eq!(
                datafusion::arrow::util::display::array_value_to_string(&value, 0).unwrap(),
                shown
            );
        }
        assert_eq!(Defaults(HashMap::new()).decode(&json!("x"), &DataType::Int32), None);
    }
}
