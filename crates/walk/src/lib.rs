//! The steps of a walk through local folders.
//!
//! A [`Folder`] yields [`Entry`]s, and an entry that is a folder can be entered. Links are
//! followed, a loop of links is an error, and whatever another program deletes meanwhile is simply
//! not there. Telling a file from a folder costs no `stat` unless the entry is a link, and a file's
//! metadata costs one, relative to its open folder.
//!
//! The caller chooses the order of the steps. The io_uring store streams a depth-first walk, as an
//! `ObjectStore` must. A table's listing needs all files at once, and spreads the folders
//! over threads.

use std::ffi::OsString;
use std::fs::{self, DirEntry, Metadata, ReadDir};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

/// A file or folder that cannot be read.
#[derive(Debug)]
pub struct Error {
    /// Its path.
    pub path: PathBuf,
    /// The cause.
    pub source: io::Error,
}

/// A folder, and the way that led to it.
#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    parent: Option<Arc<Folder>>,
    /// The path without links, which is worked out only once a link is met.
    real_path: OnceLock<Option<PathBuf>>,
}

impl Folder {
    /// The folder at which a walk starts.
    pub fn root(path: PathBuf) -> Arc<Self> {
        Arc::new(Self { path, parent: None, real_path: OnceLock::new() })
    }

    /// Opens the folder. It has no entries if it is missing, or is a file.
    pub fn entries(self: &Arc<Self>) -> Result<Entries, Error> {
        let open = match fs::read_dir(&self.path) {
            Err(cause) if cause.kind() == ErrorKind::NotADirectory && self.path.exists() => None,
            result => unless_missing(result, || self.path.clone())?,
        };
        Ok(Entries { folder: Arc::clone(self), open })
    }

    fn real_path(&self) -> Option<&Path> {
        self.real_path.get_or_init(|| fs::canonicalize(&self.path).ok()).as_deref()
    }
}

/// The entries of an open folder, in no particular order.
#[derive(Debug)]
pub struct Entries {
    folder: Arc<Folder>,
    open: Option<ReadDir>,
}

impl Entries {
    /// The folder that `entry`, which is one of these, is or links to.
    pub fn enter(&self, entry: &Entry) -> Result<Arc<Folder>, Error> {
        let parent = Some(Arc::clone(&self.folder));
        let folder = Folder { path: entry.path(), parent, real_path: OnceLock::new() };
        if entry.target.is_some()
            && let Some(target) = folder.real_path()
            && std::iter::successors(Some(&self.folder), |above| above.parent.as_ref())
                .any(|above| above.real_path() == Some(target))
        {
            let source = io::Error::other("it links back to a folder that holds it");
            return Err(Error { path: entry.path(), source });
        }
        Ok(Arc::new(folder))
    }

    fn advance(&mut self) -> Result<Option<Entry>, Error> {
        while let Some(next) = self.open.as_mut().and_then(Iterator::next) {
            let Some(entry) = unless_missing(next, || self.folder.path.clone())? else {
                break;
            };
            if let Some(entry) = Entry::new(entry)? {
                return Ok(Some(entry));
            }
        }
        Ok(None)
    }
}

impl Iterator for Entries {
    type Item = Result<Entry, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance().transpose()
    }
}

/// What an entry is, or links to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A regular file.
    File,
    /// A folder.
    Folder,
    /// A link that leads nowhere.
    BrokenLink,
    /// A pipe, a socket or a device.
    Other,
}

/// An entry of a folder, which it keeps open.
#[derive(Debug)]
pub struct Entry {
    entry: DirEntry,
    kind: Kind,
    /// If the entry is a link, the metadata of its target.
    target: Option<Box<Metadata>>,
}

impl Entry {
    fn new(entry: DirEntry) -> Result<Option<Self>, Error> {
        let Some(mut file_type) = unless_missing(entry.file_type(), || entry.path())? else {
            return Ok(None);
        };
        let mut target = None;
        if file_type.is_symlink() {
            let metadata = match fs::metadata(entry.path()) {
                Err(cause) if cause.kind() == ErrorKind::NotADirectory => None,
                result => unless_missing(result, || entry.path())?,
            };
            let Some(metadata) = metadata else {
                let is_there = entry.path().is_symlink();
                return Ok(is_there.then_some(Self { entry, kind: Kind::BrokenLink, target }));
            };
            (file_type, target) = (metadata.file_type(), Some(Box::new(metadata)));
        }
        let kind = if file_type.is_dir() {
            Kind::Folder
        } else if file_type.is_file() {
            Kind::File
        } else {
            Kind::Other
        };
        Ok(Some(Self { entry, kind, target }))
    }

    /// Its name in its folder.
    pub fn name(&self) -> OsString {
        self.entry.file_name()
    }

    /// Its path, by way of the links that the walk followed.
    pub fn path(&self) -> PathBuf {
        self.entry.path()
    }

    /// What it is, or links to.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// Its metadata, or that of its target. `None` if it has gone since its folder was read.
    pub fn metadata(&self) -> Result<Option<Metadata>, Error> {
        match &self.target {
            Some(target) => Ok(Some(target.as_ref().clone())),
            None => unless_missing(self.entry.metadata(), || self.path()),
        }
    }
}

fn unless_missing<T>(
    result: io::Result<T>,
    path: impl FnOnce() -> PathBuf,
) -> Result<Option<T>, Error> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        Err(source) => Err(Error { path: path(), source }),
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    /// The sizes of the files under `folder`, in ascending order.
    fn sizes(folder: &Arc<Folder>) -> Result<Vec<u64>, Error> {
        let (mut entries, mut found) = (folder.entries()?, Vec::new());
        while let Some(entry) = entries.next().transpose()? {
            match entry.kind() {
                Kind::Folder => found.extend(sizes(&entries.enter(&entry)?)?),
                Kind::BrokenLink => found.push(0),
                _ => found.extend(entry.metadata()?.map(|metadata| metadata.len())),
            }
        }
        found.sort_unstable();
        Ok(found)
    }

    #[test]
    fn links_are_followed_until_they_loop() {
        let temporary = tempfile::tempdir().unwrap();
        let at = |name| temporary.path().join(name);
        fs::create_dir(at("a")).unwrap();
        fs::write(at("a/file"), "abc").unwrap();
        for (target, link) in [("a", "to_folder"), ("a/file", "to_file"), ("gone", "broken")] {
            symlink(at(target), at(link)).unwrap();
        }
        let root = Folder::root(temporary.path().to_owned());
        assert_eq!(sizes(&root).unwrap(), [0, 3, 3, 3]);
        symlink(temporary.path(), at("a/back")).unwrap();
        assert!(sizes(&root).unwrap_err().path.ends_with("back"));
    }

    #[test]
    fn what_is_gone_is_not_there() {
        let temporary = tempfile::tempdir().unwrap();
        let file = temporary.path().join("file");
        fs::write(&file, "abc").unwrap();
        assert_eq!(sizes(&Folder::root(file.clone())).unwrap(), []);
        let entry = Folder::root(temporary.path().to_owned()).entries().unwrap().next();
        fs::remove_file(&file).unwrap();
        assert!(entry.unwrap().unwrap().metadata().unwrap().is_none());
        assert_eq!(sizes(&Folder::root(file)).unwrap(), []);
    }
}
