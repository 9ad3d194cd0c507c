//! An [`ObjectStore`](object_store::ObjectStore) for local files that reads cached data on
//! the calling thread and everything else through io_uring.
//!
//! ```text
//!  get_ranges ─► open-file cache ─► merge neighbours ─► non-blocking read ─► bytes
//!                                                             │ not cached
//!                                                             ▼
//!                                                ring thread, one batch a call
//!                                            (tokio's blocking pool without a ring)
//! ```
//!
//! It is a drop-in for [`LocalFileSystem`](object_store::local::LocalFileSystem): paths,
//! ETags, listings and error variants are the same, and writes go to it.
//!
//! ```
//! use datafusion_fastscan_uring::IoUringObjectStore;
//! use object_store::{ObjectStore, ObjectStoreExt, path::Path};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let directory = tempfile::tempdir()?;
//! let store = IoUringObjectStore::new_with_prefix(&directory)?;
//! let path = Path::from("greeting");
//! store.put(&path, "hello, world".into()).await?;
//!
//! let parts = store.get_ranges(&path, &[0..5, 7..12]).await?;
//! assert_eq!(parts, ["hello", "world"]);
//! println!("{}: {:?}", store.backend(), store.counters());
//! # Ok(())
//! # }
//! ```
//!
//! The `datafusion` feature adds `UringExt`, which installs the store in a session.

mod backend;
mod counters;
mod error;
mod options;
#[cfg(feature = "datafusion")]
mod session;
mod store;

#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod portable;

#[cfg(target_os = "linux")]
use linux as platform;
#[cfg(not(target_os = "linux"))]
use portable as platform;

pub use backend::Backend;
pub use counters::IoCounters;
pub use options::{RingMode, UringOptions};
#[cfg(feature = "datafusion")]
pub use session::UringExt;
pub use store::IoUringObjectStore;
