//! Keeps a `NOT NULL` that DataFusion inferred from outliving the files that it came from.
//!
//! `register_parquet` and `read_parquet` call a column `NOT NULL` if today's files all require it.
//! The optimizer would then decide `x IS NULL` without reading tomorrow's files. This analyzer
//! rule runs before the optimizer, and makes such columns nullable throughout the plan.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan, TableScanBuilder};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use datafusion::optimizer::{AnalyzerRule, OptimizerConfig, OptimizerRule};
use datafusion_fastscan_common::FastscanOptions;

use super::SwapListingTables;

const NAME: &str = "fastscan_nullability";

#[derive(Debug, Clone)]
pub(super) struct RelaxNullability(pub Arc<SwapListingTables>);

impl RelaxNullability {
    /// Appends the rule, in the place of an earlier one of its kind.
    pub fn install(self, builder: &mut SessionStateBuilder) {
        let rules = &mut builder.optimizer().get_or_insert_default().rules;
        rules.retain(|rule| rule.name() != NAME);
        rules.insert(0, Arc::new(self.clone()));
        if let Some(analyzer) = builder.analyzer() {
            analyzer.rules.retain(|rule| rule.name() != NAME);
        }
        let added = builder.analyzer_rules().get_or_insert_default();
        added.retain(|rule| rule.name() != NAME);
        added.push(Arc::new(self));
    }

    fn relax(&self, scan: TableScan) -> Result<Transformed<TableScan>> {
        let provider = source_as_provider(&scan.source).ok();
        let Some(table) = provider.and_then(|provider| self.0.replacement(&provider)?.nullable)
        else {
            return Ok(Transformed::no(scan));
        };
        let relaxed = TableScanBuilder::new(scan.table_name, provider_as_source(table))
            .with_projection(scan.projection)
            .with_filters(scan.filters)
            .with_fetch(scan.fetch)
            .with_statistics_requests(scan.statistics_requests);
        Ok(Transformed::yes(relaxed.build()?))
    }
}

impl AnalyzerRule for RelaxNullability {
    fn name(&self) -> &str {
        NAME
    }

    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        Ok(self.relax_plan(plan, config)?.data)
    }
}

/// `PREPARE` optimizes a plan without analyzing it.
impl OptimizerRule for RelaxNullability {
    fn name(&self) -> &str {
        NAME
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        // Only a statement that is being prepared has no start time.
        match config.query_execution_start_time() {
            None => self.relax_plan(plan, &config.options()),
            Some(_) => Ok(Transformed::no(plan)),
        }
    }
}

impl RelaxNullability {
    fn relax_plan(
        &self,
        plan: LogicalPlan,
        config: &ConfigOptions,
    ) -> Result<Transformed<LogicalPlan>> {
        if !FastscanOptions::of(config).enabled {
            return Ok(Transformed::no(plan));
        }
        let relaxed = plan.transform_up_with_subqueries(|node| match node {
            LogicalPlan::TableScan(scan) => {
                Ok(self.relax(scan)?.update_data(LogicalPlan::TableScan))
            }
            other => Ok(Transformed::no(other)),
        })?;
        if !relaxed.transformed {
            return Ok(relaxed);
        }
        let plan = relaxed.data.transform_up_with_subqueries(|node| {
            node.map_expressions(|expr| expr.transform_up(|it| Ok(relax_outer_reference(it))))
        })?;
        // Type coercion works out every node's schema again, that of a union included.
        TypeCoercion::new().analyze(plan.data, config).map(Transformed::yes)
    }
}

/// A correlated subquery holds its own copy of the outer column's field.
fn relax_outer_reference(expr: Expr) -> Transformed<Expr> {
    match expr {
        Expr::OuterReferenceColumn(field, column) if !field.is_nullable() => {
            let field = Arc::new(field.as_ref().clone().with_nullable(true));
            Transformed::yes(Expr::OuterReferenceColumn(field, column))
        }
        other => Transformed::no(other),
    }
}
