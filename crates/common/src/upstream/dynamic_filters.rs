//! Proves which dynamic filters a scan may use.
//!
//! A join, a top-k or an aggregate publishes a filter on its keys, and DataFusion pushes it down
//! to scans. On the way DataFusion 55 finds columns by name, so that a filter on `customers.id`
//! can land on `orders.id` (<https://github.com/apache/datafusion/issues/25244>,
//! <https://github.com/apache/datafusion/issues/25296>). It also pushes filters below a fetch, and
//! keeps them when it runs a plan again, for a recursive query or a join that spills.
//!
//! So each filter is followed down again here, by position, and only through operators that are
//! known to allow it. A scan keeps a filter if that walk reaches it with the same keys. Dropping
//! one is always right, since its owner only publishes it to save work.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_expr::expressions::{Column, DynamicFilterPhysicalExpr};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{PhysicalExpr, conjunction, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::buffer::BufferExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::union::UnionExec;

use crate::casts::value_type;
use crate::plan::file_scan;

type Expr = Arc<dyn PhysicalExpr>;

/// Whether an operator may be executed again, with its filter as the last time left it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Repeats {
    Never,
    WithSameRows,
    WithOtherRows,
}

impl Repeats {
    /// What `node` does with its input number `side`.
    fn input_of(node: &dyn ExecutionPlan, side: usize) -> Self {
        if node.is::<RecursiveQueryExec>() {
            Self::WithOtherRows
        } else if node.is::<NestedLoopJoinExec>() && side == 0 {
            Self::WithSameRows
        } else {
            Self::Never
        }
    }

    /// Whether the filter of `owner` stays sound. A join's describes its other input, but that of
    /// a top-k or an aggregate rejects the very rows that it found before.
    fn spare(self, owner: &dyn ExecutionPlan) -> bool {
        self == Self::Never || (self == Self::WithSameRows && owner.is::<HashJoinExec>())
    }
}

/// A filter that may drop rows of some operator's output, and its keys over that output.
#[derive(Debug, Clone)]
struct Route {
    id: u64,
    keys: Vec<Expr>,
}

impl Route {
    /// The route over an operator's input, given what supplies each column of its output.
    fn through(&self, supplier: impl Fn(usize) -> Option<Expr>) -> Option<Self> {
        let mut is_supplied = true;
        let mut substitute = |node: Expr| {
            let Some(column) = node.downcast_ref::<Column>() else {
                return Ok(Transformed::no(node));
            };
            let supplied = supplier(column.index()).filter(|expr| !is_volatile(expr));
            is_supplied &= supplied.is_some();
            Ok(Transformed::yes(supplied.unwrap_or(node)))
        };
        let keys = self.keys.iter().map(|key| Arc::clone(key).transform_up(&mut substitute));
        let keys = keys.map(|key| Some(key.ok()?.data)).collect::<Option<_>>()?;
        is_supplied.then_some(Self { id: self.id, keys })
    }

    fn through_projection(&self, projection: &ProjectionExprs) -> Option<Self> {
        self.through(|at| Some(Arc::clone(&projection.as_ref().get(at)?.expr)))
    }
}

/// The dynamic filters that one scan may use.
#[derive(Debug, Default)]
pub struct SoundFilters(Vec<Route>);

impl SoundFilters {
    /// Those of each file scan in `plan`, in the order in which `transform_down` meets the scans.
    pub fn of_scans(plan: &Arc<dyn ExecutionPlan>) -> Vec<Self> {
        let mut scans = Vec::new();
        let mut pending = vec![(plan, Vec::<Route>::new(), Repeats::Never)];
        while let Some((node, mut routes, repeats)) = pending.pop() {
            // Dropping a row below a fetch lets another take its place.
            if node.fetch().is_some() {
                routes.clear();
            }
            if let Some(scan) = file_scan(node.as_ref()) {
                let projection = scan.file_source.projection();
                let over_table = routes.iter().filter_map(|r| r.through_projection(projection?));
                scans.push(Self(over_table.collect()));
                continue;
            }
            for (side, child) in node.children().into_iter().enumerate().rev() {
                let passed = routes.iter().filter_map(|route| pass(node.as_ref(), side, route));
                let own = own_route(node.as_ref(), side).filter(|_| repeats.spare(node.as_ref()));
                let repeats = repeats.max(Repeats::input_of(node.as_ref(), side));
                pending.push((child, passed.chain(own).collect(), repeats));
            }
        }
        scans
    }

    /// `predicate` without the dynamic filters that are not among these, if it has any.
    pub fn remove_others(&self, predicate: &Expr) -> Option<Expr> {
        let is_sound = |conjunct: &&Expr| {
            conjunct.downcast_ref::<DynamicFilterPhysicalExpr>().is_none_or(|filter| {
                self.0.iter().any(|route| {
                    filter.expression_id() == Some(route.id)
                        && filter.children().into_iter().eq(&route.keys)
                })
            })
        };
        let (sound, others): (Vec<_>, Vec<_>) =
            split_conjunction(predicate).into_iter().partition(is_sound);
        (!others.is_empty()).then(|| conjunction(sound.into_iter().cloned()))
    }
}

