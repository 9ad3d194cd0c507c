//! Prunes row groups and pages by the statistics of leaves.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Fields};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, Column};
use datafusion_fastscan_common::leaves::leaf_position;
use datafusion_fastscan_common::pruning::{Bounds, Pruner, Summary};
use datafusion_fastscan_footer::internal::metadata::{GroupPages, Layout};

use crate::adapter::{Part, Slot};
use crate::file::OpenFile;
use crate::filter::test::slots_of;
use crate::generation::PerGeneration;
use crate::ranges::RowRanges;

type Expr = Arc<dyn PhysicalExpr>;

/// A scan's predicate, over the slots that have statistics.
///
/// One item of a list, or one value of a map, lies within the bounds of all the values in its leaf.
/// It may be NULL in any row, and the summary of a repeated leaf never counts NULLs.
#[derive(Debug)]
pub(crate) struct LeafPruning {
    predicate: Expr,
    fields: Fields,
    /// The first leaf of each of `fields`.
    first_leaves: Vec<usize>,
    /// The leaves that the predicate reads, apart from repeated ones, whose pages are not pruned.
    pub leaves: Arc<[usize]>,
    pub reads_one_leaf: bool,
    current: PerGeneration<Option<Arc<LeafPruner>>>,
}

impl LeafPruning {
    /// `predicate` is over `slots`.
    pub fn new(predicate: &Expr, slots: &[Slot], layout: &Layout) -> Self {
        let read: Vec<_> = slots_of(predicate).into_iter().map(|slot| &slots[slot]).collect();
        let (fields, first_leaves): (Vec<_>, Vec<_>) = (read.iter())
            .filter_map(|slot| match &slot.part {
                None | Some(Part::Item(_)) => Some((Arc::clone(&slot.field), slot.first_leaf)),
                Some(Part::Value(_, leaf)) => Some((Arc::clone(&slot.field), *leaf)),
                Some(Part::AnyItem(_, item)) => Some((
                    Arc::new(item.as_ref().clone().with_name(item_name(slot))),
                    slot.first_leaf,
                )),
                Some(Part::Keys | Part::Length) => None,
            })
            .unzip();
        let mut leaves: Vec<_> = read.iter().flat_map(|slot| slot.leaves()).collect();
        leaves.sort_unstable();
        leaves.dedup();
        let reads_one_leaf = leaves.len() == 1;
        leaves.retain(|leaf| layout.parquet().columns()[*leaf].max_rep_level() == 0);
        let has_item_tests = read.iter().any(|slot| matches!(slot.part, Some(Part::AnyItem(..))));
        Self {
            predicate: if has_item_tests {
                with_item_tests(predicate, slots)
            } else {
                Arc::clone(predicate)
            },
            fields: fields.into(),
            first_leaves,
            leaves: leaves.into(),
            reads_one_leaf,
            current: PerGeneration::default(),
        }
    }

    /// The pruner for the predicate as it stands.
    pub fn pruner(&self) -> Option<Arc<LeafPruner>> {
        self.current.get(&self.predicate, || {
            let pruner = Pruner::new(&self.predicate, &self.fields)?;
            let leaves = pruner.columns().iter().map(|(path, _)| {
                let (at, field) = self.fields.find(path.root())?;
                Some(
                    self.first_leaves[at]
                        + leaf_position(field.data_type(), &path.segments()[1..])?,
                )
            });
            Some(Arc::new(LeafPruner { leaves: leaves.collect::<Option<_>>()?, pruner }))
        })
    }
}

fn item_name(slot: &Slot) -> String {
    format!("{}[]", slot.field.name())
}

