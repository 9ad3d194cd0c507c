//! Answers `MIN`, `MAX` and `COUNT` of struct leaves from exact statistics.
//!
//! DataFusion does this for top-level columns, but its `Statistics` have no place for a leaf.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{ColumnStatistics, Result, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig};
use datafusion::logical_expr::StatisticsArgs;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::{Column, Literal, lit};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion_fastscan_common::plan::origin;
use datafusion_fastscan_common::pruning::FileBounds;
use datafusion_fastscan_common::{ColumnPath, FastscanOptions};

use crate::model::column::total;
use crate::sources::gather::SelectedStatistics;

/// The statistics of all of a scan's files together. One of them carries it as an extension.
#[derive(Debug)]
pub(crate) struct LeafStatistics {
    files: usize,
    rows: Precision<usize>,
    columns: HashMap<ColumnPath, ColumnStatistics>,
}

impl LeafStatistics {
    /// `None` if no struct leaf was asked about.
    pub fn of(gathered: &SelectedStatistics) -> Option<Self> {
        let files = gathered.files.len();
        gathered.columns.keys().any(ColumnPath::is_nested).then(|| Self {
            rows: total(gathered.files.iter().map(|file| file.rows)),
            columns: gathered
                .columns
                .iter()
                .map(|(p, c)| (p.clone(), c.statistics(0..files)))
                .collect(),
            files,
        })
    }

    /// Those of `scan`, if it still reads all the files that they describe.
    fn find(scan: &FileScanConfig) -> Option<&Self> {
        let files = || scan.file_groups.iter().flat_map(FileGroup::iter);
        let statistics = files().find_map(|file| file.extension::<Self>())?;
        let indices = files().map(|file| Some(file.extension::<FileBounds>()?.index));
        (indices.collect::<Option<HashSet<_>>>()?.len() == statistics.files).then_some(statistics)
    }
}

#[derive(Debug)]
pub(crate) struct AnswerLeafAggregates;

impl PhysicalOptimizerRule for AnswerLeafAggregates {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if !FastscanOptions::of(config).enabled {
            return Ok(plan);
        }
        let rewritten = plan.transform_down(|plan| {
            Ok(answer(plan.as_ref()).map_or(Transformed::no(plan), Transformed::yes))
        });
        Ok(rewritten?.data)
    }

    fn name(&self) -> &str {
        "fastscan_leaf_aggregates"
    }

    /// A literal is not nullable, where `MIN` is.
    fn schema_check(&self) -> bool {
        false
    }
}

fn answer(plan: &dyn ExecutionPlan) -> Option<Arc<dyn ExecutionPlan>> {
    let last = plan.downcast_ref::<AggregateExec>()?;
    let first = match last.mode() {
        AggregateMode::Single => last,
        AggregateMode::Final => {
            let merged =
                last.input().downcast_ref::<CoalescePartitionsExec>().map(|merge| merge.input());
            let partial = merged.unwrap_or(last.input()).downcast_ref::<AggregateExec>()?;
            (*partial.mode() == AggregateMode::Partial).then_some(partial)?
        }
        _ => return None,
    };
    if !first.group_expr().is_true_no_grouping() || first.filter_expr().iter().any(Option::is_some)
    {
        return None;
    }
    let schema = plan.schema();
    let values = first.aggr_expr().iter().zip(schema.fields()).map(|(aggregate, field)| {
        let value = value_of(aggregate, first.input())?;
        (value.data_type() == *field.data_type()).then(|| (lit(value), field.name().clone()))
    });
    let values: Vec<_> = values.collect::<Option<_>>()?;
    let row = Arc::new(PlaceholderRowExec::new(Arc::clone(&schema)));
    Some(Arc::new(ProjectionExec::try_new(values, row).ok()?))
}

fn value_of(
    aggregate: &AggregateFunctionExpr,
    input: &Arc<dyn ExecutionPlan>,
) -> Option<datafusion::common::ScalarValue> {
    let [argument] = <[_; 1]>::try_from(aggregate.expressions()).ok()?;
    let origin = origin(input, &argument).filter(|origin| !origin.filtered)?;
    let known = LeafStatistics::find(origin.scan)?;
    let mut statistics = Statistics::default().with_num_rows(known.rows);
    let argument: Arc<dyn PhysicalExpr> = if origin.expr.is::<Literal>() {
        origin.expr
    } else {
        let column = known.columns.get(&ColumnPath::from_physical(origin.expr.as_ref())?)?;
        statistics.column_statistics.push(column.clone());
        Arc::new(Column::new("argument", 0))
    };
    aggregate.fun().value_from_stats(&StatisticsArgs {
        statistics: &statistics,
        return_type: aggregate.field().data_type(),
        is_distinct: aggregate.is_distinct(),
        exprs: &[argument],
    })
}
