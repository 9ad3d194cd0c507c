//! Object metadata, equal to `LocalFileSystem`'s so that the two stores can share caches.

use std::fmt::Write;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

use chrono::DateTime;
use object_store::ObjectMeta;
use object_store::path::Path;

pub(super) fn object_meta(location: Path, metadata: &Metadata) -> ObjectMeta {
    let nanoseconds = metadata.mtime_nsec() as u32;
    let last_modified = DateTime::from_timestamp(metadata.mtime(), nanoseconds).unwrap_or_default();
    // Times before 1970 count as 0 in the ETag.
    let microseconds = last_modified.timestamp_micros().max(0);
    let (inode, size) = (metadata.ino(), metadata.len());
    let mut e_tag = String::with_capacity(32);
    // Writing to a `String` cannot fail.
    let _ = write!(e_tag, "{inode:x}-{microseconds:x}-{size:x}");
    ObjectMeta { location, last_modified, size, e_tag: Some(e_tag), version: None }
}

/// Whether both describe one file, with no change to its size, times or permissions between.
pub(super) fn same_version(a: &Metadata, b: &Metadata) -> bool {
    let version = |m: &Metadata| {
        let times = (m.mtime(), m.mtime_nsec(), m.ctime(), m.ctime_nsec());
        (m.dev(), m.ino(), m.len(), m.mode(), times)
    };
    version(a) == version(b)
}
