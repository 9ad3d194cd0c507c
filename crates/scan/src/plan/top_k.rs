//! Finds the rows of a top-k from their keys, so that other columns are read for those rows only.
//!
//! Before the scan yields anything, a second scan reads only the sort keys, and says where each
//! row is. DataFusion's own top-k picks the winners among those. The scan proper then reads just
//! those rows, and the sort above it, which stays in the plan, puts them in order.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{UInt32Type, UInt64Type};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig, FileSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::expressions::{Column, DynamicFilterPhysicalExpr, lit};
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs};
use datafusion::physical_expr::{
    LexOrdering, PhysicalExpr, PhysicalSortExpr, conjunction, split_conjunction,
};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion_fastscan_common::AccessTree;
use datafusion_fastscan_common::metrics::summary_metric;
use datafusion_fastscan_common::plan::origin;
use datafusion_fastscan_common::pruning::FileBounds;
use datafusion_fastscan_common::upstream::dynamic_filters::has_key_within_key;

use super::shortlist::ShortlistExec;
use super::source::{ScanSource, needs_stock_opener};
use crate::prune::order::ReadOrder;
use crate::spec::{FileNumber, Locator, WantedRows};

type Expr = Arc<dyn PhysicalExpr>;

/// With more winners than this, or more than one row in this many, most pages have one.
const MAX_ROWS: usize = 10_000;
const MIN_ROWS_PER_WINNER: usize = 16;
/// Starting a second scan costs about as much as decoding this many values.
const MIN_VALUES_SAVED: usize = 64 << 10;

/// A sort with a limit, as the scan below it sees that sort.
#[derive(Debug, Clone)]
pub(super) struct TopK {
    keys: Vec<(Expr, SortOptions)>,
    rows: usize,
}

impl TopK {
    /// The top-k that `sort` takes of all the rows of `scan`, if finding its rows first can pay.
    pub fn of(
        sort: &SortExec,
        scan: &FileScanConfig,
        source: &ScanSource,
        order: Option<&ReadOrder>,
    ) -> Option<Self> {
        let rows = sort.fetch().filter(|rows| (1..=MAX_ROWS).contains(rows))?;
        let key = |key: &PhysicalSortExpr| {
            let origin =
                origin(sort.input(), &key.expr).filter(|origin| !origin.is_under_filter)?;
            (!is_volatile(&origin.expr) && needs_stock_opener(&origin.expr).is_none())
                .then_some((origin.expr, key.options))
        };
        let keys: Vec<_> = sort.expr().iter().map(key).collect::<Option<_>>()?;
        let leaves = |exprs: &mut dyn Iterator<Item = Expr>| {
            let mut access = AccessTree::default();
            exprs.chain(source.filter()).for_each(|expr| access.insert_expr(&expr));
            access.resolve(source.table_schema().file_schema().fields()).leaves.len()
        };
        let key_exprs = || keys.iter().map(|(key, _)| Arc::clone(key));
        let other_leaves = leaves(&mut key_exprs().chain(source.projection()?.expr_iter()))
            - leaves(&mut key_exprs());
        let all = scan.statistics().num_rows.get_value().copied();
        let has_many_rows = all.is_none_or(|all| all >= rows * MIN_ROWS_PER_WINNER);
        let read =
            all.zip(order).and_then(|(all, order)| rows_read(scan, source, order, all, rows));
        let saves_values =
            other_leaves.saturating_mul(read.unwrap_or(usize::MAX)) >= MIN_VALUES_SAVED;
        // The filter runs in both scans, and must pass the same rows.
        let is_repeatable = !source.filter().is_some_and(|filter| is_volatile(&filter))
            && source.needs_stock_opener().is_none();
        (saves_values && has_many_rows && is_repeatable).then_some(Self { keys, rows })
    }

