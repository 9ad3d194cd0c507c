//! Chooses which values of a file are decoded as columns.
//!
//! Each such value is a *slot*. An adapter rewrites a scan's expressions to read slots, and the
//! scan decodes each slot on its own: those of the filter first, and the others for the rows that
//! pass. With whole columns as slots, `s['a'] = 1` decodes all of `s`. The `nested` plug-in makes
//! `s.a` a slot instead, and so it does with `tags[1]` or `attributes['key']`.

mod extract;
mod slot;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, plan_datafusion_err};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion_fastscan_common::leaves::leaf_count;
use datafusion_fastscan_common::{AccessTree, ColumnPath};

pub use self::extract::Extractor;
pub use self::slot::{Part, Slot};

type Expr = Arc<dyn PhysicalExpr>;

/// Turns expressions over a file's columns into expressions over slots.
pub trait PushdownAdapter: fmt::Debug + Send + Sync {
    /// What `exprs` need of a file that has `fields`. Only the metadata of those leaves is decoded.
    fn access(&self, exprs: &[Expr], fields: &Fields) -> AccessTree;

    /// Rewrites `exprs` for a file of which [`Self::access`] has left `fields`.
    fn push_down(
        &self,
        exprs: Vec<Expr>,
        fields: Fields,
        reads_items: ReadsItems<'_>,
    ) -> Result<Pushdown>;
}

/// Given a leaf and a type: may a [`Part`] of a list or map read the one as the other?
pub type ReadsItems<'a> = &'a dyn Fn(usize, &DataType) -> bool;

/// How to read some expressions from one schema.
#[derive(Debug)]
pub struct Pushdown {
    /// The file's fields, in the types to decode them as.
    pub fields: Fields,
    /// The slots, in order of first use.
    pub slots: Vec<Slot>,
    /// The expressions, whose columns are positions among `slots`.
    pub exprs: Vec<Expr>,
}

/// The adapter whose slots are top-level columns.
#[derive(Debug)]
pub(crate) struct WholeColumns;

impl PushdownAdapter for WholeColumns {
    fn access(&self, exprs: &[Expr], _: &Fields) -> AccessTree {
        exprs
            .iter()
            .flat_map(collect_columns)
            .map(|column| ColumnPath::new(column.name()))
            .collect()
    }

    fn push_down(&self, exprs: Vec<Expr>, fields: Fields, _: ReadsItems<'_>) -> Result<Pushdown> {
        let mut slots = Slots::new(&fields);
        let mut to_slot = |node: Expr| match node.downcast_ref::<Column>() {
            Some(column) => Ok(Transformed::yes(slots.read(&ColumnPath::new(column.name()))?)),
            None => Ok(Transformed::no(node)),
        };
        let exprs = exprs.into_iter().map(|expr| Ok(expr.transform_up(&mut to_slot)?.data));
        let exprs = exprs.collect::<Result<_>>()?;
        Ok(Pushdown { slots: slots.into_slots(), fields, exprs })
    }
}

/// One step of a path: a field, its position in its struct, and the position of its first leaf.
#[derive(Debug, Clone, Copy)]
struct Step<'a> {
    field: &'a FieldRef,
    position: usize,
    first_leaf: usize,
}

/// Finds fields by name without searching, however many a struct has.
struct FieldIndex<'a> {
    root: &'a Fields,
    /// The fields of each struct that was visited, with their leaves counted from its first.
    by_struct: HashMap<*const FieldRef, HashMap<&'a str, Step<'a>>>,
}

impl<'a> FieldIndex<'a> {
    fn new(root: &'a Fields) -> Self {
        Self { root, by_struct: HashMap::new() }
    }

    /// The steps of `path`, as far as it leads through structs.
    fn descend(&mut self, path: &ColumnPath) -> Vec<Step<'a>> {
        let (mut steps, mut fields) = (Vec::<Step<'a>>::new(), self.root);
        for name in path.segments() {
            let by_name = self.by_struct.entry(fields.as_ptr()).or_insert_with(|| {
                let (mut by_name, mut first_leaf) = (HashMap::with_capacity(fields.len()), 0);
                for (position, field) in fields.iter().enumerate() {
                    by_name.entry(field.name().as_str()).or_insert(Step {
                        field,
                        position,
                        first_leaf,
                    });
                    first_leaf += leaf_count(field.data_type());
                }
                by_name
            });
            let Some(&step) = by_name.get(name.as_str()) else { break };
            let first_leaf = step.first_leaf + steps.last().map_or(0, |parent| parent.first_leaf);
            steps.push(Step { first_leaf, ..step });
            let DataType::Struct(children) = step.field.data_type() else { break };
            fields = children;
        }
        steps
    }
}

