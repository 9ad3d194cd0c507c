//! What each cast does to values. Every table of cast rules is in this file.
//!
//! | Question | Function | Asked by |
//! |---|---|---|
//! | Are cast bounds still bounds? | [`keeps_order`] | Pruning, `MIN` and `MAX` |
//! | May the cast move to the other side of a comparison? | [`is_widening`] | Simplifying |
//! | Is a value that casts without an error unchanged? | [`is_lossless`] | Reading a file as its table's type |
//! | Does every value cast, unchanged? | [`always_fits`] | The same |
//! | Which type holds the values of two files? | [`common_type`] | Inferring a schema |

use std::cmp::max_by_key;

use datafusion::arrow::datatypes::DataType::{self, *};
use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION};

/// The type of a column's values, which for a dictionary is not the column's type.
pub fn value_type(data_type: &DataType) -> &DataType {
    match data_type {
        Dictionary(_, values) => value_type(values),
        _ => data_type,
    }
}

fn is_bytes(data_type: &DataType) -> bool {
    data_type.is_string() || matches!(data_type, Binary | LargeBinary | BinaryView)
}

fn is_any_binary(data_type: &DataType) -> bool {
    matches!(data_type, Binary | LargeBinary | BinaryView | FixedSizeBinary(_))
}

/// The most digits that an integer or decimal type has before the point, and after it.
fn digits(data_type: &DataType) -> Option<(i16, i8)> {
    Some(match data_type {
        Int8 | UInt8 => (3, 0),
        Int16 | UInt16 => (5, 0),
        Int32 | UInt32 => (10, 0),
        Int64 => (19, 0),
        UInt64 => (20, 0),
        Decimal32(all, scale)
        | Decimal64(all, scale)
        | Decimal128(all, scale)
        | Decimal256(all, scale) => (i16::from(*all) - i16::from(*scale), *scale),
        _ => return None,
    })
}

/// Whether `data_type` is a timestamp whose local time never runs backwards: it has no zone, or
/// one without daylight saving.
pub fn has_steady_clock(data_type: &DataType) -> bool {
    let is_fixed =
        |zone: &str| zone.starts_with(['+', '-']) || ["UTC", "Etc/UTC", "GMT", "Z"].contains(&zone);
    matches!(data_type, Timestamp(_, zone) if zone.as_deref().is_none_or(is_fixed))
}

/// Whether `a <= b` implies `cast(a) <= cast(b)`, so that cast bounds are still bounds.
pub fn keeps_order(from: &DataType, to: &DataType) -> bool {
    match (value_type(from), value_type(to)) {
        (from, to) if from == to => !from.is_nested(),
        (Float32, Float64) | (Int32, Date32) => true,
        (from, to) if digits(from).is_some() => {
            digits(to).is_some() || matches!(to, Float32 | Float64)
        }
        (from, to) if is_bytes(from) => is_bytes(to),
        // Local time runs backwards when daylight saving ends.
        (Timestamp(_, from), Timestamp(_, to)) => from.is_some() || to.is_none(),
        (time @ Timestamp(..), Date32) | (Date32, time @ Timestamp(..)) => has_steady_clock(time),
        (Date32 | Date64, Date32) | (Date32, Date64) => true,
        _ => false,
    }
}

/// Whether a cast only changes how values are held, so that they compare as they did before.
///
/// DataFusion moves other casts from a column to the constant beside it too, which is wrong:
/// `CAST(1.5 AS INT) = 1` holds, and `1.5 = 1.0` does not.
pub fn is_widening(from: &DataType, to: &DataType) -> bool {
    match (value_type(from), value_type(to)) {
        (Float32, Float64) => true,
        (Decimal128(_, from), Decimal128(_, to)) => from == to,
        (from, to) => {
            from == to || (from.is_integer() && to.is_integer()) || (is_bytes(from) && is_bytes(to))
        }
    }
}

/// Whether a cast between leaf types never rounds. It may still fail, as on an overflow.
pub fn is_lossless(from: &DataType, to: &DataType) -> bool {
    let (from, to) = (value_type(from), value_type(to));
    if let (Some((_, from)), Some((_, to))) = (digits(from), digits(to)) {
        return from <= to;
    }
    match (from, to) {
        // Without its zone an instant shows as UTC. Giving a local time a zone moves it.
        (Timestamp(from, from_zone), Timestamp(to, to_zone)) => {
            from <= to && (from_zone.is_some() || to_zone.is_none())
        }
        (Time32(from) | Time64(from), Time32(to) | Time64(to)) | (Duration(from), Duration(to)) => {
            from <= to
        }
        (Date32, Date64 | Timestamp(_, None)) => true,
        _ if (is_bytes(from) || is_any_binary(from)) && (is_bytes(to) || is_any_binary(to)) => true,
        _ => always_fits(from, to),
    }
}

