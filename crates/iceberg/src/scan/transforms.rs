//! What a partition value says about the values of its source column.

use datafusion::arrow::datatypes::{DataType, Date32Type, TimeUnit};
use datafusion::common::ScalarValue;
use iceberg::spec::Transform;

const HOUR_MICROS: i64 = 3_600_000_000;
/// No further year is looked up in the calendar, which ends soon after.
const MAX_YEARS: i64 = 200_000;

/// The type of the partition values that `transform` makes of `source`.
pub(super) fn result_type(transform: Transform, source: &DataType) -> DataType {
    match transform {
        Transform::Identity | Transform::Truncate(_) => source.clone(),
        _ => DataType::Int32,
    }
}

/// Bounds on the source values whose partition values are from `low` to `high`.
pub(super) fn source_range(
    transform: Transform,
    [low, high]: [ScalarValue; 2],
    source: &DataType,
) -> Option<[ScalarValue; 2]> {
    match (transform, low, high) {
        // NaN lies outside a float's bounds.
        (Transform::Identity, ..) if source.is_floating() => None,
        // Java writers order UUIDs as two signed numbers.
        (Transform::Identity, low, high)
            if low == high || *source != DataType::FixedSizeBinary(16) =>
        {
            Some([low, high])
        }
        (Transform::Truncate(width), low, high) => Some([low, truncated_to_at_most(high, width)?]),
        (
            Transform::Year | Transform::Month | Transform::Day | Transform::Hour,
            ScalarValue::Int32(Some(low)),
            ScalarValue::Int32(Some(high)),
        ) => {
            // Early Java writers put some times before 1970 in the next partition.
            let first = i64::from(low) - i64::from(low <= 0);
            Some([
                time_at(start(transform, first)?, 0, source)?,
                time_at(start(transform, i64::from(high) + 1)?, -1, source)?,
            ])
        }
        _ => None,
    }
}

/// The hour since 1970 at which the partition numbered `number` starts.
fn start(transform: Transform, number: i64) -> Option<i64> {
    let months = match transform {
        Transform::Hour => return Some(number),
        Transform::Day => return Some(number * 24),
        Transform::Year => number * 12,
        _ => number,
    };
    let months = i32::try_from(months).ok().filter(|_| months.abs() < MAX_YEARS * 12)?;
    Some(i64::from(Date32Type::add_year_months_opt(0, months)?) * 24)
}

/// The value of type `source` that is `steps` of its unit from `hour`.
fn time_at(hour: i64, steps: i64, source: &DataType) -> Option<ScalarValue> {
    let ticks = |per_hour: i64| hour.checked_mul(per_hour)?.checked_add(steps);
    Some(match source {
        DataType::Date32 if hour % 24 == 0 => {
            ScalarValue::Date32(Some((hour / 24 + steps).try_into().ok()?))
        }
        DataType::Timestamp(TimeUnit::Microsecond, zone) => {
            ScalarValue::TimestampMicrosecond(Some(ticks(HOUR_MICROS)?), zone.clone())
        }
        DataType::Timestamp(TimeUnit::Nanosecond, zone) => {
            ScalarValue::TimestampNanosecond(Some(ticks(HOUR_MICROS * 1000)?), zone.clone())
        }
        _ => return None,
    })
}

/// A bound on the values that are truncated to `value` or to less.
fn truncated_to_at_most(value: ScalarValue, width: u32) -> Option<ScalarValue> {
    let (rest, data_type) = (i32::try_from(width.checked_sub(1)?).ok()?, value.data_type());
    Some(match value {
        // The least values of a type wrap round to near its greatest, where this overflows.
        ScalarValue::Int32(Some(number)) => number.checked_add(rest)?.into(),
        ScalarValue::Int64(Some(number)) => {
            i32::try_from(number).map_or(Some(0), |was_narrower| was_narrower.checked_add(rest))?;
            number.checked_add(rest.into())?.into()
        }
        ScalarValue::Decimal128(Some(number), digits, scale) => {
            ScalarValue::Decimal128(Some(number.checked_add(rest.into())?), digits, scale)
        }
        ScalarValue::Utf8(Some(mut text)) | ScalarValue::Utf8View(Some(mut text)) => {
            if text.chars().count() >= width as usize {
                let last = text.pop()?;
                text.push((last..=char::MAX).nth(1)?);
            }
            ScalarValue::from(text).cast_to(&data_type).ok()?
        }
        ScalarValue::Binary(Some(mut bytes)) | ScalarValue::BinaryView(Some(mut bytes)) => {
            if bytes.len() >= width as usize {
                let last = bytes.last_mut()?;
                *last = last.checked_add(1)?;
            }
            ScalarValue::Binary(Some(bytes)).cast_to(&data_type).ok()?
        }
        _ => return None,
    })
}

