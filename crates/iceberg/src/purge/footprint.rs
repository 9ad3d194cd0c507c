//! Tells from their metadata alone whether two tables live in the same place.

use iceberg::table::Table;
use uuid::Uuid;

use super::links::Links;
use crate::location::Location;

/// Properties that send a table's files somewhere other than its location.
const PATH_PROPERTIES: [&str; 4] = [
    "write.data.path",
    "write.metadata.path",
    "write.object-storage.path",
    "write.folder-storage.path",
];

/// Where a table writes. Each place is here as it is recorded, and as its links lead.
pub(super) struct Footprint {
    uuid: Uuid,
    location: Vec<Location>,
    /// The current metadata file, and the folders that properties name.
    elsewhere: Vec<Location>,
}

impl Footprint {
    pub async fn of(table: &Table) -> Self {
        let metadata = table.metadata();
        let folders = PATH_PROPERTIES
            .iter()
            .filter_map(|key| metadata.properties().get(*key).map(String::as_str));
        let elsewhere: Vec<_> = (folders.chain(table.metadata_location()))
            .filter_map(|text| Location::parse(text).ok())
            .collect();
        let (uuid, location) = (metadata.uuid(), Location::parse(metadata.location()).ok());
        Links::run(move |links| {
            let mut both = |place: Location| [place.clone(), links.target(&place)];
            let location = location.into_iter().flat_map(&mut both).collect();
            Self { uuid, location, elsewhere: elsewhere.into_iter().flat_map(both).collect() }
        })
        .await
    }

    pub fn contains(&self, file: &Location) -> bool {
        self.location.iter().any(|location| location.contains(file))
    }

    /// Says so if `other` is this same table under another name.
    pub fn same_table(&self, other: &Self) -> Option<String> {
        // Format version 1 lets a table have no UUID.
        if other.uuid != self.uuid || self.uuid.is_nil() {
            return None;
        }
        Some(format!("has the same UUID, {}", self.uuid))
    }

    /// Says how `other` overlaps this table's location, or holds one of its files `outside` that.
    pub fn overlap(&self, other: &Self, outside: &[Location]) -> Option<String> {
        other.location.iter().chain(&other.elsewhere).find_map(|place| {
            let overlaps = |own: &&Location| place.contains(own) || own.contains(place);
            if let Some(location) = self.location.iter().find(overlaps) {
                return Some(format!("uses {place}, which overlaps {location}"));
            }
            let file = outside.iter().find(|file| place.contains(file))?;
            Some(format!("uses {place}, which holds {file}"))
        })
    }
}
