//! The parts of datafusion-fastscan that know Parquet's bytes and do not need DataFusion.
//!
//! - [`mod@format`] finds the parts of a footer without decoding them, and reads page headers,
//!   page indexes and bloom filters.
//! - [`decode`] turns the pages of one column into Arrow arrays, and tests rows by their
//!   dictionary codes before it decodes them.
//!
//! Nothing here reads a file. Callers are told which bytes are needed, and bring them. Damaged
//! bytes give a [`Malformed`] error and never a panic. This crate is not stable API.

pub mod decode;
mod error;
#[allow(missing_docs, reason = "its fields and constants are named after Parquet's own")]
pub mod format;
pub mod ranges;
mod varint;

pub use error::{Malformed, Parsed, guarded};
