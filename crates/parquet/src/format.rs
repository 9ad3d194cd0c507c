//! The bytes of Parquet's metadata.
//!
//! A footer is one Thrift structure that describes every column of every row group. [`skim`] walks
//! it once and records where each part lies. [`splice`] then joins the parts for a few columns into
//! a small, valid footer, which the parquet crate decodes.

pub mod bloom;
pub mod chunk;
pub mod page_header;
pub mod page_index;
mod shape;
pub mod skim;
pub mod splice;
pub(crate) mod thrift;
