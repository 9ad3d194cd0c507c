//! Statistics requests, grouped by column.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::Column;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::statistics::StatisticsRequest;
use datafusion_fastscan_common::ColumnPath;

/// A set of per-column request kinds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct StatisticKinds(u8);

type Constructor = fn(Arc<Column>) -> StatisticsRequest;

impl StatisticKinds {
    pub const MIN: Self = Self(1);
    pub const MAX: Self = Self(2);
    pub const NULLS: Self = Self(4);
    pub const DISTINCT: Self = Self(8);
    pub const SUM: Self = Self(16);
    pub const BYTES: Self = Self(32);
    /// What pruning uses.
    pub const BOUNDS: Self = Self::MIN.and(Self::MAX).and(Self::NULLS);
    pub const ALL: Self = Self(63);

    const REQUESTS: [(Self, Constructor); 6] = [
        (Self::MIN, StatisticsRequest::Min),
        (Self::MAX, StatisticsRequest::Max),
        (Self::NULLS, StatisticsRequest::NullCount),
        (Self::DISTINCT, StatisticsRequest::DistinctCount),
        (Self::SUM, StatisticsRequest::Sum),
        (Self::BYTES, StatisticsRequest::ByteSize),
    ];

    pub const fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn requests(self, path: &ColumnPath) -> impl Iterator<Item = StatisticsRequest> + use<> {
        let column = path.to_column();
        let wanted = Self::REQUESTS.into_iter().filter(move |(kind, _)| self.has(*kind));
        wanted.map(move |(_, request)| request(Arc::clone(&column)))
    }

    /// The kind and column of a request, unless it is about whole files.
    pub fn of(request: &StatisticsRequest) -> Option<(Self, ColumnPath)> {
        let (kind, column) = match request {
            StatisticsRequest::Min(column) => (Self::MIN, column),
            StatisticsRequest::Max(column) => (Self::MAX, column),
            StatisticsRequest::NullCount(column) => (Self::NULLS, column),
            StatisticsRequest::DistinctCount(column) => (Self::DISTINCT, column),
            StatisticsRequest::Sum(column) => (Self::SUM, column),
            StatisticsRequest::ByteSize(column) => (Self::BYTES, column),
            StatisticsRequest::RowCount | StatisticsRequest::TotalByteSize => return None,
        };
        Some((kind, ColumnPath::from_column(column)))
    }
}

/// What is wanted of each file. Row counts always are.
#[derive(Debug, Clone, Default)]
pub(crate) struct RequestedStatistics {
    pub columns: BTreeMap<ColumnPath, StatisticKinds>,
    pub total_bytes: bool,
}

impl RequestedStatistics {
    pub fn new(requests: &[StatisticsRequest]) -> Self {
        let total_bytes = requests.contains(&StatisticsRequest::TotalByteSize);
        let mut wanted = Self { total_bytes, ..Self::default() };
        requests
            .iter()
            .filter_map(StatisticKinds::of)
            .for_each(|(kind, path)| wanted.add(path, kind));
        wanted
    }

    pub fn add(&mut self, path: ColumnPath, kinds: StatisticKinds) {
        let known = self.columns.entry(path).or_default();
        *known = known.and(kinds);
    }
}

/// Calls `found` with each column or struct field that `expr` reads.
pub(crate) fn for_each_path(expr: &Expr, mut found: impl FnMut(&Column, ColumnPath)) {
    // The visitor never fails.
    let _ = expr.apply(|node| match ColumnPath::from_logical(node) {
        Some((column, path)) => {
            found(column, path);
            Ok(TreeNodeRecursion::Jump)
        }
        None => Ok(TreeNodeRecursion::Continue),
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_are_grouped_by_column() {
        let leaf = ColumnPath::new("s").field("a");
        let mut requests: Vec<_> = StatisticKinds::BOUNDS.requests(&leaf).collect();
        requests.push(StatisticsRequest::RowCount);
        let grouped = RequestedStatistics::new(&requests);
        assert_eq!(grouped.columns, BTreeMap::from([(leaf, StatisticKinds::BOUNDS)]));
        assert!(!grouped.total_bytes);
    }
}
