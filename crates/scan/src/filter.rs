//! A scan's filter: its conjuncts, and the order in which they are tried.
//!
//! Each conjunct sees only the rows that the ones before it have passed, so they are ordered by
//! their measured cost for each row that they drop. That order can run `a / b > 1` before
//! `b <> 0`. If a required conjunct fails, the filter therefore goes back to the written order for
//! good, and only an error in that order is reported. An optional conjunct that fails is dropped.

pub(crate) mod dynamic;
pub(crate) mod test;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use datafusion::common::Result;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, DynamicFilterPhysicalExpr};
use datafusion::physical_expr::{PhysicalExpr, conjunction, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion_fastscan_common::RowFilterMode;
use parking_lot::Mutex;

use self::test::{SlotInfo, Test, is_true, slots_of};
use crate::generation::PerGeneration;

type Expr = Arc<dyn PhysicalExpr>;

/// An optional conjunct that passes a larger share of rows saves less than it costs.
const MAX_PASSING_SHARE: f64 = 0.8;
/// The most turns that it then sits out before it is tried again.
const MAX_PAUSE: u32 = 256;
/// Looking a row up in a partitioned join's hash tables costs more than decoding a few leaves.
const MIN_LEAVES_FOR_PROBING: usize = 8;
/// About what it takes to decompress and test one byte, in nanoseconds.
const NANOS_PER_BYTE: f64 = 0.5;

/// What a conjunct has cost and dropped so far.
#[derive(Debug, Default, Clone, Copy)]
struct Record {
    /// The rows of the windows that it ran on, whether or not they were still selected.
    spanned: usize,
    tested: usize,
    passed: usize,
    time: Duration,
    turns_to_wait: u32,
    last_pause: u32,
    has_failed: bool,
}

/// One or more conjuncts that are tested together.
#[derive(Debug)]
pub(crate) struct Conjunct {
    expr: Expr,
    pub slots: Vec<usize>,
    pub is_required: bool,
    /// The number under which the data cache knows it.
    pub number: Option<u64>,
    is_volatile: bool,
    compiled: PerGeneration<Option<Arc<Test>>>,
    record: Mutex<Record>,
}

impl Conjunct {
    fn new(expr: Expr, is_required: bool) -> Self {
        let (compiled, record) = Default::default();
        Self {
            slots: slots_of(&expr),
            is_volatile: is_volatile(&expr),
            expr,
            is_required,
            number: None,
            compiled,
            record,
        }
    }

    fn is_dynamic(&self) -> bool {
        self.expr.is::<DynamicFilterPhysicalExpr>()
    }

    /// Notes that of `tested` rows among `spanned`, `passed` did.
    pub fn record(&self, spanned: usize, tested: usize, passed: usize, time: Duration) {
        let record = &mut *self.record.lock();
        (record.spanned, record.time) = (record.spanned + spanned, record.time + time);
        (record.tested, record.passed) = (record.tested + tested, record.passed + passed);
        // Each failure in a row pauses for four times as long.
        let has_paid = passed as f64 <= tested as f64 * MAX_PASSING_SHARE;
        record.last_pause = if has_paid { 0 } else { (record.last_pause * 4).clamp(2, MAX_PAUSE) };
        record.turns_to_wait = record.last_pause;
    }

    /// Its cost for each row that it drops. One that has only run on a few survivors would seem
    /// cheap, so the size of its columns sets a floor.
    fn rank(&self, bytes_per_row: f64) -> f64 {
        let record = *self.record.lock();
        let measured = record.time.as_nanos() as f64 / record.spanned.max(1) as f64;
        let dropping = (record.tested - record.passed + 1) as f64 / (record.tested + 2) as f64;
        if self.is_volatile {
            f64::INFINITY
        } else {
            measured.max(bytes_per_row * NANOS_PER_BYTE) / dropping
        }
    }
}

/// A conjunct as it stands now.
pub(crate) type Stage<'a> = (&'a Conjunct, Arc<Test>);