    /// Leaves in `scan` only the files that hold winners, and marks those rows.
    pub async fn narrow(
        &self,
        scan: &mut FileScanConfig,
        source: &ScanSource,
        context: Arc<TaskContext>,
    ) -> Result<()> {
        let (mut number, partitions) = (0.., scan.file_groups.len());
        for group in &mut scan.file_groups {
            let mut files = std::mem::take(group).into_inner();
            for (file, number) in files.iter_mut().zip(&mut number) {
                file.extensions.insert(FileNumber(number));
            }
            *group = FileGroup::new(files);
        }
        let locator = Arc::new(Locator::default());
        let mut winners = BTreeMap::<u32, Vec<usize>>::new();
        for batch in collect(self.plan(scan, source, &locator, &context)?, context).await? {
            let [.., files, rows] = batch.columns() else { continue };
            let (files, rows) =
                (files.as_primitive::<UInt32Type>(), rows.as_primitive::<UInt64Type>());
            for (file, row) in files.values().iter().zip(rows.values()) {
                winners.entry(*file).or_default().push(*row as usize);
            }
        }
        summary_metric(source.metrics())
            .counter("top_k_rows_located", 0)
            .add(winners.values().map(Vec::len).sum());

        let unlocated = locator.unlocated.lock();
        let files =
            std::mem::take(&mut scan.file_groups).into_iter().flat_map(FileGroup::into_inner);
        let files = files.zip(0..).filter_map(|(mut file, number)| {
            if !unlocated.contains(&number) {
                let mut rows = winners.remove(&number)?;
                rows.sort_unstable();
                // Which rows a byte range stands for depends on the columns that are read.
                file.range = None;
                file.extensions
                    .insert(WantedRows(rows.into_iter().map(|row| row..row + 1).collect()));
            }
            Some(file)
        });
        scan.file_groups = vec![FileGroup::default(); partitions];
        files.enumerate().for_each(|(at, file)| scan.file_groups[at % partitions].push(file));
        Ok(())
    }

    /// The plan that yields the winners' keys, and then where each is.
    fn plan(
        &self,
        scan: &FileScanConfig,
        source: &ScanSource,
        locator: &Arc<Locator>,
        context: &TaskContext,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let keys: Vec<_> = self.keys.iter().map(|(key, _)| Arc::clone(key)).collect();
        let outputs = keys.iter().cloned().chain([lit(0u32), lit(0u64)]).enumerate();
        let projection = ProjectionExprs::new(
            outputs.map(|(at, expr)| ProjectionExpr::new(expr, at.to_string())),
        );
        let sort_key = |(at, (_, options)): (usize, &(Expr, SortOptions))| {
            PhysicalSortExpr::new(Arc::new(Column::new(&at.to_string(), at)), *options)
        };
        let order = LexOrdering::new(self.keys.iter().enumerate().map(sort_key));
        let order = order.ok_or_else(|| internal_datafusion_err!("a top-k has no keys"))?;

        // The sort tightens this filter as it goes, and the scan prunes by it.
        let columns = order.iter().map(|key| Arc::clone(&key.expr)).collect();
        let threshold = Arc::new(DynamicFilterPhysicalExpr::new(columns, lit(true)));
        let mut source =
            source.locating(projection, Arc::clone(locator)).executing(context.memory_pool());
        if context.session_config().options().optimizer.enable_topk_dynamic_filter_pushdown
            && !has_key_within_key(&keys)
        {
            let (stock, pushed) = (source.narrowed.stock(), source.narrowed.filter());
            let fixed = pushed
                .iter()
                .flat_map(split_conjunction)
                .filter(|it| !it.is::<DynamicFilterPhysicalExpr>());
            let on_table = Arc::clone(&threshold).with_new_children(keys)?;
            source = source
                .with_stock(stock.with_predicate(conjunction(fixed.cloned().chain([on_table]))));
        }
        let dropped = summary_metric(source.metrics()).counter("top_k_rows_displaced", 0);
        let mut scan = scan.clone();
        scan.file_source = Arc::new(source);
        let input = DataSourceExec::from_data_source(scan);
        let input = ShortlistExec { input, order: order.clone(), rows: self.rows, dropped };
        let sort = SortExec::new(order.clone(), Arc::new(input)).with_preserve_partitioning(true);
        let sort = sort.with_fetch(Some(self.rows)).with_dynamic_filter_expr(threshold)?;
        Ok(Arc::new(
            SortPreservingMergeExec::new(order, Arc::new(sort)).with_fetch(Some(self.rows)),
        ))
    }
}

/// About how many of `all` rows one pass would read to find `wanted`, if the files' bounds show
/// that it can leave most of the files unread.
fn rows_read(
    scan: &FileScanConfig,
    source: &ScanSource,
    order: &ReadOrder,
    all: usize,
    wanted: usize,
) -> Option<usize> {
    // The best file may have no row that passes a filter.
    let filter = source.filter();
    if !filter.iter().flat_map(split_conjunction).all(|it| it.is::<DynamicFilterPhysicalExpr>()) {
        return None;
    }
    let bounds =
        scan.file_groups.iter().flat_map(FileGroup::iter).next()?.extension::<FileBounds>()?;
    // Each partition starts on a file before any threshold is known.
    let files = order.contenders(bounds)?.max(scan.file_groups.len());
    (files * 2 <= bounds.files).then(|| all / bounds.files * files + wanted)
}
