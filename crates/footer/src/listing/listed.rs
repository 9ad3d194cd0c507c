//! Where a table's files come from.

use datafusion::common::Result;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::cache::TableScopedPath;
use datafusion::execution::object_store::ObjectStoreUrl;
use percent_encoding::percent_decode_str;

/// The files, folders and globs of a table, all in one store.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Listed {
    /// Their globs are the user's own.
    pub urls: Vec<ListingTableUrl>,
    /// The file extension in DataFusion's listing options. The index's keys hold it.
    pub extension: String,
    /// Whether the user chose `extension` in order to leave other files out.
    pub filters_by_extension: bool,
    /// Whether DataFusion would give each local folder a glob. The index's keys hold that too.
    pub implies_glob: bool,
}

impl Listed {
    /// The locations of a table that was opened with listing options.
    pub fn new(urls: &[ListingTableUrl], extension: &str) -> Result<Self> {
        let is_default = extension.is_empty()
            || extension.trim_start_matches('.').eq_ignore_ascii_case("parquet");
        Ok(Self {
            urls: urls.iter().map(split_glob).collect::<Result<_>>()?,
            extension: extension.to_owned(),
            filters_by_extension: !is_default,
            implies_glob: false,
        })
    }

    /// The store that the locations are in.
    pub fn store_url(&self) -> ObjectStoreUrl {
        self.urls
            .first()
            .map_or_else(ObjectStoreUrl::local_filesystem, ListingTableUrl::object_store)
    }

    /// For each URL, whether it is a local folder now.
    pub fn existing_folders(&self) -> Vec<bool> {
        let exists = |url: &ListingTableUrl| {
            url.is_folder() && url.get_url().to_file_path().is_ok_and(|it| it.exists())
        };
        self.urls.iter().map(exists).collect()
    }

    /// The URLs as DataFusion's own table would have them.
    pub fn stock_urls(&self) -> Result<Vec<ListingTableUrl>> {
        let with_glob = |url: &ListingTableUrl| match self.stock_glob(url) {
            Some(glob) => url.clone().with_glob(glob),
            None => Ok(url.clone()),
        };
        self.urls.iter().map(with_glob).collect()
    }

    /// The glob that DataFusion's own table would have for `url`.
    pub fn stock_glob<'a>(&self, url: &'a ListingTableUrl) -> Option<&'a str> {
        match url.get_glob() {
            Some(glob) => Some(glob.as_str()),
            None => (self.implies_glob && url.is_folder()).then_some("*.parquet"),
        }
    }
}

/// The key of `url` in DataFusion's cache of listings.
pub(crate) fn stock_cache_key(url: &ListingTableUrl) -> TableScopedPath {
    TableScopedPath { table: url.get_table_ref().clone(), path: url.prefix().clone() }
}

/// DataFusion finds a glob only in a path without a scheme. This finds one in a URL too, from
/// the first segment that has a `*`. A literal star is written `%2A`.
fn split_glob(url: &ListingTableUrl) -> Result<ListingTableUrl> {
    let path = url.get_url().path();
    let Some(star) = path.find('*') else {
        return Ok(url.clone());
    };
    let is_literal = match url.scheme() {
        "http" | "https" => true,
        "file" => url.get_url().to_file_path().is_ok_and(|path| path.exists()),
        _ => false,
    };
    if is_literal || url.get_glob().is_some() {
        return Ok(url.clone());
    }
    let (folder, glob) = path.split_at(path[..star].rfind('/').map_or(0, |slash| slash + 1));
    let mut base = url.get_url().clone();
    base.set_path(folder);
    let split = ListingTableUrl::try_new(base, None)?
        .with_glob(&percent_decode_str(glob).decode_utf8_lossy())?;
    Ok(match url.get_table_ref() {
        Some(table) => split.with_table_ref(table.clone()),
        None => split,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_in_a_url_starts_a_glob() {
        let split = |text| {
            let url = split_glob(&ListingTableUrl::parse(text).unwrap()).unwrap();
            (url.to_string(), url.get_glob().as_ref().map(ToString::to_string))
        };
        assert_eq!(split("s3://b/t/d=2*/a b.*"), ("s3://b/t/".into(), Some("d=2*/a b.*".into())));
        assert_eq!(split("s3://b/t/%2A/"), ("s3://b/t/%2A/".into(), None));
    }

    #[test]
    fn only_an_unusual_extension_filters() {
        let filters = |extension| Listed::new(&[], extension).unwrap().filters_by_extension;
        assert_eq!(["", "parquet", ".parquet", "PARQUET"].map(filters), [false; 4]);
        assert_eq!([".dat", ".pq", ".snappy.parquet", "_a.parquet"].map(filters), [true; 4]);
    }
}
