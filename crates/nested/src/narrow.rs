//! The logical rule that tells a scan which fields of its lists the rest of the plan reads.
//!
//! DataFusion moves `s['a']` down to the scan, but not `events[1]['code']`, and it cannot move an
//! access through `unnest`. This rule walks the plan from the top with what is needed of each
//! column. At a scan it casts each list to the narrowest type that meets those needs, and the
//! scan then reads only that type's leaves.

mod hoist;
mod needs;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Cast, Expr, LogicalPlan, Projection, TableScan};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion_fastscan_common::leaves::has_items;
use datafusion_fastscan_common::session::ParquetProviders;
use datafusion_fastscan_common::{AccessTree, FastscanOptions};

use self::needs::{input_needs, takes_item};

#[derive(Debug)]
pub(crate) struct NarrowLists(pub Arc<ParquetProviders>);

impl OptimizerRule for NarrowLists {
    fn name(&self) -> &str {
        "fastscan_narrow_lists"
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        if !FastscanOptions::of(&config.options()).enabled {
            return Ok(Transformed::no(plan));
        }
        let scans_items = |node: &LogicalPlan| {
            Ok(matches!(node, LogicalPlan::TableScan(scan) if self.scans_items(scan)))
        };
        if !plan.exists(scans_items)? {
            return Ok(Transformed::no(plan));
        }
        let needs = vec![AccessTree::everything(); plan.schema().fields().len()];
        self.narrow(plan, &needs, config)
    }
}

impl NarrowLists {
    fn scans_items(&self, scan: &TableScan) -> bool {
        scan.projected_schema.fields().iter().any(|field| has_items(field.data_type()))
            && source_as_provider(&scan.source)
                .is_ok_and(|provider| self.0.contains(provider.as_ref()))
    }

    /// Whether all of `plan` becomes one of our scans, which reads a list or a map.
    fn is_scan(&self, mut plan: &LogicalPlan) -> bool {
        if let LogicalPlan::Projection(projection) = plan {
            plan = &projection.input;
        }
        loop {
            plan = match plan {
                LogicalPlan::Filter(filter) => &filter.input,
                LogicalPlan::SubqueryAlias(alias) => &alias.input,
                LogicalPlan::TableScan(scan) => return self.scans_items(scan),
                _ => return false,
            };
        }
    }

    /// `plan`, whose columns may become as narrow as their `needs`.
    fn narrow(
        &self,
        plan: LogicalPlan,
        needs: &[AccessTree],
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        if self.is_scan(&plan) {
            return cast_outputs(plan, needs);
        }
        let plan = match plan {
            LogicalPlan::Aggregate(aggregate) if self.is_scan(&aggregate.input) => {
                hoist::accesses(aggregate, config)?
            }
            other => Transformed::no(other),
        };
        plan.transform_data(|plan| {
            let mut below = input_needs(&plan, needs)?.into_iter();
            let narrowed = plan.map_children(|input| {
                self.narrow(input, &below.next().unwrap_or_default(), config)
            })?;
            if narrowed.transformed {
                narrowed.map_data(LogicalPlan::recompute_schema)
            } else {
                Ok(narrowed)
            }
        })
    }
}

fn cast_outputs(plan: LogicalPlan, needs: &[AccessTree]) -> Result<Transformed<LogicalPlan>> {
    let (schema, mut has_changed) = (Arc::clone(plan.schema()), false);
    let (mut exprs, input) = match &plan {
        LogicalPlan::Projection(projection) => {
            (projection.expr.clone(), Arc::clone(&projection.input))
        }
        other => (
            schema.iter().map(|it| Expr::Column(Column::from(it))).collect(),
            Arc::new(other.clone()),
        ),
    };
    for ((expr, (relation, field)), need) in exprs.iter_mut().zip(schema.iter()).zip(needs) {
        let narrowed = need.narrow(field, true);
        if narrowed != *field && (has_items(field.data_type()) || takes_item(expr)) {
            let cast = Cast::new(Box::new(expr.clone().unalias()), narrowed.data_type().clone());
            (*expr, has_changed) =
                (Expr::Cast(cast).alias_qualified(relation.cloned(), field.name()), true);
        }
    }
    Ok(if has_changed {
        Transformed::yes(LogicalPlan::Projection(Projection::try_new(exprs, input)?))
    } else {
        Transformed::no(plan)
    })
}
