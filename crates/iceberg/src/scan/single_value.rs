//! Decodes the values that manifests hold: bounds and partition values.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::ScalarValue;
use uuid::Uuid;

use crate::manifest::PartitionValue;

/// A partition value as `data_type`, unless it is of some other type.
pub(super) fn partition_value(value: &PartitionValue, data_type: &DataType) -> Option<ScalarValue> {
    match (value, data_type) {
        (PartitionValue::Null, _) => ScalarValue::try_new_null(data_type).ok(),
        (PartitionValue::Integer(number), DataType::Int32 | DataType::Date32) => {
            decode(&i32::try_from(*number).ok()?.to_le_bytes(), data_type)
        }
        (
            PartitionValue::Integer(number),
            DataType::Int64 | DataType::Time64(_) | DataType::Timestamp(..),
        ) => decode(&number.to_le_bytes(), data_type),
        (PartitionValue::Integer(_), _) => None,
        // Avro has a UUID type that is text, and some writers use it.
        (PartitionValue::Bytes(text), DataType::FixedSizeBinary(16)) if text.len() != 16 => {
            decode(Uuid::try_parse_ascii(text).ok()?.as_bytes(), data_type)
        }
        (PartitionValue::Bytes(bytes), _) => decode(bytes, data_type),
    }
}

/// Reads Iceberg's single-value encoding. A bound written before its column was widened is
/// still in the narrower type.
pub(super) fn decode(bytes: &[u8], data_type: &DataType) -> Option<ScalarValue> {
    let int = || bytes.try_into().ok().map(i32::from_le_bytes);
    let long = || bytes.try_into().ok().map(i64::from_le_bytes);
    let float = || bytes.try_into().ok().map(f32::from_le_bytes);
    let double = || bytes.try_into().ok().map(f64::from_le_bytes);
    let text = || str::from_utf8(bytes).ok().map(str::to_owned);
    let value = match data_type {
        DataType::Boolean => ScalarValue::Boolean(bytes.try_into().ok().map(|[b]: [u8; 1]| b != 0)),
        DataType::Int32 => ScalarValue::Int32(int()),
        DataType::Int64 => ScalarValue::Int64(long().or_else(|| int().map(i64::from))),
        DataType::Float32 => ScalarValue::Float32(float()),
        DataType::Float64 => ScalarValue::Float64(double().or_else(|| float().map(f64::from))),
        DataType::Decimal128(digits, scale) => {
            ScalarValue::Decimal128(unscaled(bytes), *digits, *scale)
        }
        DataType::Date32 => ScalarValue::Date32(int()),
        DataType::Time64(TimeUnit::Microsecond) => ScalarValue::Time64Microsecond(long()),
        DataType::Timestamp(TimeUnit::Microsecond, zone) => {
            ScalarValue::TimestampMicrosecond(long(), zone.clone())
        }
        DataType::Timestamp(TimeUnit::Nanosecond, zone) => {
            ScalarValue::TimestampNanosecond(long(), zone.clone())
        }
        DataType::Utf8 => ScalarValue::Utf8(text()),
        DataType::Utf8View => ScalarValue::Utf8View(text()),
        DataType::Binary => ScalarValue::Binary(Some(bytes.into())),
        DataType::BinaryView => ScalarValue::BinaryView(Some(bytes.into())),
        DataType::FixedSizeBinary(size) if usize::try_from(*size) == Ok(bytes.len()) => {
            ScalarValue::FixedSizeBinary(*size, Some(bytes.into()))
        }
        _ => return None,
    };
    (!value.is_null()).then_some(value)
}

/// Big-endian two's complement, in as few bytes as hold it.
fn unscaled(bytes: &[u8]) -> Option<i128> {
    let mut padded = [if *bytes.first()? >= 0x80 { 0xff } else { 0 }; 16];
    padded[16usize.checked_sub(bytes.len())?..].copy_from_slice(bytes);
    Some(i128::from_be_bytes(padded))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_from_before_its_column_was_widened() {
        assert_eq!(decode(&(-7i32).to_le_bytes(), &DataType::Int64), Some((-7i64).into()));
        assert_eq!(decode(&1.5f32.to_le_bytes(), &DataType::Float64), Some(1.5f64.into()));
        let decimal = ScalarValue::Decimal128(Some(-2), 20, 2);
        assert_eq!(decode(&[0xfe], &DataType::Decimal128(20, 2)), Some(decimal));
    }

    #[test]
    fn a_uuid_as_bytes_or_as_text() {
        let uuid = Uuid::from_u128(7);
        for bytes in [uuid.as_bytes(), uuid.to_string().as_bytes()] {
            let value = PartitionValue::Bytes(bytes.into());
            let expected = ScalarValue::FixedSizeBinary(16, Some(uuid.into()));
            assert_eq!(partition_value(&value, &DataType::FixedSizeBinary(16)), Some(expected));
        }
    }

    #[test]
    fn a_value_of_another_type_is_not_guessed_at() {
        assert_eq!(partition_value(&PartitionValue::Integer(1 << 40), &DataType::Int32), None);
        assert_eq!(partition_value(&PartitionValue::Integer(1), &DataType::Float64), None);
        assert_eq!(decode(&[1; 17], &DataType::Decimal128(38, 0)), None);
    }
}
