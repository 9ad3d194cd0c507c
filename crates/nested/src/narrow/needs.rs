//! What an operator needs of the columns of its inputs, given what is needed of its own.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use datafusion_fastscan_common::AccessTree;

use crate::functions::Function;

/// The function that `expr` calls, if it is one that we know, and its arguments.
pub(super) fn call(expr: &Expr) -> Option<(Function, &[Expr])> {
    let Expr::ScalarFunction(call) = expr else { return None };
    Some((Function::of(&call.func)?, &call.args))
}

pub(super) fn takes_item(expr: &Expr) -> bool {
    expr.exists(|part| Ok(matches!(call(part), Some((Function::Element, _))))).unwrap_or(false)
}

/// For each input of `plan`, what is needed of each of its columns.
pub(super) fn input_needs(
    plan: &LogicalPlan,
    needs: &[AccessTree],
) -> Result<Vec<Vec<AccessTree>>> {
    let inputs: Vec<_> = plan.inputs().into_iter().map(|input| input.schema().as_ref()).collect();
    let each =
        |need: AccessTree| inputs.iter().map(|it| vec![need.clone(); it.fields().len()]).collect();
    let (mut below, whole) = (
        Needs { columns: each(AccessTree::default()), inputs: &inputs, is_known: true },
        AccessTree::everything(),
    );
    match plan {
        LogicalPlan::Projection(projection) => {
            projection.expr.iter().zip(needs).for_each(|(expr, need)| below.add(expr, need))
        }
        LogicalPlan::SubqueryAlias(_) => return Ok(vec![needs.to_vec()]),
        LogicalPlan::Unnest(unnest) => {
            below.is_known = unnest.dependency_indices.len() == needs.len();
            for (input, need) in unnest.dependency_indices.iter().zip(needs) {
                let is_field = unnest.struct_type_columns.contains(input);
                below.columns[0][*input].graft(&[], if is_field { &whole } else { need });
            }
        }
        LogicalPlan::Aggregate(_) => {
            plan.expressions().iter().for_each(|expr| below.add(expr, &whole))
        }
        LogicalPlan::Filter(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Repartition(_)
        | LogicalPlan::Join(_)
        | LogicalPlan::Window(_) => {
            for (output, need) in plan.schema().iter().zip(needs) {
                below.add_column(&Column::from(output), need);
            }
            plan.apply_expressions(|expr| {
                below.add(expr, &whole);
                Ok(TreeNodeRecursion::Continue)
            })?;
        }
        _ => below.is_known = false,
    }
    Ok(if below.is_known { below.columns } else { each(whole) })
}

struct Needs<'a> {
    inputs: &'a [&'a DFSchema],
    columns: Vec<Vec<AccessTree>>,
    is_known: bool,
}

impl Needs<'_> {
    fn add_column(&mut self, column: &Column, need: &AccessTree) {
        for (input, columns) in self.inputs.iter().zip(&mut self.columns) {
            // Some outputs, such as those of window functions, are in no input.
            if let Some(at) = input.maybe_index_of_column(column) {
                columns[at].graft(&[], need);
            }
        }
    }

    fn type_of(&self, expr: &Expr) -> Option<DataType> {
        self.inputs.iter().find_map(|input| expr.get_type(*input).ok())
    }

    /// The names in `get_field(base, names…)`, as far as they lead through structs.
    fn field_names(&self, base: &Expr, names: &[Expr]) -> Vec<String> {
        let mut data_type = self.type_of(base);
        let name = |name: &Expr| {
            let (Some(DataType::Struct(fields)), name) =
                (data_type.take(), name.as_literal()?.try_as_str()??)
            else {
                return None;
            };
            data_type = Some(fields.find(name)?.1.data_type().clone());
            Some(name.to_owned())
        };
        names.iter().map_while(name).collect()
    }

    /// Notes that `need` is needed of the value of `expr`.
    fn add(&mut self, expr: &Expr, need: &AccessTree) {
        let (whole, mut pending) = (AccessTree::everything, vec![(expr, need.clone())]);
        while let Some((expr, need)) = pending.pop() {
            match (expr, call(expr)) {
                (Expr::Column(column), _) => self.add_column(column, &need),
                (Expr::Alias(alias), _) => pending.push((&alias.expr, need)),
                (Expr::IsNull(tested) | Expr::IsNotNull(tested), _) => {
                    pending.push((tested, AccessTree::default()))
                }
                // A subquery may read any column.
                (
                    Expr::Exists(_)
                    | Expr::InSubquery(_)
                    | Expr::ScalarSubquery(_)
                    | Expr::SetComparison(_),
                    _,
                ) => self.is_known = false,
                (_, Some((Function::Length | Function::Cardinality, [input]))) => {
                    pending.push((input, AccessTree::default()))
                }
                (_, Some((Function::Element, [list, position]))) => {
                    pending.extend([(list, need), (position, whole())])
                }
                (_, Some((Function::GetField, [base, names @ ..]))) => {
                    let (fields, mut inside) =
                        (self.field_names(base, names), AccessTree::default());
                    inside
                        .graft(&fields, &if fields.len() == names.len() { need } else { whole() });
                    pending.push((base, inside));
                    pending.extend(names.iter().map(|name| (name, whole())));
                }
                _ => {
                    let visited = expr.apply_children(|child| {
                        pending.push((child, whole()));
                        Ok(TreeNodeRecursion::Continue)
                    });
                    self.is_known &= visited.is_ok();
                }
            }
        }
    }
}
