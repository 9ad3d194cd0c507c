//! The statistics of whole files, and the set of all statistics that a table has loaded.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::stats::Precision;
use datafusion_fastscan_common::ColumnPath;

use crate::model::column::{ColumnStats, ColumnStatsArray};

/// A column in the type that some table gives it.
pub(crate) type TypedPath = (ColumnPath, DataType);

/// A top-level column by which a file is sorted, in the file's type.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct SortKey {
    pub name: String,
    pub data_type: DataType,
    pub options: SortOptions,
}

/// What is known about a whole file.
#[derive(Debug, Clone, Default)]
pub(crate) struct FileStats {
    pub rows: Precision<usize>,
    pub bytes: Precision<usize>,
    pub sorted_by: Option<Arc<[SortKey]>>,
}

/// Statistics from footers. Each part has an entry for each file, and is replaced, not changed.
#[derive(Debug, Clone, Default)]
pub(crate) struct LoadedStatistics {
    pub files: Arc<Vec<Option<FileStats>>>,
    pub columns: HashMap<TypedPath, Arc<ColumnStatsArray>>,
}

/// Adds the statistics of some files to what is known about `column`.
pub(crate) fn put_column_stats(
    statistics: &mut LoadedStatistics,
    column: &TypedPath,
    stats: impl Iterator<Item = (usize, ColumnStats)>,
) {
    let (count, mut stats) = (statistics.files.len(), stats.peekable());
    if stats.peek().is_none() {
        return;
    }
    let mut all: Vec<_> = match statistics.columns.get(column) {
        Some(known) => (0..count).map(|file| known.stats(file)).collect(),
        None => vec![None; count],
    };
    stats.for_each(|(file, stats)| all[file] = Some(stats));
    statistics.columns.insert(column.clone(), Arc::new(ColumnStatsArray::new(&column.1, &all)));
}
