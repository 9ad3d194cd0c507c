//! Leaf types, and the awkward values that both columns and literals are drawn from.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BinaryArray, Float64Array, StringArray, UInt32Array};
use datafusion::arrow::compute::{cast, filter, is_not_null, take};
use datafusion::arrow::datatypes::DataType::{self, *};
use datafusion::arrow::datatypes::TimeUnit::*;
use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;

// Each list ascends, so that neighbours make tight bounds. A type drops what it cannot hold.
const INTEGERS: &str = "-9223372036854775808|-9007199254740993|-2147483648|-129|-128|-7|-1|0|1|2|\
    9|10|100|127|128|255|32768|2147483647|2147483648|4294967295|9007199254740993|\
    9223372036854775807|9223372036854775808|18446744073709551615";
const FLOATS: &str = "-NaN|-inf|-1e300|-2.5|-1|-1e-300|-0.0|0.0|1e-300|0.1|1|2|2.5|100|16777217|\
    1e300|inf|NaN";
const DECIMALS: &str = "-99999999999999999999.5|-9999999.99|-327.69|-2.56|-1.28|-0.01|0|0.004|\
    0.01|1|1.27|1.28|2.5|2.55|100|9999999.99|123456789012.345|99999999999999999999.5";
const STRINGS: &str = "| |%|-1|10|100|9|A|NULL|a|a%|a_c|aaaaaaaaaaaaaaaaa|aaaaaaaaaaaaaaaab|ab|\
    abc|b|it's|z|\u{7f}\u{7f}\u{7f}|é|ééé|\u{d7ff}\u{d7ff}|\u{ffff}|😀|\u{10ffff}\u{10ffff}a";
const BYTES: &str = "|00|000000|0001|00ff00|61|616263|7f|7fffff|80|800000|c328|ff|ffff00|ffffff";
const MOMENTS: &str = "1700-01-01T00:00:00|1969-12-31T00:00:00|1969-12-31T23:59:59.999|\
    1970-01-01T00:00:00|1970-01-01T00:00:00.000001|2021-03-14T07:00:00|2021-11-07T05:30:00|\
    2021-11-07T06:15:00|2024-02-29T00:00:00|2024-02-29T23:59:59.5|2200-01-01T00:00:00";
const TIMES: &str = "00:00:00|00:00:00.001|01:00:00|12:00:00|12:00:00.5|23:59:59";

/// A column's type in the table, and what goes with it.
#[derive(Debug, Clone)]
pub struct Domain {
    pub data_type: DataType,
    texts: &'static str,
    /// Other types that a file may have, which inference merges into `data_type`.
    pub merged: Vec<DataType>,
    /// Other types that a file may have if the table's schema is declared.
    pub converted: Vec<DataType>,
    /// Types that a query may cast to without an error. Not all keep order.
    pub casts: Vec<DataType>,
}

impl Domain {
    pub fn new(data_type: DataType, texts: &'static str) -> Self {
        Self { data_type, texts, merged: Vec::new(), converted: Vec::new(), casts: Vec::new() }
    }

    pub fn random(random: &mut SmallRng) -> Self {
        let dictionary = |values| Dictionary(Box::new(Int32), Box::new(values));
        let (naive, zoned) =
            (|unit| Timestamp(unit, None), |u| Timestamp(u, Some("+09:00".into())));
        let new_york = Timestamp(Millisecond, Some("America/New_York".into()));
        let domain = |data_type, texts, merged: &[_], converted: &[_], casts: &[_]| Self {
            merged: merged.to_vec(),
            converted: converted.to_vec(),
            casts: casts.to_vec(),
            ..Self::new(data_type, texts)
        };
        let cents = || Decimal128(9, 2);
        match random.random_range(0..31) {
            0..3 => domain(Int64, INTEGERS, &[Int32, Int8], &[UInt32, cents()], &[Float64, Utf8]),
            3..5 => domain(Int32, INTEGERS, &[Int16], &[UInt8], &[Int64, Float32, Boolean]),
            5 => domain(Int8, INTEGERS, &[], &[Boolean], &[Int64, cents()]),
            6 => domain(UInt32, INTEGERS, &[UInt8], &[], &[Int64, Float64]),
            7 => domain(UInt64, INTEGERS, &[UInt32, UInt16], &[], &[Decimal128(20, 0), Utf8]),
            8..12 => domain(Float64, FLOATS, &[Float32], &[Int32, cents()], &[Float32, Utf8]),
            12..14 => domain(Float32, FLOATS, &[], &[Int64], &[Float64]),
            14 => domain(Float16, FLOATS, &[], &[], &[Float64]),
            15..18 => domain(Utf8, STRINGS, &[LargeUtf8], &[dictionary(Utf8), Int32], &[Binary]),
            18 => domain(Utf8View, STRINGS, &[Utf8], &[], &[LargeUtf8]),
            19 => domain(dictionary(Utf8), STRINGS, &[], &[Utf8], &[Utf8]),
            20 => domain(Binary, BYTES, &[LargeBinary], &[], &[]),
            21 => domain(FixedSizeBinary(3), BYTES, &[], &[], &[Binary]),
            22 => domain(Boolean, "false|true", &[], &[Int32], &[Int32]),
            23 => domain(cents(), DECIMALS, &[], &[Int8], &[Int64, Float64, Decimal128(9, 0)]),
            24 => domain(Decimal128(30, 3), DECIMALS, &[], &[cents(), Decimal128(18, 3)], &[Utf8]),
            25 => domain(Decimal256(50, 3), DECIMALS, &[], &[Decimal64(18, 2)], &[Float64]),
            26 => domain(Date32, MOMENTS, &[], &[naive(Millisecond)], &[naive(Second), Date64]),
            27 => {
                let files = [naive(Nanosecond), naive(Second), Date32];
                domain(naive(Microsecond), MOMENTS, &[], &files, &[Date32, zoned(Second)])
            }
            28 => {
                let casts = [Date32, naive(Second), Time64(Microsecond)];
                domain(new_york, MOMENTS, &[], &[zoned(Nanosecond)], &casts)
            }
            29 => domain(Time64(Microsecond), TIMES, &[], &[Time32(Millisecond)], &[]),
            _ => domain(dictionary(Int64), INTEGERS, &[], &[Int32], &[Int64]),
        }
    }

