//! The one place that decides which Parquet statistics can be trusted.
//!
//! Pages, row groups and files are all judged here, for our own pruning and for the metadata
//! that DataFusion's opener receives.

use datafusion::arrow::datatypes::{DataType, TimeUnit, i256};
use datafusion::common::ScalarValue;
use datafusion::parquet::basic::{SortOrder, Type as Physical};
use datafusion::parquet::schema::types::ColumnDescriptor;
use datafusion_fastscan_common::pruning::{Summary, value_type};
use datafusion_fastscan_parquet::format::chunk::RawStatistics;

/// Ids in Parquet's `ColumnOrder` union.
pub(crate) const TYPE_DEFINED_ORDER: i16 = 1;
const IEEE_754_TOTAL_ORDER: i16 = 2;

const MILLISECONDS_PER_DAY: i64 = 86_400_000;

/// What a file says about how its bounds were computed.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Provenance {
    /// The leaf's `ColumnOrder`, if the file has any.
    pub order: Option<i16>,
    pub writer: WriterFaults,
}

/// What a file's writer is known to get wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct WriterFaults {
    /// parquet-cpp before Arrow 4 compared decimals that are stored as bytes wrongly.
    misorders_decimals: bool,
    /// fastparquet gives a categorical's first and last category as its bounds. It writes a
    /// dictionary for no other kind of column.
    misorders_dictionaries: bool,
}

impl WriterFaults {
    pub fn of(created_by: Option<&str>) -> Self {
        let is = |name| created_by.is_some_and(|writer| writer.starts_with(name));
        Self {
            misorders_decimals: is("parquet-cpp version"),
            misorders_dictionaries: is("fastparquet"),
        }
    }
}

/// The rules for one leaf of one schema.
#[derive(Debug, Clone)]
pub(crate) struct LeafTrust {
    physical: Physical,
    /// The type that the reader gives the leaf's values.
    data_type: DataType,
    fixed_width: usize,
    required: bool,
    repeated: bool,
    trusts_bounds: bool,
    trusts_deprecated_bounds: bool,
    trusts_dictionary_bounds: bool,
}

impl LeafTrust {
    pub fn new(leaf: &ColumnDescriptor, data_type: &DataType, provenance: Provenance) -> Self {
        let (physical, data_type) = (leaf.physical_type(), value_type(data_type).clone());
        let is_float = matches!(physical, Physical::FLOAT | Physical::DOUBLE);
        // Writers that predate column orders compared everything as signed, even bytes.
        let is_integer = matches!(physical, Physical::INT32 | Physical::INT64);
        let signed = is_float
            || physical == Physical::BOOLEAN
            || (is_integer && leaf.sort_order() == SortOrder::SIGNED);
        let order_known = match provenance.order {
            None => signed,
            Some(TYPE_DEFINED_ORDER) => true,
            Some(IEEE_754_TOTAL_ORDER) => is_float,
            Some(_) => false,
        };
        let writers_agree = match physical {
            Physical::INT96 => false,
            // Decimals of varying length were long compared without sign extension.
            Physical::BYTE_ARRAY => !data_type.is_decimal(),
            Physical::FIXED_LEN_BYTE_ARRAY => {
                !(data_type.is_decimal() && provenance.writer.misorders_decimals)
            }
            _ => true,
        };
        let ordered = leaf.sort_order() != SortOrder::UNDEFINED;
        let trusts_bounds = order_known && writers_agree && ordered;
        Self {
            physical,
            data_type,
            fixed_width: usize::try_from(leaf.type_length()).unwrap_or(0),
            required: leaf.max_def_level() == 0,
            repeated: leaf.max_rep_level() > 0,
            trusts_bounds,
            trusts_deprecated_bounds: trusts_bounds && signed,
            trusts_dictionary_bounds: !provenance.writer.misorders_dictionaries,
        }
    }

    pub fn data_type(&self) -> &DataType {
        &self.data_type
    }

