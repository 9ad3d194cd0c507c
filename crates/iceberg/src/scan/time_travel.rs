//! Time travel in SQL: `FROM t(snapshot => 42)`, and the `AS OF` clauses of some dialects.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::sql::sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, TableFactor, TableVersion,
};
use datafusion_fastscan_common::upstream::debug_text::print_alike;

use super::table::IcebergTable;
use super::version::Version;

const USAGE: &str = "An Iceberg table takes one constant: snapshot => ID, as_of => TIME, branch => 'NAME' or tag => 'NAME'";

#[derive(Debug)]
pub(super) struct TimeTravel;

impl TimeTravel {
    pub fn install(builder: &mut SessionStateBuilder) {
        let planners = builder.relation_planners().get_or_insert_default();
        // A relation planner has no name, and cannot be downcast.
        if !planners.iter().any(|planner| print_alike(planner, &Self)) {
            planners.push(Arc::new(Self));
        }
    }
}

impl RelationPlanner for TimeTravel {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        if let TableFactor::Table { name, alias, args, version, .. } = &relation
            && (args.is_some() || version.is_some())
        {
            let arguments = args.as_ref().map(|it| it.args.as_slice());
            let reference = context.object_name_to_table_reference(name.clone()).ok();
            let provider = reference.clone().and_then(|name| {
                source_as_provider(&context.context_provider().get_table_source(name).ok()?).ok()
            });
            match provider.as_ref().and_then(|it| it.downcast_ref::<IcebergTable>()).zip(reference)
            {
                Some((table, reference)) => {
                    let (kind, value) = request(arguments, version.as_ref())?;
                    let table =
                        table.at(&to_version(&kind, &constant(value, context)?, context)?)?;
                    let scan = LogicalPlanBuilder::scan(
                        reference,
                        provider_as_source(Arc::new(table)),
                        None,
                    )?;
                    return Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(
                        scan.build()?,
                        alias.clone(),
                    ))));
                }
                // DataFusion would ignore the clause, and return the current rows.
                None if version.is_some() => {
                    return plan_err!(
                        "{name} is not an Iceberg table, so it has no earlier versions"
                    );
                }
                None => {}
            }
        }
        Ok(RelationPlanning::Original(Box::new(relation)))
    }
}

/// The kind of version that is asked for, and its value.
fn request<'a>(
    arguments: Option<&'a [FunctionArg]>,
    clause: Option<&'a TableVersion>,
) -> Result<(String, &'a ast::Expr)> {
    match (arguments, clause) {
        (None, Some(TableVersion::VersionAsOf(value))) => Ok(("snapshot".into(), value)),
        (None, Some(TableVersion::TimestampAsOf(time) | TableVersion::ForSystemTimeAsOf(time))) => {
            Ok(("as_of".into(), time))
        }
        (Some([FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. }]), None)
        | (
            Some(
                [
                    FunctionArg::ExprNamed {
                        name: ast::Expr::Identifier(name),
                        arg: FunctionArgExpr::Expr(value),
                        ..
                    },
                ],
            ),
            None,
        ) => Ok((name.value.to_lowercase(), value)),
        _ => plan_err!("{USAGE}"),
    }
}

fn constant(value: &ast::Expr, context: &mut dyn RelationPlannerContext) -> Result<ScalarValue> {
    let (no_columns, options) =
        (DFSchema::empty(), Arc::new(context.context_provider().options().clone()));
    let simplifier = ExprSimplifier::new(
        SimplifyContext::builder().with_config_options(options).with_current_time().build(),
    );
    match simplifier.simplify(
        simplifier.coerce(context.sql_to_expr(value.clone(), &no_columns)?, &no_columns)?,
    )? {
        Expr::Literal(value, _) if !value.is_null() => Ok(value),
        _ => plan_err!("{USAGE}"),
    }
}

fn to_version(
    kind: &str,
    value: &ScalarValue,
    context: &dyn RelationPlannerContext,
) -> Result<Version> {
    let (text, data_type) = (value.try_as_str().flatten().map(str::to_owned), value.data_type());
    let id = value.to_string().parse().ok().filter(|_| text.is_some() || data_type.is_integer());
    Ok(match (kind, text, id) {
        ("snapshot", _, Some(id)) => Version::Snapshot(id),
        ("branch", Some(name), _) => Version::Branch(name),
        ("tag", Some(name), _) => Version::Tag(name),
        // A number could count seconds or milliseconds.
        ("as_of", ..) if !data_type.is_numeric() => {
            let zone = context
                .context_provider()
                .options()
                .execution
                .time_zone
                .as_deref()
                .unwrap_or("+00:00");
            match value.cast_to(&DataType::Timestamp(TimeUnit::Millisecond, Some(zone.into())))? {
                ScalarValue::TimestampMillisecond(Some(time), _) => Version::AsOf(time),
                _ => return plan_err!("{USAGE}"),
            }
        }
        _ => return plan_err!("{USAGE}"),
    })
}
