//! One column's statistics across many files.

use std::ops::Range;

use datafusion::arrow::array::{Array, ArrayRef, UInt32Array, make_comparator};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, Result, ScalarValue};
use datafusion_fastscan_common::pruning::{Bounds, Summary};

/// What is known about one column in one file.
#[derive(Debug, Clone, Default)]
pub(crate) struct ColumnStats {
    /// In the table's type.
    pub summary: Summary,
    pub counts: Counts,
    pub sum: Precision<ScalarValue>,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Counts {
    pub nulls: Precision<usize>,
    pub distinct: Precision<usize>,
    pub bytes: Precision<usize>,
}

#[derive(Debug, Clone, Copy, Default)]
struct Entry {
    counts: Counts,
    known: bool,
    exact: [bool; 2],
}

/// Bounds are held as arrays, so that one pass prunes all files.
#[derive(Debug, Clone)]
pub(crate) struct ColumnStatsArray {
    pub bounds: Bounds,
    entries: Vec<Entry>,
    /// Empty unless a source supplied some.
    sums: Vec<Precision<ScalarValue>>,
}

impl ColumnStatsArray {
    /// `None` stands for a file that nobody has looked at.
    pub fn new(data_type: &DataType, files: &[Option<ColumnStats>]) -> Self {
        let unknown = ColumnStats::default();
        let stats = files.iter().map(|stats| stats.as_ref().unwrap_or(&unknown));
        let entry = |stats: &Option<ColumnStats>| {
            stats.as_ref().map_or_else(Entry::default, |stats| Entry {
                counts: stats.counts,
                known: true,
                exact: [stats.summary.min_exact, stats.summary.max_exact],
            })
        };
        let has_sums = stats.clone().any(|stats| stats.sum != Precision::Absent);
        Self {
            bounds: Bounds::new(data_type, stats.clone().map(|stats| &stats.summary)),
            entries: files.iter().map(entry).collect(),
            sums: if has_sums {
                stats.map(|stats| stats.sum.clone()).collect()
            } else {
                Vec::new()
            },
        }
    }

    /// A column without sums. Each file has its counts, and whether each of its bounds is exact.
    pub fn from_bounds(bounds: Bounds, files: impl Iterator<Item = (Counts, [bool; 2])>) -> Self {
        let entries = files.map(|(counts, exact)| Entry { counts, known: true, exact }).collect();
        Self { bounds, entries, sums: Vec::new() }
    }

    pub fn is_known(&self, file: usize) -> bool {
        self.entries[file].known
    }

    /// This column, knowing that the files for which `is_nan_free` holds have no NaN in it.
    pub fn without_nan(&self, is_nan_free: impl Fn(usize) -> bool) -> Self {
        Self { bounds: self.bounds.clone().without_nan(is_nan_free), ..self.clone() }
    }

    /// The column for the files at `indices`. A NULL index gives a file that is not known.
    pub fn take(&self, indices: &UInt32Array) -> Result<Self> {
        fn pick<T: Clone + Default>(values: &[T], indices: &UInt32Array) -> Vec<T> {
            let value = |index: Option<u32>| values.get(index? as usize).cloned();
            indices.iter().map(|index| value(index).unwrap_or_default()).collect()
        }
        Ok(Self {
            bounds: self.bounds.take(indices)?,
            entries: pick(&self.entries, indices),
            sums: if self.sums.is_empty() { Vec::new() } else { pick(&self.sums, indices) },
        })
    }

    pub fn stats(&self, file: usize) -> Option<ColumnStats> {
        let entry = Some(self.entries[file]).filter(|entry| entry.known)?;
        let summary = Summary {
            min: value_at(&self.bounds.min, file),
            max: value_at(&self.bounds.max, file),
            min_exact: entry.exact[0],
            max_exact: entry.exact[1],
            null_count: exact(entry.counts.nulls),
            all_null: self.bounds.all_null(file),
            nan_free: self.bounds.nan_free(file),
        };
        Some(ColumnStats {
            summary,
            counts: entry.counts,
            sum: self.sums.get(file).cloned().unwrap_or_default(),
        })
    }

