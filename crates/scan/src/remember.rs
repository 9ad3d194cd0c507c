//! What a scan leaves in the data cache for later scans, and takes from earlier ones.
//!
//! `pages` keeps the pages of chunks that are read again and again. `matches` keeps which rows fail
//! a conjunct. `nan` keeps which rows of a float column hold no NaN, which lets its bounds prune.

pub(crate) mod matches;
pub(crate) mod nan;
pub(crate) mod pages;
