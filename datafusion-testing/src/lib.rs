//! What the test programs share. The examples in the READMEs and the manual run as its doctests.

pub mod adapter;
pub mod files;

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
mod readme {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/footer.md")]
mod footer {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/iceberg.md")]
#[doc = include_str!("../../docs/purge.md")]
mod iceberg {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/nested.md")]
mod nested {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/caches.md")]
mod caches {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/statistics.md")]
mod statistics {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/uring.md")]
mod uring {}

#[cfg(doctest)]
#[doc = include_str!("../../crates/fastscan/README.md")]
#[doc = include_str!("../../crates/footer/README.md")]
#[doc = include_str!("../../crates/nested/README.md")]
#[doc = include_str!("../../crates/scan/README.md")]
#[doc = include_str!("../../crates/statistics/README.md")]
#[doc = include_str!("../../crates/uring/README.md")]
mod crate_readmes {}
