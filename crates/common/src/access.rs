//! The trie of the columns and nested fields that a scan touches.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef, Fields};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{CastExpr, IsNotNullExpr, IsNullExpr};

use crate::adapter::Convert;
use crate::leaves::{item_of, leaf_count, map_halves, with_item, with_type};
use crate::path::ColumnPath;

/// The columns and struct fields that a scan touches, with shared prefixes held once.
///
/// ```text
/// s['request']['id'], s['request']['http'], ts      ─┬─ s ── request ─┬─ http (whole)
///                                                    │                └─ id
///                                                    └─ ts
/// ```
///
/// The tree holds names only, so one tree serves files whose schemas differ. A path passes
/// through lists: `events.code` is the field `code` of every item. In a map, one name stands for
/// the key, so `spans.any.code` is the field `code` of every value.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct AccessTree {
    whole: bool,
    children: BTreeMap<String, AccessTree>,
}

/// What an [`AccessTree`] selects from one schema.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ResolvedAccess {
    /// The Parquet leaves to read, ascending.
    pub leaves: Vec<usize>,
    /// The fields that reading those leaves yields.
    pub fields: Fields,
}

impl AccessTree {
    /// A tree that selects every column.
    pub fn everything() -> Self {
        Self { whole: true, children: BTreeMap::new() }
    }

    /// Selects `path` and all that lies under it.
    pub fn insert(&mut self, path: &ColumnPath) {
        if let Some(node) = self.node(path.segments()) {
            *node = Self::everything();
        }
    }

    /// Selects what evaluating `expr` needs.
    ///
    /// A struct that is only tested for NULL needs one leaf, and one that is cast to a
    /// narrower struct needs the fields that the cast keeps.
    pub fn insert_expr(&mut self, expr: &Arc<dyn PhysicalExpr>) {
        let mut pending = vec![expr];
        while let Some(expr) = pending.pop() {
            if let Some(path) = ColumnPath::from_physical(expr.as_ref()) {
                self.insert(&path);
            } else if let Some(path) = null_tested_path(expr.as_ref()) {
                self.node(path.segments());
            } else if let Some((path, shape)) = cast_path(expr.as_ref()) {
                if let Some(node) = self.node(path.segments()) {
                    node.select_shape(shape);
                }
            } else {
                pending.extend(expr.children());
            }
        }
    }

    /// The names of the top-level columns in the tree.
    pub fn roots(&self) -> impl Iterator<Item = &str> {
        self.children.keys().map(String::as_str)
    }

    /// Whether anything in the top-level column `name` is selected.
    pub fn touches(&self, name: &str) -> bool {
        self.whole || self.children.contains_key(name)
    }

    /// The paths at which the tree ends, in order.
    pub fn paths(&self) -> Vec<ColumnPath> {
        let mut paths = Vec::new();
        let roots = self.children.iter().rev();
        let mut pending: Vec<_> = roots.map(|(name, node)| (ColumnPath::new(name), node)).collect();
        while let Some((path, node)) = pending.pop() {
            let children = node.children.iter().rev();
            pending.extend(children.map(|(name, child)| (path.clone().field(name), child)));
            if node.children.is_empty() {
                paths.push(path);
            }
        }
        paths
    }

    /// Finds the selected leaves in one walk over `fields`.
    ///
    /// A map's keys and extension types are kept whole. Names that `fields` lacks select
    /// nothing, but a struct on the way to one keeps a leaf, which carries its validity.
    pub fn resolve(&self, fields: &Fields) -> ResolvedAccess {
        let mut walk = Walk::default();
        let fields = walk.children(self, fields).into();
        ResolvedAccess { leaves: walk.leaves, fields }
    }

    /// Selects, below the names in `segments`, what `below` selects.
    #[doc(hidden)]
    pub fn graft(&mut self, segments: &[String], below: &Self) {
        match self.node(segments) {
            Some(node) if below.whole => *node = Self::everything(),
            Some(node) => below
                .children
                .iter()
                .for_each(|(name, child)| node.graft(std::slice::from_ref(name), child)),
            None => {}
        }
    }

    /// What is left of `field` if this tree starts inside it. A cast cannot narrow a map, so maps
    /// stay whole if the result is `for_cast`.
    #[doc(hidden)]
    pub fn narrow(&self, field: &FieldRef, for_cast: bool) -> FieldRef {
        Walk { keeps_maps: for_cast, ..Walk::default() }.field(self, field)
    }

