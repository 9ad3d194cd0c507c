//! The statistics of whole files, and the set of all statistics that a table has loaded.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::stats::Precision;
use datafusion_fastscan_common::ColumnPath;

use crate::model::column::{Facts, FileColumn};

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
pub(crate) struct FileFacts {
    pub rows: Precision<usize>,
    pub bytes: Precision<usize>,
    pub sorted_by: Option<Arc<[SortKey]>>,
}

/// Statistics from footers. Each part has an entry for each file, and is replaced, not changed.
#[derive(Debug, Clone, Default)]
pub(crate) struct Learnt {
    pub files: Arc<Vec<Option<FileFacts>>>,
    pub columns: HashMap<TypedPath, Arc<FileColumn>>,
}

/// Adds the facts of some files to what is known about `column`.
pub(crate) fn put_facts(
    learnt: &mut Learnt,
    column: &TypedPath,
    facts: impl Iterator<Item = (usize, Facts)>,
) {
    let (count, mut facts) = (learnt.files.len(), facts.peekable());
    if facts.peek().is_none() {
        return;
    }
    let mut all: Vec<_> = match learnt.columns.get(column) {
        Some(known) => (0..count).map(|file| known.facts(file)).collect(),
        None => vec![None; count],
    };
    facts.for_each(|(file, facts)| all[file] = Some(facts));
    learnt.columns.insert(column.clone(), Arc::new(FileColumn::new(&column.1, &all)));
}
