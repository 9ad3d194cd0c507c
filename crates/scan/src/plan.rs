//! How the scan gets into a physical plan.
//!
//! `rule` gives each Parquet scan a `source` of ours, and moves the `FilterExec` above it into that
//! source as an `owned_filter`. The source alone returns the right rows, wherever it is put. The
//! rule also wraps it in `exec`, which looks like a `DataSourceExec` to other code, and which
//! knows when a query starts. At that point it can use the session's memory pool, `split` the files
//! more evenly, and find the rows of a `top_k` before it reads their other columns.

mod exec;
mod owned_filter;
pub(crate) mod rule;
mod shortlist;
pub(crate) mod source;
mod split;
mod top_k;
