//! The child process: runs one file in one setup, and reports on each record.

use std::fs::File;
use std::io::Write;
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use clap::{Args, ValueEnum};
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_fastscan::FastscanTable;
use datafusion_sqllogictest::{TestContext, df_value_validator, value_normalizer};
use futures::FutureExt;
use sqllogictest::{RecordOutput, Runner, TestError, TestErrorKind, strict_column_validator};

use crate::Result;
use crate::engine::Engine;
use crate::outcome::{Outcome, Status};
use crate::setup::{Setup, value_name};
use crate::sql::{self, Record};

/// Unoptimised planning of the suite's deepest expressions needs more than the default.
const STACK_BYTES: usize = 16 << 20;

/// Which queries run. Records that may change the session always do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Scope {
    Everything,
    ParquetReads,
    MemoryReads,
}

#[derive(Debug, Clone, Args)]
pub struct Job {
    pub file: PathBuf,
    /// The scratch folder.
    #[arg(long)]
    pub root: PathBuf,
    #[command(flatten)]
    pub setup: Setup,
    /// The file's name in DataFusion's suite, which selects its fixtures.
    #[arg(long)]
    pub upstream_name: Option<PathBuf>,
    #[arg(long, value_enum)]
    pub scope: Scope,
    /// Records to run even if out of scope. The run ends with the last of them.
    #[arg(long)]
    pub wanted: Vec<usize>,
    #[arg(long)]
    pub timeout: u64,
    /// Rewrites the file with the actual results instead of checking them.
    #[arg(long)]
    pub complete: bool,
}

impl Job {
    /// The command-line arguments that parse to `self`.
    pub fn arguments(&self) -> Vec<String> {
        let mut arguments = vec![
            self.file.display().to_string(),
            format!("--root={}", self.root.display()),
            format!("--scope={}", value_name(&self.scope)),
            format!("--timeout={}", self.timeout),
        ];
        arguments.extend(self.setup.arguments());
        let name = self.upstream_name.iter();
        arguments.extend(name.map(|name| format!("--upstream-name={}", name.display())));
        arguments.extend(self.wanted.iter().map(|index| format!("--wanted={index}")));
        arguments.extend(self.complete.then(|| "--complete".to_owned()));
        arguments
    }

    pub fn report_path(&self) -> PathBuf {
        self.root.join(".report")
    }
}

/// Runs `job` on another thread, and gives up if a record takes too long.
pub fn run(job: Job) -> Result<()> {
    let timeout = job.timeout;
    let (progress, watched) = mpsc::channel();
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        // One thread keeps the order of partitions' output as repeatable as it can be.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(run_file(&job, &progress))
    })?;
    loop {
        match watched.recv_timeout(Duration::from_secs(timeout)) {
            Ok(()) => {}
            Err(RecvTimeoutError::Timeout) => return Err(format!("hung for {timeout} s").into()),
            Err(RecvTimeoutError::Disconnected) => return thread.join().map_err(|_| "panicked")?,
        }
    }
}

async fn run_file(job: &Job, progress: &Sender<()>) -> Result<()> {
    let records = sql::parse(&job.file)?;
    let mut report = File::create(job.report_path())?;
    let Some(fixtures) = fixtures(job).await else {
        let detail = "the file's fixtures could not be set up".to_owned();
        for outcome in records.iter().enumerate().filter_map(|(at, record)| begun(at, record)) {
            let outcome = Outcome { status: Status::Failed, detail: detail.clone(), ..outcome };
            report.write_all(outcome.to_line().as_bytes())?;
        }
        return Ok(());
    };
    let name = job.upstream_name.as_deref().unwrap_or(Path::new(""));
    let engine = Engine::new(fixtures.session_ctx().clone(), job.setup, name, &job.root);
    let mut runner = Runner::new(|| async { Ok(engine.clone()) });
    runner.add_label("Datafusion");
    runner.with_column_validator(strict_column_validator);
    runner.with_normalizer(value_normalizer);
    runner.with_validator(df_value_validator);
    if job.upstream_name.is_none() {
        engine.register_last_scan();
        let folder = job.file.parent().unwrap_or(&job.root);
        runner.set_var("SLT_DIR".to_owned(), folder.display().to_string());
    }
    if job.complete {
        let (values, columns) = (df_value_validator, strict_column_validator);
        let done = runner.update_test_file(&job.file, " ", values, value_normalizer, columns).await;
        return done.map_err(|error| error.to_string().into());
    }

    let end = job.wanted.iter().max().map_or(records.len(), |last| last + 1);
    for (index, record) in records.into_iter().enumerate().take(end) {
        let Some(mut outcome) = begun(index, &record) else {
            runner.run_async(record).await.map_err(|error| error.to_string())?;
            continue;
        };
        progress.send(())?;
        if !job.wanted.contains(&index) && !in_scope(job.scope, engine.context(), &record).await {
            continue;
        }
        report.write_all(outcome.to_line().as_bytes())?;
        (outcome.status, outcome.detail) =
            match AssertUnwindSafe(runner.run_async(record)).catch_unwind().await {
                Ok(Ok(RecordOutput::Nothing)) => (Status::Skipped, String::new()),
                Ok(Ok(_)) => (Status::Passed, String::new()),
                Ok(Err(error)) => (classify(&error), error.kind().display(false).to_string()),
                Err(panic) => {
                    let text = panic.downcast_ref::<String>().map(String::as_str);
                    let text = text.or(panic.downcast_ref::<&str>().copied());
                    (Status::Failed, format!("panicked: {}", text.unwrap_or("no message")))
                }
            };
        outcome.scanned = engine.take_scanned();
        report.write_all(outcome.to_line().as_bytes())?;
    }
    Ok(())
}