    /// The tree that selects, from inside a value, the fields that `shape` has.
    #[doc(hidden)]
    pub fn of_shape(shape: &DataType) -> Self {
        let mut tree = Self::default();
        match (shape, map_halves(shape), item_of(shape)) {
            (DataType::Struct(fields), ..) => {
                tree.children = fields
                    .iter()
                    .map(|it| (it.name().clone(), Self::of_shape(it.data_type())))
                    .collect();
            }
            (_, Some([_, value]), _) => {
                tree.graft(&[String::new()], &Self::of_shape(value.data_type()))
            }
            (.., Some(item)) => return Self::of_shape(item.data_type()),
            _ => tree.whole = true,
        }
        tree
    }

    /// The node at `segments`, or `None` if it or a node above it is already whole.
    fn node(&mut self, segments: &[String]) -> Option<&mut Self> {
        let mut node = self;
        for name in segments {
            if node.whole {
                return None;
            }
            node = node.children.entry(name.clone()).or_default();
        }
        (!node.whole).then_some(node)
    }

    fn select_shape(&mut self, shape: &DataType) {
        let DataType::Struct(fields) = shape else {
            *self = Self::everything();
            return;
        };
        for field in fields {
            if let Some(child) = self.node(std::slice::from_ref(field.name())) {
                child.select_shape(field.data_type());
            }
        }
    }
}

impl FromIterator<ColumnPath> for AccessTree {
    fn from_iter<I: IntoIterator<Item = ColumnPath>>(paths: I) -> Self {
        let mut tree = Self::default();
        paths.into_iter().for_each(|path| tree.insert(&path));
        tree
    }
}

fn cast_path(expr: &dyn PhysicalExpr) -> Option<(ColumnPath, &DataType)> {
    let (input, to) = match expr.downcast_ref::<CastExpr>() {
        Some(cast) => (cast.expr(), cast.cast_type()),
        None => expr.downcast_ref::<Convert>().map(|c| (c.input(), c.target_type()))?,
    };
    Some((ColumnPath::from_physical(input.as_ref())?, to))
}

fn null_tested_path(expr: &dyn PhysicalExpr) -> Option<ColumnPath> {
    let is_null = expr.downcast_ref::<IsNullExpr>().map(IsNullExpr::arg);
    let tested =
        is_null.or_else(|| expr.downcast_ref::<IsNotNullExpr>().map(IsNotNullExpr::arg))?;
    ColumnPath::from_physical(tested.as_ref())
}

#[derive(Default)]
struct Walk {
    keeps_maps: bool,
    next_leaf: usize,
    leaves: Vec<usize>,
}

impl Walk {
    fn children(&mut self, node: &AccessTree, fields: &Fields) -> Vec<FieldRef> {
        let mut kept = Vec::new();
        for field in fields {
            match if node.whole { Some(node) } else { node.children.get(field.name()) } {
                Some(child) => kept.push(self.field(child, field)),
                None => self.next_leaf += leaf_count(field.data_type()),
            }
        }
        kept
    }

    fn field(&mut self, node: &AccessTree, field: &FieldRef) -> FieldRef {
        let data_type = field.data_type();
        let narrowed = match (data_type, item_of(data_type)) {
            _ if node.whole || field.extension_type_name().is_some() => return self.whole(field),
            (DataType::Struct(children), _) => {
                DataType::Struct(self.some_children(node, children).into())
            }
            (DataType::Map(..), Some(entries)) => match map_halves(data_type) {
                Some([key, value]) if !self.keeps_maps => {
                    let mut in_values = AccessTree::default();
                    node.children.values().for_each(|below_key| in_values.graft(&[], below_key));
                    let pair =
                        DataType::Struct([self.whole(key), self.field(&in_values, value)].into());
                    with_item(data_type, with_type(entries, pair))
                }
                _ => return self.whole(field),
            },
            (_, Some(item)) => with_item(data_type, self.field(node, item)),
            (_, None) => return self.whole(field),
        };
        with_type(field, narrowed)
    }

    fn whole(&mut self, field: &FieldRef) -> FieldRef {
        let first_leaf = self.next_leaf;
        self.next_leaf += leaf_count(field.data_type());
        self.leaves.extend(first_leaf..self.next_leaf);
        Arc::clone(field)
    }

    /// The selected `children` of a struct, or else the one that is likely to be the cheapest.
    fn some_children(&mut self, node: &AccessTree, children: &Fields) -> Vec<FieldRef> {
        let first_leaf = self.next_leaf;
        let kept = self.children(node, children);
        let cost = |child: &&FieldRef| match child.data_type() {
            DataType::Boolean => 0,
            other if other.is_nested() => usize::MAX,
            other => other.primitive_width().unwrap_or(64),
        };
        if kept.is_empty()
            && let Some(witness) = children.iter().min_by_key(cost)
        {
            let mut stand_in = AccessTree::default();
            stand_in.node(std::slice::from_ref(witness.name()));
            self.next_leaf = first_leaf;
            return self.children(&stand_in, children);
        }
        kept
    }
}