#[derive(Debug)]
pub(crate) struct Filter {
    conjuncts: Vec<Conjunct>,
    /// The required conjuncts one by one, as they were written.
    written: Vec<Conjunct>,
    keeps_written_order: AtomicBool,
    slots: Vec<SlotInfo>,
    mode: RowFilterMode,
    /// Whether to look rows up in the hash tables of a partitioned join.
    probes_partitions: bool,
}

impl Filter {
    /// `other_leaves` is how many leaves a dropped row saves decoding.
    pub fn new(
        required: &[Expr],
        optional: &[Expr],
        slots: Vec<SlotInfo>,
        mode: RowFilterMode,
        other_leaves: usize,
    ) -> Self {
        let split = |exprs: &[Expr]| -> Vec<Expr> {
            exprs
                .iter()
                .flat_map(split_conjunction)
                .filter(|expr| !is_true(expr))
                .cloned()
                .collect()
        };
        let (required, mut optional) = (split(required), split(optional));
        // An operator above applies an optional conjunct again, so a volatile one would drop twice.
        optional.retain(|expr| mode != RowFilterMode::Never && !is_volatile(expr));
        let written = required.iter().map(|expr| Conjunct::new(Arc::clone(expr), true)).collect();
        let all = required.into_iter().map(|expr| Conjunct::new(expr, true));
        let all = all.chain(optional.into_iter().map(|expr| Conjunct::new(expr, false)));
        Self {
            conjuncts: joined_by_slot(all),
            written,
            keeps_written_order: AtomicBool::new(false),
            slots,
            mode,
            probes_partitions: mode == RowFilterMode::Always
                || other_leaves >= MIN_LEAVES_FOR_PROBING,
        }
    }

    /// Gives each conjunct the `number` of its expression.
    pub fn number_conjuncts(&mut self, number: impl Fn(&Expr) -> Option<u64>) {
        self.conjuncts.iter_mut().for_each(|conjunct| conjunct.number = number(&conjunct.expr));
    }

    pub fn conjuncts(&self) -> &[Conjunct] {
        &self.conjuncts
    }

    /// Whether it can drop no row.
    pub fn is_empty(&self) -> bool {
        self.conjuncts.is_empty()
    }

    /// The slot that each test reads, once for each conjunct that reads it.
    pub fn slots(&self) -> impl Iterator<Item = usize> {
        self.conjuncts.iter().flat_map(|conjunct| conjunct.slots.iter().copied())
    }

    /// What to test on the next rows, in order.
    pub fn stages(&self, bytes_per_row: impl Fn(usize) -> f64) -> Result<Vec<Stage<'_>>> {
        if self.keeps_written_order.load(Ordering::Relaxed) {
            return self.written_stages();
        }
        let mut ranked = Vec::with_capacity(self.conjuncts.len());
        for conjunct in self.conjuncts.iter().filter(|conjunct| self.has_turn(conjunct)) {
            if let Some(test) = self.compile(conjunct, Test::compile)? {
                let rank =
                    conjunct.rank(conjunct.slots.iter().map(|slot| bytes_per_row(*slot)).sum());
                ranked.push((rank, (conjunct, test)));
            }
        }
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        Ok(ranked.into_iter().map(|(_, stage)| stage).collect())
    }

    /// The required conjuncts in their written order, which is the only one from now on.
    pub fn written_stages(&self) -> Result<Vec<Stage<'_>>> {
        self.keeps_written_order.store(true, Ordering::Relaxed);
        let stage =
            |conjunct| Ok(self.compile(conjunct, Test::on_rows)?.map(|test| (conjunct, test)));
        self.written.iter().map(stage).filter_map(Result::transpose).collect()
    }

    /// Stops trying an optional conjunct whose evaluation has failed.
    pub fn give_up(&self, conjunct: &Conjunct) {
        conjunct.record.lock().has_failed = true;
    }

    fn has_turn(&self, conjunct: &Conjunct) -> bool {
        let record = &mut *conjunct.record.lock();
        let is_paused = record.turns_to_wait > 0 && self.mode != RowFilterMode::Always;
        record.turns_to_wait = record.turns_to_wait.saturating_sub(1);
        conjunct.is_required || !(is_paused || record.has_failed)
    }

    /// `None` if `conjunct` passes every row for now.
    fn compile(
        &self,
        conjunct: &Conjunct,
        compile: fn(&Expr, &[SlotInfo]) -> Result<Test>,
    ) -> Result<Option<Arc<Test>>> {
        conjunct.compiled.try_get(&conjunct.expr, || {
            let expr = dynamic::current(&conjunct.expr, &self.slots)?;
            let is_idle = is_true(&expr)
                || (conjunct.is_dynamic()
                    && !self.probes_partitions
                    && dynamic::probes_partitions(&expr));
            (!is_idle).then(|| compile(&expr, &self.slots).map(Arc::new)).transpose()
        })
    }
}

