//! Why a file could not be read or deleted, and the limit on a file's size.

use std::io::{self, ErrorKind};

use crate::error::Problem;
use crate::location::Location;

pub(crate) const MAX_FILE_BYTES: u64 = 1 << 30;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReadError {
    #[error("it does not exist")]
    Missing,
    #[error("{0}")]
    Other(String),
}

impl ReadError {
    pub fn other(cause: impl ToString) -> Self {
        Self::Other(cause.to_string())
    }

    pub fn at(self, location: &Location) -> Problem {
        Problem::new(location, self)
    }
}

impl From<object_store::Error> for ReadError {
    fn from(error: object_store::Error) -> Self {
        match error {
            object_store::Error::NotFound { .. } => Self::Missing,
            other => Self::other(other),
        }
    }
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::NotFound => Self::Missing,
            _ => Self::other(error),
        }
    }
}

pub(crate) fn check_size(bytes: u64) -> Result<(), ReadError> {
    if bytes > MAX_FILE_BYTES {
        return Err(ReadError::other("it is larger than the limit of 1 GiB"));
    }
    Ok(())
}
