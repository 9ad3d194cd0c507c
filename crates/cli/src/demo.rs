//! `fastscan demo`: the same queries on one wide table, with and without the plug-ins.

mod table;

use std::num::NonZeroUsize;
use std::path::Path;
use std::time::{Duration, Instant};

use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::common::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionContext;
use datafusion_fastscan::FastscanExt;

use crate::console::{Failure, Status, print_line};

const WARM_RUNS: usize = 3;

/// Each gives its rows in one order, and none sums floats, so results compare exactly.
const QUERIES: [(&str, &str); 5] = [
    ("point", "SELECT service, latency FROM t WHERE id = 1234"),
    ("filter", "SELECT count(*), max(latency) FROM t WHERE status = 500"),
    ("group", "SELECT service, count(*), max(latency) FROM t GROUP BY service ORDER BY service"),
    ("top-k", "SELECT id, service FROM t ORDER BY id DESC LIMIT 10"),
    ("min/max", "SELECT count(*), min(id), max(id) FROM t"),
];

#[derive(Debug, clap::Args)]
pub struct DemoArgs {
    /// Files in the table
    #[arg(long, default_value = "64")]
    files: NonZeroUsize,

    /// Columns in the table, of which the queries touch four
    #[arg(long, default_value_t = 1024, value_parser = clap::value_parser!(u32).range(4..=100_000))]
    columns: u32,
}

struct Timing {
    /// Creating the table in a new session, and the first run.
    first: Duration,
    /// The median of the later runs.
    warm: Duration,
    rows: Vec<String>,
}

pub async fn run(args: DemoArgs) -> Result<Status, Failure> {
    let folder = tempfile::Builder::new().prefix("fastscan-demo").tempdir()?;
    // Returning, rather than dying, removes the folder.
    tokio::select! {
        outcome = compare(&args, folder.path()) => outcome,
        _ = tokio::signal::ctrl_c() => Err("interrupted".into()),
    }
}

async fn compare(args: &DemoArgs, folder: &Path) -> Result<Status, Failure> {
    print_line(format_args!(
        "Writing {} files of {} columns to {}",
        args.files,
        args.columns,
        folder.display()
    ))?;
    table::write(folder, args.files.get(), args.columns as usize).await?;
    if cfg!(debug_assertions) {
        print_line("This is a debug build: use --release for times that mean something.")?;
    }
    print_line(
        "\nMilliseconds, with default settings. A first run includes creating the table.\n",
    )?;
    print_line(format_args!("{:8} {:^30}   {:^30}", "", "first run", "warm"))?;
    let columns = format!("{:>10}{:>10}{:>10}", "stock", "fastscan", "speed-up");
    print_line(format_args!("{:8} {columns}   {columns}   rows", "query"))?;
    let mut all_match = true;
    for (name, sql) in QUERIES {
        let builder = || SessionStateBuilder::new().with_default_features();
        let stock = time(builder(), folder, sql).await?;
        let ours = time(builder().with_fastscan(), folder, sql).await?;
        let matches = stock.rows.iter().chain(&ours.rows).all(|rows| *rows == stock.rows[0]);
        let (first, warm) =
            (side_by_side(stock.first, ours.first), side_by_side(stock.warm, ours.warm));
        print_line(format_args!(
            "{name:8} {first}   {warm}   {}",
            if matches { "match" } else { "DIFFER" }
        ))?;
        all_match &= matches;
    }
    if all_match { Ok(Status::Success) } else { Err("the engines returned different rows".into()) }
}

fn side_by_side(stock: Duration, ours: Duration) -> String {
    let (stock, ours) = (stock.as_secs_f64() * 1e3, ours.as_secs_f64() * 1e3);
    format!("{stock:>10.1}{ours:>10.1}{:>9.1}x", stock / ours)
}

async fn time(builder: SessionStateBuilder, folder: &Path, sql: &str) -> Result<Timing, Failure> {
    let context = SessionContext::new_with_state(builder.build());
    let url =
        url::Url::from_directory_path(folder).map_err(|()| "the temporary folder has no URL")?;
    let create = format!(
        "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{}'",
        url.as_str().replace('\'', "%27")
    );
    let mut started = Instant::now();
    context.sql(&create).await?;
    let (mut times, mut rows) = (Vec::new(), Vec::new());
    for _ in 0..=WARM_RUNS {
        let batches = context.sql(sql).await?.collect().await?;
        times.push(started.elapsed());
        rows.push(pretty_format_batches(&batches)?.to_string());
        started = Instant::now();
    }
    times[1..].sort_unstable();
    Ok(Timing { first: times[0], warm: times[1 + WARM_RUNS / 2], rows })
}
