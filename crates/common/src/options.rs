//! The `fastscan.*` settings.

use std::any::Any;
use std::fmt;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::common::{Result, config_datafusion_err, config_err};
use datafusion::config::{ConfigEntry, ConfigExtension, ConfigOptions, ExtensionOptions};

const UNITS: [(char, u32); 4] = [('T', 40), ('G', 30), ('M', 20), ('K', 10)];

/// The settings of all plug-ins, changed with `SET fastscan.<name> = <value>`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct FastscanOptions {
    /// `false` turns every rule off, so that queries are planned as in stock DataFusion.
    pub enabled: bool,
    /// The most bytes that the footer cache holds. A cache follows the latest `SET` among the
    /// sessions that share it, so assigning here does not override another session's `SET`.
    pub footer_cache_size: usize,
    /// The most bytes that cached listings and file statistics hold. It is shared in the same way.
    pub statistics_cache_size: usize,
    /// Which filters a scan evaluates before it decodes the other columns.
    pub row_filter: RowFilterMode,
    /// `false` leaves the decoding of every column to the parquet crate.
    pub decoder: bool,
    /// The local folder that keeps schemas and statistics for later processes, if any.
    pub index_dir: Option<PathBuf>,
    /// The most bytes that the files in `index_dir` hold.
    pub index_size: usize,
    /// The most bytes that the data cache holds in memory. Zero turns it off, on disk too. It is
    /// shared as the footer cache is.
    pub data_cache_size: usize,
    /// The local folder that keeps the bytes of remote files for later processes, if any.
    pub data_cache_dir: Option<PathBuf>,
    /// The most bytes that the files in `data_cache_dir` hold.
    pub data_cache_dir_size: usize,
    /// Whether no float column holds a NaN, so that bounds prove everything about it. If one does,
    /// queries may miss those rows.
    pub assume_no_nan: bool,
    /// Makes `SET` refuse the sizes of caches and their folders, and keeps SQL from clearing caches.
    /// It is for services whose users share caches. SQL cannot change it.
    pub lock_caches: bool,
    pub(crate) data_cache_set: SetOrder,
    pub(crate) data_cache_dir_set: SetOrder,
    pub(crate) footer_cache_set: SetOrder,
    pub(crate) statistics_cache_set: SetOrder,
}

/// Which filters a scan evaluates before it decodes the other columns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum RowFilterMode {
    /// The query's own, and those of joins and top-k for as long as they drop enough rows.
    Auto,
    /// All of them, however few rows they drop.
    Always,
    /// None but those that `pushdown_filters` has handed to the scan.
    Never,
}

impl fmt::Display for RowFilterMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Auto => "auto",
            Self::Always => "always",
            Self::Never => "never",
        })
    }
}

/// A `SET`'s place among those of all sessions. The default comes before any.
#[derive(Debug, Clone, Copy, Default, Eq)]
pub(crate) struct SetOrder(pub u64);

impl SetOrder {
    pub fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

// Options with the same values are equal, whenever they were set.
impl PartialEq for SetOrder {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Default for FastscanOptions {
    fn default() -> Self {
        Self {
            enabled: true,
            footer_cache_size: 256 << 20,
            statistics_cache_size: 256 << 20,
            row_filter: RowFilterMode::Auto,
            decoder: true,
            index_dir: None,
            index_size: 1 << 30,
            data_cache_size: 256 << 20,
            data_cache_dir: None,
            data_cache_dir_size: (10u64 << 30).try_into().unwrap_or(usize::MAX),
            assume_no_nan: false,
            lock_caches: false,
            data_cache_set: SetOrder::default(),
            data_cache_dir_set: SetOrder::default(),
            footer_cache_set: SetOrder::default(),
            statistics_cache_set: SetOrder::default(),
        }
    }
}

impl FastscanOptions {
    /// The settings in `config`, or the defaults if it has none.
    pub fn of(config: &ConfigOptions) -> &Self {
        static DEFAULTS: LazyLock<FastscanOptions> = LazyLock::new(FastscanOptions::default);
        config.extensions.get().unwrap_or(&DEFAULTS)
    }

