//! Recognises the folder of a table format, such as Delta or Iceberg, or of a Spark stream.
//!
//! Such a folder keeps the files of earlier versions beside the current ones, and only its log
//! says which rows are live. Reading it as plain Parquet would return deleted and repeated rows.
//! A listing shows a log that lies below it, for free. A log above it has to be looked for.

mod names;

use std::borrow::Cow;

use datafusion::common::{Result, plan_err};
use datafusion_fastscan_common::file_names::is_hidden;
use futures::{StreamExt, future};
use object_store::path::Path;

pub(crate) use self::names::after_uuid;
use crate::store::FileStore;

/// How many entries of a log folder are looked at. One remote request returns as many.
const MAX_LOG_ENTRIES: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Format {
    Delta,
    Iceberg,
    Hudi,
    SparkStream,
    HiveAcid,
    Paimon,
    DuckLake,
}

impl Format {
    /// Those that their log gives away. The others are known by their files' [`names`].
    const WITH_LOG: [Self; 4] = [Self::Delta, Self::Iceberg, Self::Hudi, Self::SparkStream];

    fn log_folder(self) -> Option<&'static str> {
        match self {
            Self::Delta => Some("_delta_log"),
            Self::Iceberg => Some("metadata"),
            Self::Hudi => Some(".hoodie"),
            Self::SparkStream => Some("_spark_metadata"),
            Self::HiveAcid | Self::Paimon | Self::DuckLake => None,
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
pub(crate) struct ManagedTable {
    format: Format,
    /// The folder that holds the log, with a trailing slash unless it is the store's root.
    root: String,
    /// A link by which the table was reached, and the folder below the root that it leads to.
    link: Option<(String, String)>,
}

impl ManagedTable {
    /// The table that has a data file at `location`, if its names show one. `below` is the part of it
    /// that a listing found, and not the user.
    pub fn with_data_file(location: &str, below: &str) -> Option<Self> {
        let (format, root) = names::format_of(location, location.len() - below.len())?;
        Some(Self { format, root: location[..root].to_owned(), link: None })
    }

    /// The table in whose log `location` lies. A folder's location ends in a slash.
    pub fn with_log_entry(location: &str) -> Option<Self> {
        let mut start = 0;
        while let Some((folder, rest)) = location[start..].split_once('/') {
            let is_log = |it: &Format| it.log_folder() == Some(folder) && it.is_log_entry(rest);
            // `write.metadata.path` may give Iceberg's log any name.
            let renamed = || names::is_iceberg_metadata(rest).then_some(Format::Iceberg);
            if let Some(format) = Format::WITH_LOG.into_iter().find(is_log).or_else(renamed) {
                return Some(Self { format, root: location[..start].to_owned(), link: None });
            }
            start += folder.len() + 1;
        }
        None
    }

    /// The tables whose logs lie beside `folder` or further up.
    ///
    /// A remote store is asked only if `folder` is a partition folder or is called `data`.
    pub async fn above(store: &FileStore, folder: &Path) -> Vec<Self> {
        let tables = candidates_above(store, folder);
        let found = future::join_all(tables.iter().map(|table| table.has_log(store))).await;
        tables.into_iter().zip(found).filter_map(|(table, found)| found.then_some(table)).collect()
    }

    /// Whether the file at `location` is one of this table's data files.
    pub fn holds(&self, location: &Path) -> bool {
        let below = self.below(location);
        below.is_some_and(|below| !below.split('/').rev().skip(1).any(|it| is_hidden(it, true)))
    }

    /// The path from this table's root to `location`.
    pub(crate) fn below<'a>(&self, location: &'a Path) -> Option<Cow<'a, str>> {
        match &self.link {
            None => location.as_ref().strip_prefix(&self.root).map(Cow::Borrowed),
            Some((link, target)) => {
                Some([target, location.as_ref().strip_prefix(link)?].concat().into())
            }
        }
    }

