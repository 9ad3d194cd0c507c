//! The error of a decoder.

/// Why some bytes cannot be decoded. The caller knows which file they came from.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub(crate) String);

pub(crate) type Decoded<T> = Result<T, Malformed>;

#[cold]
pub(crate) fn malformed<T>(reason: impl Into<String>) -> Decoded<T> {
    Err(Malformed(reason.into()))
}
