//! Runs sqllogictest files with the plug-ins: DataFusion's suite, ours, or a user's.
//!
//! Each run of a file is a child process with a folder of its own, so that a crash or a hang
//! costs one file and names its record.

mod engine;
mod exceptions;
mod last_scan;
mod lint;
mod outcome;
mod own;
mod parquet_tables;
mod passes;
mod pool;
mod setup;
mod sql;
mod tally;
mod upstream;
mod verdict;
mod worker;
mod workspace;

use std::num::NonZeroUsize;
use std::path::Path;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Runs sqllogictest files with datafusion-fastscan.
#[derive(Parser)]
#[command(name = "slt")]
enum Cli {
    #[command(flatten)]
    Suite(Suite),
    /// Runs one file in this process.
    #[command(hide = true)]
    Worker(worker::Job),
}

#[derive(Subcommand)]
enum Suite {
    /// Runs your .slt files, or this project's. Every record must pass.
    Run(own::Options),
    /// Runs DataFusion's .slt files. Every record that stock DataFusion passes must pass.
    Upstream(upstream::Options),
}

/// What both suites accept.
#[derive(Args)]
struct Selection {
    /// Runs only the files whose path contains this text. May be repeated.
    #[arg(long, short, value_name = "TEXT")]
    filter: Vec<String>,
    /// How many files run at once [default: the number of cores]
    #[arg(long, short)]
    jobs: Option<NonZeroUsize>,
    /// Seconds after which a record counts as hung.
    #[arg(long, default_value_t = 600, value_name = "SECONDS")]
    timeout: u64,
}

impl Selection {
    fn includes(&self, path: &Path) -> bool {
        let path = path.to_string_lossy();
        self.filter.is_empty() || self.filter.iter().any(|text| path.contains(text))
    }

    fn jobs(&self) -> usize {
        self.jobs.or_else(|| std::thread::available_parallelism().ok()).map_or(1, usize::from)
    }
}

fn main() -> ExitCode {
    let total = match Cli::parse() {
        Cli::Worker(job) => worker::run(job).map(|()| None),
        Cli::Suite(Suite::Run(options)) => own::run(&options).map(Some),
        Cli::Suite(Suite::Upstream(options)) => upstream::run(&options).map(Some),
    };
    match total {
        Ok(None) => ExitCode::SUCCESS,
        Ok(Some(total)) => {
            println!("{total}");
            ExitCode::from(u8::from(total.failed > 0))
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(2)
        }
    }
}
