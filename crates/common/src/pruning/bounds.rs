//! What is known about a column in one container, and in many.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, UInt64Array, new_null_array,
};
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue};

use crate::path::ColumnPath;

/// Null counts are reduced to none (0), some (1) or all (2) of two rows. Any part of a
/// container then has the same entry as the whole, which page pruning relies on.
pub(super) const ALL_NULL: u64 = 2;

/// What can be trusted about one column in one file, row group or page.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Summary {
    /// No value is smaller, NaN aside.
    pub min: Option<ScalarValue>,
    /// No value is larger, NaN aside.
    pub max: Option<ScalarValue>,
    /// Whether `min` is the smallest value itself, NaN aside.
    pub min_exact: bool,
    /// Whether `max` is the largest value itself, NaN aside.
    pub max_exact: bool,
    /// The number of NULLs.
    pub null_count: Option<u64>,
    /// Whether every value is NULL, which holds too when there are no rows.
    pub all_null: bool,
    /// Whether NaN is ruled out. It sorts outside the bounds, on the side of its sign.
    pub nan_free: bool,
}

impl Summary {
    /// The summary of `rows` NULLs.
    pub fn of_nulls(rows: u64) -> Self {
        Self { null_count: Some(rows), all_null: true, nan_free: true, ..Self::default() }
    }

    /// The summary of `rows` copies of `value`.
    pub fn of_constant(value: &ScalarValue, rows: u64) -> Self {
        match value {
            _ if value.is_null() || rows == 0 => Self::of_nulls(rows),
            ScalarValue::Dictionary(_, value) => Self::of_constant(value, rows),
            _ => Self {
                min: Some(value.clone()),
                max: Some(value.clone()),
                min_exact: true,
                max_exact: true,
                null_count: Some(0),
                all_null: false,
                nan_free: true,
            }
            .with_sound_bounds(),
        }
    }

    /// Drops bounds that cannot be right, and weakens those of floats to what they prove.
    #[must_use]
    pub fn with_sound_bounds(mut self) -> Self {
        let inverted = matches!((&self.min, &self.max), (Some(min), Some(max)) if min > max);
        let zeros = [&self.min, &self.max].map(|bound| bound.as_ref().and_then(float) == Some(0.0));
        let is_nan = |bound: &ScalarValue| float(bound).is_some_and(f64::is_nan);
        if self.min.iter().chain(&self.max).any(is_nan) {
            (self.min, self.max, self.nan_free) = (None, None, false);
        } else if inverted && zeros != [true, true] {
            (self.min, self.max) = (None, None);
        }
        // A zero bound covers both zeros, and does not say which of them is present.
        widen_zero(&mut self.min, -0.0);
        widen_zero(&mut self.max, 0.0);
        self.min_exact &= self.min.is_some() && !zeros[0];
        self.max_exact &= self.max.is_some() && !zeros[1];
        self
    }

    /// The summary of two containers together.
    #[must_use]
    pub fn merge(self, other: &Self) -> Self {
        let null_count = self.null_count.zip(other.null_count).and_then(|(a, b)| a.checked_add(b));
        if self.all_null {
            return Self { null_count, ..other.clone() };
        }
        if other.all_null {
            return Self { null_count, ..self };
        }
        let nan_free = self.nan_free && other.nan_free;
        let pick = |own: Option<ScalarValue>, own_exact, theirs: &Option<_>, their_exact, order| {
            let (Some(own), Some(theirs)) = (own, theirs) else {
                return (None, false);
            };
            match own.partial_cmp(theirs) {
                Some(found) if found == order => (Some(own), own_exact),
                Some(std::cmp::Ordering::Equal) => (Some(own), own_exact || their_exact),
                Some(_) => (Some(theirs.clone()), their_exact),
                None => (None, false),
            }
        };
        let (less, greater) = (std::cmp::Ordering::Less, std::cmp::Ordering::Greater);
        let (min, min_exact) = pick(self.min, self.min_exact, &other.min, other.min_exact, less);
        let (max, max_exact) = pick(self.max, self.max_exact, &other.max, other.max_exact, greater);
        Self { min, max, min_exact, max_exact, null_count, all_null: false, nan_free }
    }
}

fn float(value: &ScalarValue) -> Option<f64> {
    match value {
        ScalarValue::Float16(value) => value.map(f64::from),
        ScalarValue::Float32(value) => value.map(f64::from),
        ScalarValue::Float64(value) => *value,
        _ => None,
    }
}

fn widen_zero(bound: &mut Option<ScalarValue>, zero: f32) {
    match bound {
        Some(ScalarValue::Float32(Some(value))) if *value == 0.0 => *value = zero,
        Some(ScalarValue::Float64(Some(value))) if *value == 0.0 => *value = zero.into(),
        Some(ScalarValue::Float16(_)) => *bound = None,
        _ => {}
    }
}

