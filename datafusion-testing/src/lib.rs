//! What the test programs share. The examples in the README and the manual run as its doctests.

pub mod files;

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
mod readme {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/footer.md")]
mod footer {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/nested.md")]
mod nested {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/options.md")]
mod options {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/statistics.md")]
mod statistics {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/uring.md")]
mod uring {}
