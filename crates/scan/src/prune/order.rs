//! Reads the most promising files and row groups first, so that a top-k filter tightens early.

use std::cmp::Ordering;
use std::sync::Arc;

use datafusion::arrow::array::{Array, make_comparator};
use datafusion::arrow::compute::SortOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion_fastscan_common::ColumnPath;
use datafusion_fastscan_common::plan::origin;
use datafusion_fastscan_common::pruning::{Bounds, FileBounds, ordered_operand};

/// The first key of a sort with a limit, as the scan below it sees that key.
#[derive(Debug, Clone)]
pub(crate) struct ReadOrder {
    pub key: Arc<dyn PhysicalExpr>,
    pub path: ColumnPath,
    pub options: SortOptions,
}

impl ReadOrder {
    /// If `plan` is a top-k over a scan whose order nothing relies on: the scan, and the key
    /// if bounds can order by it.
    pub fn find(plan: &dyn ExecutionPlan) -> Option<(&Arc<dyn ExecutionPlan>, Option<Self>)> {
        let sort = plan.downcast_ref::<SortExec>().filter(|sort| sort.fetch().is_some())?;
        let first = sort.expr().first();
        let origin = origin(sort.input(), &first.expr)?;
        let fields = origin.scan.file_source.table_schema().table_schema().fields();
        let path = ordered_operand(&origin.expr, fields).map(|operand| operand.path);
        let order = path.map(|path| Self { key: origin.expr, path, options: first.options });
        let presorted = sort.input().equivalence_properties().ordering_satisfy([first.clone()]);
        (!presorted.ok()?).then_some((origin.node, order))
    }

    /// Compares containers by their best bound. Those without one come last.
    pub fn comparator(&self, bounds: &Bounds) -> Option<impl Fn(usize, usize) -> Ordering + use<>> {
        let best = if self.options.descending { &bounds.max } else { &bounds.min };
        make_comparator(best, best, SortOptions { nulls_first: false, ..self.options }).ok()
    }

    /// How many of `files` reach into the range of the best one, or have no bounds to tell.
    pub fn contenders(&self, files: &FileBounds) -> Option<usize> {
        let bounds = files.columns.get(&self.path)?;
        let compare = self.comparator(bounds)?;
        let leader = (0..files.files).min_by(|a, b| compare(*a, *b))?;
        let (best, worst) = match self.options.descending {
            true => (&bounds.max, &bounds.min),
            false => (&bounds.min, &bounds.max),
        };
        let reaches = make_comparator(best, worst, self.options).ok()?;
        let contends = |file: &usize| best.is_null(*file) || reaches(*file, leader).is_le();
        worst.is_valid(leader).then(|| (0..files.files).filter(contends).count())
    }

    /// Orders `files` if their provider gave them bounds, and returns whether it did.
    pub fn reorder_files(&self, files: &mut [PartitionedFile]) -> bool {
        let index = |file: &PartitionedFile| Some(file.extension::<FileBounds>()?.index);
        let bounds = files.first().and_then(|file| file.extension::<FileBounds>());
        let compare = bounds.and_then(|bounds| self.comparator(bounds.columns.get(&self.path)?));
        let (Some(compare), Some(mut order)) =
            (compare, files.iter().map(index).collect::<Option<Vec<_>>>())
        else {
            return false;
        };
        order.sort_by(|a, b| compare(*a, *b));
        let rank: std::collections::HashMap<_, _> = order.into_iter().zip(0usize..).collect();
        files.sort_by_cached_key(|file| index(file).and_then(|index| rank.get(&index).copied()));
        true
    }
}