/// Assigns slots to paths, in order of first use.
pub struct Slots<'a> {
    index: FieldIndex<'a>,
    positions: HashMap<ColumnPath, usize>,
    slots: Vec<Slot>,
}

impl<'a> Slots<'a> {
    /// No slots yet, among `fields`.
    pub fn new(fields: &'a Fields) -> Self {
        Self { index: FieldIndex::new(fields), positions: HashMap::new(), slots: Vec::new() }
    }

    /// The field at `path` and the position of its first leaf, if it is reached through structs.
    pub fn find(&mut self, path: &ColumnPath) -> Option<(&'a FieldRef, usize)> {
        self.index
            .descend(path)
            .get(path.segments().len() - 1)
            .map(|step| (step.field, step.first_leaf))
    }

    /// The column that reads `part` of the list or map at `path` as `field`, from `first_leaf`.
    pub fn read_part(
        &mut self,
        path: &ColumnPath,
        part: Part,
        first_leaf: usize,
        field: Field,
    ) -> Expr {
        let is_same = |it: &Slot| {
            it.first_leaf == first_leaf
                && it.part.as_ref() == Some(&part)
                && it.field.data_type() == field.data_type()
        };
        let position = self.slots.iter().position(is_same).unwrap_or(self.slots.len());
        if position == self.slots.len() {
            let field =
                Arc::new(field.with_name(format!("{path}[{position}]")).with_nullable(true));
            self.slots.push(Slot { path: path.clone(), field, first_leaf, part: Some(part) });
        }
        Arc::new(Column::new(self.slots[position].field.name(), position))
    }

    /// The column that reads the part of `path` which leads through structs.
    pub fn read(&mut self, path: &ColumnPath) -> Result<Expr> {
        let steps = self.index.descend(path);
        let last =
            steps.last().ok_or_else(|| plan_datafusion_err!("Column {path} is not in the file"))?;
        let path = steps[1..]
            .iter()
            .fold(ColumnPath::new(path.root()), |path, step| path.field(step.field.name()));
        let position = *self.positions.entry(path).or_insert_with_key(|path| {
            let nullable = steps.iter().any(|step| step.field.is_nullable());
            let field =
                last.field.as_ref().clone().with_name(path.to_string()).with_nullable(nullable);
            self.slots.push(Slot {
                path: path.clone(),
                field: Arc::new(field),
                first_leaf: last.first_leaf,
                part: None,
            });
            self.slots.len() - 1
        });
        Ok(Arc::new(Column::new(self.slots[position].field.name(), position)))
    }

    /// The slots that were assigned.
    pub fn into_slots(self) -> Vec<Slot> {
        self.slots
    }
}

/// What takes `slots` out of batches that have `fields`.
pub fn extractor<'a>(slots: impl IntoIterator<Item = &'a Slot>, fields: &Fields) -> Extractor {
    let mut index = FieldIndex::new(fields);
    let positions =
        |slot: &Slot| index.descend(&slot.path).iter().map(|step| step.position).collect();
    Extractor(slots.into_iter().map(positions).collect())
}

/// The schema of a batch of `slots`.
pub fn schema_of<'a>(slots: impl IntoIterator<Item = &'a Slot>) -> SchemaRef {
    Arc::new(Schema::new(slots.into_iter().map(|slot| Arc::clone(&slot.field)).collect::<Fields>()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_knows_its_leaf_and_inherits_nulls() {
        let leaf = |name| Field::new(name, DataType::Int32, false);
        let fields = Fields::from(vec![
            leaf("a"),
            Field::new_struct("s", vec![leaf("b"), leaf("c")], true),
            leaf("d"),
        ]);
        let mut slots = Slots::new(&fields);
        for path in ["d", "s.c", "d", "s"] {
            slots.read(&ColumnPath::parse(path).unwrap()).unwrap();
        }
        assert!(slots.read(&ColumnPath::new("absent")).is_err());
        let found: Vec<_> =
            slots.into_slots().iter().map(|it| (it.first_leaf, it.field.is_nullable())).collect();
        assert_eq!(found, [(3, false), (2, true), (1, true)]);
    }
}
