//! Gathers picked values into Arrow arrays.
//!
//! A builder is given only values that are not NULL. It moves them to their rows when it finishes.

use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, BooleanArray, OffsetSizeTrait, make_array};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::datatypes::{ArrowNativeType, DataType, i256};
use parquet::basic::Type as Physical;
use parquet::schema::types::ColumnDescriptor;

use super::bits::{BitWriter, to_arrow};
use super::kernels::padded;
use super::kernels::strings::{OffsetBuilder, ViewBuilder};
use super::kernels::{CodeSet, spread, vectorised};
use super::selection::{Picks, Rows};
use super::values::Values;
use crate::{Malformed, Parsed};

/// Which rows are valid, and the position of each of those.
pub(super) type Nulls<'a> = Option<(NullBuffer, &'a [u32])>;

pub(super) trait Builder {
    fn append(&mut self, values: &Values, picks: &Picks<'_>) -> Parsed<()>;
    fn finish(self: Box<Self>, nulls: Nulls<'_>) -> Parsed<ArrayRef>;
}

/// Whether a [`super::ChunkDecoder`] can read `leaf` as `data_type`.
pub fn can_decode(leaf: &ColumnDescriptor, data_type: &DataType) -> bool {
    leaf.max_def_level() < 256 && new_builder(leaf, value_type(data_type), 0).is_some()
}

/// The type of a column's values, which for a dictionary is not the column's type.
pub(super) fn value_type(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => values,
        other => other,
    }
}

/// A builder of up to `capacity` values, if `leaf` can be read as `to`.
pub(super) fn new_builder(
    leaf: &ColumnDescriptor,
    to: &DataType,
    capacity: usize,
) -> Option<Box<dyn Builder>> {
    use DataType::*;
    use Physical::*;
    let (int32, int64, width) = (i32::from_le_bytes, i64::from_le_bytes, leaf.type_length());
    Some(match (leaf.physical_type(), to) {
        (BOOLEAN, Boolean) => Box::new(Booleans::default()),
        (INT32, Int8 | UInt8) => numbers(to, capacity, move |bytes| int32(bytes) as i8),
        (INT32, Int16 | UInt16) => numbers(to, capacity, move |bytes| int32(bytes) as i16),
        (INT32, Int32 | UInt32 | Date32 | Time32(_) | Decimal32(..)) | (FLOAT, Float32) => {
            numbers(to, capacity, int32)
        }
        (INT32, Decimal64(..)) => numbers(to, capacity, move |bytes| i64::from(int32(bytes))),
        (INT32, Decimal128(..)) => numbers(to, capacity, move |bytes| i128::from(int32(bytes))),
        (
            INT64,
            Int64 | UInt64 | Date64 | Time64(_) | Timestamp(..) | Duration(_) | Decimal64(..),
        )
        | (DOUBLE, Float64) => numbers(to, capacity, int64),
        (INT64, Decimal128(..)) => numbers(to, capacity, move |bytes| i128::from(int64(bytes))),
        (FIXED_LEN_BYTE_ARRAY, Float16) if width == 2 => numbers(to, capacity, i16::from_le_bytes),
        (FIXED_LEN_BYTE_ARRAY, Decimal128(..)) if (1..=16).contains(&width) => {
            decimals(to, capacity, |bytes, spare| i128::from_be_bytes(bytes) >> spare)
        }
        (FIXED_LEN_BYTE_ARRAY, Decimal256(..)) if (1..=32).contains(&width) => {
            decimals(to, capacity, |bytes, spare| i256::from_be_bytes(bytes) >> spare)
        }
        (FIXED_LEN_BYTE_ARRAY, FixedSizeBinary(size)) if *size == width && width > 0 => {
            Box::new(FixedBinary { bytes: Vec::new(), width: width as usize })
        }
        (BYTE_ARRAY, Utf8View | BinaryView) => Box::new(ViewBuilder::new(to.is_string(), capacity)),
        (BYTE_ARRAY, Utf8 | Binary) => {
            Box::new(OffsetBuilder::<i32>::new(to.is_string(), capacity))
        }
        (BYTE_ARRAY, LargeUtf8 | LargeBinary) => {
            Box::new(OffsetBuilder::<i64>::new(to.is_string(), capacity))
        }
        _ => return None,
    })
}

fn wrong_values() -> Malformed {
    Malformed::new("a page does not hold values of its column's type")
}

fn fixed_width(
    data_type: DataType,
    len: usize,
    values: Buffer,
    nulls: Nulls<'_>,
) -> Parsed<ArrayRef> {
    let data = ArrayData::builder(data_type).len(len).add_buffer(values);
    data.nulls(nulls.map(|(nulls, _)| nulls)).build().map(make_array).map_err(Malformed::new)
}

/// Builds a primitive array. `gather` appends the picked values among some bytes of one width.
struct Primitives<T, F> {
    data_type: DataType,
    out: Vec<T>,
    gather: F,
}

impl<T: ArrowNativeType, F: Fn(&[u8], usize, &Rows<'_>, &mut Vec<T>)> Builder for Primitives<T, F> {
    fn append(&mut self, values: &Values, picks: &Picks<'_>) -> Parsed<()> {
        let Values::Fixed { bytes, width } = values else { return Err(wrong_values()) };
        (self.gather)(bytes, *width, &picks.at, &mut self.out);
        Ok(())
    }

    fn finish(self: Box<Self>, nulls: Nulls<'_>) -> Parsed<ArrayRef> {
        let values = match &nulls {
            Some((nulls, at)) => spread(&self.out, at, nulls.len(), T::default()),
            None => self.out,
        };
        fixed_width(self.data_type, values.len(), Buffer::from_vec(values), nulls)
    }
}

fn primitives<T: ArrowNativeType>(
    data_type: &DataType,
    capacity: usize,
    gather: impl Fn(&[u8], usize, &Rows<'_>, &mut Vec<T>) + 'static,
) -> Box<dyn Builder> {
    Box::new(Primitives { data_type: data_type.clone(), out: Vec::with_capacity(capacity), gather })
}

/// Little-endian numbers of `N` bytes.
fn numbers<const N: usize, T: ArrowNativeType>(
    data_type: &DataType,
    capacity: usize,
    convert: impl Fn([u8; N]) -> T + 'static,
) -> Box<dyn Builder> {
    primitives(data_type, capacity, move |bytes, _, rows, out| {
        let values = bytes.as_chunks::<N>().0;
        match rows {
            Rows::Range(range) => out.extend(values[range.clone()].iter().map(|it| convert(*it))),
            Rows::At(at) => out.extend(at.iter().map(|at| convert(values[*at as usize]))),
        }
    })
}

/// Big-endian numbers of up to `N` bytes. Reading `N` and shifting the excess out is faster than
/// copying the exact number.
fn decimals<const N: usize, T: ArrowNativeType>(
    data_type: &DataType,
    capacity: usize,
    shifted: impl Fn([u8; N], u8) -> T + 'static,
) -> Box<dyn Builder> {
    primitives(data_type, capacity, move |bytes, width, rows, out| {
        let value = |index: usize| {
            let (rest, spare) = (&bytes[index * width..], ((N - width) * 8) as u8);
            match rest.first_chunk() {
                Some(head) => shifted(*head, spare),
                None => shifted(padded(rest), spare),
            }
        };
        match rows {
            Rows::Range(range) => out.extend(range.clone().map(value)),
            Rows::At(at) => out.extend(at.iter().map(|at| value(*at as usize))),
        }
    })
}

struct FixedBinary {
    bytes: Vec<u8>,
    width: usize,
}

impl Builder for FixedBinary {
    fn append(&mut self, values: &Values, picks: &Picks<'_>) -> Parsed<()> {
        let Values::Fixed { bytes, width } = values else { return Err(wrong_values()) };
        let mut copy =
            |start, end| self.bytes.extend_from_slice(&bytes[start * width..end * width]);
        match &picks.at {
            Rows::Range(range) => copy(range.start, range.end),
            rows => rows.for_each(|at| copy(at, at + 1)),
        }
        Ok(())
    }

    fn finish(self: Box<Self>, nulls: Nulls<'_>) -> Parsed<ArrayRef> {
        let Self { mut bytes, width } = *self;
        if let Some((nulls, at)) = &nulls {
            if nulls.len().saturating_mul(width) > i32::MAX as usize {
                return Err(Malformed::new("a batch of its values exceeds 2 GiB"));
            }
            let dense = std::mem::replace(&mut bytes, vec![0; nulls.len() * width]);
            for (value, at) in dense.chunks(width).zip(*at) {
                bytes[*at as usize * width..][..width].copy_from_slice(value);
            }
        }
        let data_type = DataType::FixedSizeBinary(width as i32);
        fixed_width(data_type, bytes.len() / width, Buffer::from_vec(bytes), nulls)
    }
}

#[derive(Default)]
struct Booleans(BitWriter);

impl Builder for Booleans {
    fn append(&mut self, _: &Values, picks: &Picks<'_>) -> Parsed<()> {
        match &picks.at {
            Rows::Range(range) => range.clone().for_each(|code| self.0.push(code as u64, 1)),
            Rows::At(codes) => {
                let (only_true, mask) = (CodeSet::new(2, [1]), &mut Vec::new());
                vectorised(
                    #[inline(always)]
                    |simd| simd.test(codes, &only_true, mask),
                );
                self.0.extend(mask, 0..codes.len());
            }
        }
        Ok(())
    }

    fn finish(self: Box<Self>, nulls: Nulls<'_>) -> Parsed<ArrayRef> {
        let (len, dense) = (self.0.len(), self.0.into_words());
        let Some((nulls, at)) = nulls else {
            return Ok(Arc::new(BooleanArray::new(to_arrow(dense, len), None)));
        };
        let mut words = vec![0; nulls.len().div_ceil(64)];
        for (at, mut word) in at.chunks(64).zip(dense) {
            while word != 0 {
                let row = at[word.trailing_zeros() as usize] as usize;
                words[row / 64] |= 1 << (row % 64);
                word &= word - 1;
            }
        }
        Ok(Arc::new(BooleanArray::new(to_arrow(words, nulls.len()), Some(nulls))))
    }
}

impl Builder for ViewBuilder {
    fn append(&mut self, values: &Values, picks: &Picks<'_>) -> Parsed<()> {
        let Values::Variable(values) = values else { return Err(wrong_values()) };
        ViewBuilder::append(self, values, picks)
    }

    fn finish(self: Box<Self>, nulls: Nulls<'_>) -> Parsed<ArrayRef> {
        Ok(ViewBuilder::finish(*self, nulls))
    }
}

impl<O: OffsetSizeTrait> Builder for OffsetBuilder<O> {
    fn append(&mut self, values: &Values, picks: &Picks<'_>) -> Parsed<()> {
        let Values::Variable(values) = values else { return Err(wrong_values()) };
        OffsetBuilder::append(self, values, picks)
    }

    fn finish(self: Box<Self>, nulls: Nulls<'_>) -> Parsed<ArrayRef> {
        Ok(OffsetBuilder::finish(*self, nulls))
    }
}

/// Builds the keys of a dictionary array, which are the codes themselves.
#[derive(Default)]
pub(super) struct Keys(Vec<u32>);

impl Builder for Keys {
    fn append(&mut self, _: &Values, picks: &Picks<'_>) -> Parsed<()> {
        match &picks.at {
            Rows::Range(range) => self.0.extend(range.clone().map(|code| code as u32)),
            Rows::At(codes) => self.0.extend_from_slice(codes),
        }
        Ok(())
    }

    fn finish(self: Box<Self>, nulls: Nulls<'_>) -> Parsed<ArrayRef> {
        let keys = match &nulls {
            Some((nulls, at)) => spread(&self.0, at, nulls.len(), 0),
            None => self.0,
        };
        fixed_width(DataType::UInt32, keys.len(), Buffer::from_vec(keys), nulls)
    }
}
