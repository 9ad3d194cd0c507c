//! Generated queries on generated tables: cold, warm, with tiny caches, and after files change.
//!
//! One seed fixes a table, a session and its queries. `FASTSCAN_SEEDS=100..5000` runs other seeds,
//! and `FASTSCAN_FAILURES=20` goes on until that many have failed.

use std::fs;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::DataType;
use datafusion::physical_plan::displayable;
use datafusion::prelude::{ParquetReadOptions, SessionContext};
use futures::{StreamExt, stream};
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use tempfile::TempDir;

use crate::generate::query::{Queries, Query, Rows};
use crate::generate::table::{File, MAX_FILES, Table, pad};
use crate::support::{
    Counts, Plugins, Run, caches, clear_caches, create_statement, oracle, partitions, run_apart,
    seeds,
};

const QUICK_SEEDS: Range<u64> = 0..40;
const QUERIES: usize = 10;

/// Each setting, and the values that it is drawn from.
const SETTINGS: [(&str, &[&str]); 12] = [
    ("datafusion.execution.target_partitions", &["1", "2", "5"]),
    ("datafusion.execution.batch_size", &["7", "64", "8192"]),
    ("datafusion.execution.collect_statistics", &["true", "true", "true", "true", "false"]),
    ("datafusion.execution.split_file_groups_by_statistics", &["false", "true"]),
    ("datafusion.execution.parquet.pushdown_filters", &["false", "true"]),
    ("datafusion.execution.parquet.schema_force_view_types", &["true", "true", "false"]),
    ("datafusion.optimizer.repartition_file_min_size", &["1", "10000000"]),
    ("datafusion.optimizer.preserve_file_partitions", &["0", "0", "1"]),
    ("datafusion.optimizer.hash_join_single_partition_threshold", &["0", "1000000"]),
    ("datafusion.optimizer.hash_join_single_partition_threshold_rows", &["0", "100000"]),
    ("fastscan.row_filter", &["auto", "auto", "always", "never"]),
    ("fastscan.decoder", &["true", "true", "true", "true", "false"]),
];

#[tokio::test(flavor = "multi_thread")]
async fn generated_queries_return_the_rows_that_memory_does() {
    let seeds = seeds(QUICK_SEEDS);
    let most_failures = std::env::var("FASTSCAN_FAILURES").map_or(1, |text| text.parse().unwrap());
    let is_sample = seeds.end - seeds.start >= QUICK_SEEDS.end;
    let cases =
        stream::iter(seeds).map(|seed| async move { (seed, tokio::spawn(case(seed)).await) });
    let mut cases = cases.buffer_unordered(std::thread::available_parallelism().unwrap().get());
    let (mut totals, mut failures) = (Counts::default(), 0);
    while let Some((seed, outcome)) = cases.next().await {
        match outcome.unwrap_or_else(|panic| Err(panic.to_string())) {
            Ok(counts) => totals.merge(&counts),
            Err(failure) => {
                println!("FASTSCAN_SEEDS={seed}..{}: {failure}\n", seed + 1);
                failures += 1;
                assert!(failures < most_failures, "{failures} seeds failed, and more may");
            }
        }
    }
    assert_eq!(failures, 0, "{failures} seeds failed");
    if is_sample {
        for excuse in ["queries that the oracle refuses", "errors that stock has too"] {
            println!("{:>10} {excuse}", totals.get(excuse));
            assert!(totals.get(excuse) * 20 < totals.get("queries"), "too many {excuse}");
        }
        totals.require(&[
            "tables",
            "queries",
            "queries with rows",
            "results compared",
            "results compared after a change",
            "answers from statistics",
            "files_pruned",
            "row_groups_pruned_statistics",
            "row_groups_pruned_bloom_filter",
            "row_groups_pruned_dynamic_filter",
            "page_index_rows_pruned",
            "row_groups_filtered_first",
            "rows_tested_by_code",
            "rows_tested_by_value",
            "chunks_decoded_flat",
            "chunks_decoded_repeated",
            "chunks_left_to_parquet_crate",
            "pages_skipped",
            "pages_from_cache",
            "rows_pruned_earlier_scans",
            "dictionaries_skipped",
            "leaves_decoded",
            "footer_cache_hits",
            "footer_cache_misses",
        ]);
    }
}

/// Where a table's files are.
enum Place {
    Folder(TempDir),
    Store(Arc<InMemory>),
}

