//! The first physical rule: takes from each Parquet scan what it claims but cannot prove.
//!
//! DataFusion answers `MIN`, `MAX` and `COUNT` from statistics that are marked exact, and drops a
//! sort that a scan says it does not need. Both happen before any of our other rules run.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{ColumnStatistics, Result};
use datafusion::config::ConfigOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileGroup, FileScanConfig, FileScanConfigBuilder, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::CastExpr;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion_fastscan_common::FastscanOptions;
use datafusion_fastscan_common::casts::keeps_order;
use datafusion_fastscan_common::plan::file_scan;
use datafusion_fastscan_common::upstream::debug_text::is_from_parquet_format;

use crate::identity::FileId;

#[derive(Debug)]
pub(crate) struct DistrustStatistics;

impl PhysicalOptimizerRule for DistrustStatistics {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if !FastscanOptions::of(config).enabled {
            return Ok(plan);
        }
        let mut under_casts = scans_under_reordering_casts(&plan).into_iter();
        let rewritten = plan.transform_down(|plan| {
            let weakened = file_scan(plan.as_ref())
                .and_then(|scan| weakened(scan, under_casts.next().unwrap_or(true)));
            Ok(match weakened {
                Some(scan) => Transformed::yes(DataSourceExec::from_data_source(scan) as _),
                None => Transformed::no(plan),
            })
        });
        Ok(rewritten?.data)
    }

    fn name(&self) -> &str {
        "fastscan_distrust_statistics"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// For each file scan in turn, whether its bounds reach an aggregate through a cast that does not
/// keep order. DataFusion takes the cast bounds as exact, so that the least of '9' and '10' is 10
/// (<https://github.com/apache/datafusion/issues/25221>).
fn scans_under_reordering_casts(plan: &Arc<dyn ExecutionPlan>) -> Vec<bool> {
    let mut scans = Vec::new();
    // Each node, whether an aggregate above it could use bounds, and whether a cast lies between.
    let mut pending = vec![(plan, false, false)];
    while let Some((node, mut is_aggregated, mut is_cast)) = pending.pop() {
        if let Some(scan) = file_scan(node.as_ref()) {
            let (source, table) = (&scan.file_source, scan.file_source.table_schema());
            let own = || source.projection().is_some_and(|p| reorders(p, table.table_schema()));
            scans.push(is_cast || (is_aggregated && own()));
        } else if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
            let input = projection.input().schema();
            is_cast |= is_aggregated && reorders(projection.projection_expr(), &input);
        } else if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
            is_aggregated |= aggregate.group_expr().is_empty();
        }
        let children = node.children().into_iter().rev();
        pending.extend(children.map(|child| (child, is_aggregated, is_cast)));
    }
    scans
}

fn reorders(projection: &ProjectionExprs, input: &Schema) -> bool {
    let casts = |expr: &Arc<dyn PhysicalExpr>| {
        let mut chain = std::iter::successors(expr.downcast_ref::<CastExpr>(), |cast| {
            cast.expr().downcast_ref()
        });
        chain.any(|cast| {
            !cast.expr().data_type(input).is_ok_and(|from| keeps_order(&from, cast.cast_type()))
        })
    };
    projection.iter().any(|output| casts(&output.expr))
}

/// `scan` without its unproved claims, if it has any.
fn weakened(scan: &FileScanConfig, is_under_cast: bool) -> Option<FileScanConfig> {
    let source = scan.file_source.downcast_ref::<ParquetSource>()?;
    let files = || scan.file_groups.iter().flat_map(FileGroup::iter);
    // Only our provider gives its files an id, and it has judged what it says about them.
    let is_judged = files().next()?.extension::<FileId>().is_some();
    if is_judged && !is_under_cast {
        return None;
    }
    let mut statistics = scan.statistics();
    let in_files = scan.file_schema().fields().len();
    let doubtful = statistics.column_statistics.iter_mut().enumerate();
    let doubtful = doubtful.filter(|(position, _)| is_under_cast || *position < in_files);
    let mut changed = doubtful.fold(false, |changed, (_, column)| make_inexact(column) | changed);

    // `ParquetFormat` takes each file's bounds and sort order from its footer as they stand.
    let has_claims = |file: &PartitionedFile| {
        let mut columns =
            file.statistics.iter().flat_map(|s| s.column_statistics.iter().take(in_files));
        file.ordering.is_some() || columns.any(|column| column.min_value != Precision::Absent)
    };
    let factory = source.parquet_file_reader_factory();
    let is_unjudged = !is_judged
        && factory.is_some_and(|it| is_from_parquet_format(it.as_ref()))
        && files().any(has_claims);
    changed |= is_unjudged;
    if !changed {
        return None;
    }
    let mut scan = FileScanConfigBuilder::from(scan.clone()).with_statistics(statistics).build();
    if is_unjudged {
        forget_footers(&mut scan);
    }
    Some(scan)
}

/// Returns whether anything was exact.
fn make_inexact(column: &mut ColumnStatistics) -> bool {
    let inexact = column.clone().to_inexact();
    std::mem::replace(column, inexact) != *column
}

fn forget_footers(scan: &mut FileScanConfig) {
    // An order that the first file claims may have come from there. Any other was declared.
    let first = scan.file_groups.iter().flat_map(FileGroup::iter).next();
    if let Some(claimed) = first.and_then(|file| file.ordering.clone()) {
        scan.output_ordering.retain(|ordering| !claimed.starts_with(ordering));
    }
    for group in &mut scan.file_groups {
        let files = std::mem::take(group).into_inner().into_iter();
        *group = files
            .map(|file| PartitionedFile { statistics: None, ordering: None, ..file })
            .collect();
    }
}