/// `predicate`, with "any item passes" replaced by its condition on a column that stands for that
/// item. Under a negation no such item need exist, so only `AND` and `OR` are looked into.
fn with_item_tests(predicate: &Expr, slots: &[Slot]) -> Expr {
    let replaced = Arc::clone(predicate).transform_down(|node| {
        let slot = node.downcast_ref::<Column>().map(|column| &slots[column.index()]);
        if let Some(slot @ Slot { part: Some(Part::AnyItem(condition, _)), .. }) = slot {
            let item: Expr = Arc::new(Column::new(&item_name(slot), 0));
            let rename = |it: Expr| {
                Ok(Transformed::yes(if it.is::<Column>() { Arc::clone(&item) } else { it }))
            };
            return Ok(Transformed::new(
                Arc::clone(condition).transform_up(rename)?.data,
                true,
                TreeNodeRecursion::Jump,
            ));
        }
        let joins = node
            .downcast_ref::<BinaryExpr>()
            .is_some_and(|it| matches!(it.op(), Operator::And | Operator::Or));
        Ok(Transformed::new(
            node,
            false,
            if joins { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Jump },
        ))
    });
    replaced.map_or_else(|_| Arc::clone(predicate), |replaced| replaced.data)
}

/// A pruner, and the leaf of each of its columns.
#[derive(Debug)]
pub(crate) struct LeafPruner {
    pub pruner: Pruner,
    pub leaves: Vec<usize>,
}

/// The bounds of `leaf` in each of `groups`.
pub(crate) fn group_bounds(
    file: &OpenFile,
    groups: &[usize],
    leaf: usize,
    data_type: &DataType,
) -> Bounds {
    let bounds = Bounds::new(
        data_type,
        groups.iter().map(|group| &file.columns.chunk(*group, leaf).summary),
    );
    if data_type.is_floating() {
        bounds.without_nan(|at| file.is_nan_free(groups[at], leaf))
    } else {
        bounds
    }
}

impl LeafPruner {
    fn bounds(&self, of_leaf: impl Fn(usize, &DataType) -> Bounds) -> Vec<Option<Bounds>> {
        let columns = self.leaves.iter().zip(self.pruner.columns());
        columns.map(|(leaf, (_, data_type))| Some(of_leaf(*leaf, data_type))).collect()
    }

    /// The bounds of the pruner's columns in each of `groups`.
    pub fn group_bounds(&self, file: &OpenFile, groups: &[usize]) -> Vec<Option<Bounds>> {
        self.bounds(|leaf, data_type| group_bounds(file, groups, leaf, data_type))
    }

    /// Bounds for one container that say nothing.
    pub fn unknown_bounds(&self) -> Vec<Option<Bounds>> {
        self.bounds(|_, data_type| Bounds::new(data_type, [Summary::default()].iter()))
    }

    /// The rows of `group` that may pass, and how many stretches of rows were kept and pruned.
    ///
    /// Columns break into pages at different rows. Cutting the group wherever any of them does
    /// gives stretches that lie in one page of each, so `OR` across columns prunes too.
    pub fn page_rows(
        &self,
        file: &OpenFile,
        group: usize,
        pages: &GroupPages,
    ) -> (RowRanges, [usize; 2]) {
        let columns = &file.columns;
        let indexed =
            |leaf: usize| pages.0[leaf].as_ref().filter(|pages| !pages.summaries.is_empty());
        let locations =
            self.leaves.iter().filter_map(|leaf| indexed(*leaf)).flat_map(|p| &p.locations);
        let mut starts: Vec<_> = locations.map(|page| page.first_row_index).chain([0]).collect();
        starts.sort_unstable();
        starts.dedup();
        let summary = |leaf: usize, start: i64| -> &Summary {
            let Some(pages) = indexed(leaf) else {
                return &columns.chunk(group, leaf).summary;
            };
            &pages.summaries[pages.holding(start as usize)]
        };
        let bounds = self.bounds(|leaf, data_type| {
            let bounds = Bounds::new(data_type, starts.iter().map(|start| summary(leaf, *start)));
            if data_type.is_floating() && file.is_nan_free(group, leaf) {
                bounds.without_nan(|_| true)
            } else {
                bounds
            }
        });
        let keep = self.pruner.prune(starts.len(), &bounds);
        let ends =
            starts.iter().copied().skip(1).chain([columns.metadata().row_group(group).num_rows()]);
        let stretches = starts.iter().zip(ends).zip(&keep).filter(|(_, keep)| **keep);
        let kept = keep.iter().filter(|keep| **keep).count();
        (
            stretches.map(|((start, end), _)| *start as usize..end as usize).collect(),
            [kept, keep.len() - kept],
        )
    }
}
