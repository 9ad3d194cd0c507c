//! Finds the current metadata file in a table's folder.
//!
//! Without a catalog, a commit is the rename to `v<N>.metadata.json`, so the highest number is
//! current. A catalog names its files `<N>-<uuid>.metadata.json` and alone knows which is: the
//! newest may be from a commit that failed.

use crate::error::{Problem, Result};
use crate::location::Location;
use crate::read_error::ReadError;
use crate::stores::Files;

const HINT: &str = "version-hint.text";

pub(super) async fn current_metadata_file(stores: &Files, table: &Location) -> Result<Location> {
    let folder = Location::parse(&format!("{table}/metadata"))?;
    let listing = async {
        Ok::<_, ReadError>(stores.store(&folder)?.list_with_delimiter(Some(&folder.path()?)).await?)
    };
    let listed = listing.await.map_err(|error| error.at(&folder))?.objects;
    let names: Vec<_> = listed.iter().filter_map(|file| file.location.filename()).collect();
    let hint = match names.contains(&HINT) {
        true => {
            let file = Location::parse(&format!("{folder}/{HINT}"))?;
            let bytes = stores.read(&file).await.map_err(|error| error.at(&file))?;
            String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').trim().to_owned()
        }
        false => String::new(),
    };
    match choose(&names, &hint) {
        Ok(name) => Ok(Location::parse(&format!("{folder}/{name}"))?),
        Err(None) => Err(Problem::new(table, "it has no metadata/*.metadata.json; give the path of a metadata.json file").into()),
        Err(Some(newest)) => Err(Problem::new(
            table,
            format!(
                "only its catalog knows which metadata file is current; query it through the catalog, or \
                 give the path of a metadata.json file, such as the newest: {folder}/{newest}"
            ),
        )
        .into()),
    }
}

/// The current file if that is certain, and otherwise the newest.
fn choose<'a>(names: &[&'a str], hint: &str) -> Result<&'a str, Option<&'a str>> {
    let versions = names.iter().filter(|name| !name.starts_with('.')).filter_map(|name| {
        let stem = [".gz.metadata.json", ".metadata.json", ".metadata.json.gz"]
            .iter()
            .find_map(|end| name.strip_suffix(end))?;
        let number =
            stem.strip_prefix('v').unwrap_or_else(|| stem.split('-').next().unwrap_or(stem));
        Some((number.parse::<u64>().ok(), stem, *name))
    });
    let mut versions: Vec<_> = versions.collect();
    versions.sort_unstable();
    let Some(((number, stem, newest), older)) = versions.split_last() else { return Err(None) };
    let is_highest = older.last().is_none_or(|(before, ..)| before < number);
    let has_no_catalog =
        versions.iter().all(|(number, stem, _)| number.is_some() && stem.starts_with('v'));
    let is_hinted =
        [*stem, *newest].contains(&hint) || (number.is_some() && hint.parse().ok() == *number);
    match older.is_empty() || (is_highest && (has_no_catalog || is_hinted)) {
        true => Ok(newest),
        false => Err(Some(newest)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_certain_file_is_chosen() {
        let (one, two, rival) =
            ("00001-a.metadata.json", "00002-b.metadata.json", "00002-a.metadata.json");
        assert_eq!(
            choose(&["v9.metadata.json", "v10.gz.metadata.json", ".v11.metadata.json"], "9"),
            Ok("v10.gz.metadata.json")
        );
        assert_eq!(choose(&[one, "snap-1.avro"], ""), Ok(one));
        assert_eq!(choose(&[one, two], "00002-b"), Ok(two));
        assert_eq!(choose(&[one, two], "2"), Ok(two));
        assert_eq!(choose(&[one, two], "1"), Err(Some(two)));
        assert_eq!(choose(&[rival, two], "2"), Err(Some(two)));
        assert_eq!(choose(&["v1.metadata.json", two], "1"), Err(Some(two)));
        assert_eq!(choose(&[], ""), Err(None));
    }
}
