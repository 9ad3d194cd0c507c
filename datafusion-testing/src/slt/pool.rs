//! Runs workers as child processes, several at a time.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::Result;
use crate::outcome::{Outcome, Status};
use crate::worker::Job;

/// Calls `work` on each item from `jobs` threads, each with its own result of `prepare`.
pub fn map<T: Sync, S, R: Send>(
    items: &[T],
    jobs: usize,
    prepare: impl Fn() -> Result<S> + Sync,
    work: impl Fn(&S, &T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let next = AtomicUsize::new(0);
    let drain = || -> Result<Vec<R>> {
        let state = prepare()?;
        let claimed = std::iter::from_fn(|| items.get(next.fetch_add(1, Ordering::Relaxed)));
        claimed.map(|item| work(&state, item)).collect()
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..jobs.min(items.len())).map(|_| scope.spawn(drain)).collect();
        let mut results = Vec::new();
        for thread in threads {
            results.extend(thread.join().map_err(|_| "a thread of the runner panicked")??);
        }
        Ok(results)
    })
}

/// Runs `job` in `directory`. If its process fails, the last outcome is `Unfinished`.
pub fn run_job(job: &Job, directory: &Path) -> Result<Vec<Outcome>> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("worker").args(job.arguments()).current_dir(directory).stdin(Stdio::null());
    // A backtrace would become part of error messages.
    command.env("RUST_BACKTRACE", "0");
    if job.upstream_name.is_some() {
        command.env("ARROW_TEST_DATA", job.root.join("testing/data"));
        command.env("PARQUET_TEST_DATA", job.root.join("parquet-testing/data"));
    }
    std::fs::write(job.report_path(), "")?;
    let output = command.output()?;
    let report = std::fs::read_to_string(job.report_path())?;
    let latest: BTreeMap<_, _> =
        report.lines().filter_map(Outcome::from_line).map(|line| (line.index, line)).collect();
    let mut outcomes: Vec<_> = latest.into_values().collect();
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        let detail = format!("the file's process ended with {}\n{stderr}", output.status);
        let place = match outcomes.pop_if(|last| last.status == Status::Unfinished) {
            Some(last) => last.place,
            None => job.file.display().to_string(),
        };
        let status = Status::Unfinished;
        outcomes.push(Outcome { index: usize::MAX, place, status, detail, scanned: false });
    }
    Ok(outcomes)
}
