//! Lets a scan drop the rows of which a filter above `unnest` would leave nothing.
//!
//! In `SELECT … FROM (SELECT unnest(events) AS e FROM t) WHERE e['code'] = 7`, a row matters only if
//! one of its items passes. The scan tests that on dictionary codes, so few lists are ever built.
//! The filter stays where it is, and drops the other items of those lists.

use std::collections::HashSet;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, new_null_array};
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::expressions::{Column, DynamicFilterPhysicalExpr, LambdaExpr};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion_fastscan_common::ColumnPath;
use datafusion_fastscan_common::plan::{follow, origin, with_node};
use datafusion_fastscan_scan::internal::{evaluate_mask, with_hint};

type Expr = Arc<dyn PhysicalExpr>;
type Plan = Arc<dyn ExecutionPlan>;

/// If `plan` filters the items of a list from one of our scans: the same, with hints for the scan.
pub(crate) fn with_item_hints(plan: &Plan) -> Option<Plan> {
    let conjuncts = split_conjunction(plan.downcast_ref::<FilterExec>()?.predicate());
    let mut hinted = None;
    for conjunct in conjuncts {
        hinted = with_item_hint(hinted.as_ref().unwrap_or(plan), conjunct).or(hinted);
    }
    hinted
}

fn with_item_hint(filter: &Plan, conjunct: &Expr) -> Option<Plan> {
    let (node, conjunct, _) = follow(filter.children()[0], conjunct)?;
    let unnest =
        node.downcast_ref::<UnnestExec>().filter(|it| it.struct_column_indices().is_empty())?;
    let [list] = unnest.list_column_indices() else { return None };
    let at = list.index_in_input_schema;
    let is_unsteady = |it: &Expr| Ok(it.is::<DynamicFilterPhysicalExpr>() || it.is::<LambdaExpr>());
    let reads_only_items = collect_columns(&conjunct).iter().all(|column| column.index() == at);
    if list.depth != 1
        || !reads_only_items
        || is_volatile(&conjunct)
        || conjunct.exists(is_unsteady).ok()?
    {
        return None;
    }
    let (path, condition) = on_one_leaf(conjunct)?;
    let schema = unnest.schema();
    // A NULL or empty list may be unnested to a NULL.
    let null = RecordBatch::try_from_iter([(
        "item",
        new_null_array(path.find(&schema.fields()[at..=at].into())?.data_type(), 1),
    )]);
    if evaluate_mask(condition.evaluate(&null.ok()?).ok()?, 1).ok()?.value(0) {
        return None;
    }
    let list: Expr = Arc::new(Column::new(unnest.input().schema().field(at).name(), at));
    let origin = origin(unnest.input(), &list).filter(|origin| !is_volatile(&origin.expr))?;
    let hint = MayHaveItem { list: origin.expr, fields: path.segments()[1..].to_vec(), condition };
    with_node(filter, origin.node, &with_hint(origin.node, Arc::new(hint))?).ok()
}

/// The one path that `conjunct` reads, and `conjunct` with that as its only column.
fn on_one_leaf(conjunct: Expr) -> Option<(ColumnPath, Expr)> {
    let mut paths = HashSet::new();
    let condition = conjunct.transform_down(|node| {
        let Some(path) = ColumnPath::from_physical(node.as_ref()) else {
            return Ok(Transformed::no(node));
        };
        paths.insert(path);
        Ok(Transformed::new(Arc::new(Column::new("item", 0)) as _, true, TreeNodeRecursion::Jump))
    });
    let [path] = Vec::from_iter(paths).try_into().ok()?;
    Some((path, condition.ok()?.data))
}

/// False only if no item of `list` passes. As an expression it cannot tell, and is always true.
#[derive(Debug, Clone, Eq)]
pub(crate) struct MayHaveItem {
    list: Expr,
    /// The way from an item to the leaf that is tested.
    pub fields: Vec<String>,
    /// Its only column is that leaf.
    pub condition: Expr,
}

impl PartialEq for MayHaveItem {
    fn eq(&self, other: &Self) -> bool {
        (&self.list, &self.fields, &self.condition)
            == (&other.list, &other.fields, &other.condition)
    }
}

impl Hash for MayHaveItem {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.fields, &self.condition).hash(state);
    }
}

impl fmt::Display for MayHaveItem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "any_item({}: {})", self.fields.join("."), self.condition)
    }
}

impl PhysicalExpr for MayHaveItem {
    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, _: &Schema) -> Result<bool> {
        Ok(true)
    }

    fn evaluate(&self, _: &RecordBatch) -> Result<ColumnarValue> {
        Ok(ColumnarValue::Scalar(ScalarValue::from(true)))
    }

    fn children(&self) -> Vec<&Expr> {
        vec![&self.list]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Expr>) -> Result<Expr> {
        Ok(Arc::new(Self { list: children.remove(0), ..Arc::unwrap_or_clone(self) }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
