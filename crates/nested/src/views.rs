//! Groups by a struct's string leaf as views.
//!
//! DataFusion reads top-level strings as views, but not those in structs. Views are cheaper to
//! decode, hash and compare, and only the groups need to be cast back.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_expr::projection::ProjectionExpr;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{ExecutionPlan, InputOrderMode};
use datafusion_fastscan_common::plan::file_scan;
use datafusion_fastscan_common::{AccessTree, ColumnPath};
use datafusion_fastscan_scan::internal::{ScanSource, group_by_codes};

use crate::chain::call;
use crate::functions::Function;

type Expr = Arc<dyn PhysicalExpr>;

/// If `plan` groups one of our scans by string leaves: a plan that gives the same by views.
pub(crate) fn group_by_views(plan: &dyn ExecutionPlan) -> Option<Arc<dyn ExecutionPlan>> {
    let aggregate = plan.downcast_ref::<AggregateExec>().filter(|aggregate| {
        matches!(aggregate.mode(), AggregateMode::Partial | AggregateMode::Single)
            && *aggregate.input_order_mode() == InputOrderMode::Linear
            && aggregate.limit_options().is_none()
            && aggregate.group_expr().is_single()
    })?;
    let scan = file_scan(aggregate.input().as_ref())?;
    let source = &scan.file_source;
    source.downcast_ref::<ScanSource>()?;
    let (outputs, input) = (source.projection()?.as_ref(), aggregate.input().schema());

    // Whatever else reads a key was planned for its present type.
    let keys = aggregate.group_expr().input_exprs();
    let arguments = aggregate.aggr_expr().iter().flat_map(|call| {
        call.expressions()
            .into_iter()
            .chain(call.order_bys().iter().map(|key| Arc::clone(&key.expr)))
    });
    let computed_keys = keys.iter().filter(|key| !key.is::<Column>()).cloned();
    let others =
        arguments.chain(aggregate.filter_expr().iter().flatten().cloned()).chain(computed_keys);
    let read: HashSet<_> =
        others.flat_map(|expr| collect_columns(&expr)).map(|c| c.index()).collect();
    let viewed = |key: &Expr| {
        let at = key.downcast_ref::<Column>()?.index();
        let is_leaf =
            matches!(call(&outputs.get(at)?.expr)?, (Function::GetField | Function::Element, _));
        (is_leaf && *input.field(at).data_type() == DataType::Utf8 && !read.contains(&at))
            .then_some(at)
    };
    let (key_positions, columns): (Vec<_>, Vec<_>) = keys
        .iter()
        .enumerate()
        .filter_map(|(position, key)| Some((position, viewed(key)?)))
        .unzip();
    columns.first()?;

    let rebuild = || -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let to_views = casting(input.fields(), &columns, DataType::Utf8View);
        let to_views = ProjectionExec::try_new(to_views, Arc::clone(aggregate.input()))?;
        let Some(scan) = aggregate.input().try_swapping_with_projection(&to_views)? else {
            return Ok(None);
        };
        let grouped = AggregateExec::try_new(
            *aggregate.mode(),
            aggregate.group_expr().clone(),
            aggregate.aggr_expr().to_vec(),
            aggregate.filter_expr().to_vec(),
            scan,
            aggregate.input_schema(),
        )?;
        let back = casting(grouped.schema().fields(), &key_positions, DataType::Utf8);
        let grouped = Arc::new(grouped) as _;
        Ok(Some(Arc::new(ProjectionExec::try_new(
            back,
            group_by_codes(&grouped).unwrap_or(grouped),
        )?)))
    };
    rebuild().ok()?.filter(|rebuilt| rebuilt.schema() == plan.schema())
}

/// All of `fields`, with those at `positions` cast.
fn casting(fields: &Fields, positions: &[usize], to: DataType) -> Vec<ProjectionExpr> {
    let output = |(at, field): (usize, &Arc<Field>)| {
        let mut expr: Expr = Arc::new(Column::new(field.name(), at));
        if positions.contains(&at) {
            expr = Arc::new(CastExpr::new(expr, to.clone(), None));
        }
        ProjectionExpr::new(expr, field.name())
    };
    fields.iter().enumerate().map(output).collect()
}

/// `fields`, with a view for each string that `exprs` only ever cast to one.
pub(crate) fn decode_as_views<'a>(fields: Fields, exprs: impl Iterator<Item = &'a Expr>) -> Fields {
    let (mut viewed, mut others) = (Vec::new(), AccessTree::default());
    for expr in exprs {
        let cast = expr.downcast_ref::<CastExpr>().filter(|c| *c.cast_type() == DataType::Utf8View);
        match cast.and_then(|cast| ColumnPath::from_physical(cast.expr().as_ref())) {
            Some(path) => viewed.push(path),
            None => others.insert_expr(expr),
        }
    }
    if viewed.is_empty() {
        return fields;
    }
    let others = others.paths();
    viewed.retain(|path| !others.iter().any(|other| path.segments().starts_with(other.segments())));
    viewed.iter().fold(fields, |fields, path| with_view(&fields, path.segments()))
}

fn with_view(fields: &Fields, path: &[String]) -> Fields {
    let retyped = |field: &Arc<Field>| {
        let data_type = match (field.data_type(), path) {
            (DataType::Utf8, [name]) if name == field.name() => DataType::Utf8View,
            (DataType::Struct(children), [name, rest @ ..]) if name == field.name() => {
                DataType::Struct(with_view(children, rest))
            }
            _ => return Arc::clone(field),
        };
        Arc::new(field.as_ref().clone().with_data_type(data_type))
    };
    fields.iter().map(retyped).collect()
}
