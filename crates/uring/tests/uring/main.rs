//! The store's behaviour, mostly checked against `LocalFileSystem` on the same files.

#![cfg(target_os = "linux")]
// A list of one range is what these tests mean.
#![allow(clippy::single_range_in_vec_init)]

mod conformance;
mod fallback;
mod listing;
mod open_files;
mod properties;
mod reads;
#[cfg(feature = "datafusion")]
mod session;
mod stress;
mod support;