/// Which of `count` buckets `value` belongs in.
pub(super) fn bucket(value: &ScalarValue, count: u32) -> Option<i32> {
    let bytes = match value {
        ScalarValue::Int32(number) | ScalarValue::Date32(number) => {
            i64::from((*number)?).to_le_bytes().to_vec()
        }
        ScalarValue::Int64(number)
        | ScalarValue::Time64Microsecond(number)
        | ScalarValue::TimestampMicrosecond(number, _) => (*number)?.to_le_bytes().to_vec(),
        ScalarValue::TimestampNanosecond(number, _) => {
            (*number)?.div_euclid(1000).to_le_bytes().to_vec()
        }
        ScalarValue::Decimal128(Some(number), ..) => {
            // As few bytes as hold it and its sign.
            let unused_bits =
                if *number < 0 { number.leading_ones() } else { number.leading_zeros() };
            number.to_be_bytes()[(unused_bits as usize - 1) / 8..].to_vec()
        }
        ScalarValue::Utf8(text) | ScalarValue::Utf8View(text) => text.clone()?.into_bytes(),
        ScalarValue::Binary(bytes)
        | ScalarValue::BinaryView(bytes)
        | ScalarValue::FixedSizeBinary(_, bytes) => bytes.clone()?,
        _ => return None,
    };
    let hash = murmur3::murmur3_32(&mut bytes.as_slice(), 0).ok()?;
    (hash & i32::MAX as u32).checked_rem(count)?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The hashes are the examples in the specification's appendix B.
    #[test]
    fn buckets_follow_the_specification() {
        for (value, hash) in [
            (ScalarValue::from(34), 2017239379i32),
            (34i64.into(), 2017239379),
            (ScalarValue::Decimal128(Some(1420), 9, 2), -500754589),
            (ScalarValue::Date32(Some(17486)), -653330422),
            (ScalarValue::TimestampNanosecond(Some(1510871468000001001), None), -1207196810),
            ("iceberg".into(), 1210000089),
            (ScalarValue::Binary(Some(vec![0, 1, 2, 3])), -188683207),
        ] {
            assert_eq!(bucket(&value, 1000), Some((hash & i32::MAX) % 1000), "{value}");
        }
        assert_eq!(bucket(&1.into(), 0), None);
    }

    #[test]
    fn a_partition_bounds_its_source() {
        let range = |transform, value: ScalarValue, source| {
            source_range(transform, [value.clone(), value], &source)
                .map(|[low, high]| format!("{low} {high}"))
        };
        assert_eq!(
            range(Transform::Month, 1.into(), DataType::Date32).unwrap(),
            "1970-02-01 1970-02-28"
        );
        assert_eq!(
            range(Transform::Year, (-1).into(), DataType::Date32).unwrap(),
            "1968-01-01 1969-12-31"
        );
        assert_eq!(
            range(Transform::Truncate(10), (-10).into(), DataType::Int32).unwrap(),
            "-10 -1"
        );
        assert_eq!(range(Transform::Truncate(2), "aé".into(), DataType::Utf8).unwrap(), "aé aê");
        assert_eq!(range(Transform::Truncate(2), "a".into(), DataType::Utf8).unwrap(), "a a");
        assert_eq!(range(Transform::Truncate(10), (i32::MAX - 1).into(), DataType::Int32), None);
        assert_eq!(range(Transform::Year, i32::MAX.into(), DataType::Date32), None);
    }
}
