//! The index's folder: private, replaced file by file, and kept within its size.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use datafusion::arrow::error::ArrowError;
use parking_lot::Mutex;

use super::segment::{Fault, PREAMBLE, Segment, newer_version};
use crate::listing::fingerprint::Fingerprint;

const SEGMENT_ENDING: &str = ".fastscan";
const DRAFT_ENDING: &str = ".fastscan-draft";
/// A segment's time says when it was last used, to within this. A draft as old has lost its writer.
const STALE: Duration = Duration::from_secs(600);
/// How many warnings are remembered, so as not to repeat them.
const MAX_WARNINGS: usize = 1024;

#[derive(Clone)]
pub(super) struct Folder {
    path: PathBuf,
    capacity: u64,
}

impl Folder {
    pub fn new(path: PathBuf, capacity: u64) -> Self {
        Self { path, capacity }
    }

    fn segment_path(&self, key: Fingerprint) -> PathBuf {
        self.path.join(format!("{key}{SEGMENT_ENDING}"))
    }

    /// What `decode` makes of the segment `key`, if that is there and usable.
    pub fn read<T>(
        &self,
        key: Fingerprint,
        decode: impl FnOnce(&Segment) -> Result<T, Fault>,
    ) -> Option<T> {
        let path = self.segment_path(key);
        let cause = match self.read_bytes(&path) {
            Ok(bytes) => match Segment::decode(&bytes, key).and_then(|segment| decode(&segment)) {
                Ok(decoded) => return Some(decoded),
                Err(Fault::Unsuitable) => return None,
                Err(Fault::Newer(version)) => format!("is of the newer format version {version}"),
                Err(Fault::Damaged(cause)) => format!("is damaged: {cause}"),
            },
            Err(cause)
                if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return None;
            }
            Err(cause) => format!("cannot be read: {cause}"),
        };
        warn(format_args!("The index file {} {cause}. Footers are read instead", path.display()));
        None
    }

    fn read_bytes(&self, path: &Path) -> io::Result<Vec<u8>> {
        let (file, metadata) = open_segment(path)?;
        if metadata.len() > self.capacity {
            return Err(io::Error::other("it is larger than fastscan.index_size"));
        }
        let mut bytes = Vec::new();
        (&file).take(metadata.len()).read_to_end(&mut bytes)?;
        if is_stale(&metadata) {
            // A read-only index still serves.
            let _ = file.set_modified(SystemTime::now());
        }
        Ok(bytes)
    }

    /// Replaces the segment `key` in one step, and returns whether it did.
    pub fn write(&self, key: Fingerprint, segment: Result<Segment, ArrowError>) -> bool {
        let path = self.segment_path(key);
        let mut preamble = [0; PREAMBLE];
        let has_preamble =
            open_segment(&path).and_then(|(mut file, _)| file.read_exact(&mut preamble));
        // The release that wrote it may still be using it.
        if has_preamble.is_ok() && newer_version(&preamble).is_some() {
            return false;
        }
        let bytes = segment.and_then(|segment| segment.encode(key)).map_err(io::Error::other);
        let written = bytes.and_then(|bytes| self.write_bytes(key, &path, &bytes));
        if let Err(cause) = &written {
            warn(format_args!("The index in {} cannot be written: {cause}", self.path.display()));
        }
        written.is_ok()
    }

    /// Nothing is synced: the checksum reveals a segment that a power cut has torn.
    fn write_bytes(&self, key: Fingerprint, path: &Path, bytes: &[u8]) -> io::Result<()> {
        if bytes.len() as u64 > self.capacity {
            return Err(io::Error::other("a file would be larger than fastscan.index_size"));
        }
        let mut folders = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut folders, 0o700);
        folders.recursive(true).create(&self.path)?;
        // Only its owner can read a temporary file. Its random name is kept out of errors, which
        // would otherwise never repeat.
        let mut draft = (tempfile::Builder::new().prefix(&format!("{key}.")).suffix(DRAFT_ENDING))
            .tempfile_in(&self.path)
            .map_err(|cause| cause.kind())?;
        draft.as_file_mut().write_all(bytes)?;
        draft.persist(path).map(drop).map_err(|failure| failure.error)
    }

    /// Deletes abandoned drafts, and the segments used longest ago until the rest fit.
    pub fn trim(&self) {
        let mut segments = Vec::new();
        for entry in fs::read_dir(&self.path).into_iter().flatten().flatten() {
            let name = entry.file_name();
            let (Some(ending), Ok(metadata)) =
                (name.to_str().and_then(after_key), entry.metadata())
            else {
                continue;
            };
            if ending == SEGMENT_ENDING {
                segments.push((metadata.modified().ok(), metadata.len(), entry.path()));
            } else if ending.ends_with(DRAFT_ENDING) && is_stale(&metadata) {
                remove(&entry.path());
            }
        }
        segments.sort_unstable();
        let mut total = segments.iter().map(|(_, size, _)| *size).fold(0, u64::saturating_add);
        for (_, size, path) in segments {
            if total > self.capacity && remove(&path) {
                total = total.saturating_sub(size);
            }
        }
    }
}

/// The rest of a name that begins with a key. Other names are the user's own.
fn after_key(name: &str) -> Option<&str> {
    let (key, rest) = name.split_at_checked(32)?;
    key.bytes().all(|digit| digit.is_ascii_hexdigit()).then_some(rest)
}

fn open_segment(path: &Path) -> io::Result<(File, Metadata)> {
    // Opening a pipe would wait for ever.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    // Whoever can write a segment decides which files a query skips.
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        let trusted_owners = [0, rustix::process::geteuid().as_raw()];
        if !trusted_owners.contains(&metadata.uid()) || metadata.mode() & 0o002 != 0 {
            return Err(io::Error::other("another user can write to it"));
        }
    }
    Ok((file, metadata))
}

fn is_stale(metadata: &Metadata) -> bool {
    metadata.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age > STALE))
}

/// Whether the file is gone. Another process may have been first.
fn remove(path: &Path) -> bool {
    match fs::remove_file(path) {
        Err(cause) if cause.kind() != ErrorKind::NotFound => {
            warn(format_args!("The index file {} cannot be deleted: {cause}", path.display()));
            false
        }
        _ => true,
    }
}

/// Logs `message` once, not for each query that meets the same fault.
fn warn(message: impl Display) {
    static GIVEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let mut given = GIVEN.lock();
    if given.len() == MAX_WARNINGS {
        given.clear();
    }
    if given.insert(message.to_string()) {
        log::warn!("{message}");
    }
}
