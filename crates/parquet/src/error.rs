//! The error for bytes that are not what Parquet says they must be.

use std::fmt;

/// Why some bytes cannot be read. Whoever knows the file and the column adds their names.
#[derive(Debug)]
pub struct Malformed(Box<str>);

/// The result of reading bytes that may be damaged.
pub type Parsed<T> = Result<T, Malformed>;

impl Malformed {
    /// An error whose text is `cause`.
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

impl std::error::Error for Malformed {}

/// Runs a decoder from the parquet or arrow crate, some of which panic on damaged input.
pub fn guarded<T, E: fmt::Display>(decode: impl FnOnce() -> Result<T, E>) -> Parsed<T> {
    match std::panic::catch_unwind(std::panic::AssertUnwindSafe(decode)) {
        Ok(result) => result.map_err(Malformed::new),
        Err(_) => Err(Malformed::new("the decoder rejected it")),
    }
}
