//! The URLs of a `ListingTable`: what its user meant by them, and what DataFusion finds there.

use datafusion::catalog::TableProvider;
use datafusion::common::Result;
use datafusion::datasource::listing::helpers::parse_partitions_for_path;
use datafusion::datasource::listing::{ListingTable, ListingTableUrl};
use object_store::path::Path;
use url::Url;

use crate::listing::Listing;

/// What DataFusion's `CREATE` adds to a local folder.
const IMPLIED_GLOB: &str = "*.parquet";

/// The URLs of `table`, without the globs that its user did not write.
pub(super) fn as_written(table: &ListingTable) -> Result<Vec<ListingTableUrl>> {
    let statement = table.get_table_definition().filter(|it| it.starts_with("CREATE EXTERNAL"));
    let locations = statement.and_then(|statement| statement.split_once(" LOCATION "));
    let mut locations = locations.into_iter().flat_map(|(_, list)| list.split("', '"));
    let written = |url: &ListingTableUrl| {
        let is_implied = locations.next().is_some_and(|location| !location.contains(IMPLIED_GLOB))
            && url.get_glob().as_ref().is_some_and(|glob| glob.as_str() == IMPLIED_GLOB);
        if is_implied { without_glob(url, url.get_url()) } else { Ok(url.clone()) }
    };
    table.table_paths().iter().map(written).collect()
}

/// Folders without globs that hold all of `listing`. DataFusion would ask the store about any
/// other kind of URL. It reads partition values from the names below each folder.
pub(super) fn folders_of(listing: &Listing, has_keys: bool) -> Result<Vec<ListingTableUrl>> {
    let urls = &listing.scope.listed.urls;
    if !has_keys {
        return urls
            .iter()
            .take(1)
            .map(|it| without_glob(it, it.object_store().as_ref()))
            .collect();
    }
    let folder = |url: &ListingTableUrl| {
        let mut folder = url.get_url().clone();
        folder.set_path(&format!("{}/", url.get_url().path().trim_end_matches('/')));
        without_glob(url, &folder)
    };
    urls.iter().filter(|url| listing.file(url.prefix().as_ref()).is_none()).map(folder).collect()
}

/// Whether `table` scans `file` when it finds that in a listing.
pub(super) fn accepts(table: &ListingTable, file: &Path, ignore_subfolders: bool) -> bool {
    let options = table.options();
    let keys = || options.table_partition_cols.iter().map(|(key, _)| key.as_str());
    let finds = |url: &ListingTableUrl| {
        url.contains(file, ignore_subfolders)
            && parse_partitions_for_path(url, file, keys()).is_some()
    };
    file.as_ref().ends_with(&options.file_extension) && table.table_paths().iter().any(finds)
}

/// `location`, for the same table as `url`.
fn without_glob(url: &ListingTableUrl, location: &Url) -> Result<ListingTableUrl> {
    let plain = ListingTableUrl::try_new(location.clone(), None)?;
    Ok(url.get_table_ref().iter().cloned().fold(plain, ListingTableUrl::with_table_ref))
}
