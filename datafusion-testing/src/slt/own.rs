//! `slt run`: files in which every record must pass.

use std::path::{Path, PathBuf};

use clap::Args;

use crate::outcome::Status;
use crate::setup::Setup;
use crate::tally::Tally;
use crate::worker::{Job, Scope};
use crate::workspace::slt_files;
use crate::{Result, Selection, lint, pool};

#[derive(Args)]
pub struct Options {
    /// Files, or folders to search for .slt files [default: this project's]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    selection: Selection,
    /// Writes the actual results into the files as their expected results, then checks them.
    #[arg(long)]
    complete: bool,
    /// The folder that relative paths in the SQL start from [default: a new, empty one per file]
    #[arg(long, short = 'C', value_name = "FOLDER")]
    directory: Option<PathBuf>,
    #[command(flatten)]
    setup: Setup,
}

pub fn run(options: &Options) -> Result<Tally> {
    let ours = [Path::new(env!("CARGO_MANIFEST_DIR")).join("slt")];
    let mut files = Vec::new();
    for path in if options.paths.is_empty() { &ours[..] } else { &options.paths } {
        for file in slt_files(path)? {
            if options.selection.includes(&file) && lint::check(&file)? > 0 {
                files.push(file);
            }
        }
    }
    if files.is_empty() {
        return Err("no .slt file with records matches".into());
    }
    if let Some(folder) = options.directory.as_ref().filter(|folder| !folder.is_dir()) {
        return Err(format!("{} is not a folder", folder.display()).into());
    }
    // Files may include the same part, which two processes must not rewrite at once.
    let jobs = if options.complete { 1 } else { options.selection.jobs() };
    let tallies = pool::map(&files, jobs, || Ok(()), |(), file| run_file(options, file))?;
    Ok(tallies.into_iter().sum())
}

fn run_file(options: &Options, file: &Path) -> Result<Tally> {
    let run = |complete| -> Result<_> {
        let scratch = tempfile::tempdir()?;
        let job = Job {
            file: file.canonicalize()?,
            root: scratch.path().canonicalize()?,
            setup: options.setup,
            upstream_name: None,
            scope: Scope::Everything,
            wanted: Vec::new(),
            timeout: options.selection.timeout,
            complete,
        };
        pool::run_job(&job, options.directory.as_ref().unwrap_or(&job.root))
    };
    // Completing reports nothing unless it fails.
    let mut outcomes = if options.complete { run(true)? } else { Vec::new() };
    if outcomes.is_empty() {
        outcomes = run(false)?;
    }
    let mut tally = Tally::default();
    for outcome in outcomes {
        match outcome.status {
            Status::Passed => tally.exact += 1,
            Status::Skipped => tally.not_run += 1,
            _ => {
                println!("FAILED {}\n{}\n", outcome.place, outcome.detail);
                tally.failed += 1;
            }
        }
    }
    println!("{}: {tally}", file.display());
    Ok(tally)
}
