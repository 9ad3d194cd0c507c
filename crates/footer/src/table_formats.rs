//! Recognises the folder of a Delta, Iceberg or Hudi table.
//!
//! Such a folder keeps the files of earlier versions beside the current ones, and only its log
//! says which rows are live. Reading it as plain Parquet would return deleted and repeated rows.
//! A listing shows a log that lies below it, for free. A log above it has to be looked for.

use datafusion::common::{DataFusionError, plan_datafusion_err};
use datafusion_fastscan_common::file_names::is_hidden;
use futures::{StreamExt, future};
use object_store::path::Path;

use crate::store::FileStore;

/// How many entries of a log folder are looked at. One remote request returns as many.
const MAX_LOG_ENTRIES: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Format {
    Delta,
    Iceberg,
    Hudi,
}

impl Format {
    const ALL: [Self; 3] = [Self::Delta, Self::Iceberg, Self::Hudi];

    fn log_folder(self) -> &'static str {
        match self {
            Self::Delta => "_delta_log",
            Self::Iceberg => "metadata",
            Self::Hudi => ".hoodie",
        }
    }

    /// Whether an entry called `name` shows that its folder is this format's log. Anyone may
    /// have a folder called `metadata`.
    fn is_log_entry(self, name: &str) -> bool {
        let numbered = name.trim_start_matches('v').starts_with(|c: char| c.is_ascii_digit());
        self != Self::Iceberg
            || (numbered && name.trim_end_matches(".gz").ends_with(".metadata.json"))
            || (name.ends_with(".avro") && name.starts_with("snap-"))
            || name.ends_with("-m0.avro")
    }
}

/// A table whose files are managed by a table format.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ManagedTable {
    format: Format,
    /// The folder that holds the log, with a trailing slash unless it is the store's root.
    root: String,
}

impl ManagedTable {
    /// Whether a folder called `name` may be a table's log.
    pub fn may_be_log(name: &str) -> bool {
        Format::ALL.iter().any(|format| format.log_folder() == name)
    }

    /// The table in whose log `location` lies. A folder's location ends in a slash.
    pub fn with_log_entry(location: &str) -> Option<Self> {
        let mut start = 0;
        while let Some((folder, rest)) = location[start..].split_once('/') {
            let is_log = |it: &Format| it.log_folder() == folder && it.is_log_entry(rest);
            if let Some(format) = Format::ALL.into_iter().find(is_log) {
                return Some(Self { format, root: location[..start].to_owned() });
            }
            start += folder.len() + 1;
        }
        None
    }

    /// The table whose log lies beside `folder` or further up.
    ///
    /// A remote store is asked only if `folder` is a partition folder or is called `data`.
    pub async fn above(store: &FileStore, folder: &Path) -> Option<Self> {
        Self::first_with_log(store, candidates(folder.as_ref(), store.is_local())).await
    }

    /// As [`Self::above`], but the log may also lie in `folder` itself.
    pub async fn around(store: &FileStore, folder: &Path) -> Option<Self> {
        let mut tables = candidates(folder.as_ref(), store.is_local());
        if !folder.filename().is_some_and(|name| name.contains('=') && !store.is_local()) {
            tables.extend(Format::ALL.map(|format| Self::new(format, folder.as_ref())));
        }
        Self::first_with_log(store, tables).await
    }

    /// Whether the file at `location` is one of this table's data files.
    pub fn holds(&self, location: &Path) -> bool {
        let below = location.as_ref().strip_prefix(&self.root);
        below.is_some_and(|below| !below.split('/').rev().skip(1).any(|it| is_hidden(it, true)))
    }

    /// The error that says how to read this table properly.
    pub fn refusal(&self, store: &FileStore) -> DataFusionError {
        let root = store.show(&Path::parse(&self.root).unwrap_or_default());
        let (name, way_out) = match self.format {
            Format::Delta => ("a Delta", "Read it with the table provider of delta-rs"),
            Format::Hudi => ("a Hudi", "Read it with the table provider of hudi-rs"),
            Format::Iceberg => (
                "an Iceberg",
                "Use CREATE EXTERNAL TABLE … STORED AS ICEBERG, with its current \
                 metadata/….metadata.json file as the LOCATION",
            ),
        };
        plan_datafusion_err!(
            "{root} is {name} table, as its {} folder shows. Reading its files as plain Parquet \
             would return rows that were deleted or replaced. {way_out}",
            self.format.log_folder()
        )
    }

    fn new(format: Format, root: &str) -> Self {
        Self { format, root: if root.is_empty() { String::new() } else { format!("{root}/") } }
    }

    async fn first_with_log(store: &FileStore, tables: Vec<Self>) -> Option<Self> {
        let found = future::join_all(tables.iter().map(|table| table.has_log(store))).await;
        tables.into_iter().zip(found).find_map(|(table, found)| found.then_some(table))
    }

    /// A failure counts as no, since the user may have no rights outside their own folder.
    async fn has_log(&self, store: &FileStore) -> bool {
        let Ok(log) = Path::parse([&self.root, self.format.log_folder()].concat()) else {
            return false;
        };
        if let Some(path) = store.local_path(&log) {
            let mut entries = std::fs::read_dir(path).into_iter().flatten().flatten();
            return entries.any(|it| self.format.is_log_entry(&it.file_name().to_string_lossy()));
        }
        let mut entries = store.inner().list(Some(&log)).take(MAX_LOG_ENTRIES);
        while let Some(Ok(entry)) = entries.next().await {
            if entry.location.filename().is_some_and(|name| self.format.is_log_entry(name)) {
                return true;
            }
        }
        false
    }
}

/// The tables that `folder` might be a part of. Unless looking is `cheap`, only the likely ones.
fn candidates(mut folder: &str, cheap: bool) -> Vec<ManagedTable> {
    let (mut tables, mut only_partitions) = (Vec::new(), true);
    while !folder.is_empty() {
        let (parent, name) = folder.rsplit_once('/').unwrap_or(("", folder));
        if is_hidden(name, true) {
            break;
        }
        let iceberg_data = name == "data" && (cheap || only_partitions);
        only_partitions &= name.contains('=');
        let top_partition =
            only_partitions && !parent.rsplit('/').next().is_some_and(|it| it.contains('='));
        let is_likely = |format: &Format| match format {
            Format::Iceberg => top_partition || iceberg_data,
            Format::Delta | Format::Hudi => top_partition || cheap,
        };
        let likely = Format::ALL.into_iter().filter(is_likely);
        tables.extend(likely.map(|format| ManagedTable::new(format, parent)));
        folder = parent;
    }
    tables
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_entry_gives_its_table() {
        let table = |format, root| Some(ManagedTable::new(format, root));
        for (location, expected) in [
            ("a/t/_delta_log/0.json", table(Format::Delta, "a/t")),
            ("_delta_log/", table(Format::Delta, "")),
            ("t/.hoodie/hoodie.properties", table(Format::Hudi, "t")),
            ("t/metadata/v1.metadata.json", table(Format::Iceberg, "t")),
            ("t/metadata/notes.json", None),
            ("t/metadata/", None),
            ("t/_delta_log", None),
        ] {
            assert_eq!(ManagedTable::with_log_entry(location), expected, "{location}");
        }
    }

    #[test]
    fn an_ordinary_remote_folder_costs_no_request() {
        assert_eq!(candidates("data/sales/events", false), []);
        assert_eq!(candidates("t/data", false), [ManagedTable::new(Format::Iceberg, "t")]);
        assert_eq!(
            candidates("t/a=1/b=2", false),
            Format::ALL.map(|it| ManagedTable::new(it, "t"))
        );
    }
}
