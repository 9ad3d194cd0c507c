//! Decides by their paths which files at a location belong to its table.

use datafusion::datasource::listing::ListingTableUrl;
use datafusion_fastscan_common::file_names::{FileKind, is_hidden};
use glob::MatchOptions;
use object_store::path::Path;

use super::listed::Listed;
use super::partitions::key_and_value;

/// A `*` stays within one name, and only `**` crosses folders.
const AS_IN_A_SHELL: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: false,
};

/// The rules for one of a table's URLs.
#[derive(Debug, Clone)]
pub(crate) struct Selection {
    pub url: ListingTableUrl,
    /// The ending that the user asked for, if any.
    extension: Option<String>,
    /// The value of `listing_table_ignore_subdirectory`.
    ignore_subfolders: bool,
    /// Whether the glob asks for hidden names, as `_part*.parquet` does.
    wants_hidden: bool,
    /// The partition folders that the query's filters allow, outermost first.
    partition: Vec<String>,
}

impl Selection {
    pub fn new(
        url: &ListingTableUrl,
        listed: &Listed,
        ignore_subfolders: bool,
        partition: Option<&Path>,
    ) -> Self {
        let glob = url.get_glob().as_ref().map_or("", |glob| glob.as_str());
        let partition = partition.iter().flat_map(|path| path.as_ref().split('/'));
        Self {
            url: url.clone(),
            extension: listed.filters_by_extension.then(|| listed.extension.clone()),
            ignore_subfolders,
            wants_hidden: glob.split('/').any(|part| is_hidden(part, true)),
            partition: partition.map(str::to_owned).collect(),
        }
    }

    pub fn partition(&self) -> &[String] {
        &self.partition
    }

    pub fn hides(&self, name: &str, is_folder: bool) -> bool {
        !self.wants_hidden && is_hidden(name, is_folder)
    }

    /// The part of `location` below the URL, which is empty if the URL names that very file.
    pub fn below<'a>(&self, location: &'a str) -> &'a str {
        let below = location.strip_prefix(self.url.prefix().as_ref()).unwrap_or(location);
        below.trim_start_matches('/')
    }

    /// What the file at `location` holds. One that the user asked for by name is Parquet.
    pub fn kind(&self, location: &str) -> FileKind {
        let name = location.rsplit('/').next().unwrap_or(location);
        if let Some(extension) = &self.extension {
            return if location.ends_with(extension) { FileKind::Parquet } else { FileKind::Other };
        }
        let kind = FileKind::of(name);
        if kind == FileKind::Parquet {
            return kind;
        }
        let extension = name.rfind('.').map(|dot| &name[dot..]);
        let glob = self.url.get_glob().as_ref();
        let globbed = glob.zip(extension).is_some_and(|(glob, it)| glob.as_str().ends_with(it));
        if globbed || self.below(location).is_empty() { FileKind::Parquet } else { kind }
    }

    /// Whether the names in `location` allow it to be data.
    pub fn may_be_data(&self, location: &str) -> bool {
        let mut names = self.below(location).rsplit('/').enumerate();
        self.kind(location) != FileKind::Other
            && !names.any(|(height, name)| self.hides(name, height > 0))
    }

    /// Whether `location` matches the glob, and does not lie in a partition that is ruled out.
    pub fn includes(&self, location: &Path) -> bool {
        let below = self.below(location.as_ref());
        let mut folders = below.split('/');
        folders.next_back();
        let fork = folders.zip(&self.partition).find(|(folder, wanted)| folder != wanted);
        if fork.is_some_and(|(folder, wanted)| is_other_partition(folder, wanted)) {
            return false;
        }
        let Some(glob) = self.url.get_glob() else {
            return true;
        };
        // A glob that matches a folder takes all that is in it.
        let ends = below.match_indices('/').flat_map(|(slash, _)| [slash, slash + 1]);
        let mut paths = std::iter::once(below).chain(ends.map(|end| &below[..end]));
        // DataFusion's own matching sees through partition folders.
        self.url.contains(location, self.ignore_subfolders)
            || paths.any(|path| glob.matches_with(path, AS_IN_A_SHELL))
    }
}

/// Whether two folders hold different values of one key. `k=a-b` and `k=a%2Db` do not.
pub(crate) fn is_other_partition(a: &str, b: &str) -> bool {
    key_and_value(a).zip(key_and_value(b)).is_some_and(|(a, b)| a.0 == b.0 && a.1 != b.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILES: [&str; 8] = [
        "a.parquet",
        "000001_0",
        "README.md",
        "sub/b.parquet",
        "sub/deep/c.parquet",
        "day=1/d.parquet",
        "day=2/e.parquet",
        "_temporary/f.parquet",
    ];

    /// The first letters of the names of the files that are selected.
    fn selected(glob: Option<&str>, partition: Option<&str>) -> String {
        let mut url = ListingTableUrl::parse("s3://bucket/t/").unwrap();
        if let Some(glob) = glob {
            url = url.with_glob(glob).unwrap();
        }
        let partition = partition.map(Path::from);
        let selection = Selection::new(&url, &Listed::default(), true, partition.as_ref());
        let files = FILES.iter().map(|file| Path::from(format!("t/{file}")));
        let files = files.filter(|it| selection.may_be_data(it.as_ref()) && selection.includes(it));
        files.map(|file| file.filename().unwrap().chars().next().unwrap()).collect()
    }

    #[test]
    fn globs_match_as_in_a_shell_and_see_through_partitions() {
        assert_eq!(selected(None, None), "a0bcde");
        for (glob, expected) in [
            ("*.parquet", "ade"),
            ("**/*.parquet", "abcde"),
            ("*/*.parquet", "bde"),
            ("day=1*/*.parquet", "d"),
            ("day=[2-9]", "e"),
            ("s*/", "bc"),
            ("_t*/*", "f"),
        ] {
            assert_eq!(selected(Some(glob), None), expected, "{glob}");
        }
    }

    #[test]
    fn a_partition_rules_out_only_its_siblings() {
        assert_eq!(selected(None, Some("day=1")), "a0bcd");
    }
}
