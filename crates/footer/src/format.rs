//! The bytes of Parquet metadata: finding the parts of a footer, and decoding some of them.

pub(crate) mod chunk;
pub(crate) mod page_header;
pub(crate) mod page_index;
mod shape;
pub(crate) mod skim;
pub(crate) mod splice;
pub(crate) mod thrift;

use std::fmt;

/// Why some metadata cannot be read. Whoever knows the file's path adds it.
#[derive(Debug)]
pub(crate) struct Malformed(Box<str>);

pub(crate) type Parsed<T> = Result<T, Malformed>;

impl Malformed {
    #[cold]
    pub fn new(cause: impl fmt::Display) -> Self {
        Self(cause.to_string().into())
    }
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Runs a decoder from the parquet or arrow crate, some of which panic on damaged input.
pub(crate) fn guarded<T, E: fmt::Display>(decode: impl FnOnce() -> Result<T, E>) -> Parsed<T> {
    match std::panic::catch_unwind(std::panic::AssertUnwindSafe(decode)) {
        Ok(result) => result.map_err(Malformed::new),
        Err(_) => Err(Malformed::new("the decoder rejected it")),
    }
}
