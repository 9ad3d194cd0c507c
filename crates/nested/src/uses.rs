//! What an expression asks of the value that a chain reaches, and the slot that answers it.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::physical_expr::expressions::{
    CastExpr, Column, IsNotNullExpr, IsNullExpr, in_list, lit,
};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion_fastscan_common::AccessTree;
use datafusion_fastscan_common::adapter::{Retyping, Step};
use datafusion_fastscan_common::leaves::{item_of, leaf_types, map_halves};
use datafusion_fastscan_scan::adapter::{Part, ReadsItems, Slots};

use crate::chain::{Chain, call, literal};
use crate::functions::Function;
use crate::item_hints::MayHaveItem;

type Expr = Arc<dyn PhysicalExpr>;

pub(crate) struct Use<'a> {
    expr: &'a Expr,
    chain: Chain,
    kind: Kind,
}

enum Kind {
    Value,
    /// A string in a list or map, cast to a view.
    View,
    IsNull,
    /// The number of items. It is only that if `counts_items`, and otherwise depends on shapes.
    Length {
        counts_items: bool,
    },
    Keys,
    /// Whether any item, to which the chain leads, passes a condition.
    AnyItem(Chain, Expr),
    /// The same, if that is cheap to tell, and otherwise true.
    Hint(Option<(Chain, Expr)>),
}

impl<'a> Use<'a> {
    pub fn parse(expr: &'a Expr, file: &mut Slots<'_>) -> Option<Self> {
        if let Some(chain) = Chain::parse(expr, file) {
            return Some(Self { expr, chain, kind: Kind::Value });
        }
        let (function, cast) = (call(expr), expr.downcast_ref::<CastExpr>());
        let tests_null = expr.is::<IsNullExpr>() || expr.is::<IsNotNullExpr>();
        let hint = expr.downcast_ref::<MayHaveItem>();
        if function.is_none() && cast.is_none() && hint.is_none() && !tests_null {
            return None;
        }
        let chain = Chain::parse(expr.children().first()?, file)?;
        let stored = chain.stored().data_type();
        let is_list = |it: &DataType| matches!(it, DataType::List(_) | DataType::LargeList(_));
        let are_lists = is_list(stored) && is_list(&chain.data_type);
        let are_maps = map_halves(stored).and(map_halves(&chain.data_type)).is_some();
        let kind = match (function, cast, hint) {
            (.., Some(hint)) => {
                let item = chain.clone().then(Step::Item(1), file);
                let item = hint
                    .fields
                    .iter()
                    .fold(item, |item, name| item?.then(Step::Field(name.clone()), file));
                Kind::Hint(item.map(|item| (item, Arc::clone(&hint.condition))))
            }
            _ if chain.is_absent => return None,
            _ if tests_null && stored.is_nested() => Kind::IsNull,
            (_, Some(cast), _)
                if (stored, &chain.data_type, cast.cast_type())
                    == (&DataType::Utf8, &DataType::Utf8, &DataType::Utf8View)
                    && chain.item_leaf().is_some()
                    && chain.keeps_values() =>
            {
                Kind::View
            }
            (Some((Function::Length, [_])), ..) if are_lists => Kind::Length { counts_items: true },
            (Some((Function::Cardinality, [_])), ..) if are_lists || are_maps => {
                let has_lists = |it: &DataType| {
                    item_of(it).is_some_and(|item| item_of(item.data_type()).is_some())
                };
                if has_lists(stored) != has_lists(&chain.data_type) {
                    return None;
                }
                Kind::Length { counts_items: !has_lists(stored) }
            }
            (Some((Function::MapKeys, [_])), ..)
                if are_maps && !map_halves(stored)?[0].data_type().is_nested() =>
            {
                Kind::Keys
            }
            (Some((function @ (Function::Has | Function::HasAny), [_, needle])), ..)
                if are_lists =>
            {
                let item = chain.clone().then(Step::Item(1), file)?;
                let condition = is_among(&item.data_type, function, literal(needle)?)?;
                Kind::AnyItem(item, condition)
            }
            _ => return None,
        };
        Some(Self { expr, chain, kind })
    }

    pub fn select(self, tree: &mut AccessTree) {
        let only_shape =
            matches!(self.kind, Kind::IsNull | Kind::Length { .. } | Kind::Keys | Kind::Hint(_));
        self.chain.select(tree, only_shape);
    }

    /// The expression, reading slots.
    pub fn read(self, slots: &mut Slots<'_>, reads_items: ReadsItems<'_>) -> Result<Expr> {
        let Self { expr, chain, kind } = self;
        let with_input = |input: Expr| {
            let others = expr.children().into_iter().skip(1).cloned();
            Arc::clone(expr).with_new_children(std::iter::once(input).chain(others).collect())
        };
        let value = |chain: Chain, slots: &mut Slots<'_>| -> Result<Expr> {
            let item = item(&chain, chain.stored().data_type(), slots, reads_items);
            let stored = item.map_or_else(|| chain.read_stored(slots), Ok)?;
            Ok(chain.convert(stored))
        };
        match kind {
            Kind::Value => value(chain, slots),
            Kind::View => match item(&chain, &DataType::Utf8View, slots, reads_items) {
                Some(view) => Ok(view),
                None => with_input(value(chain, slots)?),
            },
            Kind::IsNull => with_input(
                length(&chain, slots, reads_items).map_or_else(|| chain.read_stored(slots), Ok)?,
            ),
            Kind::Length { counts_items } => {
                match counts_items.then(|| length(&chain, slots, reads_items)).flatten() {
                    Some(length) => Ok(length),
                    None => with_input(chain.read_stored(slots)?),
                }
            }
            Kind::Keys => keys(expr, &chain, slots, reads_items),
            Kind::AnyItem(item, condition) => match any_item(item, &condition, slots, reads_items)?
            {
                Some(slot) => Ok(slot),
                None => with_input(value(chain, slots)?),
            },
            Kind::Hint(None) => Ok(lit(true)),
            Kind::Hint(Some((item, condition))) => {
                Ok(any_item(item, &condition, slots, reads_items)?.unwrap_or_else(|| lit(true)))
            }
        }
    }
}

