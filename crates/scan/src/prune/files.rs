//! Skips a file without opening it, by its partition values and the bounds that its provider gave.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::Schema;
use datafusion::common::Result;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::DynamicFilterPhysicalExpr;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_adapter::replace_columns_with_literals;
use datafusion_fastscan_common::pruning::{FileBounds, Pruner};

use crate::filter::dynamic::condition;
use crate::filter::test::evaluate_mask;
use crate::generation::PerGeneration;
use crate::spec::ScanSpec;

/// Testing this many files at once costs little more than testing one.
const BLOCK: usize = 256;

/// A pruner, and what it has said about each block of files so far.
#[derive(Debug)]
struct Verdicts {
    pruner: Pruner,
    blocks: Vec<OnceLock<Vec<bool>>>,
}

#[derive(Debug)]
pub(crate) struct FilePruning {
    /// The dynamic filters that read only partition columns.
    on_partitions: Vec<Arc<dyn PhysicalExpr>>,
    verdicts: PerGeneration<Option<Arc<Verdicts>>>,
}

impl FilePruning {
    pub fn new(scan: &ScanSpec) -> Self {
        let in_files = scan.table.file_schema().fields().len();
        let on_partitions = scan.required.iter().chain(&scan.optional).filter(|conjunct| {
            conjunct.is::<DynamicFilterPhysicalExpr>()
                && collect_columns(conjunct).iter().all(|column| column.index() >= in_files)
        });
        Self { on_partitions: on_partitions.cloned().collect(), verdicts: PerGeneration::default() }
    }

    /// Whether `file` may hold passing rows, or `None` if its provider's bounds cannot tell.
    pub fn may_match(&self, scan: &ScanSpec, file: &PartitionedFile) -> Option<bool> {
        if self
            .on_partitions
            .iter()
            .any(|filter| rejects_partition(filter, scan, file).unwrap_or(false))
        {
            return Some(false);
        }
        let predicate = scan.predicate.as_ref().filter(|_| scan.options.pruning)?;
        // For one file, pruning its row groups does the same for less.
        let bounds = file.extension::<FileBounds>().filter(|bounds| bounds.files > 1)?;
        let verdicts = self.verdicts.get(predicate, || {
            let pruner = Pruner::new(predicate, scan.table.table_schema().fields())?;
            let has_bounds =
                pruner.columns().iter().any(|(path, _)| bounds.columns.contains_key(path));
            let blocks = (0..bounds.files.div_ceil(BLOCK)).map(|_| OnceLock::new()).collect();
            has_bounds.then(|| Arc::new(Verdicts { pruner, blocks }))
        })?;
        let first = bounds.index / BLOCK * BLOCK;
        let block = verdicts.blocks.get(first / BLOCK)?.get_or_init(|| {
            let files = first..bounds.files.min(first + BLOCK);
            let columns = verdicts.pruner.columns().iter();
            let columns =
                columns.map(|(path, _)| Some(bounds.columns.get(path)?.slice(files.clone())));
            verdicts.pruner.prune(files.len(), &columns.collect::<Vec<_>>())
        });
        block.get(bounds.index - first).copied()
    }
}

/// A partition column has one value in each file, so any expression over it can be evaluated.
fn rejects_partition(
    filter: &Arc<dyn PhysicalExpr>,
    scan: &ScanSpec,
    file: &PartitionedFile,
) -> Result<bool> {
    let Some(dynamic) = filter.downcast_ref() else { return Ok(false) };
    let names = scan.table.table_partition_cols().iter().map(|field| field.name().as_str());
    let values: HashMap<_, _> = names.zip(&file.partition_values).collect();
    let constant =
        replace_columns_with_literals(condition(dynamic, scan.table.table_schema())?, &values)?;
    let one_row = RecordBatchOptions::new().with_row_count(Some(1));
    let batch = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), vec![], &one_row)?;
    Ok(!evaluate_mask(constant.evaluate(&batch)?, 1)?.value(0))
}
