//! Work that may wait for a disk and has no ring to do it on.

use std::io::ErrorKind;

use object_store::Result;
use tokio::runtime::Handle;

use super::extent::{Extent, Wait, truncated};
use super::file::OpenFile;

/// Runs `job` on tokio's blocking pool or, outside tokio, on this thread.
pub(super) async fn run<T: Send + 'static>(
    job: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    match Handle::try_current() {
        Ok(runtime) => runtime.spawn_blocking(job).await?,
        Err(_) => job(),
    }
}

/// Fills `extents` one after another.
pub(super) fn fill(file: &OpenFile, mut extents: Vec<Extent>) -> Result<Vec<Extent>> {
    for extent in &mut extents {
        while !extent.is_full() {
            match extent.read_more(file, usize::MAX, Wait::Yes) {
                Ok(0) => return Err(file.read_error(truncated()).into()),
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(file.read_error(error).into()),
            }
        }
    }
    Ok(extents)
}
