//! Many queries at once, some cancelled, while files are replaced and the caches shrink.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::Poll;
use std::time::Duration;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StructArray};
use datafusion::prelude::SessionContext;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use tempfile::TempDir;

use crate::support::{
    Counts, Plugins, caches, create_statement, encode, layout, oracle, partitions, run,
};

const AT_ONCE: usize = 64;
const FILES: usize = 16;
const VERSIONS: usize = 4;
const BUDGETS: [usize; 5] = [16 << 20, 256 << 10, 64 << 10, 16 << 10, 0];
/// Only a deadlock takes this long.
const WATCHDOG: Duration = Duration::from_secs(600);

/// Versions differ in their values, row groups and columns, so no mixture of two reads right.
fn rows(file: usize, version: usize) -> RecordBatch {
    let column = |value: &dyn Fn(usize) -> usize| -> ArrayRef {
        Arc::new(Int64Array::from_iter_values((0..60 + version).map(|row| value(row) as i64)))
    };
    let fields = vec![("a", column(&|row| row + 7 * version)), ("b", column(&|row| row * version))];
    let mut columns = vec![
        ("file", column(&|_| file)),
        ("version", column(&|_| version)),
        ("s", Arc::new(StructArray::try_from(fields).unwrap())),
    ];
    columns.rotate_left(version % 3);
    RecordBatch::try_from_iter(columns).unwrap()
}

fn query(file: usize) -> String {
    format!(
        "SELECT min(version), max(version), count(*), sum(s['b']) FROM t \
         WHERE file = {file} AND s['a'] BETWEEN 25 AND 62"
    )
}

enum Place {
    Folder(PathBuf),
    Store(Arc<InMemory>),
}

struct Table {
    place: Place,
    context: SessionContext,
    /// The right answer for each version of a file.
    answers: Vec<Vec<String>>,
    /// For each file, how many replacements have begun and how many are complete.
    replacements: [[AtomicUsize; 2]; FILES],
}

impl Table {
    async fn write(&self, file: usize, version: usize) {
        let bytes = encode(&rows(file, version), layout(16 + version, 4));
        let name = format!("{file}.parquet");
        match &self.place {
            Place::Folder(folder) => {
                std::fs::write(folder.join(".next"), bytes).unwrap();
                std::fs::rename(folder.join(".next"), folder.join(name)).unwrap();
            }
            Place::Store(store) => drop(store.put(&name.into(), bytes.into()).await.unwrap()),
        }
    }

    async fn replace(&self, file: usize) {
        let [begun, complete] = &self.replacements[file];
        self.write(file, (begun.fetch_add(1, SeqCst) + 1) % VERSIONS).await;
        complete.fetch_add(1, SeqCst);
    }

    /// Queries `file`, and says how that ended. The query is dropped at its `patience`th pause.
    async fn check(&self, file: usize, mut patience: usize) -> &'static str {
        let [begun, complete] = &self.replacements[file];
        let totals =
            |at: usize| self.replacements.iter().map(|r| r[at].load(SeqCst)).sum::<usize>();
        let (oldest, all_complete, sql) = (complete.load(SeqCst), totals(1), query(file));
        let mut running = run(&self.context, &sql).boxed();
        let outcome = std::future::poll_fn(|task| match running.poll_unpin(task) {
            Poll::Pending if patience == 0 => Poll::Ready(None),
            poll => {
                patience = patience.saturating_sub(1);
                poll.map(Some)
            }
        });
        match outcome.await {
            None => "cancelled",
            Some(Ok(found)) => {
                let (found, mut versions) = (found.rows(), oldest..=begun.load(SeqCst));
                let is_current = versions.any(|version| self.answers[version % VERSIONS] == found);
                assert!(is_current, "{sql} returned {found:?}");
                "right"
            }
            Some(Err(error)) => {
                let is_clear = error.to_string().contains(".parquet")
                    && error.to_string().contains("was changed or deleted");
                assert!(is_clear && totals(0) > all_complete, "{sql}: {error}");
                "told of a replaced file"
            }
        }
    }

    async fn set_budget(&self, bytes: usize) {
        for name in ["footer", "statistics"] {
            self.context.sql(&format!("SET fastscan.{name}_cache_size = {bytes}")).await.unwrap();
        }
    }

    fn assert_within(&self, budget: usize) {
        let (footers, statistics) = caches(&self.context);
        let used = [footers.bytes(), statistics.unwrap().bytes()];
        assert!(used.iter().all(|bytes| *bytes <= budget), "{used:?} bytes for {budget}");
    }
}

async fn stress(place: Place) {
    let context = Plugins::All.session(partitions(2));
    let location = match &place {
        Place::Folder(folder) => format!("{}/", folder.display()),
        Place::Store(store) => {
            let url = "memory://bucket/".parse().unwrap();
            context.register_object_store(&url, Arc::clone(store) as _);
            url.into()
        }
    };
    let mut answers = Vec::new();
    for version in 0..VERSIONS {
        answers.push(run(&oracle(rows(0, version)), &query(0)).await.unwrap().rows());
    }
    let table = Arc::new(Table { place, context, answers, replacements: Default::default() });
    for file in 0..FILES {
        table.write(file, 0).await;
    }
    table.set_budget(BUDGETS[0]).await;
    table.context.sql(&create_statement(location)).await.unwrap();

    let mut counts = Counts::default();
    let start = |number: usize| {
        let patience = if number % 5 == 4 { number / 5 % 4 } else { usize::MAX };
        let table = Arc::clone(&table);
        tokio::spawn(async move { table.check(number % FILES, patience).await })
    };
    for (round, budgets) in BUDGETS.windows(2).enumerate() {
        let mut running: FuturesUnordered<_> = (0..AT_ONCE).map(start).collect();
        let mut finished = 0;
        while let Some(outcome) = running.next().await {
            counts.add(outcome.unwrap(), 1);
            finished += 1;
            if finished <= AT_ONCE / 4 {
                running.push(start(AT_ONCE + finished));
            }
            if finished % 6 == 0 {
                table.replace((finished / 6 + 5 * round) % FILES).await;
                counts.add("replacements", 1);
            }
            if finished == AT_ONCE / 8 {
                table.set_budget(budgets[1]).await;
            }
            // A query that began earlier still runs under the earlier budget.
            table.assert_within(budgets[0]);
        }
        assert_eq!(table.check(round, usize::MAX).await, "right");
        table.assert_within(budgets[1]);
        counts.add("footer bytes kept", caches(&table.context).0.bytes());
    }
    println!("{:>10} told of a replaced file", counts.get("told of a replaced file"));
    counts.require(&["right", "cancelled", "replacements", "footer bytes kept"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn local_files_under_load() {
    let folder = TempDir::new().unwrap();
    let stress = stress(Place::Folder(folder.path().to_owned()));
    tokio::time::timeout(WATCHDOG, stress).await.expect("the queries are deadlocked");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn remote_files_under_load() {
    let stress = stress(Place::Store(Arc::default()));
    tokio::time::timeout(WATCHDOG, stress).await.expect("the queries are deadlocked");
}
