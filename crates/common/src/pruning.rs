//! Sound pruning of files, row groups and pages, by columns and struct leaves alike.
//!
//! ```text
//! predicate ── relax ──▶ predicate over probes ──▶ PruningPredicate ──▶ keep or skip
//!                              ▲
//! Summary per container ──▶ Bounds per column
//! ```
//!
//! DataFusion's `PruningPredicate` knows top-level columns only and takes bounds at their word.
//! It is given a weaker predicate over flat *probes*, in which NaN, negation, long `IN` lists
//! and casts are already accounted for.

mod bounds;
mod operand;
mod probe;
mod proofs;
mod relax;

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, UInt64Array, make_comparator};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema};
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column, ScalarValue};

use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};

pub use self::bounds::{Bounds, FileBounds, Summary};
use self::operand::Step;
pub use self::operand::ordered_operand;
use self::probe::Probe;
pub use self::proofs::{NanProofSink, WantsNanProofs};
pub use crate::casts::{is_widening, keeps_order, value_type};
use crate::path::ColumnPath;

/// Given a column of the pruner, a container and values: may the container hold one of them?
pub type Lookup<'a> = &'a dyn Fn(usize, usize, &ArrayRef) -> bool;

/// Decides which containers may hold rows that pass a predicate.
#[derive(Debug)]
pub struct Pruner {
    predicate: Arc<PruningPredicate>,
    columns: Vec<(ColumnPath, DataType)>,
    probes: Vec<(usize, Probe)>,
}

impl Pruner {
    /// A pruner for `predicate` as it stands now, or `None` if statistics cannot decide it.
    pub fn new(predicate: &Arc<dyn PhysicalExpr>, fields: &Fields) -> Option<Self> {
        let mut relaxer = relax::Relaxer::new(fields);
        let relaxed = relaxer.relax(predicate)?;
        let relax::Relaxer { columns, probes, .. } = relaxer;
        let probe_fields = probes.iter().enumerate().map(|(id, (column, probe))| {
            let data_type = match probe {
                Probe::Bounds(casts) => {
                    casts.last().map_or(&columns[*column].1, |step| &step.to).clone()
                }
                _ => DataType::Boolean,
            };
            Field::new(id.to_string(), data_type, true)
        });
        let schema = Arc::new(Schema::new(probe_fields.collect::<Fields>()));
        let predicate = PruningPredicateBuilder::new().with_file_schema(schema).build(relaxed)?;
        Some(Self { predicate, columns, probes })
    }

    /// The columns whose [`Bounds`] are wanted, each with the type of its bounds.
    pub fn columns(&self) -> &[(ColumnPath, DataType)] {
        &self.columns
    }

    /// Whether a bloom filter on `column` could rule a container out.
    pub fn looks_up(&self, column: usize) -> bool {
        let mut probes = self.probes.iter();
        probes.any(|(of, probe)| *of == column && matches!(probe, Probe::MayContain(_)))
    }

    /// For each of `containers`, whether it must be read. `bounds` follows [`Self::columns`].
    pub fn prune(&self, containers: usize, bounds: &[Option<Bounds>]) -> Vec<bool> {
        self.prune_with(containers, bounds, &|_, _, _| true)
    }

    /// As [`Self::prune`], also asking `lookup` about the values that the predicate names.
    pub fn prune_with(
        &self,
        containers: usize,
        bounds: &[Option<Bounds>],
        lookup: Lookup<'_>,
    ) -> Vec<bool> {
        let answers = Answers { pruner: self, containers, bounds, lookup };
        self.predicate.prune(&answers).unwrap_or_else(|_| vec![true; containers])
    }
}

struct Answers<'a> {
    pruner: &'a Pruner,
    containers: usize,
    bounds: &'a [Option<Bounds>],
    lookup: Lookup<'a>,
}

impl Answers<'_> {
    fn probe(&self, name: &Column) -> Option<(usize, &Probe, &Bounds)> {
        let (column, probe) = self.pruner.probes.get(name.name.parse::<usize>().ok()?)?;
        Some((*column, probe, self.bounds.get(*column)?.as_ref()?))
    }

    fn may_contain(&self, column: usize, bounds: &Bounds, values: &ArrayRef) -> Option<ArrayRef> {
        let versus_min = make_comparator(values, &bounds.min, SortOptions::default()).ok()?;
        let versus_max = make_comparator(values, &bounds.max, SortOptions::default()).ok()?;
        let may_contain = |container: usize| {
            let (mut low, mut high) = (0, values.len());
            while low < high && bounds.min.is_valid(container) {
                let middle = low + (high - low) / 2;
                match versus_min(middle, container).is_lt() {
                    true => low = middle + 1,
                    false => high = middle,
                }
            }
            low < values.len()
                && (bounds.max.is_null(container) || versus_max(low, container).is_le())
                && !bounds.all_null(container)
                && (self.lookup)(column, container, values)
        };
        Some(Arc::new(BooleanArray::from_iter((0..self.containers).map(may_contain))))
    }
}

/// `None` if a bound overflows, which proves nothing.
fn cast_through(bounds: &ArrayRef, steps: &[Step]) -> Option<ArrayRef> {
    steps.iter().try_fold(Arc::clone(bounds), |bounds, step| step.apply(bounds))
}

// A yes-or-no probe is a Boolean column whose minimum is false and whose maximum is the answer.
impl PruningStatistics for Answers<'_> {
    fn min_values(&self, name: &Column) -> Option<ArrayRef> {
        match self.probe(name)? {
            (_, Probe::Bounds(casts), bounds) => cast_through(&bounds.min, casts),
            _ => Some(Arc::new(BooleanArray::from(vec![false; self.containers]))),
        }
    }

    fn max_values(&self, name: &Column) -> Option<ArrayRef> {
        match self.probe(name)? {
            (_, Probe::Bounds(casts), bounds) => cast_through(&bounds.max, casts),
            (_, Probe::MayHoldNan, bounds) => Some(Arc::new(bounds.may_hold_nan.clone())),
            (column, Probe::MayContain(values), bounds) => self.may_contain(column, bounds, values),
        }
    }

    fn null_counts(&self, name: &Column) -> Option<ArrayRef> {
        Some(Arc::new(self.probe(name)?.2.nulls.clone()))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(UInt64Array::from_value(bounds::ALL_NULL, self.containers)))
    }

    fn num_containers(&self) -> usize {
        self.containers
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