/// The filter that `node` publishes for its input number `side`, if it rejects only rows that
/// cannot change the node's output.
fn own_route(node: &dyn ExecutionPlan, side: usize) -> Option<Route> {
    let [filter] = <[_; 1]>::try_from(node.dynamic_expressions_produced()).ok()?;
    let keys: Vec<Expr> = if let Some(join) = node.downcast_ref::<HashJoinExec>() {
        use JoinType::*;
        let ignores_unmatched =
            matches!(join.join_type(), Inner | Left | LeftSemi | LeftAnti | LeftMark | RightSemi);
        if side != 1 || !ignores_unmatched {
            return None;
        }
        join.on().iter().map(|(_, probe)| Arc::clone(probe)).collect()
    } else if let Some(sort) = node.downcast_ref::<SortExec>() {
        sort.fetch()?;
        sort.expr().iter().map(|key| Arc::clone(&key.expr)).collect()
    } else {
        // With several aggregates, the filter speaks only for those that read a bare column and
        // have a value yet. It rejects rows that the others need.
        let [only] = node.downcast_ref::<AggregateExec>()?.aggr_expr() else { return None };
        only.expressions()
    };
    let is_usable = filter.children().into_iter().eq(&keys)
        && !keys.iter().any(is_volatile)
        && !has_key_within_key(&keys);
    is_usable.then_some(Route { id: filter.expression_id()?, keys })
}

/// A filter's keys are renumbered from the leaves up. Given `b - a` and `b`, the first is no
/// longer recognised once `b` has changed, and `a` then stands for whatever has its old number.
pub fn has_key_within_key(keys: &[Expr]) -> bool {
    let mut parts = keys.iter().flat_map(|key| key.children());
    parts.any(|part| part.exists(|node| Ok(keys.contains(node))).unwrap_or(true))
}

/// `route` over the input number `side`, if dropping rows there only drops rows of the output
/// that the filter rejects.
fn pass(node: &dyn ExecutionPlan, side: usize, route: &Route) -> Option<Route> {
    if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
        route.through_projection(projection.projection_expr())
    } else if let Some(filter) = node.downcast_ref::<FilterExec>() {
        let kept = filter.projection();
        route.through(|at| column(filter.input(), kept.as_ref().map_or(at, |kept| kept[at])))
    } else if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
        through_groups(aggregate, route)
    } else if let Some(join) = node.downcast_ref::<HashJoinExec>() {
        through_join(join, side, route)
    } else {
        let keeps_rows = node.is::<RepartitionExec>()
            || node.is::<CoalescePartitionsExec>()
            || node.is::<CooperativeExec>()
            || node.is::<BufferExec>()
            || node.is::<SortExec>()
            || node.is::<UnionExec>();
        keeps_rows.then(|| route.clone())
    }
}

/// A filter on group keys drops whole groups.
fn through_groups(aggregate: &AggregateExec, route: &Route) -> Option<Route> {
    let groups = aggregate.group_expr();
    if groups.is_empty() || groups.has_grouping_set() || aggregate.limit_options().is_some() {
        return None;
    }
    route.through(|at| Some(Arc::clone(&groups.expr().get(at)?.0)))
}

fn through_join(join: &HashJoinExec, side: usize, route: &Route) -> Option<Route> {
    use JoinType::*;
    let input = [join.left(), join.right()][side];
    let in_join = |at: usize| join.projection.as_ref().map_or(at, |kept| kept[at]);
    let left_width = join.left().schema().fields().len();
    match (join.join_type(), side) {
        (Inner | Left | LeftSemi | LeftAnti | LeftMark, 0)
        | (RightSemi | RightAnti | RightMark, 1) => route.through(|at| column(input, in_join(at))),
        (Inner | Right, 1) => {
            route.through(|at| column(input, in_join(at).checked_sub(left_width)?))
        }
        // Each row that comes out has an equal key on the side that does not.
        (LeftSemi, 1) | (RightSemi, 0) => route.through(|at| {
            let mut pairs = join.on().iter().map(|(left, right)| match side {
                0 => (right, left),
                _ => (left, right),
            });
            let (_, hidden) = pairs.find(|(shown, _)| {
                shown.downcast_ref::<Column>().is_some_and(|shown| shown.index() == in_join(at))
            })?;
            // Equal floats can still be told apart, by the sign of zero.
            let key_type = hidden.data_type(&input.schema()).ok()?;
            let is_exact = !value_type(&key_type).is_floating() && !key_type.is_nested();
            is_exact.then(|| Arc::clone(hidden))
        }),
        _ => None,
    }
}

fn column(input: &Arc<dyn ExecutionPlan>, position: usize) -> Option<Expr> {
    Some(Arc::new(Column::new(input.schema().fields().get(position)?.name(), position)))
}
