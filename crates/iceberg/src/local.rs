//! Blocking access to local files.
//!
//! A purge handles thousands of small files, and `LocalFileSystem` changes threads once or twice
//! for each, which costs more than the work. These calls let one job do several steps.

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use object_store::local::LocalFileSystem;

use crate::location::Location;
use crate::read_error::{ReadError, check_size};

pub(crate) fn read(location: &Location) -> Result<Vec<u8>, ReadError> {
    let path = path_of(location)?;
    let metadata = fs::metadata(&path)?;
    // Opening a named pipe would wait for ever.
    if !metadata.is_file() {
        return Err(ReadError::other("it is not a regular file"));
    }
    check_size(metadata.len())?;
    Ok(fs::read(path)?)
}

pub(crate) fn delete(location: &Location) -> Result<(), ReadError> {
    Ok(fs::remove_file(path_of(location)?)?)
}

fn path_of(location: &Location) -> Result<PathBuf, ReadError> {
    static STORE: LazyLock<LocalFileSystem> = LazyLock::new(LocalFileSystem::new);
    Ok(STORE.path_to_filesystem(&location.path()?)?)
}
