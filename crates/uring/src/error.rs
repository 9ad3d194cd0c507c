//! The store's failures, and the `object_store::Error` variant that each becomes.

use std::io;
use std::ops::Range;
use std::path::PathBuf;

pub(crate) const STORE_NAME: &str = "IoUringObjectStore";

#[derive(Debug, thiserror::Error)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(crate) enum Error {
    #[error("cannot open {}: {source}", path.display())]
    Open { path: PathBuf, source: io::Error },

    #[error("cannot read {}: {source}", path.display())]
    Read { path: PathBuf, source: io::Error },

    #[error("cannot list {}: {source}", path.display())]
    List { path: PathBuf, source: io::Error },

    #[error("range {range:?} is not within {}, which has {size} bytes", path.display())]
    OutOfBounds { path: PathBuf, range: Range<u64>, size: u64 },

    #[error("invalid range for {}: {source}", path.display())]
    InvalidRange { path: PathBuf, source: Box<dyn std::error::Error + Send + Sync> },

    #[error("option {name} must be {requirement}")]
    InvalidOption { name: &'static str, requirement: String },

    #[error("io_uring is required but unavailable: {reason}")]
    RingRequired { reason: String },
}

impl From<Error> for object_store::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Open { path, source } if source.kind() == io::ErrorKind::NotFound => {
                Self::NotFound { path: path.to_string_lossy().into_owned(), source: source.into() }
            }
            error => Self::Generic { store: STORE_NAME, source: error.into() },
        }
    }
}
