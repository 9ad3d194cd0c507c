//! The optimizer rule that tells each scan which statistics its plan can use.
//!
//! It walks the plan from the top, notes the columns in filters, join keys, sort keys and
//! aggregates, and follows them down through projections and aliases to the scans.

use std::collections::{BTreeSet, HashMap};

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, DFSchema, Result};
use datafusion::logical_expr::statistics::StatisticsRequest;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, TableScan};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion_fastscan_common::{ColumnPath, FastscanOptions};

use crate::model::request::{StatisticKinds, for_each_path};

#[derive(Debug)]
pub(crate) struct RequestStatistics;

impl OptimizerRule for RequestStatistics {
    fn name(&self) -> &str {
        "fastscan_statistics_requests"
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        if !FastscanOptions::of(&config.options()).enabled {
            return Ok(Transformed::no(plan));
        }
        let mut needs = Needs::default();
        plan.transform_down_with_subqueries(|node| match node {
            LogicalPlan::TableScan(scan) => {
                Ok(needs.request(scan).update_data(LogicalPlan::TableScan))
            }
            other => {
                needs.visit(&other);
                Ok(Transformed::no(other))
            }
        })
    }
}

/// What the operators seen so far can use, by column and by the struct fields below it.
///
/// One set serves the whole plan. Two scans of one table may so get each other's requests,
/// which costs a little and harms nothing.
#[derive(Default)]
struct Needs {
    columns: HashMap<Column, HashMap<Vec<String>, StatisticKinds>>,
    has_join: bool,
}

impl Needs {
    fn add(&mut self, column: &Column, fields: Vec<String>, kinds: StatisticKinds) {
        let known = self.columns.entry(column.clone()).or_default().entry(fields).or_default();
        *known = known.and(kinds);
    }

    fn add_expr(&mut self, expr: &Expr, kinds: StatisticKinds) {
        for_each_path(expr, |column, path| self.add(column, path.segments()[1..].to_vec(), kinds));
    }

    fn visit(&mut self, node: &LogicalPlan) {
        match node {
            LogicalPlan::Filter(filter) => self.add_expr(&filter.predicate, self.filter_kinds()),
            LogicalPlan::Join(join) => {
                self.has_join = true;
                let keys = join.on.iter().flat_map(|(left, right)| [left, right]);
                keys.chain(&join.filter).for_each(|key| self.add_expr(key, self.filter_kinds()));
            }
            LogicalPlan::Sort(sort) => {
                sort.expr.iter().for_each(|key| self.add_expr(&key.expr, StatisticKinds::BOUNDS))
            }
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate),
            LogicalPlan::Projection(projection) => {
                self.pass_down(&projection.schema, |position| {
                    projection.expr.get(position).cloned()
                });
            }
            LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => {
                for input in node.inputs() {
                    self.pass_down(node.schema(), |position| {
                        let columns = input.schema();
                        (position < columns.fields().len())
                            .then(|| Expr::from(columns.qualified_field(position)))
                    });
                }
            }
            _ => {}
        }
    }

    /// Distinct counts only sharpen the estimates by which joins are planned.
    fn filter_kinds(&self) -> StatisticKinds {
        if self.has_join {
            StatisticKinds::BOUNDS.and(StatisticKinds::DISTINCT)
        } else {
            StatisticKinds::BOUNDS
        }
    }

    fn aggregate(&mut self, aggregate: &Aggregate) {
        if self.has_join {
            aggregate.group_expr.iter().for_each(|key| {
                self.add_expr(key, StatisticKinds::DISTINCT.and(StatisticKinds::NULLS))
            });
        }
        if !aggregate.group_expr.is_empty() {
            return;
        }
        for expr in &aggregate.aggr_expr {
            let Expr::AggregateFunction(call) = expr.clone().unalias_nested().data else {
                continue;
            };
            let kinds = match call.func.name() {
                "min" | "max" => StatisticKinds::BOUNDS,
                "count" if call.params.distinct => StatisticKinds::DISTINCT,
                "count" => StatisticKinds::NULLS,
                _ => continue,
            };
            call.params.args.iter().for_each(|argument| self.add_expr(argument, kinds));
        }
    }

    /// Passes the needs for each column of `output` on to the expression that supplies it.
    fn pass_down(&mut self, output: &DFSchema, source: impl Fn(usize) -> Option<Expr>) {
        let known: Vec<_> = self
            .columns
            .iter()
            .filter_map(|(column, needs)| {
                Some((source(output.maybe_index_of_column(column)?)?, needs.clone()))
            })
            .collect();
        for (mut expr, needs) in known {
            expr = expr.unalias();
            while let Expr::Cast(cast) = expr {
                expr = *cast.expr;
            }
            let Some((column, path)) = ColumnPath::from_logical(&expr) else { continue };
            for (fields, kinds) in needs {
                self.add(column, [&path.segments()[1..], &fields].concat(), kinds);
            }
        }
    }

    fn request(&mut self, mut scan: TableScan) -> Transformed<TableScan> {
        scan.filters.iter().for_each(|filter| self.add_expr(filter, self.filter_kinds()));
        let schema = scan.source.schema();
        let mut requests = BTreeSet::from([StatisticsRequest::RowCount]);
        for (column, needs) in &self.columns {
            if column.relation.as_ref().is_some_and(|table| !table.resolved_eq(&scan.table_name)) {
                continue;
            }
            for (fields, kinds) in needs {
                let path = fields.iter().fold(ColumnPath::new(&column.name), ColumnPath::field);
                if path.find(schema.fields()).is_some_and(|field| !field.data_type().is_nested()) {
                    requests.extend(kinds.requests(&path));
                }
            }
        }
        let before = scan.statistics_requests.len();
        scan.statistics_requests.append(&mut requests);
        let grew = scan.statistics_requests.len() > before;
        Transformed::new_transformed(scan, grew)
    }
}
