//! Decides which of the files that a table refers to are its own to delete.

use iceberg::table::Table;

use super::plan::{FileKind, KeepReason, TableFile};
use crate::error::{Error, Result};
use crate::location::Location;

pub(super) struct Ownership {
    location: Location,
    is_copy: bool,
    gc_enabled: bool,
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

    pub fn keep_reason(&self, file: &TableFile) -> Option<KeepReason> {
        if !self.gc_enabled && matches!(file.kind, FileKind::Data | FileKind::Deletes) {
            Some(KeepReason::GcDisabled)
        } else if self.delete_outside {
            None
        } else if self.is_copy {
            Some(KeepReason::CopiedTable)
        } else if !self.location.contains(&file.location) {
            Some(KeepReason::OutsideLocation)
        } else {
            None
        }
    }
}
