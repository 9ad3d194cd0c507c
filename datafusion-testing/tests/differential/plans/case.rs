//! Runs a family of generated queries on the files and in memory, and compares the rows.

use std::ops::Range;

use datafusion::physical_plan::displayable;
use datafusion::prelude::{SessionConfig, SessionContext};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use tempfile::TempDir;

use super::queries::Queries;
use super::tables::{self, Access, Table};
use crate::support::{Counts, Plugins, Run, oracle_config, run_apart, seeds};

const QUERIES_PER_SEED: usize = 10;
const FAILURES_SHOWN: usize = 3;
const DYNAMIC_FILTERS: &str = "datafusion.optimizer.enable_dynamic_filter_pushdown";

pub struct Family {
    pub seeds: Range<u64>,
    /// The seeds take these in turn.
    pub plugins: &'static [Plugins],
    pub access: Access,
    /// `target_partitions` is drawn from these.
    pub partitions: &'static [&'static str],
    pub dialect: &'static str,
    /// Gives a query, perhaps after other statements that end in `;`.
    pub query: fn(&mut Queries) -> String,
    /// Text that some plan must hold, to show that the queries still reach these operators.
    pub operators: &'static [&'static str],
}

/// Runs all of the family's queries, so that a failure says how many are wrong.
pub async fn check(family: Family) {
    let seeds = seeds(family.seeds.clone());
    let is_sample = seeds.clone().count() >= family.seeds.clone().count();
    let (mut counts, mut failures) = (Counts::default(), Vec::new());
    for seed in seeds {
        check_seed(&family, seed, &mut counts, &mut failures).await;
    }
    for (position, (summary, details)) in failures.iter().enumerate() {
        println!("{summary}\n{}", if position < FAILURES_SHOWN { details } else { "" });
    }
    let (failed, queries) = (failures.len(), counts.get("queries"));
    assert!(failures.is_empty(), "{failed} of {queries} queries failed");
    if is_sample {
        assert!(counts.get("queries with rows") * 2 > queries, "most results are empty");
        counts.require(&[&["queries", "queries with rows"], family.operators].concat());
    }
}

/// The settings that choose among plans. `pushdown_filters` alternates, and changes step every
/// eight seeds so that each plug-in meets both values.
fn settings(
    family: &Family,
    seed: u64,
    random: &mut SmallRng,
) -> Vec<(&'static str, &'static str)> {
    let mut pick = |values: &[&'static str]| *values.choose(random).unwrap();
    let pushes_down = (seed + seed / 8).is_multiple_of(2);
    // With a threshold of zero, hash joins are partitioned.
    let threshold = pick(&["0", "1000000"]);
    vec![
        (
            "datafusion.execution.parquet.pushdown_filters",
            if pushes_down { "true" } else { "false" },
        ),
        ("datafusion.execution.target_partitions", pick(family.partitions)),
        ("datafusion.execution.batch_size", pick(&["8", "8192"])),
        ("datafusion.optimizer.hash_join_single_partition_threshold", threshold),
        ("datafusion.optimizer.hash_join_single_partition_threshold_rows", threshold),
        // With none, a join's filter is a lookup in its hash table.
        (
            "datafusion.optimizer.hash_join_inlist_pushdown_max_size",
            pick(&["0", "131072", "131072"]),
        ),
    ]
}

async fn check_seed(
    family: &Family,
    seed: u64,
    counts: &mut Counts,
    failures: &mut Vec<(String, String)>,
) {
    let (mut random, folder) = (SmallRng::seed_from_u64(seed), TempDir::new().unwrap());
    let tables = tables::write_all(&mut random, folder.path(), family.access);
    let plugins = family.plugins[seed as usize % family.plugins.len()];
    let settings = settings(family, seed, &mut random);
    let dialect =
        |config: SessionConfig| config.set_str("datafusion.sql_parser.dialect", family.dialect);
    let set = |config: SessionConfig, (key, value): &(&str, &str)| config.set_str(key, value);
    let config = settings.iter().fold(dialect(SessionConfig::new()), set);
    let ours = on_files(plugins.session(config.clone()), &tables).await;
    let oracle = SessionContext::new_with_config(dialect(oracle_config()));
    tables.iter().for_each(|table| table.register_rows(&oracle));

    let mut queries = Queries(random);
    for _ in 0..QUERIES_PER_SEED {
        let sql = (family.query)(&mut queries);
        let in_memory =
            sql.replace("file_row_index()", "row_index").replace("input_file_name()", "file_name");
        let expected = run_all(&oracle, &in_memory).await;
        let expected =
            expected.unwrap_or_else(|error| panic!("in memory, {sql}: {error}")).sorted();
        counts.add("queries", 1);
        counts.add("queries with rows", usize::from(!expected.is_empty()));
        let (fault, details) = match run_all(&ours, &sql).await {
            Ok(found) => {
                let plan = displayable(found.plan.as_ref()).indent(false).to_string();
                for operator in family.operators {
                    counts.add(operator, plan.matches(operator).count());
                }
                let found = found.sorted();
                if found == expected {
                    continue;
                }
                ("wrong rows".to_owned(), format!("{}\n{plan}", difference(&found, &expected)))
            }
            Err(error) => (error.lines().next().unwrap_or_default().to_owned(), error),
        };
        let without = plugins.session(config.clone().set_bool(DYNAMIC_FILTERS, false));
        let again = run_all(&on_files(without, &tables).await, &sql).await;
        let is_right = again.is_ok_and(|run| run.sorted() == expected);
        let cause = if is_right { "only with" } else { "even without" };
        failures.push((
            format!(
                "FASTSCAN_SEEDS={seed}..{}: {fault}, {cause} dynamic filters, {plugins:?}\n{sql}",
                seed + 1
            ),
            format!("{settings:?}\n{details}\n"),
        ));
    }
}

async fn on_files(context: SessionContext, tables: &[Table]) -> SessionContext {
    for table in tables {
        table.register_files(&context).await;
    }
    context
}

/// Runs each statement, and returns the result of the last.
async fn run_all(context: &SessionContext, sql: &str) -> Result<Run, String> {
    let mut statements: Vec<_> = sql.split(';').collect();
    let last = statements.pop().unwrap();
    for statement in statements {
        run_apart(context, statement).await?;
    }
    run_apart(context, last).await
}

fn difference(found: &[String], expected: &[String]) -> String {
    let only_in = |these: &[String], those: &[String]| {
        Vec::from_iter(these.iter().filter(|row| !those.contains(row)).take(4).cloned())
    };
    let (lacks, adds) = (only_in(expected, found), only_in(found, expected));
    format!("{} rows for {}: lacks {lacks:?}, adds {adds:?}", found.len(), expected.len())
}
