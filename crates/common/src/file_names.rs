//! What the name of a file in a table's folder says about it.

use url::Url;

/// The value in a partition folder's name that stands for NULL.
pub const NULL_PARTITION: &str = "__HIVE_DEFAULT_PARTITION__";

/// What a file holds, going by its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileKind {
    /// Parquet, so it is an error if the file turns out not to be.
    Parquet,
    /// Another format, a note or a backup.
    Other,
    /// Only the file's first bytes can tell.
    Unknown,
}

const PARQUET: [&str; 4] = ["parquet", "parq", "pq", "pqt"];
const OTHER: [&str; 16] = [
    "arrow", "avro", "csv", "html", "json", "jsonl", "log", "md", "ndjson", "orc", "py", "sql",
    "tsv", "txt", "yaml", "yml",
];
/// These may well hold Parquet, but their rows would be repeated or incomplete.
const COPIES: [&str; 8] =
    ["backup", "bak", "crdownload", "download", "old", "orig", "part", "partial"];

impl FileKind {
    /// The kind of a file called `name`.
    pub fn of(name: &str) -> Self {
        let Some((_, extension)) = name.rsplit_once('.') else {
            // Hive and Trino number their files, as in `000001_0`, and give them no extension.
            let numbered = name.starts_with(|first: char| first.is_ascii_digit());
            return if numbered { Self::Parquet } else { Self::Unknown };
        };
        let among = |known: &[&str]| known.iter().any(|it| it.eq_ignore_ascii_case(extension));
        if among(&PARQUET) {
            Self::Parquet
        } else if among(&OTHER) || among(&COPIES) {
            Self::Other
        } else {
            Self::Unknown
        }
    }
}

/// Whether a file or folder name marks something that is not data: `_SUCCESS`, a checksum, or
/// a writer's work in progress. Partition folders such as `_day=1` are data.
pub fn is_hidden(name: &str, is_folder: bool) -> bool {
    const TEMPORARY: [&str; 7] =
        [".tmp", ".temp", ".crc", ".inprogress", "._COPYING_", "~", "_$folder$"];
    if is_folder && name.contains('=') && !name.starts_with('.') {
        return false;
    }
    // object_store writes `name#1` and then renames it.
    let staged = |(_, suffix): (&str, &str)| {
        !suffix.is_empty() && suffix.bytes().all(|b| b.is_ascii_digit())
    };
    name.starts_with(['.', '_'])
        || TEMPORARY.iter().any(|suffix| name.ends_with(suffix))
        || (!is_folder && name.rsplit_once('#').is_some_and(staged))
}

/// The URL of a local `path` that DataFusion would take for a glob, as it does `report[1].parquet`.
pub fn literal_url(path: &str) -> Option<String> {
    if path.contains("://") || !path.contains(['*', '?', '[']) {
        return None;
    }
    let absolute = std::path::absolute(path).ok()?;
    let url = match path.ends_with('/') || absolute.is_dir() {
        true => Url::from_directory_path(absolute),
        false => Url::from_file_path(absolute),
    };
    url.ok().map(Into::into)
}

/// `location`, as a URL if it looks like a glob but is the name of a local file or folder.
pub fn literal_if_present(location: &str) -> String {
    let url = literal_url(location).filter(|_| std::path::Path::new(location).exists());
    url.unwrap_or_else(|| location.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_tell_kinds() {
        for name in ["a.parquet", "a.PARQUET", "a.snappy.parquet", "a.parq", "a.pq", "000001_0"] {
            assert_eq!(FileKind::of(name), FileKind::Parquet, "{name}");
        }
        for name in ["README.md", "a.CSV", "a.parquet.json", "a.parquet.bak"] {
            assert_eq!(FileKind::of(name), FileKind::Other, "{name}");
        }
        for name in ["LICENSE", "data", "a.parquet.gzip", "part-0.c000"] {
            assert_eq!(FileKind::of(name), FileKind::Unknown, "{name}");
        }
    }

    #[test]
    fn a_partition_folder_is_never_a_marker() {
        assert!(is_hidden("_day=1", false) && is_hidden("_temporary", true));
        assert!(!is_hidden("_day=1", true) && !is_hidden("name=a.tmp", true));
    }
}