impl Place {
    fn url(&self) -> String {
        match self {
            Self::Folder(folder) => format!("{}/", folder.path().display()),
            Self::Store(_) => "memory://bucket/table/".to_owned(),
        }
    }

    /// A local file that is already there is rewritten in place and keeps its modification time.
    async fn put(&self, file: &File) {
        match self {
            Self::Folder(folder) => {
                let path = folder.path().join(&file.name);
                let modified = fs::metadata(&path).and_then(|old| old.modified());
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(&path, &file.bytes).unwrap();
                if let Ok(time) = modified {
                    fs::File::options().write(true).open(path).unwrap().set_modified(time).unwrap();
                }
            }
            Self::Store(store) => {
                let path = format!("table/{}", file.name).into();
                store.put(&path, file.bytes.clone().into()).await.unwrap();
            }
        }
    }

    async fn delete(&self, file: &File) {
        match self {
            Self::Folder(folder) => fs::remove_file(folder.path().join(&file.name)).unwrap(),
            Self::Store(store) => {
                store.delete(&format!("table/{}", file.name).into()).await.unwrap()
            }
        }
    }
}

struct Case {
    table: Table,
    place: Place,
    plugins: Plugins,
    settings: Vec<String>,
    counts: Counts,
}

async fn case(seed: u64) -> Result<Counts, String> {
    use Plugins::*;
    let random = &mut SmallRng::seed_from_u64(seed);
    let plugins = *[All, All, All, All, All, Footer, Statistics, Nested].choose(random).unwrap();
    let table = Table::random(random);
    let place = match random.random_bool(0.7) {
        true => Place::Folder(TempDir::new().unwrap()),
        false => Place::Store(Arc::default()),
    };
    let set =
        |(name, values): &(_, &[_])| format!("SET {name} = '{}'", values.choose(random).unwrap());
    let settings = SETTINGS.iter().map(set).collect();
    let mut case = Case { table, place, plugins, settings, counts: Counts::default() };
    case.counts.add("tables", 1);

    let count = random.random_range(1..MAX_FILES);
    let mut files: Vec<_> = (0..count).map(|number| case.table.file(random, number)).collect();
    let replaced = random.random_range(0..count);
    let mut replacement = case.table.file(random, replaced);
    let size = replacement.bytes.len().max(files[replaced].bytes.len());
    pad(&mut replacement.bytes, size);
    pad(&mut files[replaced].bytes, size);
    for file in &files {
        case.place.put(file).await;
    }

    let roomy = case.session(plugins, None).await?;
    let budget = *[0, 2_000, 10_000, 40_000].choose(random).unwrap();
    let tiny = case.session(plugins, Some(budget)).await?;
    let mut queries = Queries::new(random, &case.table);
    let mut queries: Vec<_> = (0..QUERIES).map(|_| queries.query()).collect();
    let sql = "SELECT count(*), count(key), min(key), max(id) FROM t".to_owned();
    queries.push(Query { sql, rows: Rows::InAnyOrder });

    let before = case.oracle(&files);
    for query in &queries {
        clear_caches(&roomy);
        case.check(query, &before, &[("cold", &roomy), ("tiny", &tiny)]).await?;
    }
    // Each query now meets what any of the others has left in the caches.
    let mut shuffled: Vec<_> = queries.iter().chain(&queries).collect();
    shuffled.shuffle(&mut SmallRng::seed_from_u64(seed));
    for query in shuffled {
        case.check(query, &before, &[("shuffled", &roomy)]).await?;
    }
    assert!(caches(&tiny).0.capacity() == budget && caches(&roomy).0.bytes() > 0);

    // Without the statistics plug-in, DataFusion keeps a table's first listing.
    if matches!(plugins, All | Statistics) && !case.table.is_frozen {
        case.place.put(&replacement).await;
        files[replaced] = replacement;
        if random.random_bool(0.3) {
            files.push(case.table.file(random, count));
            case.place.put(&files[count]).await;
        }
        if random.random_bool(0.3) {
            case.place.delete(&files.remove(0)).await;
        }
        let after = case.oracle(&files);
        for query in queries.iter().rev().take(3) {
            let compared = case.check(query, &after, &[("changed", &roomy)]).await?;
            case.counts.add("results compared after a change", compared);
        }
    }
    Ok(case.counts)
}

impl Case {
    fn oracle(&self, files: &[File]) -> SessionContext {
        let rows = files.iter().map(|file| &file.expected);
        oracle(concat_batches(&self.table.schema(), rows).unwrap())
    }