async fn fixtures(job: &Job) -> Option<TestContext> {
    let Some(name) = &job.upstream_name else {
        // A fixed number of partitions makes plans the same on every machine.
        let config = SessionConfig::new().with_target_partitions(4).with_information_schema(true);
        return Some(TestContext::new(SessionContext::new_with_config(config).enable_url_table()));
    };
    // Fixtures panic when their data is missing.
    AssertUnwindSafe(TestContext::try_new_for_test_file(name)).catch_unwind().await.ok()?
}

fn begun(index: usize, record: &Record) -> Option<Outcome> {
    let (location, _) = sql::checked(record)?;
    let place = format!("{}:{}", location.file(), location.line());
    Some(Outcome {
        index,
        place,
        status: Status::Unfinished,
        detail: String::new(),
        scanned: false,
    })
}

async fn in_scope(scope: Scope, context: &SessionContext, record: &Record) -> bool {
    let sql = match record {
        Record::Query { sql, .. } | Record::Statement { sql, .. } => sql,
        _ => return true,
    };
    if scope == Scope::Everything || !sql::only_reads(sql) {
        return true;
    }
    if scope == Scope::MemoryReads && sql::is_explain(sql) {
        return false;
    }
    let Ok(plan) = context.state().create_logical_plan(sql).await else {
        // Hiding this would hide a table that the plug-ins failed to create.
        return true;
    };
    let is_wanted = |table: &dyn TableProvider| match table.downcast_ref::<ListingTable>() {
        _ if scope == Scope::MemoryReads => table.is::<MemTable>(),
        Some(listing) => listing.options().format.get_ext() == "parquet",
        None => table.is::<FastscanTable>(),
    };
    let search = plan.apply_with_subqueries(|node| {
        let found = matches!(node, LogicalPlan::TableScan(scan)
            if source_as_provider(&scan.source).is_ok_and(|table| is_wanted(table.as_ref())));
        Ok(if found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    !matches!(search, Ok(TreeNodeRecursion::Continue))
}

/// Tells the differences that the plug-ins may cause from the rest.
fn classify(error: &TestError) -> Status {
    let TestErrorKind::QueryResultMismatch { sql, expected, actual } = error.kind() else {
        return Status::Failed;
    };
    let lines = |text: &str| -> Vec<_> { text.lines().map(|l| l.trim_end().to_owned()).collect() };
    if sql::is_explain(&sql) {
        // A plan that involves neither Parquet nor our rules has no reason to differ.
        let is_ours = |plan: &String| plan.contains("parquet") || plan.contains("fastscan");
        let differs = is_ours(&expected) || is_ours(&actual);
        return if differs { Status::PlanDiffers } else { Status::Failed };
    }
    let (mut expected, mut actual) = (lines(&expected), lines(&actual));
    if actual.iter().filter(|line| !line.starts_with("fastscan.")).eq(&expected) {
        return Status::SettingsDiffer;
    }
    expected.sort();
    actual.sort();
    match expected == actual && !sql::has_order_by(&sql) {
        true => Status::OrderDiffers,
        false => Status::Failed,
    }
}
