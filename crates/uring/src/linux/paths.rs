//! Maps object paths to file paths as `LocalFileSystem` does, without its round trip
//! through a URL.

use std::path::PathBuf;

use object_store::Result;
use object_store::local::LocalFileSystem;
use object_store::path::Path;

pub(super) struct Paths {
    local: LocalFileSystem,
    root: Option<PathBuf>,
}

impl Paths {
    pub(super) fn new(local: LocalFileSystem) -> Self {
        let mut paths = Self { local, root: None };
        paths.root = paths.directory(&Path::ROOT).ok();
        paths
    }

    pub(super) fn local(&self) -> &LocalFileSystem {
        &self.local
    }

    pub(super) fn file(&self, location: &Path) -> Result<PathBuf> {
        let relative: &str = location.as_ref();
        // `#` marks unfinished uploads, and URLs treat `C:` and `C|` as drive letters.
        let special =
            relative.is_empty() || relative.bytes().any(|byte| matches!(byte, b'#' | b':' | b'|'));
        match &self.root {
            Some(root) if !special => {
                let mut path = PathBuf::with_capacity(root.as_os_str().len() + 1 + relative.len());
                path.push(root);
                path.push(relative);
                Ok(path)
            }
            _ => self.local.path_to_filesystem(location),
        }
    }

    pub(super) fn directory(&self, prefix: &Path) -> Result<PathBuf> {
        // Names that are refused for files are fine for directories, so ask about a child.
        let mut path = self.file(&prefix.clone().join("child"))?;
        path.pop();
        Ok(path)
    }
}

/// Whether `LocalFileSystem` takes `file_name` for an unfinished upload, such as `data#1`.
pub(super) fn is_staged_upload(file_name: &str) -> bool {
    file_name.split_once('#').is_some_and(|(_, number)| {
        !number.is_empty() && number.bytes().all(|byte| byte.is_ascii_digit())
    })
}
