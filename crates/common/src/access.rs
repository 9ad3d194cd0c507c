//! The trie of the columns and struct fields that a scan touches.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef, Fields};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{CastExpr, IsNotNullExpr, IsNullExpr};

use crate::adapter::Convert;
use crate::leaves::leaf_count;
use crate::path::ColumnPath;

/// The columns and struct fields that a scan touches, with shared prefixes held once.
///
/// ```text
/// s['request']['id'], s['request']['http'], ts      ─┬─ s ── request ─┬─ http (whole)
///                                                    │                └─ id
///                                                    └─ ts
/// ```
///
/// The tree holds names only, so one tree serves files whose schemas differ.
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
    /// Lists, maps and extension types are kept whole. Names that `fields` lacks select
    /// nothing, but a struct on the way to one keeps a leaf, which carries its validity.
    pub fn resolve(&self, fields: &Fields) -> ResolvedAccess {
        let mut walk = Walk::default();
        let fields = walk.children(self, fields).into();
        ResolvedAccess { leaves: walk.leaves, fields }
    }

    /// The node at `segments`, or `None` if a node above it is already whole.
    fn node(&mut self, segments: &[String]) -> Option<&mut Self> {
        let mut node = self;
        for name in segments {
            if node.whole {
                return None;
            }
            node = node.children.entry(name.clone()).or_default();
        }
        Some(node)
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
        let first_leaf = self.next_leaf;
        let children = match field.data_type() {
            DataType::Struct(children) if !node.whole && field.extension_type_name().is_none() => {
                children
            }
            whole => {
                self.next_leaf += leaf_count(whole);
                self.leaves.extend(first_leaf..self.next_leaf);
                return Arc::clone(field);
            }
        };
        let mut kept = self.children(node, children);
        if kept.is_empty() {
            let flat = children.iter().find(|child| !child.data_type().is_nested());
            let witness = flat.or(children.first()).map(|child| child.name().clone());
            let children_of_stand_in = witness.map(|name| (name, AccessTree::default()));
            let stand_in =
                AccessTree { whole: false, children: children_of_stand_in.into_iter().collect() };
            self.next_leaf = first_leaf;
            kept = self.children(&stand_in, children);
        }
        Arc::new(field.as_ref().clone().with_data_type(DataType::Struct(kept.into())))
    }
}
