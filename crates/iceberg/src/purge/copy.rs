//! Tells whether a catalog's file is a copy of another.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::plan::{FileKind, TableFile};

/// Copying a folder that holds a catalog and its warehouse leaves the new catalog pointing
/// at the old files. Returns the copy of a metadata file that gives this away.
///
/// Earlier metadata files count too, since a commit through the copy writes to the original.
pub(super) fn find_copied_metadata(catalog_file: &Path, files: &[TableFile]) -> Option<PathBuf> {
    let catalog_file = catalog_file.canonicalize().ok()?;
    let folder = catalog_file.parent()?;
    let mut twin_folders = HashMap::new();
    files.iter().filter(|file| file.kind() == FileKind::Metadata).find_map(|file| {
        let original = file.location().strip_prefix("file://")?;
        let (parent, name) = original.rsplit_once('/')?;
        let twins = twin_folders.entry(parent).or_insert_with(|| twins_of(parent, folder));
        twins.iter().map(|twin| twin.join(name)).find(|twin| {
            // Names such as `v1.metadata.json` recur in unrelated tables.
            twin.is_file() && fs::read(twin).ok() == fs::read(original).ok()
        })
    })
}

/// The other folders whose path ends as `recorded` does, within the copy that holds `catalog`.
fn twins_of(recorded: &str, catalog: &Path) -> Vec<PathBuf> {
    let original = Path::new(recorded).canonicalize().ok();
    let tails = recorded.match_indices('/').map(|(at, _)| &recorded[at + 1..]).chain([""]);
    // A folder that holds the original too is above the copy. What lies there may be a backup.
    let in_copy = |root: &&Path| !original.as_ref().is_some_and(|path| path.starts_with(root));
    let roots = catalog.ancestors().skip(1).take_while(in_copy).chain([catalog]);
    let candidates = roots.flat_map(|root| tails.clone().map(move |tail| root.join(tail)));
    let existing = candidates.filter_map(|twin| twin.canonicalize().ok());
    existing.filter(|twin| Some(twin) != original.as_ref()).collect()
}