    /// Whether the writer and DataFusion sort this leaf's values alike.
    pub fn sorts_alike(&self) -> bool {
        self.trusts_bounds && !self.repeated && !self.data_type.is_floating()
    }

    /// What `claims` prove about `rows` rows.
    pub fn summarise(&self, claims: &RawStatistics<'_>, rows: u64) -> Summary {
        if rows == 0 || self.data_type == DataType::Null {
            return Summary::of_nulls(rows);
        }
        let has_bounds = claims.min.is_some() || claims.max.is_some();
        let null_count = match claims.null_count.map(u64::try_from) {
            _ if self.required => Some(0),
            // Under a list, counts are of items, and an empty list counts as a NULL.
            _ if self.repeated => None,
            Some(Ok(count)) if count == rows && !has_bounds => return Summary::of_nulls(rows),
            Some(Ok(count)) if count < rows => Some(count),
            // The counts contradict the rows or the bounds, so neither is believed.
            Some(_) => {
                return Summary { nan_free: !self.data_type.is_floating(), ..Summary::default() };
            }
            None => None,
        };
        let nan_free = !self.data_type.is_floating() || claims.nan_count == Some(0);
        let (min, max) = self.bounds(claims).unwrap_or_default();
        // Only strings and binary values get truncated, and old writers did not say when.
        let exact_by_default =
            self.data_type.primitive_width().is_some() || self.data_type == DataType::Boolean;
        Summary {
            min,
            max,
            min_exact: claims.min_exact.unwrap_or(exact_by_default),
            max_exact: claims.max_exact.unwrap_or(exact_by_default),
            null_count,
            all_null: false,
            nan_free,
        }
        .with_sound_bounds()
    }

    /// `None` if either bound is unusable, since that casts doubt on the other.
    fn bounds(
        &self,
        claims: &RawStatistics<'_>,
    ) -> Option<(Option<ScalarValue>, Option<ScalarValue>)> {
        let is_trusted =
            if claims.deprecated { self.trusts_deprecated_bounds } else { self.trusts_bounds };
        if !is_trusted || (claims.has_dictionary && !self.trusts_dictionary_bounds) {
            return None;
        }
        let decode = |bound: Option<&[u8]>| match bound {
            Some(bytes) => self.decode(bytes).map(Some),
            None => Some(None),
        };
        Some((decode(claims.min)?, decode(claims.max)?))
    }

    fn decode(&self, bytes: &[u8]) -> Option<ScalarValue> {
        match (self.physical, &self.data_type) {
            (Physical::BOOLEAN, DataType::Boolean) => match bytes {
                [byte @ (0 | 1)] => Some((*byte == 1).into()),
                _ => None,
            },
            (Physical::INT32, _) => self.decode_int32(i32::from_le_bytes(bytes.try_into().ok()?)),
            (Physical::INT64, _) => self.decode_int64(i64::from_le_bytes(bytes.try_into().ok()?)),
            (Physical::FLOAT, DataType::Float32) => {
                Some(f32::from_le_bytes(bytes.try_into().ok()?).into())
            }
            (Physical::DOUBLE, DataType::Float64) => {
                Some(f64::from_le_bytes(bytes.try_into().ok()?).into())
            }
            (Physical::BYTE_ARRAY, _) => self.decode_bytes(bytes),
            (Physical::FIXED_LEN_BYTE_ARRAY, _) if bytes.len() != self.fixed_width => None,
            (Physical::FIXED_LEN_BYTE_ARRAY, DataType::FixedSizeBinary(width)) => {
                Some(ScalarValue::FixedSizeBinary(*width, Some(bytes.to_vec())))
            }
            (Physical::FIXED_LEN_BYTE_ARRAY, _) => {
                let mut extended = [if *bytes.first()? >= 0x80 { 0xff } else { 0 }; 32];
                extended[32usize.checked_sub(bytes.len())?..].copy_from_slice(bytes);
                self.decimal(i256::from_be_bytes(extended))
            }
            _ => None,
        }
    }

