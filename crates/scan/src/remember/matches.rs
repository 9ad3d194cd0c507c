//! Keeps which rows have passed and failed a conjunct, so that it need not run on them again.
//!
//! Those two bitmaps do not fit the cache for a very large table. So it also keeps which stretches of
//! 64 rows, or *granules*, have no match at all, which takes a hundredth of the room.
//!
//! Only rows on which the conjunct itself was evaluated are noted. Those that a delete, a limit or
//! another conjunct had dropped therefore never count as failing this one.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::Volatility;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, CastExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr,
    Literal, NegativeExpr, NotExpr, TryCastExpr, lit,
};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion_fastscan_common::adapter::is_conversion;
use datafusion_fastscan_footer::internal::data::{DataCache, DataKey};
use datafusion_fastscan_footer::internal::metadata::Layout;
use datafusion_fastscan_parquet::decode::Selection;
use parking_lot::Mutex;

use crate::adapter::{Part, Slot};
use crate::file::OpenFile;
use crate::filter::Conjunct;

type Expr = Arc<dyn PhysicalExpr>;

/// A larger conjunct, such as a long generated list, is unlikely to come again.
const MAX_NODES: usize = 4096;
const BYTES_PER_NODE: usize = 256;

/// All that decides which rows of a given file pass a conjunct. A call compares its function too.
#[derive(Default, PartialEq, Eq, Hash)]
struct Meaning {
    exprs: Vec<Expr>,
    /// Those that a call was planned with, such as the time zone. Its own hash leaves them out.
    settings: Option<Vec<Option<String>>>,
    /// Constants compare equal whatever their time zones are.
    constant_types: Vec<DataType>,
    /// For each column, its leaves in the file, its type, and its part without any condition.
    inputs: Vec<(Vec<usize>, DataType, String)>,
}

/// Whether `node` gives the same for the same inputs in every query. A subquery or a dynamic filter
/// does not.
fn is_repeatable(node: &Expr) -> bool {
    match node.downcast_ref::<ScalarFunctionExpr>() {
        Some(call) => call.fun().signature().volatility == Volatility::Immutable,
        None => {
            node.is::<Literal>()
                || node.is::<BinaryExpr>()
                || node.is::<InListExpr>()
                || node.is::<LikeExpr>()
                || node.is::<NotExpr>()
                || node.is::<NegativeExpr>()
                || node.is::<IsNullExpr>()
                || node.is::<IsNotNullExpr>()
                || node.is::<CaseExpr>()
                || node.is::<CastExpr>()
                || node.is::<TryCastExpr>()
                || is_conversion(node.as_ref())
        }
    }
}

/// A number that every conjunct with the meaning of `expr` gets for as long as `cache` knows it, and
/// that no other ever gets. `None` if its result may change.
pub(crate) fn conjunct_number(
    expr: &Expr,
    slots: &[&Slot],
    layout: &Layout,
    cache: &DataCache,
) -> Option<u64> {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let mut meaning = Meaning::default();
    let (mut pending, mut nodes, mut text) = (vec![(Arc::clone(expr), true)], 0, 0);
    while let Some((expr, is_over_slots)) = pending.pop() {
        // Columns are numbered in order of appearance, whatever else the query reads.
        let anonymous = expr.transform_up(|node| {
            nodes += 1;
            let Some(column) = node.downcast_ref::<Column>() else {
                if let Some(constant) = node.downcast_ref::<Literal>() {
                    meaning.constant_types.push(constant.value().data_type());
                    text += constant.value().size();
                }
                if let Some(call) = node.downcast_ref::<ScalarFunctionExpr>() {
                    let settings = || call.config_options().entries().into_iter();
                    meaning.settings.get_or_insert_with(|| settings().map(|it| it.value).collect());
                }
                nodes += if is_repeatable(&node) { 0 } else { MAX_NODES };
                return Ok(Transformed::no(node));
            };
            if is_over_slots {
                let slot = slots[column.index()];
                let part = match &slot.part {
                    Some(Part::AnyItem(condition, item)) => {
                        pending.push((Arc::clone(condition), false));
                        format!("any {}", item.data_type())
                    }
                    Some(Part::Value(key, _)) => {
                        pending.push((lit(key.clone()), false));
                        "value".to_owned()
                    }
                    other => format!("{other:?} of {}", slot.path),
                };
                let leaves = slot.leaves().map(|leaf| layout.file_leaves()[leaf]).collect();
                meaning.inputs.push((leaves, slot.field.data_type().clone(), part));
            }
            Ok(Transformed::yes(Arc::new(Column::new("", meaning.inputs.len()))))
        });
        meaning.exprs.push(anonymous.ok()?.data);
    }
    if nodes >= MAX_NODES {
        return None;
    }
    text += meaning.settings.as_deref().map_or(0, |settings| 2 * size_of_val(settings));
    let key = DataKey::Conjunct(HASHER.hash_one(&meaning));
    if let Some(known) = cache.get::<(Meaning, u64)>(None, key).filter(|known| known.0 == meaning) {
        return Some(known.1);
    }
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    cache.put(None, key, Arc::new((meaning, number)), nodes * BYTES_PER_NODE + text);
    Some(number)
}