    async fn session(
        &self,
        plugins: Plugins,
        budget: Option<usize>,
    ) -> Result<SessionContext, String> {
        let context = plugins.session(partitions(1));
        if let Place::Store(store) = &self.place {
            let url = "memory://bucket".parse().unwrap();
            context.register_object_store(&url, Arc::clone(store) as _);
        }
        let budgets = budget.into_iter().flat_map(|bytes| {
            ["footer", "statistics", "data"]
                .map(|name| format!("SET fastscan.{name}_cache_size = {bytes}"))
        });
        for statement in self.settings.iter().cloned().chain(budgets) {
            if plugins != Plugins::Stock || !statement.contains("fastscan") {
                context.sql(&statement).await.unwrap();
            }
        }
        let opened = if self.table.is_declared {
            let schema = self.table.file_schema();
            let part = self.table.is_partitioned.then(|| ("part".to_owned(), DataType::Utf8));
            let options = ParquetReadOptions::new().schema(&schema);
            let options = options.table_partition_cols(part.into_iter().collect());
            context.register_parquet("t", self.place.url(), options).await
        } else {
            context.sql(&create_statement(self.place.url())).await.map(drop)
        };
        opened.map_err(|error| format!("{plugins:?} cannot open the table: {error}"))?;
        Ok(context)
    }

    async fn stock(&self, sql: &str) -> Result<Run, String> {
        run_apart(&self.session(Plugins::Stock, None).await?, sql).await
    }

    /// Runs `query` in each of `sessions`, and returns how many results were compared.
    async fn check(
        &mut self,
        query: &Query,
        oracle: &SessionContext,
        sessions: &[(&str, &SessionContext)],
    ) -> Result<usize, String> {
        let Ok(expected) = run_apart(oracle, &query.sql).await else {
            self.counts.add("queries that the oracle refuses", 1);
            return Ok(0);
        };
        let expected = expected.rows();
        self.counts.add("queries", 1);
        self.counts.add("queries with rows", usize::from(!expected.is_empty()));
        let sql = match query.rows {
            Rows::AnyOf(limit) => format!("{} LIMIT {limit}", query.sql),
            _ => query.sql.clone(),
        };
        for (state, context) in sessions {
            let (plugins, settings) = (self.plugins, self.settings.join("; "));
            let describe = |what| format!("{plugins:?}, {state}\n{sql}\n{what}\n{settings}");
            let found = match run_apart(context, &sql).await {
                Ok(found) => found,
                Err(error) if self.stock(&sql).await.is_err() => {
                    println!("Stock fails too: {}", describe(error));
                    self.counts.add("errors that stock has too", 1);
                    return Ok(0);
                }
                Err(error) => return Err(describe(error)),
            };
            if let Err(difference) = compare(found.rows(), &expected, query.rows) {
                let stock = self
                    .stock(&sql)
                    .await
                    .and_then(|run| compare(run.rows(), &expected, query.rows));
                let plan = displayable(found.plan.as_ref()).indent(false);
                let stock = if stock.is_ok() { "right" } else { "not right either" };
                let details = describe(format!("{difference}\nStock is {stock}\n{plan}"));
                return Err(format!("wrong rows, {details}"));
            }
            self.counts.merge(&found.metrics());
            self.counts.add("results compared", 1);
            let is_answered =
                found.plan.children().iter().any(|c| c.name() == "PlaceholderRowExec");
            self.counts.add("answers from statistics", usize::from(is_answered));
        }
        Ok(sessions.len())
    }
}

fn compare(found: Vec<String>, expected: &[String], rule: Rows) -> Result<(), String> {
    let (mut missing, mut extra) = (expected.to_vec(), Vec::new());
    for row in &found {
        match missing.iter().position(|other| other == row) {
            Some(position) => drop(missing.remove(position)),
            None => extra.push(row),
        }
    }
    let is_right = match rule {
        Rows::InOrder => found == expected,
        Rows::InAnyOrder => missing.is_empty() && extra.is_empty(),
        Rows::AnyOf(limit) => extra.is_empty() && found.len() == limit.min(expected.len()),
    };
    missing.truncate(4);
    extra.truncate(4);
    let (found, expected) = (found.len(), expected.len());
    let difference =
        || format!("{found} rows for {expected}, {rule:?}: lacks {missing:?}, adds {extra:?}");
    is_right.then_some(()).ok_or_else(difference)
}