/// Whether a cast between leaf types neither rounds nor fails.
pub fn always_fits(from: &DataType, to: &DataType) -> bool {
    let is_wider = to.primitive_width() > from.primitive_width();
    match (from, to) {
        _ if from == to => true,
        (Null, _) => true,
        // The keys of a dictionary can run out.
        (_, Dictionary(..)) => false,
        (Dictionary(_, values), _) => always_fits(values, to),
        (_, Float32 | Float64) => is_wider && (from.is_integer() || from.is_floating()),
        _ if from.is_integer() && to.is_integer() => {
            is_wider && (from.is_unsigned_integer() || to.is_signed_integer())
        }
        _ if from.is_string() => is_bytes(to),
        _ => is_bytes(from) && is_bytes(to) && !to.is_string(),
    }
}

/// The leaf type that holds the values of both `a` and `b`, if they mean the same thing.
pub fn common_type(a: &DataType, b: &DataType) -> Option<DataType> {
    if a == b {
        return Some(a.clone());
    }
    let (a, b) = (value_type(a), value_type(b));
    let both = |test: fn(&DataType) -> bool| test(a) && test(b);
    let wider = || max_by_key(a, b, |data_type| data_type.primitive_width()).clone();
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (Timestamp(a, zone), Timestamp(b, other)) if zone.is_some() == other.is_some() => {
            Timestamp(*a.max(b), zone.clone())
        }
        (Time32(first) | Time64(first), Time32(second) | Time64(second))
        | (Duration(first), Duration(second)) => if first > second { a } else { b }.clone(),
        (Date32, Date64) | (Date64, Date32) => Date64,
        _ if both(DataType::is_signed_integer)
            || both(DataType::is_unsigned_integer)
            || both(DataType::is_floating) =>
        {
            wider()
        }
        _ if both(DataType::is_integer) => {
            return [Int16, Int32, Int64]
                .into_iter()
                .find(|signed| always_fits(a, signed) && always_fits(b, signed));
        }
        _ if both(DataType::is_decimal) => {
            let ((whole_a, scale_a), (whole_b, scale_b)) = (digits(a)?, digits(b)?);
            let scale = scale_a.max(scale_b);
            match u8::try_from(whole_a.max(whole_b) + i16::from(scale)).ok()? {
                all @ ..=DECIMAL128_MAX_PRECISION => Decimal128(all, scale),
                all @ ..=DECIMAL256_MAX_PRECISION => Decimal256(all, scale),
                _ => return None,
            }
        }
        // Writers differ in how they lay strings out in memory; on disk these are one type.
        _ if both(DataType::is_string) => LargeUtf8,
        _ if both(is_any_binary) => LargeBinary,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::datatypes::TimeUnit::{Microsecond, Millisecond, Nanosecond};

    use super::*;

    fn utc(unit: datafusion::arrow::datatypes::TimeUnit, spelling: &str) -> DataType {
        Timestamp(unit, Some(spelling.into()))
    }

    #[test]
    fn two_spellings_of_a_type_meet_in_one_that_holds_both() {
        let dictionary = Dictionary(Box::new(Int8), Box::new(Utf8));
        let cases = [
            (Int32, Int64, Int64),
            (UInt32, Int8, Int64),
            (dictionary, Utf8, Utf8),
            (Decimal128(9, 2), Decimal64(10, 0), Decimal128(12, 2)),
            (Decimal128(38, 0), Decimal128(38, 10), Decimal256(48, 10)),
            (utc(Millisecond, "UTC"), utc(Nanosecond, "+00:00"), utc(Nanosecond, "UTC")),
            (Time64(Microsecond), Time32(Millisecond), Time64(Microsecond)),
            (FixedSizeBinary(4), Binary, LargeBinary),
        ];
        for (a, b, common) in cases {
            assert_eq!(common_type(&a, &b).as_ref(), Some(&common));
            assert!(is_lossless(&a, &common) && is_lossless(&b, &common), "{a} and {b}");
        }
    }

    #[test]
    fn types_that_mean_different_things_do_not_meet() {
        let local = Timestamp(Microsecond, None);
        for (a, b) in
            [(UInt64, Int8), (Int64, Float64), (Int32, Utf8), (local, utc(Microsecond, "UTC"))]
        {
            assert_eq!(common_type(&a, &b), None);
        }
    }

    #[test]
    fn a_cast_that_can_round_is_not_lossless() {
        let times = (Timestamp(Nanosecond, None), Timestamp(Microsecond, None));
        for (from, to) in
            [(Int64, Float64), (Int32, Float32), (Float64, Float32), (Utf8, Int64), times]
        {
            assert!(!is_lossless(&from, &to), "{from} to {to}");
        }
        assert!(is_lossless(&Int64, &Int8) && !always_fits(&Int64, &Int8));
    }
}