    fn decode_int32(&self, value: i32) -> Option<ScalarValue> {
        Some(match &self.data_type {
            DataType::Int8 => i8::try_from(value).ok()?.into(),
            DataType::Int16 => i16::try_from(value).ok()?.into(),
            DataType::Int32 => value.into(),
            DataType::UInt8 => u8::try_from(value).ok()?.into(),
            DataType::UInt16 => u16::try_from(value).ok()?.into(),
            DataType::UInt32 => value.cast_unsigned().into(),
            DataType::Date32 => ScalarValue::Date32(Some(value)),
            DataType::Date64 => ScalarValue::Date64(Some(i64::from(value) * MILLISECONDS_PER_DAY)),
            DataType::Time32(TimeUnit::Second) => ScalarValue::Time32Second(Some(value)),
            DataType::Time32(TimeUnit::Millisecond) => ScalarValue::Time32Millisecond(Some(value)),
            _ => self.decimal(value.into())?,
        })
    }

    fn decode_int64(&self, value: i64) -> Option<ScalarValue> {
        let some = Some(value);
        Some(match &self.data_type {
            DataType::Int64 => value.into(),
            DataType::UInt64 => value.cast_unsigned().into(),
            DataType::Date64 => ScalarValue::Date64(some),
            DataType::Time64(TimeUnit::Microsecond) => ScalarValue::Time64Microsecond(some),
            DataType::Time64(TimeUnit::Nanosecond) => ScalarValue::Time64Nanosecond(some),
            DataType::Timestamp(unit, zone) => match unit {
                TimeUnit::Second => ScalarValue::TimestampSecond(some, zone.clone()),
                TimeUnit::Millisecond => ScalarValue::TimestampMillisecond(some, zone.clone()),
                TimeUnit::Microsecond => ScalarValue::TimestampMicrosecond(some, zone.clone()),
                TimeUnit::Nanosecond => ScalarValue::TimestampNanosecond(some, zone.clone()),
            },
            DataType::Duration(unit) => match unit {
                TimeUnit::Second => ScalarValue::DurationSecond(some),
                TimeUnit::Millisecond => ScalarValue::DurationMillisecond(some),
                TimeUnit::Microsecond => ScalarValue::DurationMicrosecond(some),
                TimeUnit::Nanosecond => ScalarValue::DurationNanosecond(some),
            },
            _ => self.decimal(value.into())?,
        })
    }

    fn decode_bytes(&self, bytes: &[u8]) -> Option<ScalarValue> {
        let text = || std::str::from_utf8(bytes).ok().map(|text| Some(text.to_owned()));
        Some(match &self.data_type {
            DataType::Utf8 => ScalarValue::Utf8(text()?),
            DataType::LargeUtf8 => ScalarValue::LargeUtf8(text()?),
            DataType::Utf8View => ScalarValue::Utf8View(text()?),
            DataType::Binary => ScalarValue::Binary(Some(bytes.to_vec())),
            DataType::LargeBinary => ScalarValue::LargeBinary(Some(bytes.to_vec())),
            DataType::BinaryView => ScalarValue::BinaryView(Some(bytes.to_vec())),
            _ => return None,
        })
    }

    fn decimal(&self, value: i256) -> Option<ScalarValue> {
        let narrow = value.to_i128();
        Some(match self.data_type {
            DataType::Decimal32(p, s) => {
                ScalarValue::Decimal32(Some(narrow?.try_into().ok()?), p, s)
            }
            DataType::Decimal64(p, s) => {
                ScalarValue::Decimal64(Some(narrow?.try_into().ok()?), p, s)
            }
            DataType::Decimal128(p, s) => ScalarValue::Decimal128(Some(narrow?), p, s),
            DataType::Decimal256(p, s) => ScalarValue::Decimal256(Some(value), p, s),
            _ => return None,
        })
    }
}
