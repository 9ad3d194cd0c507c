//! The ways in which the upstream suite is run.

use crate::setup::{Plugins, Setup, value_name};
use crate::worker::Scope;

/// A file that mentions Parquet more rarely than this spends its time on other things.
const MAX_RECORDS_PER_MENTION: usize = 33;

#[derive(Debug, Clone)]
pub struct Pass {
    pub name: String,
    pub setup: Setup,
    pub scope: Scope,
    /// Whether it runs only with `--long` or by name.
    pub long: bool,
}

impl Pass {
    fn new(plugins: Plugins, pushdown_filters: Option<bool>, scope: Scope) -> Self {
        let from_parquet = scope == Scope::MemoryReads;
        let base = if from_parquet { "from-parquet".to_owned() } else { value_name(&plugins) };
        let name = match pushdown_filters {
            None => base,
            Some(true) => format!("{base}+pushdown"),
            Some(false) => format!("{base}-pushdown"),
        };
        Self { name, setup: Setup { plugins, pushdown_filters, from_parquet }, scope, long: false }
    }

    fn long(self) -> Self {
        Self { long: true, ..self }
    }

    /// Whether the pass runs a file whose records have this SQL, in lower case.
    pub fn concerns(&self, records: &[String], long: bool) -> bool {
        let mentions = |word| records.iter().filter(|sql| sql.contains(word)).count();
        match self.scope {
            Scope::Everything => true,
            Scope::ParquetReads if long => mentions("parquet") > 0,
            Scope::ParquetReads => mentions("parquet") * MAX_RECORDS_PER_MENTION > records.len(),
            Scope::MemoryReads => mentions("table") > 0,
        }
    }
}

pub fn all() -> Vec<Pass> {
    use Plugins::*;
    let mut passes = vec![
        Pass::new(Stock, None, Scope::Everything).long(),
        Pass::new(All, None, Scope::Everything),
        Pass::new(All, None, Scope::MemoryReads),
        Pass::new(All, Some(true), Scope::MemoryReads).long(),
    ];
    for plugins in [All, Footer, Statistics, Nested, Uring] {
        let pass = |on| Pass::new(plugins, Some(on), Scope::ParquetReads).long();
        passes.extend([true, false].map(pass));
    }
    passes
}