    /// Higher for a later `SET` of the data cache's folder or its size, and zero without one.
    #[doc(hidden)]
    pub fn data_cache_dir_order(&self) -> u64 {
        self.data_cache_dir_set.0
    }
}

impl ConfigExtension for FastscanOptions {
    const PREFIX: &'static str = "fastscan";
}

// Written out because `extensions_options!` lists its keys without their prefix, where
// `SHOW fastscan.enabled` does not find them.
impl ExtensionOptions for FastscanOptions {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(self.clone())
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let invalid =
            |expected| config_datafusion_err!("fastscan.{key} must be {expected}, not '{value}'");
        let size = || parse_size(value).ok_or_else(|| invalid("a size such as 512M"));
        let word = value.trim().to_ascii_lowercase();
        match key {
            _ if self.lock_caches && (key.ends_with("_size") || key.ends_with("_dir")) => {
                return config_err!(
                    "fastscan.{key} is locked by the program that runs this session"
                );
            }
            "assume_no_nan" => {
                self.assume_no_nan = word.parse().map_err(|_| invalid("true or false"))?
            }
            "data_cache_size" => {
                self.data_cache_size = size()?;
                self.data_cache_set = SetOrder::next();
            }
            "enabled" => self.enabled = word.parse().map_err(|_| invalid("true or false"))?,
            "decoder" => self.decoder = word.parse().map_err(|_| invalid("true or false"))?,
            "footer_cache_size" => {
                self.footer_cache_size = size()?;
                self.footer_cache_set = SetOrder::next();
            }
            "statistics_cache_size" => {
                self.statistics_cache_size = size()?;
                self.statistics_cache_set = SetOrder::next();
            }
            "row_filter" => {
                self.row_filter = match word.as_str() {
                    "auto" => RowFilterMode::Auto,
                    "always" => RowFilterMode::Always,
                    "never" => RowFilterMode::Never,
                    _ => return Err(invalid("auto, always or never")),
                }
            }
            // Neither is resolved, and a folder of that literal name would surprise its user.
            "index_dir" | "data_cache_dir" if value.contains("://") || value.starts_with('~') => {
                return Err(invalid("the path of a local folder, without a scheme or ~"));
            }
            "index_dir" => self.index_dir = (!value.is_empty()).then(|| value.into()),
            "data_cache_dir" => {
                self.data_cache_dir = (!value.is_empty()).then(|| value.into());
                self.data_cache_dir_set = SetOrder::next();
            }
            "data_cache_dir_size" => {
                self.data_cache_dir_size = size()?;
                if self.data_cache_dir.is_some() {
                    self.data_cache_dir_set = SetOrder::next();
                }
            }
            "index_size" => self.index_size = size()?,
            _ => {
                let known: Vec<_> = self.entries().into_iter().map(|entry| entry.key).collect();
                return config_err!("fastscan.{key} is not one of {}", known.join(", "));
            }
        }
        Ok(())
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        let entry = |name: &str, value: String, description| ConfigEntry {
            key: format!("{}.{name}", Self::PREFIX),
            value: Some(value),
            description,
        };
        vec![
            entry(
                "enabled",
                self.enabled.to_string(),
                "When false, queries are planned as in stock DataFusion",
            ),
            entry(
                "footer_cache_size",
                format_size(self.footer_cache_size),
                "The most bytes that the Parquet footer cache holds",
            ),
            entry(
                "statistics_cache_size",
                format_size(self.statistics_cache_size),
                "The most bytes that cached listings and file statistics hold",
            ),
            entry(
                "row_filter",
                self.row_filter.to_string(),
                "When a scan filters before it decodes other columns: auto, always or never",
            ),
            entry(
                "decoder",
                self.decoder.to_string(),
                "When false, the parquet crate decodes every column",
            ),
            entry(
                "index_dir",
                self.index_dir.iter().map(|folder| folder.to_string_lossy()).collect(),
                "The local folder that keeps schemas and statistics between processes; '' is off",
            ),
            entry(
                "index_size",
                format_size(self.index_size),
                "The most bytes that the files in index_dir hold",
            ),
            entry(
                "data_cache_size",
                format_size(self.data_cache_size),
                "The most bytes of remote files, pages and earlier matches kept in memory; 0 is off",
            ),
            entry(
                "data_cache_dir",
                self.data_cache_dir.iter().map(|folder| folder.to_string_lossy()).collect(),
                "The local folder that keeps bytes of remote files between processes; '' is off",
            ),
            entry(
                "data_cache_dir_size",
                format_size(self.data_cache_dir_size),
                "The most bytes that the files in data_cache_dir hold",
            ),
            entry(
                "assume_no_nan",
                self.assume_no_nan.to_string(),
                "When true, float columns are pruned as if they held no NaN",
            ),
        ]
    }
}

/// Reads a size such as `4096`, `64K`, `256 MB` or `1.5GiB`. Units are powers of 1,024.
#[doc(hidden)]
pub fn parse_size(text: &str) -> Option<usize> {
    let text = text.trim().to_ascii_uppercase();
    let digits = text.trim_end_matches(char::is_alphabetic);
    let unit = &text[digits.len()..];
    let unit = unit.strip_suffix("IB").or(unit.strip_suffix('B')).unwrap_or(unit);
    let shift = match unit {
        "" => 0,
        _ => UNITS.iter().find(|(letter, _)| unit.chars().eq([*letter]))?.1,
    };
    let bytes = digits.trim().parse::<f64>().ok()? * (1u64 << shift) as f64;
    (0.0..usize::MAX as f64).contains(&bytes).then_some(bytes as usize)
}

fn format_size(bytes: usize) -> String {
    let bytes = bytes as u64;
    match UNITS.iter().find(|(_, shift)| bytes > 0 && bytes.trailing_zeros() >= *shift) {
        Some((letter, shift)) => format!("{}{letter}", bytes >> shift),
        None => bytes.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_option_takes_back_the_value_that_it_shows() {
        let mut options =
            FastscanOptions { decoder: false, index_size: 1536, ..Default::default() };
        let before = options.clone();
        for entry in before.entries() {
            options.set(entry.key.trim_start_matches("fastscan."), &entry.value.unwrap()).unwrap();
        }
        assert_eq!(options, before);
        assert_eq!((parse_size("1.5 KiB"), parse_size("-1")), (Some(1536), None));
    }
}