/// The summaries of one column across many containers, held by column. NULL means unknown.
#[derive(Debug, Clone)]
pub struct Bounds {
    /// Each container's lower bound.
    pub min: ArrayRef,
    /// Each container's upper bound.
    pub max: ArrayRef,
    pub(super) nulls: UInt64Array,
    pub(super) may_hold_nan: BooleanArray,
}

impl Bounds {
    /// Bounds of `data_type`. The summaries share one type, whose cast to it keeps order.
    pub fn new<'a>(
        data_type: &DataType,
        summaries: impl ExactSizeIterator<Item = &'a Summary> + Clone,
    ) -> Self {
        let min = bound_array(data_type, summaries.clone().map(|summary| summary.min.as_ref()));
        let max = bound_array(data_type, summaries.clone().map(|summary| summary.max.as_ref()));
        Self::from_arrays(min, max, summaries)
    }

    /// Bounds that are arrays already. `summaries` supply all but the minimum and the maximum.
    pub fn from_arrays(
        min: ArrayRef,
        max: ArrayRef,
        summaries: impl Iterator<Item = impl Borrow<Summary>> + Clone,
    ) -> Self {
        let nulls = summaries.clone().map(|summary| match summary.borrow().all_null {
            true => Some(ALL_NULL),
            false => summary.borrow().null_count.map(|count| count.min(1)),
        });
        let may_hold_nan = summaries.map(|summary| !summary.borrow().nan_free).collect();
        Self { min, max, nulls: nulls.collect(), may_hold_nan }
    }

    /// The bounds of the containers at `indices`. A NULL index gives unknown bounds.
    pub fn take(&self, indices: &dyn Array) -> Result<Self> {
        Ok(Self {
            min: take(&self.min, indices, None)?,
            max: take(&self.max, indices, None)?,
            nulls: take(&self.nulls, indices, None)?.as_primitive().clone(),
            may_hold_nan: take(&self.may_hold_nan, indices, None)?.as_boolean().clone(),
        })
    }

    /// The bounds of the `containers`.
    pub fn slice(&self, containers: Range<usize>) -> Self {
        let (start, length) = (containers.start, containers.len());
        Self {
            min: self.min.slice(start, length),
            max: self.max.slice(start, length),
            nulls: self.nulls.slice(start, length),
            may_hold_nan: self.may_hold_nan.slice(start, length),
        }
    }

    /// Whether `container` is known to hold only NULLs.
    pub fn all_null(&self, container: usize) -> bool {
        self.nulls.is_valid(container) && self.nulls.value(container) == ALL_NULL
    }

    /// Whether `container` is known to hold no NULL.
    pub fn null_free(&self, container: usize) -> bool {
        self.nulls.is_valid(container) && self.nulls.value(container) == 0
    }

    /// Whether `container` is known to hold no NaN.
    pub fn nan_free(&self, container: usize) -> bool {
        self.may_hold_nan.is_valid(container) && !self.may_hold_nan.value(container)
    }

    /// These bounds, knowing that the containers for which `is_nan_free` holds have no NaN.
    #[must_use]
    pub fn without_nan(self, is_nan_free: impl Fn(usize) -> bool) -> Self {
        let doubts = (0..self.min.len()).map(|at| !self.nan_free(at) && !is_nan_free(at));
        Self { may_hold_nan: doubts.collect(), ..self }
    }

    /// The bytes that the arrays hold.
    pub fn memory_size(&self) -> usize {
        let arrays: [&dyn Array; 4] = [&self.min, &self.max, &self.nulls, &self.may_hold_nan];
        arrays.iter().map(|array| array.get_array_memory_size()).sum()
    }
}

fn bound_array<'a>(
    data_type: &DataType,
    bounds: impl ExactSizeIterator<Item = Option<&'a ScalarValue>> + Clone,
) -> ArrayRef {
    let build = || {
        let unknown =
            ScalarValue::try_new_null(&bounds.clone().flatten().next()?.data_type()).ok()?;
        let values = bounds.clone().map(|bound| bound.unwrap_or(&unknown).clone());
        let array = ScalarValue::iter_to_array(values).ok()?;
        match array.data_type() == data_type {
            true => Some(array),
            false => cast(&array, data_type).ok(),
        }
    };
    build().unwrap_or_else(|| new_null_array(data_type, bounds.len()))
}

/// A file's place in the bounds of its scan. It travels as a `PartitionedFile` extension.
#[derive(Debug, Clone)]
pub struct FileBounds {
    /// The bounds of all the scan's files, in the table's types.
    pub columns: Arc<HashMap<ColumnPath, Bounds>>,
    /// The number of files in each of `columns`.
    pub files: usize,
    /// This file's position among them.
    pub index: usize,
}