    /// Whether a Spark stream writes this table. Its log is [read](crate::commits), not refused.
    pub(crate) fn is_stream(&self) -> bool {
        self.format == Format::SparkStream
    }

    /// Fails, and says how to read this table properly, unless its files can be read as Parquet.
    pub fn check(&self, store: &FileStore) -> Result<()> {
        let root = store.show(&Path::parse(&self.root).unwrap_or_default());
        let (name, way_out) = match self.format {
            Format::SparkStream => return Ok(()),
            Format::Delta => ("a Delta", "Read it with the table provider of delta-rs"),
            Format::Hudi => ("a Hudi", "Read it with the table provider of hudi-rs"),
            Format::Iceberg => (
                "an Iceberg",
                "Use CREATE EXTERNAL TABLE … STORED AS ICEBERG, with its current \
                 metadata/….metadata.json file as the LOCATION",
            ),
            Format::HiveAcid => (
                "a transactional Hive",
                "Read it through its metastore, or name one of its base or delta folders",
            ),
            Format::Paimon => ("a Paimon", "Read it with a Paimon reader, or name a file"),
            Format::DuckLake => ("a DuckLake", "Read it through its catalog, or name a file"),
        };
        let (relation, sign) = match self.format.log_folder() {
            Some(log) => ("is", format!("its {log} folder shows")),
            None => ("belongs to", "the names in it show".to_owned()),
        };
        plan_err!(
            "{root} {relation} {name} table, as {sign}. Reading its files as plain Parquet would \
             return rows that were deleted or replaced. {way_out}"
        )
    }

    /// The folder of this table's log.
    pub(crate) fn log(&self) -> Result<Path> {
        let folder = self.format.log_folder().unwrap_or_default();
        Ok(Path::parse([&self.root, folder].concat())?)
    }

    fn new(format: Format, root: &str) -> Self {
        let root = if root.is_empty() { String::new() } else { format!("{root}/") };
        Self { format, root, link: None }
    }

    /// A failure counts as no, since the user may have no rights outside their own folder.
    async fn has_log(&self, store: &FileStore) -> bool {
        let Ok(log) = self.log() else {
            return false;
        };
        if let Some(path) = store.local_path(&log) {
            let mut entries =
                std::fs::read_dir(path).into_iter().flatten().flatten().take(MAX_LOG_ENTRIES);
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

/// The candidates above `folder`, and above the place where its links lead.
fn candidates_above(store: &FileStore, folder: &Path) -> Vec<ManagedTable> {
    let mut tables = candidates(folder.as_ref(), store.is_local());
    if let Some(real) = store.without_links(folder).filter(|real| real != folder) {
        for mut table in candidates(real.as_ref(), true) {
            if !tables.contains(&table) {
                let target = format!("{}/", &real.as_ref()[table.root.len()..]);
                table.link = Some((format!("{folder}/"), target));
                tables.push(table);
            }
        }
    }
    tables
}

/// The tables that `folder` might be a part of. Unless looking is `cheap`, only the likely ones.
fn candidates(mut folder: &str, cheap: bool) -> Vec<ManagedTable> {
    let (mut tables, mut only_partitions) = (Vec::new(), true);
    while !folder.is_empty() {
        let (parent, name) = folder.rsplit_once('/').unwrap_or(("", folder));
        if is_hidden(name, true) {
            break;
        }
        let iceberg_data = name == "data" && only_partitions;
        only_partitions &= name.contains('=');
        let top_partition =
            only_partitions && !parent.rsplit('/').next().is_some_and(|it| it.contains('='));
        let is_likely = |format: &Format| {
            cheap || top_partition || (iceberg_data && *format == Format::Iceberg)
        };
        let likely = Format::WITH_LOG.into_iter().filter(is_likely);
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
            (
                "t/log/00001-01b6a930-6564-409b-b8f4-ed1307790d72.metadata.json",
                table(Format::Iceberg, "t"),
            ),
            ("t/log/2024.metadata.json", None),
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
            Format::WITH_LOG.map(|it| ManagedTable::new(it, "t"))
        );
    }
}
