//! Reads the rows of one file that pass the filter.
//!
//! `file_reader` works through the file one *run* at a time. A run is several small row groups,
//! which then share their requests and fill batches, or one window of a large row group, which
//! then needs little memory. In each `run`, a bitmap for each `group` starts with the rows that
//! pruning has left. `filtering` clears bits conjunct by conjunct, fetching only the pages that
//! still have a row. `output` then decodes the rows that are left.
//!
//! Slots that our decoder cannot read go through `fallback` to the parquet crate.

mod decoder;
mod fallback;
mod fallback_pages;
pub(crate) mod file_reader;
mod filtering;
mod group;
mod int96;
mod output;
mod pages;
mod run;