    /// The statistics of `files` together.
    pub fn statistics(&self, files: Range<usize>) -> ColumnStatistics {
        let counts = || self.entries[files.clone()].iter().map(|entry| entry.counts);
        let distinct = match files.len() {
            1 => self.entries[files.start].counts.distinct,
            // Files may share values, so the largest count is all that is certain.
            _ => counts()
                .map(|c| c.distinct)
                .reduce(|a, b| a.max(&b))
                .unwrap_or_default()
                .to_inexact(),
        };
        let sums = self.sums.get(files.clone()).unwrap_or_default().iter();
        ColumnStatistics {
            null_count: total(counts().map(|counts| counts.nulls)),
            min_value: self.extreme(files.clone(), false),
            max_value: self.extreme(files.clone(), true),
            sum_value: sums
                .map(Precision::cast_to_sum_type)
                .reduce(|a, b| a.add(&b))
                .unwrap_or_default(),
            distinct_count: distinct,
            byte_size: total(counts().map(|counts| counts.bytes)),
        }
    }

    /// The smallest or largest value. One file without the bound leaves it unknown.
    fn extreme(&self, files: Range<usize>, largest: bool) -> Precision<ScalarValue> {
        let bounds = if largest { &self.bounds.max } else { &self.bounds.min };
        let is_exact = |file: usize| self.entries[file].exact[usize::from(largest)];
        let filled = files.filter(|file| !self.bounds.all_null(*file));
        let order = SortOptions { descending: largest, nulls_first: true };
        let best = make_comparator(bounds, bounds, order).ok().and_then(|compare| {
            filled
                .clone()
                .min_by(|a, b| compare(*a, *b).then_with(|| is_exact(*b).cmp(&is_exact(*a))))
        });
        match best.and_then(|best| Some((best, value_at(bounds, best)?))) {
            Some((best, value))
                if is_exact(best) && filled.clone().all(|f| self.bounds.nan_free(f)) =>
            {
                Precision::Exact(value)
            }
            Some((_, value)) => Precision::Inexact(value),
            None => Precision::Absent,
        }
    }

    pub fn memory_size(&self) -> usize {
        self.bounds.memory_size()
            + size_of_val(self.entries.as_slice())
            + size_of_val(self.sums.as_slice())
    }
}

fn value_at(bounds: &ArrayRef, file: usize) -> Option<ScalarValue> {
    bounds.is_valid(file).then(|| ScalarValue::try_from_array(bounds, file).ok())?
}

/// The sum of `counts`, which is exact only if all are.
pub(crate) fn total(counts: impl Iterator<Item = Precision<usize>>) -> Precision<usize> {
    counts.fold(Precision::Exact(0), |sum, count| sum.add(&count))
}

pub(crate) fn exact(count: Precision<usize>) -> Option<u64> {
    match count {
        Precision::Exact(count) => Some(count as u64),
        _ => None,
    }
}

impl ColumnStats {
    /// The statistics of a summary that can be trusted, in a file of `rows` rows.
    pub fn new(summary: Summary, data_type: &DataType, rows: Precision<usize>) -> Self {
        let nulls =
            summary.null_count.map_or(Precision::Absent, |nulls| Precision::Exact(nulls as usize));
        let width = data_type.primitive_width().map_or(Precision::Absent, Precision::Exact);
        let counts = Counts { nulls, distinct: Precision::Absent, bytes: rows.multiply(&width) };
        Self { summary, counts, sum: Precision::Absent }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn constant(value: i64) -> Option<ColumnStats> {
        let summary = Summary::of_constant(&value.into(), 2);
        Some(ColumnStats::new(summary, &DataType::Int64, Precision::Exact(2)))
    }

    #[test]
    fn one_unknown_file_leaves_the_bounds_unknown() {
        let column = ColumnStatsArray::new(&DataType::Int64, &[constant(5), constant(3), None]);
        let known = column.statistics(0..2);
        assert_eq!(known.min_value, Precision::Exact(3i64.into()));
        assert_eq!(known.max_value, Precision::Exact(5i64.into()));
        assert_eq!(column.statistics(0..3).min_value, Precision::Absent);
        assert_eq!(column.statistics(0..3).null_count, Precision::Absent);
    }

    #[test]
    fn a_file_of_nulls_does_not_affect_the_bounds() {
        let nulls = ColumnStats::new(Summary::of_nulls(4), &DataType::Int64, Precision::Exact(4));
        let column = ColumnStatsArray::new(&DataType::Int64, &[Some(nulls), constant(3)]);
        assert_eq!(column.statistics(0..2).max_value, Precision::Exact(3i64.into()));
        assert_eq!(column.statistics(0..2).null_count, Precision::Exact(4));
    }

    #[test]
    fn a_new_file_is_unknown_after_a_take() {
        let column = ColumnStatsArray::new(&DataType::Int64, &[constant(5), constant(3)]);
        let taken = column.take(&vec![Some(1), None].into()).unwrap();
        assert_eq!(taken.stats(0).unwrap().summary.min, Some(3i64.into()));
        assert!(!taken.is_known(1));
    }
}
