//! Where a table's files come from.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion_fastscan_common::file_names::FileKind;
use object_store::ObjectMeta;
use percent_encoding::percent_decode_str;

#[derive(Debug, Clone)]
pub(crate) enum Location {
    /// Whatever each query finds there.
    Listed(Listed),
    /// These files, which never change.
    Fixed { store: ObjectStoreUrl, files: Arc<[ObjectMeta]> },
}

impl Location {
    pub fn store_url(&self) -> ObjectStoreUrl {
        match self {
            Self::Listed(listed) => (listed.urls.first())
                .map_or_else(ObjectStoreUrl::local_filesystem, ListingTableUrl::object_store),
            Self::Fixed { store, .. } => store.clone(),
        }
    }
}

/// The files, folders and globs of a table, all in one store.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Listed {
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
            || FileKind::of(&format!(".{}", extension.trim_start_matches('.')))
                == FileKind::Parquet
                && !extension.trim_start_matches('.').contains('.');
        Ok(Self {
            urls: urls.iter().map(split_glob).collect::<Result<_>>()?,
            extension: extension.to_owned(),
            filters_by_extension: !is_default,
            implies_glob: false,
        })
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
        assert_eq!([".dat", ".snappy.parquet", "_a.parquet"].map(filters), [true; 3]);
    }
}