    fn texts(&self) -> Vec<&'static str> {
        self.texts.split('|').collect()
    }

    /// Each text as `data_type`, or NULL where the type cannot hold it.
    fn parse(&self, data_type: &DataType) -> ArrayRef {
        let texts = self.texts();
        let hex = |text: &&str| {
            let byte = |at| u8::from_str_radix(&text[at..at + 2], 16).unwrap();
            (0..text.len()).step_by(2).map(byte).collect::<Vec<_>>()
        };
        let source: ArrayRef = if self.texts == BYTES {
            Arc::new(BinaryArray::from_iter_values(texts.iter().map(hex)))
        } else if self.texts == FLOATS {
            Arc::new(Float64Array::from_iter_values(texts.iter().map(|t| t.parse().unwrap())))
        } else if self.texts == MOMENTS {
            cast(&StringArray::from(texts), &Timestamp(Nanosecond, Some("+00:00".into()))).unwrap()
        } else if self.data_type == Boolean {
            cast(&StringArray::from(texts), &Boolean).unwrap()
        } else {
            Arc::new(StringArray::from(texts))
        };
        cast(&source, data_type).unwrap()
    }

    /// The values that a column of `data_type` can hold.
    pub fn pool(&self, data_type: &DataType) -> ArrayRef {
        let parsed = self.parse(data_type);
        filter(&parsed, &is_not_null(&parsed).unwrap()).unwrap()
    }

    /// A value for each of `present`, in stretches that are constant, narrow or mixed.
    pub fn column(&self, random: &mut SmallRng, stored: &DataType, present: &[bool]) -> ArrayRef {
        let pool = self.pool(stored);
        let (count, mut window) = (pool.len() as u32, 0..1);
        let change = *[0.0, 0.05, 0.05, 0.2].choose(random).unwrap();
        let indices = present.iter().enumerate().map(|(row, present)| {
            if row == 0 || random.random_bool(change) {
                let (start, width) = (random.random_range(0..count), [1, 1, 2, 3, count]);
                window = start..start + width.choose(random).unwrap();
            }
            present.then(|| random.random_range(window.clone()) % count)
        });
        take(&pool, &indices.collect::<UInt32Array>(), None).unwrap()
    }

    /// One of the values, as SQL of the table's type.
    pub fn literal(&self, random: &mut SmallRng) -> String {
        let parsed = self.parse(&self.data_type);
        let texts = self.texts().into_iter().enumerate();
        let held: Vec<_> = texts.filter(|(at, _)| parsed.is_valid(*at)).collect();
        let text = held.choose(random).unwrap().1;
        let source = match self.texts {
            _ if random.random_bool(0.02) => "NULL".to_owned(),
            BYTES => format!("X'{text}'"),
            FLOATS if text == "-NaN" => "-arrow_cast('NaN', 'Float64')".to_owned(),
            FLOATS => format!("arrow_cast('{text}', 'Float64')"),
            MOMENTS => format!("arrow_cast('{text}Z', 'Timestamp(ns, \"+00:00\")')"),
            // An untyped literal has DataFusion cast the column instead.
            INTEGERS | DECIMALS if random.random_bool(0.3) => return text.to_owned(),
            _ => quoted(text),
        };
        cast_sql(&source, &self.data_type)
    }

    /// A `LIKE` pattern that starts as one of the values does.
    pub fn pattern(&self, random: &mut SmallRng) -> String {
        let texts = self.texts();
        let text = texts.choose(random).unwrap();
        let prefix: String = text.chars().take(random.random_range(0..4)).collect();
        quoted(&(prefix + ["%", "%", "%", "_", "", "%c", "\\%"].choose(random).unwrap()))
    }
}

pub fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub fn cast_sql(expr: &str, data_type: &DataType) -> String {
    format!("arrow_cast({expr}, '{data_type}')")
}
