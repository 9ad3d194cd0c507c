//! Sees through symbolic links, so that two names for one local file compare as equal.
//!
//! Deleting `a/b` follows every link in `a`, but removes `b` itself even if it is a link. So what
//! a delete touches is the file's *entry*: its real folder, and its own name. Reading a file also
//! needs each entry that a chain of links passes through.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::location::Location;

/// As in Linux.
const MAX_LINKS: usize = 40;

/// Resolves locations, each folder once. Its calls block. Remote locations stay as they are.
#[derive(Default)]
pub(super) struct Links {
    folders: HashMap<PathBuf, PathBuf>,
}

impl Links {
    /// Runs `job` on a thread that may block.
    pub async fn run<T: Send + 'static>(job: impl FnOnce(&mut Self) -> T + Send + 'static) -> T {
        match tokio::task::spawn_blocking(|| job(&mut Self::default())).await {
            Ok(result) => result,
            Err(stopped) => std::panic::resume_unwind(stopped.into_panic()),
        }
    }

    /// Where `location` leads once every link is followed.
    pub fn target(&mut self, location: &Location) -> Location {
        match location.local_path() {
            Some(path) => Location::of_local_path(&self.real(path)),
            None => location.clone(),
        }
    }

    /// What deleting `location` would remove.
    pub fn entry(&mut self, location: &Location) -> Location {
        match location.local_path().map(|path| (path, self.entry_path(path))) {
            Some((path, entry)) if path != entry => Location::of_local_path(&entry),
            _ => location.clone(),
        }
    }

    /// The entries that must stay for `location` to be readable.
    pub fn chain(&mut self, location: &Location) -> Vec<Location> {
        let mut chain = vec![self.entry(location)];
        while chain.len() <= MAX_LINKS
            && let Some(link) = chain.last().and_then(Location::local_path)
            && let (Ok(target), Some(folder)) = (fs::read_link(link), link.parent())
        {
            let next = self.entry_path(&folder.join(target));
            chain.push(Location::of_local_path(&next));
        }
        chain
    }

    fn entry_path(&mut self, path: &Path) -> PathBuf {
        match (path.parent(), path.file_name()) {
            (Some(folder), Some(name)) => self.real(folder).join(name),
            _ => path.to_owned(),
        }
    }

    /// A path that does not exist is resolved as far as it does.
    fn real(&mut self, path: &Path) -> PathBuf {
        if let Some(known) = self.folders.get(path) {
            return known.clone();
        }
        let existing = path
            .ancestors()
            .find_map(|start| Some((start.canonicalize().ok()?, path.strip_prefix(start).ok()?)));
        let real = match existing {
            Some((start, rest)) => start.components().chain(rest.components()).collect(),
            None => path.to_owned(),
        };
        self.folders.insert(path.to_owned(), real.clone());
        real
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_to_folders_and_to_files() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let at = |path: &str| Location::of_local_path(&root.join(path));
        fs::create_dir(root.join("real")).unwrap();
        fs::write(root.join("real/file"), "").unwrap();
        symlink("real", root.join("alias")).unwrap();
        symlink("../alias/file", root.join("real/link")).unwrap();
        symlink("circle", root.join("circle")).unwrap();
        let mut links = Links::default();

        assert_eq!(links.target(&at("alias")), at("real"));
        assert_eq!(links.target(&at("alias/not/there")), at("real/not/there"));
        assert_eq!(links.entry(&at("alias/link")), at("real/link"));
        assert_eq!(links.chain(&at("alias/link")), [at("real/link"), at("real/file")]);
        assert_eq!(links.chain(&at("circle")).len(), MAX_LINKS + 1);

        let remote = Location::parse("s3://bucket/key").unwrap();
        assert_eq!(links.chain(&remote), [remote]);
    }
}
