//! The decoder against the parquet crate, on generated files, and on damaged ones.

mod damage;
mod generate;
mod properties;
mod support;
