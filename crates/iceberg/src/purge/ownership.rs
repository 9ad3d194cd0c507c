//! Decides which of the files that a table refers to are its own to delete.

use std::collections::HashSet;
use std::path::PathBuf;

use iceberg::table::Table;

use super::copy::find_copied_metadata;
use super::links::Links;
use super::plan::{FileKind, KeepReason, TableFile};
use crate::error::{Error, Result};
use crate::location::Location;
use crate::stores::Files;

pub(super) struct Ownership {
    location: Location,
    is_copy: bool,
    pub gc_enabled: bool,
    delete_outside: bool,
}

impl Ownership {
    pub fn of(
        table: &Table,
        metadata_location: &str,
        is_known_copy: bool,
        delete_outside: bool,
    ) -> Result<Self> {
        let properties = table.metadata().properties();
        let location = Location::parse(table.metadata().location())?;
        let metadata_file = Location::parse(metadata_location)?;
        // Copying a metadata file does not change the paths in it. One that is not where the
        // table writes its metadata was most likely copied there.
        let metadata_folder = properties.get("write.metadata.path");
        let is_in_place = location.contains(&metadata_file)
            || metadata_folder
                .and_then(|folder| Location::parse(folder).ok())
                .is_some_and(|folder| folder.contains(&metadata_file));
        let gc_enabled = match properties.get("gc.enabled") {
            None => true,
            Some(value) => value.to_ascii_lowercase().parse().map_err(|_| {
                let reason = format!("gc.enabled is {value:?}, neither true nor false");
                Error::unsupported(table.identifier(), reason)
            })?,
        };
        Ok(Self { location, is_copy: is_known_copy || !is_in_place, gc_enabled, delete_outside })
    }

    /// Finds what deleting each file would remove, and marks the files to keep. Also returns the
    /// file that shows `catalog_file` to be a copy, if there is one.
    pub async fn mark(
        mut self,
        mut files: Vec<TableFile>,
        catalog_file: Option<PathBuf>,
    ) -> (Vec<TableFile>, Option<PathBuf>) {
        Links::run(move |links| {
            let copied = catalog_file.and_then(|catalog| find_copied_metadata(&catalog, &files));
            self.is_copy |= copied.is_some();
            let real_location = links.target(&self.location);
            for file in &mut files {
                file.entry = links.entry(&file.location);
                file.keep = file.keep.or_else(|| self.keep_reason(file, &real_location));
            }
            (files, copied)
        })
        .await
    }

    fn keep_reason(&self, file: &TableFile, real_location: &Location) -> Option<KeepReason> {
        if !self.gc_enabled && matches!(file.kind, FileKind::Data | FileKind::Deletes) {
            Some(KeepReason::GcDisabled)
        } else if self.delete_outside {
            None
        } else if self.is_copy {
            Some(KeepReason::CopiedTable)
        } else if !self.location.contains(&file.location) {
            Some(KeepReason::OutsideLocation)
        } else if !real_location.contains(&file.entry) {
            Some(KeepReason::SymbolicLink)
        } else {
            None
        }
    }
}

/// Whether `s3.delete-enabled` forbids deleting one of the `files`. As in Java, any value but
/// `true` does.
pub(super) fn forbids_deletes(table: &Table, stores: &Files, files: &[TableFile]) -> bool {
    const KEY: &str = "s3.delete-enabled";
    let mut seen = HashSet::new();
    let locations = files.iter().filter(|file| file.is_to_delete()).map(|file| &file.location);
    locations.filter(|at| at.root().starts_with("s3://") && seen.insert(stores.key(at))).any(|at| {
        let properties = stores.properties(at);
        let setting = properties.get(KEY).or(table.metadata().properties().get(KEY));
        setting.is_some_and(|enabled| !enabled.eq_ignore_ascii_case("true"))
    })
}
