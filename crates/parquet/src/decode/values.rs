//! The values in a dictionary or in a page without one.

use bytes::Bytes;
use parquet::basic::Type as Physical;
use parquet::schema::types::ColumnDescriptor;

use super::delta;
use super::kernels::strings::ByteArrays;
use super::kernels::vectorised;
use crate::format::page_header::encoding::*;
use crate::{Malformed, Parsed};

/// Values in Parquet's plain layout.
#[derive(Debug)]
pub enum Values {
    /// Values of `width` bytes each, end to end.
    Fixed {
        bytes: Bytes,
        width: usize,
    },
    Variable(ByteArrays),
    /// False and true. A page of Booleans is read as codes into these.
    Booleans,
}

impl Values {
    /// The `count` values of `leaf` that `bytes` hold in `encoding`.
    pub fn parse(
        leaf: &ColumnDescriptor,
        encoding: i64,
        bytes: Bytes,
        count: usize,
    ) -> Parsed<Self> {
        use Physical::*;
        let width = match leaf.physical_type() {
            INT32 | FLOAT => Some(4),
            INT64 | DOUBLE => Some(8),
            FIXED_LEN_BYTE_ARRAY => Some(leaf.type_length() as usize),
            _ => None,
        };
        let mut plain = match (encoding, leaf.physical_type(), width) {
            _ if count == 0 => Bytes::new(),
            (PLAIN, ..) => bytes,
            (DELTA_BINARY_PACKED, INT32, _) => {
                delta::integers::<4>(&mut &bytes[..], count)?.into_flattened().into()
            }
            (DELTA_BINARY_PACKED, INT64, _) => {
                delta::integers::<8>(&mut &bytes[..], count)?.into_flattened().into()
            }
            (DELTA_LENGTH_BYTE_ARRAY | DELTA_BYTE_ARRAY, BYTE_ARRAY | FIXED_LEN_BYTE_ARRAY, _) => {
                delta::byte_arrays(&bytes, count, encoding == DELTA_BYTE_ARRAY, width)?.into()
            }
            (BYTE_STREAM_SPLIT, _, Some(width)) => delta::join_streams(&bytes, width).into(),
            _ => return Err(unknown_encoding(encoding)),
        };
        let Some(width) = width else {
            return ByteArrays::parse(plain, count).map(Self::Variable);
        };
        if plain.len() / width < count {
            return Err(Malformed::new("a page has fewer values than it claims"));
        }
        plain.truncate(count * width);
        Ok(Self::Fixed { bytes: plain, width })
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Fixed { bytes, width } => bytes.len() / width,
            Self::Variable(values) => values.len(),
            Self::Booleans => 2,
        }
    }

    /// Whether any value is NaN, given that they are floats.
    pub fn has_nan(&self) -> bool {
        vectorised(
            #[inline(always)]
            |_| match self {
                Self::Fixed { bytes, width: 4 } => bytes
                    .as_chunks()
                    .0
                    .iter()
                    .fold(false, |any, it| any | f32::from_le_bytes(*it).is_nan()),
                Self::Fixed { bytes, width: 8 } => bytes
                    .as_chunks()
                    .0
                    .iter()
                    .fold(false, |any, it| any | f64::from_le_bytes(*it).is_nan()),
                _ => true,
            },
        )
    }

    pub fn memory_size(&self) -> usize {
        match self {
            Self::Fixed { bytes, .. } => bytes.len(),
            Self::Variable(values) => values.memory_size(),
            Self::Booleans => 0,
        }
    }
}

pub fn unknown_encoding(encoding: i64) -> Malformed {
    Malformed::new(format_args!("a page has encoding {encoding}, which does not suit its type"))
}
