//! Judges one upstream file against stock DataFusion.
//!
//! Every record that stock passes must pass, so stock only has to run those that fail.

use std::collections::HashMap;
use std::path::Path;

use crate::exceptions::Exceptions;
use crate::outcome::{Outcome, Status};
use crate::passes::Pass;
use crate::setup::{Plugins, Setup};
use crate::tally::Tally;
use crate::worker::{Job, Scope};
use crate::workspace::Workspace;
use crate::{Result, pool};

pub struct Judge<'a> {
    pub workspace: &'a Workspace,
    pub name: &'a Path,
    pub exceptions: &'a Exceptions,
    pub timeout: u64,
    pub verbose: bool,
    /// How each record does in a stock setup, as far as known.
    pub in_stock: HashMap<(Setup, usize), Status>,
}

impl Judge<'_> {
    pub fn judge(&mut self, pass: &Pass) -> Result<Tally> {
        let setup = pass.setup;
        let stock = Setup { plugins: Plugins::Stock, ..setup };
        let outcomes = self.run(setup, pass.scope, Vec::new())?;
        let is_wrong = |outcome: &Outcome| match outcome.status {
            Status::Failed => true,
            // The expected order is that of the table in memory, which a file need not keep.
            Status::OrderDiffers => !setup.from_parquet,
            Status::PlanDiffers => setup == stock,
            _ => false,
        };
        if setup == stock {
            self.remember(stock, &outcomes);
        }
        self.ask_stock(stock, outcomes.iter().filter(|o| is_wrong(o)).map(|o| o.index).collect())?;

        let mut tally = Tally::default();
        let prefix = format!("{}/", self.workspace.test_files().display());
        for outcome in &outcomes {
            let place = outcome.place.strip_prefix(&prefix).unwrap_or(&outcome.place);
            let show = |verdict, detail| println!("{verdict} {place} ({})\n{detail}\n", pass.name);
            let (detail, excepted) = (outcome.detail.as_str(), self.exceptions.cover(place, setup));
            // That stock's plan or row order differs is no excuse for wrong rows or an error.
            let in_stock = self.in_stock.get(&(stock, outcome.index));
            let stock_fails =
                in_stock.is_some_and(|s| [Status::Failed, outcome.status].contains(s));
            match outcome.status {
                Status::Skipped => tally.not_run += 1,
                _ if is_wrong(outcome) && stock_fails => {
                    if self.verbose {
                        show("STOCK FAILS TOO", detail);
                    }
                    tally.stock_fails += 1;
                }
                _ if is_wrong(outcome) && excepted => tally.excepted += 1,
                status if is_wrong(outcome) || status == Status::Unfinished => {
                    show("FAILED", detail);
                    tally.failed += 1;
                }
                _ if excepted => {
                    show("FAILED", "It passes now: remove it from the exceptions");
                    tally.failed += 1;
                }
                status => {
                    if self.verbose && status != Status::Passed {
                        show("DIFFERS", detail);
                    }
                    tally.scanned += usize::from(outcome.scanned);
                    match status {
                        Status::Passed => tally.exact += 1,
                        Status::OrderDiffers => tally.row_order += 1,
                        _ => tally.plan_text += 1,
                    }
                }
            }
        }
        Ok(tally)
    }

    /// Finds out whether stock passes the `records`. One that it never reaches stays unknown.
    fn ask_stock(&mut self, stock: Setup, mut records: Vec<usize>) -> Result<()> {
        records.retain(|index| !self.in_stock.contains_key(&(stock, *index)));
        if !records.is_empty() {
            // Earlier reads of files fill stock's caches, on which a record may rely.
            let outcomes = self.run(stock, Scope::ParquetReads, records)?;
            self.remember(stock, &outcomes);
        }
        Ok(())
    }

    fn remember(&mut self, stock: Setup, outcomes: &[Outcome]) {
        self.in_stock.extend(outcomes.iter().map(|o| ((stock, o.index), o.status)));
    }

    fn run(&self, setup: Setup, scope: Scope, wanted: Vec<usize>) -> Result<Vec<Outcome>> {
        self.workspace.reset(self.name)?;
        let job = Job {
            file: self.workspace.test_files().join(self.name),
            root: self.workspace.root.clone(),
            setup,
            upstream_name: Some(self.name.to_owned()),
            scope,
            wanted,
            timeout: self.timeout,
            complete: false,
        };
        pool::run_job(&job, &self.workspace.directory())
    }
}
