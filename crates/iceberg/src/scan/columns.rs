//! A table's columns: their Arrow types, where each is in a data file, and what it reads as in a
//! file that lacks it.

pub(crate) mod absent;
pub(crate) mod adapter;
mod defaults;
pub(crate) mod field_ids;
mod matcher;
pub(crate) mod or_partition;
pub(crate) mod schema;