/// Joins the conjuncts that read the same one slot, as those of `BETWEEN` do, so that one pass over
/// its rows serves them all. The ends of a range stay apart from the rest, whose matches can then
/// be remembered while the range moves.
fn joined_by_slot(conjuncts: impl Iterator<Item = Conjunct>) -> Vec<Conjunct> {
    let can_join = |it: &Conjunct| it.slots.len() == 1 && !it.is_volatile && !it.is_dynamic();
    let mut joined: Vec<Conjunct> = Vec::new();
    for next in conjuncts {
        let is_alike = |it: &&mut Conjunct| {
            it.slots == next.slots
                && it.is_required == next.is_required
                && is_range(&it.expr) == is_range(&next.expr)
        };
        match joined.iter_mut().filter(is_alike).find(|it| can_join(it) && can_join(&next)) {
            Some(first) => first.expr = conjunction([Arc::clone(&first.expr), next.expr]),
            None => joined.push(next),
        }
    }
    joined
}

fn is_range(expr: &Expr) -> bool {
    use Operator::{Gt, GtEq, Lt, LtEq};
    let first = split_conjunction(expr)[0].downcast_ref::<BinaryExpr>();
    first.is_some_and(|it| matches!(it.op(), Gt | GtEq | Lt | LtEq))
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::datatypes::{DataType, Field};
    use datafusion::physical_expr::expressions::{Column, lit};

    use super::*;

    fn filter(required: &[usize], optional: &[usize]) -> Filter {
        let above_one = |slot: &usize| {
            Arc::new(BinaryExpr::new(Arc::new(Column::new("c", *slot)), Operator::Gt, lit(1)))
                as Expr
        };
        let [required, optional] =
            [required, optional].map(|it| it.iter().map(above_one).collect::<Vec<_>>());
        let slot =
            SlotInfo { field: Arc::new(Field::new("c", DataType::Int32, true)), has_decoder: true };
        Filter::new(&required, &optional, vec![slot; 3], RowFilterMode::Auto, 1)
    }

    fn order(filter: &Filter) -> Vec<usize> {
        filter.stages(|_| 1.0).unwrap().iter().map(|(conjunct, _)| conjunct.slots[0]).collect()
    }

    #[test]
    fn the_cheapest_way_to_drop_a_row_goes_first_until_an_error() {
        let filter = filter(&[0, 1, 0, 2], &[]);
        assert_eq!(order(&filter), [0, 1, 2]);
        for (conjunct, (passed, micros)) in
            filter.conjuncts.iter().zip([(900, 2), (10, 100), (10, 2)])
        {
            conjunct.record(1000, 1000, passed, Duration::from_micros(micros));
        }
        assert_eq!(order(&filter), [2, 0, 1]);
        filter.written_stages().unwrap();
        assert_eq!(order(&filter), [0, 1, 0, 2]);
    }

    #[test]
    fn only_an_optional_conjunct_pauses_when_it_drops_little() {
        let filter = filter(&[0], &[1]);
        filter.conjuncts.iter().for_each(|conjunct| conjunct.record(100, 100, 95, Duration::ZERO));
        assert_eq!([(); 3].map(|()| order(&filter).len()), [1, 1, 2]);
    }
}
