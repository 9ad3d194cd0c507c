//! What a relaxed predicate may ask about a container.

use datafusion::arrow::array::ArrayRef;

use super::operand::Step;

/// A question about one column that is answered for each container.
#[derive(Debug)]
pub(super) enum Probe {
    /// Its nulls, and its minimum and maximum after each of these steps in turn.
    /// `PruningPredicate` must not see the casts: it would move them to the constant.
    Bounds(Vec<Step>),
    /// Whether it may hold a NaN.
    MayHoldNan,
    /// Whether it may hold one of these sorted values.
    MayContain(ArrayRef),
}
