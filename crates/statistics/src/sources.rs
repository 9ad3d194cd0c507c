//! Where statistics come from.
//!
//! `gather` answers a query's requests from the cheapest place that knows: a partition folder's
//! name, then the table's `StatisticsSource` if it has one, and then `footers`. That looks in the
//! snapshot and in the index before it reads a footer. A new kind of source is added in `gather`.

pub(crate) mod columns;
pub(crate) mod footers;
pub(crate) mod gather;
pub(crate) mod proofs;