/// The rows of a row group that are known to pass a conjunct, and to fail it.
struct Outcomes {
    passing: Vec<u64>,
    failing: Vec<u64>,
}

impl OpenFile {
    fn failing(&self, group: usize, conjunct: &Conjunct) -> Option<(&DataCache, DataKey)> {
        Some((self.footer.data_cache()?, DataKey::NoMatch(group, conjunct.number?)))
    }

    /// Whether what `conjunct` drops is worth noting.
    pub fn remembers(&self, conjunct: &Conjunct) -> bool {
        self.failing(0, conjunct).is_some()
    }

    fn outcomes(&self, group: usize, conjunct: &Conjunct) -> Option<Arc<Mutex<Outcomes>>> {
        self.footer
            .data_cache()?
            .get(Some(self.footer.id()), DataKey::Matches(group, conjunct.number?))
    }

    /// Drops from `selection` the rows of `group` that failed one of the conjuncts before.
    pub fn skip_known_failures(&self, group: usize, selection: &mut Selection) {
        for conjunct in self.plan.filter.conjuncts() {
            let Some((cache, key)) = self.failing(group, conjunct) else { continue };
            let (granules, outcomes) = (
                cache.get::<Vec<u64>>(Some(self.footer.id()), key),
                self.outcomes(group, conjunct),
            );
            if granules.is_some() || outcomes.is_some() {
                let before = selection.count();
                granules.inspect(|granules| selection.remove_granules(granules));
                outcomes.inspect(|known| selection.remove_marked(&known.lock().failing));
                self.metrics.pruned_by_earlier_scans.add(before - selection.count());
            }
        }
    }

    /// Whether every row of `selection` in `group` has passed `conjunct` before.
    pub fn is_known_to_pass(
        &self,
        group: usize,
        conjunct: &Conjunct,
        selection: &Selection,
    ) -> bool {
        self.outcomes(group, conjunct)
            .is_some_and(|known| selection.is_all_marked(&known.lock().passing))
    }

    /// Notes that of the `tested` rows of `group`, only those in `passing` pass `conjunct`.
    pub fn note_failures(
        &self,
        group: usize,
        conjunct: &Conjunct,
        tested: &Selection,
        passing: &Selection,
    ) {
        let Some((cache, key)) = self.failing(group, conjunct) else { return };
        if tested.span().is_empty() {
            return;
        }
        // Where nothing passes, granules say as much.
        if !passing.span().is_empty() || tested.count() < tested.window().len() {
            let outcomes = self.outcomes(group, conjunct).unwrap_or_else(|| {
                let words = self.group_rows(group).div_ceil(64);
                let new = Arc::new(Mutex::new(Outcomes {
                    passing: vec![0; words],
                    failing: vec![0; words],
                }));
                let key = DataKey::Matches(group, conjunct.number.unwrap_or_default());
                cache.put(
                    Some(self.footer.id()),
                    key,
                    Arc::clone(&new),
                    2 * words * size_of::<u64>(),
                );
                new
            });
            let (known, mut failing) = (&mut *outcomes.lock(), tested.clone());
            failing.subtract(passing);
            passing.mark_in(&mut known.passing);
            failing.mark_in(&mut known.failing);
        }
        let mut granules = tested.granules_without(passing, self.group_rows(group));
        if granules.iter().any(|word| *word != 0) {
            // What another partition adds meanwhile may be lost, and is then only found out again.
            let known = cache.get::<Vec<u64>>(Some(self.footer.id()), key).unwrap_or_default();
            granules.resize(granules.len().max(known.len()), 0);
            granules.iter_mut().zip(known.iter()).for_each(|(word, known)| *word |= known);
            let bytes = size_of_val(granules.as_slice());
            cache.put(Some(self.footer.id()), key, Arc::new(granules), bytes);
        }
    }
}
