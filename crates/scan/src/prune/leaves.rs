//! Prunes row groups and pages by the statistics of leaves.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Fields};
use datafusion::physical_expr::PhysicalExpr;
use datafusion_fastscan_common::AccessTree;
use datafusion_fastscan_common::pruning::{Bounds, Pruner, Summary};
use datafusion_fastscan_footer::internal::metadata::{Columns, GroupPages, Layout};

use crate::generation::PerGeneration;
use crate::ranges::RowRanges;

/// A scan's predicate, in terms of one layout.
#[derive(Debug)]
pub(crate) struct LeafPruning {
    predicate: Arc<dyn PhysicalExpr>,
    layout: Arc<Layout>,
    fields: Fields,
    /// The leaves that the predicate reads.
    pub leaves: Arc<[usize]>,
    current: PerGeneration<Option<Arc<LeafPruner>>>,
}

impl LeafPruning {
    pub fn new(predicate: Arc<dyn PhysicalExpr>, layout: &Arc<Layout>, fields: &Fields) -> Self {
        let mut access = AccessTree::default();
        access.insert_expr(&predicate);
        Self {
            leaves: access.resolve(fields).leaves.into(),
            layout: Arc::clone(layout),
            fields: fields.clone(),
            current: PerGeneration::default(),
            predicate,
        }
    }

    /// The pruner for the predicate as it stands.
    pub fn pruner(&self) -> Option<Arc<LeafPruner>> {
        self.current.get(&self.predicate, || {
            let pruner = Pruner::new(&self.predicate, &self.fields)?;
            let leaves = pruner.columns().iter().map(|(path, _)| self.layout.leaf_of(path));
            Some(Arc::new(LeafPruner { leaves: leaves.collect::<Option<_>>()?, pruner }))
        })
    }
}

/// A pruner, and the leaf of each of its columns.
#[derive(Debug)]
pub(crate) struct LeafPruner {
    pub pruner: Pruner,
    pub leaves: Vec<usize>,
}

/// The bounds of `leaf` in each of `groups`.
pub(crate) fn group_bounds(
    columns: &Columns,
    groups: &[usize],
    leaf: usize,
    data_type: &DataType,
) -> Bounds {
    Bounds::new(data_type, groups.iter().map(|group| &columns.chunk(*group, leaf).summary))
}

impl LeafPruner {
    fn bounds(&self, of_leaf: impl Fn(usize, &DataType) -> Bounds) -> Vec<Option<Bounds>> {
        let columns = self.leaves.iter().zip(self.pruner.columns());
        columns.map(|(leaf, (_, data_type))| Some(of_leaf(*leaf, data_type))).collect()
    }

    /// The bounds of the pruner's columns in each of `groups`.
    pub fn group_bounds(&self, columns: &Columns, groups: &[usize]) -> Vec<Option<Bounds>> {
        self.bounds(|leaf, data_type| group_bounds(columns, groups, leaf, data_type))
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
        columns: &Columns,
        group: usize,
        pages: &GroupPages,
    ) -> (RowRanges, [usize; 2]) {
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
            Bounds::new(data_type, starts.iter().map(|start| summary(leaf, *start)))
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