/// Floats and dictionaries are compared in ways of their own.
fn has_plain_equality(data_type: &DataType) -> bool {
    !data_type.is_floating()
        && !data_type.is_nested()
        && !matches!(data_type, DataType::Dictionary(..) | DataType::Null)
}

/// The condition on an item that `function` tests, given its second argument.
fn is_among(item: &DataType, function: Function, needle: &ScalarValue) -> Option<Expr> {
    let needles = match function {
        Function::Has => needle.to_array().ok()?,
        _ => needle.to_array().ok()?.as_list_opt::<i32>()?.value(0),
    };
    if needles.is_empty()
        || needles.null_count() > 0
        || needles.data_type() != item
        || !has_plain_equality(item)
    {
        return None;
    }
    let values =
        (0..needles.len()).map(|at| ScalarValue::try_from_array(&needles, at).ok().map(lit));
    let schema = Schema::new(vec![Field::new("item", item.clone(), true)]);
    in_list(Arc::new(Column::new("item", 0)), values.collect::<Option<_>>()?, &false, &schema).ok()
}

/// The slot of the one item or value that `chain` reaches.
fn item(
    chain: &Chain,
    data_type: &DataType,
    slots: &mut Slots<'_>,
    reads_items: ReadsItems<'_>,
) -> Option<Expr> {
    let (step, leaf) = chain.item_leaf().filter(|(_, leaf)| reads_items(*leaf, data_type))?;
    let (part, first_leaf) = match step {
        Step::Item(position) => (Part::Item(*position), leaf),
        Step::Key(key)
            if has_plain_equality(&key.data_type())
                && reads_items(chain.first_leaf, &key.data_type()) =>
        {
            (Part::Value(key.clone(), leaf), chain.first_leaf)
        }
        _ => return None,
    };
    Some(slots.read_part(
        &chain.path,
        part,
        first_leaf,
        Field::clone(chain.stored()).with_data_type(data_type.clone()),
    ))
}

/// The slot of the length of the list or map that `chain` reaches.
fn length(chain: &Chain, slots: &mut Slots<'_>, reads_items: ReadsItems<'_>) -> Option<Expr> {
    if !chain.ends_at_container() || item_of(chain.container.data_type()).is_none() {
        return None;
    }
    let container = Fields::from([Arc::clone(&chain.container)]);
    let mut leaves = (chain.first_leaf..).zip(leaf_types(&container));
    let (leaf, _) = leaves.find(|(leaf, data_type)| reads_items(*leaf, data_type))?;
    Some(slots.read_part(&chain.path, Part::Length, leaf, Field::new("", DataType::UInt64, true)))
}

fn keys(
    expr: &Expr,
    chain: &Chain,
    slots: &mut Slots<'_>,
    reads_items: ReadsItems<'_>,
) -> Result<Expr> {
    let (Some(call), Some([key, _])) =
        (expr.downcast_ref::<ScalarFunctionExpr>(), map_halves(chain.stored().data_type()))
    else {
        return datafusion::common::internal_err!("{expr} does not take the keys of a map");
    };
    let stored = Field::new_list("", Field::new_list_field(key.data_type().clone(), true), true);
    let keys = if chain.ends_at_container() && reads_items(chain.first_leaf, key.data_type()) {
        slots.read_part(&chain.path, Part::Keys, chain.first_leaf, stored.clone())
    } else {
        let (function, map) = (Arc::new(call.fun().clone()), vec![chain.read_stored(slots)?]);
        Arc::new(ScalarFunctionExpr::new(
            call.name(),
            function,
            map,
            Arc::new(stored.clone()),
            Arc::default(),
        ))
    };
    let wanted = Arc::new(Field::new("", call.return_type().clone(), true));
    Ok(Retyping::by_name(wanted, &chain.path).apply(keys, stored.data_type()))
}

/// The slot that says whether any `item` passes `condition`, whose one column is that item.
fn any_item(
    item: Chain,
    condition: &Expr,
    slots: &mut Slots<'_>,
    reads_items: ReadsItems<'_>,
) -> Result<Option<Expr>> {
    let (stored, path) = (Arc::clone(item.stored()), item.path.clone());
    let Some((Step::Item(_), leaf)) = item.item_leaf() else { return Ok(None) };
    if !reads_items(leaf, stored.data_type()) || !item.keeps_values() {
        return Ok(None);
    }
    let converted = item.convert(Arc::new(Column::new("item", 0)));
    let replace = |it: Expr| {
        Ok(Transformed::yes(if it.is::<Column>() { Arc::clone(&converted) } else { it }))
    };
    let part = Part::AnyItem(Arc::clone(condition).transform_up(replace)?.data, stored);
    Ok(Some(slots.read_part(&path, part, leaf, Field::new("", DataType::Boolean, true))))
}
