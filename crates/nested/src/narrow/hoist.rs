//! Moves an aggregate's accesses to lists and maps down into its scan, which decodes them directly.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan, Projection, ident};
use datafusion::optimizer::OptimizerConfig;
use datafusion::optimizer::utils::NamePreserver;

use super::needs::{call, takes_item};
use crate::functions::Function;

/// `aggregate`, over a projection of its accesses. None of them can fail, so it does no harm that
/// they are evaluated for every row.
pub(super) fn accesses(
    aggregate: Aggregate,
    config: &dyn OptimizerConfig,
) -> Result<Transformed<LogicalPlan>> {
    let (input, has_sets) = (
        Arc::clone(&aggregate.input),
        aggregate.group_expr.iter().any(|it| matches!(it, Expr::GroupingSet(_))),
    );
    let plan = LogicalPlan::Aggregate(aggregate);
    if has_sets {
        return Ok(Transformed::no(plan));
    }
    let (names, mut hoisted) = (NamePreserver::new(&plan), Vec::<(Expr, String)>::new());
    let plan = plan.map_expressions(|expr| {
        let name = names.save(&expr);
        let rewritten = expr.transform_down(|part| {
            if !is_access(&part, input.schema()) {
                return Ok(Transformed::no(part));
            }
            let at = hoisted.iter().position(|(known, _)| *known == part).unwrap_or(hoisted.len());
            if at == hoisted.len() {
                hoisted.push((part, config.alias_generator().next("__fastscan_access")));
            }
            Ok(Transformed::new(ident(&hoisted[at].1), true, TreeNodeRecursion::Jump))
        })?;
        Ok(rewritten.update_data(|expr| name.restore(expr)))
    })?;
    let (true, LogicalPlan::Aggregate(aggregate)) = (plan.transformed, &plan.data) else {
        return Ok(plan);
    };
    let exprs = aggregate.group_expr.iter().chain(&aggregate.aggr_expr);
    let still_read: Vec<_> = exprs.flat_map(Expr::column_refs).collect();
    let columns =
        input.schema().columns().into_iter().filter(|column| still_read.contains(&column));
    let outputs =
        columns.map(Expr::Column).chain(hoisted.into_iter().map(|(expr, name)| expr.alias(name)));
    let input = Arc::new(LogicalPlan::Projection(Projection::try_new(
        outputs.collect(),
        Arc::clone(&input),
    )?));
    let aggregate =
        Aggregate::try_new(input, aggregate.group_expr.clone(), aggregate.aggr_expr.clone())?;
    Ok(Transformed::yes(LogicalPlan::Aggregate(aggregate)))
}

/// It is taken out of any `CASE` that guards it, so it must not be able to fail.
fn is_access(expr: &Expr, schema: &DFSchema) -> bool {
    match (expr, call(expr)) {
        (Expr::IsNull(tested) | Expr::IsNotNull(tested), _) => {
            is_chain(tested) && tested.get_type(schema).is_ok_and(|it| it.is_nested())
        }
        (_, Some((Function::GetField | Function::Element, _))) => {
            is_chain(expr) && takes_item(expr)
        }
        (_, Some((Function::Length, [_, _dimension]))) => false,
        (_, Some((_, [input, others @ ..]))) => {
            is_chain(input) && others.iter().all(|it| it.as_literal().is_some())
        }
        _ => false,
    }
}

fn is_chain(expr: &Expr) -> bool {
    match (expr, call(expr)) {
        (Expr::Column(_), _) => true,
        (_, Some((Function::Element, [base, Expr::Literal(position, _)]))) => {
            is_chain(base) && position.cast_to(&DataType::Int32).is_ok()
        }
        (_, Some((Function::GetField, [base, steps @ ..]))) => {
            is_chain(base) && steps.iter().all(|step| step.as_literal().is_some())
        }
        _ => false,
    }
}
