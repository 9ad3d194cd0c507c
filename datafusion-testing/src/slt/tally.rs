//! Counts of records.

use std::fmt;
use std::iter::Sum;
use std::ops::AddAssign;

#[derive(Debug, Default, Clone, Copy)]
pub struct Tally {
    /// Gave the expected result.
    pub exact: usize,
    /// Differed only in plan text, metrics or our settings.
    pub plan_text: usize,
    /// Differed only in an order that the query leaves open.
    pub row_order: usize,
    pub failed: usize,
    /// In the list of exceptions.
    pub excepted: usize,
    /// Failed, as in stock DataFusion.
    pub stock_fails: usize,
    pub not_run: usize,
    /// Passed, and opened a file through our scan.
    pub scanned: usize,
}

impl Tally {
    pub fn passed(&self) -> usize {
        self.exact + self.plan_text + self.row_order
    }

    pub const HEADINGS: [&str; 8] = [
        "exact",
        "plan text",
        "row order",
        "failed",
        "excepted",
        "stock fails",
        "not run",
        "our scan",
    ];

    /// The counts under [`Self::HEADINGS`].
    pub fn columns(&self) -> [usize; 8] {
        let Self { exact, plan_text, row_order, failed, excepted, stock_fails, not_run, scanned } =
            *self;
        [exact, plan_text, row_order, failed, excepted, stock_fails, not_run, scanned]
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.exact += other.exact;
        self.plan_text += other.plan_text;
        self.row_order += other.row_order;
        self.failed += other.failed;
        self.excepted += other.excepted;
        self.stock_fails += other.stock_fails;
        self.not_run += other.not_run;
        self.scanned += other.scanned;
    }
}

impl Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        let mut total = Self::default();
        tallies.for_each(|tally| total += tally);
        total
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let skipped = self.excepted + self.stock_fails + self.not_run;
        write!(f, "{} passed, {} failed, {skipped} skipped", self.passed(), self.failed)
    }
}
