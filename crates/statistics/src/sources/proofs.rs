//! Keeps what a scan has found out: that a float column of a file holds no NaN.
//!
//! Few writers count NaNs, and without that count a float's bounds prove little. The proofs of one
//! query are added to the table's statistics, and to its index, when the query's plan is dropped.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion_fastscan_common::ColumnPath;
use datafusion_fastscan_common::pruning::NanProofSink;
use parking_lot::Mutex;

use crate::index::TableIndex;
use crate::listing::Files;
use crate::listing::snapshot::Snapshot;

pub(crate) struct NanProofs {
    snapshot: Arc<Snapshot>,
    index: Option<TableIndex>,
    /// For each column, the positions of the files.
    proved: Mutex<HashMap<ColumnPath, Vec<u32>>>,
}

impl NanProofs {
    pub fn new(files: &Files<'_>, snapshot: &Arc<Snapshot>) -> Self {
        Self {
            snapshot: Arc::clone(snapshot),
            index: TableIndex::open(files, snapshot),
            proved: Mutex::default(),
        }
    }
}

impl fmt::Debug for NanProofs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("NanProofs")
    }
}

impl NanProofSink for NanProofs {
    fn proved(&self, file: &str, column: &ColumnPath) {
        let position = self.snapshot.position(file).map(|position| position as u32);
        self.proved.lock().entry(column.clone()).or_default().extend(position);
    }
}

impl Drop for NanProofs {
    fn drop(&mut self) {
        for (path, mut files) in self.proved.get_mut().drain() {
            files.sort_unstable();
            let mut changed = Vec::new();
            for (column, known) in
                self.snapshot.statistics.lock().columns.iter_mut().filter(|(it, _)| it.0 == path)
            {
                *known =
                    Arc::new(known.without_nan(|file| files.binary_search(&(file as u32)).is_ok()));
                changed.push((column.clone(), Arc::clone(known)));
            }
            for (index, (column, known)) in self.index.iter().zip(changed) {
                index.replace_column(&column, &known, files.clone());
            }
        }
    }
}
