//! `fastscan purge`: drops an Iceberg table and deletes its files.

mod summary;

use std::io::{self, Write};
use std::time::Instant;

use datafusion_fastscan_iceberg::{Error, Progress, PurgePlan};
use iceberg::TableIdent;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::catalog::CatalogArgs;
use crate::console::{Failure, Status};

type Result<T> = std::result::Result<T, Failure>;

/// Drop an Iceberg table and delete its files
///
/// If a purge is interrupted or some deletes fail, run the same command again to finish it.
#[derive(Debug, clap::Args)]
#[command(mut_arg("catalog_uri", |uri| uri.required(true)))]
pub struct PurgeArgs {
    /// The table, as NAMESPACE.NAME
    #[arg(value_parser = parse_table)]
    table: TableIdent,

    #[command(flatten)]
    catalog: CatalogArgs,

    /// Show what would be deleted, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Do not ask before deleting
    #[arg(long, short)]
    yes: bool,

    /// List every file to delete
    #[arg(long)]
    list_files: bool,

    /// Go on without what cannot be read; tables that are skipped are not checked for shared files
    #[arg(long)]
    skip_unreadable: bool,

    /// Do not read other tables' manifests; files that they imported from this table are deleted
    #[arg(long)]
    skip_other_manifests: bool,

    /// Also delete files outside the table's location; for a copy, those are the original's
    #[arg(long)]
    delete_outside_location: bool,
}

/// Runs the command. The exit code is a failure if the user declines or some files stay
/// that should have gone.
pub async fn run(args: PurgeArgs) -> Result<Status> {
    let mut started = Instant::now();
    let catalog = args.catalog.open().await?.ok_or("--catalog-uri is missing")?;
    let bar = ProgressBar::hidden().with_style(ProgressStyle::with_template("{msg} {wide_bar}")?);
    let purge = catalog
        .purge(args.table.clone())
        .skip_other_manifests(args.skip_other_manifests)
        .skip_unreadable(args.skip_unreadable)
        .delete_outside_location(args.delete_outside_location)
        .on_progress(|progress| show_progress(&bar, progress));

    let plan = loop {
        let plan = with_bar(&bar, purge.plan()).await?;
        if let Some(twin) = plan.copied_metadata_file() {
            writeln!(
                io::stderr(),
                "This catalog looks like a copy: {} is beside it, yet it points to the original.",
                twin.display()
            )?;
        }
        summary::plan(&mut io::stdout().lock(), &args, &plan)?;
        if args.dry_run {
            writeln!(io::stdout(), "Dry run: nothing was changed.")?;
            return Ok(Status::Success);
        }
        if args.yes {
            break plan;
        }
        if !confirm(&args.table, &plan).await? {
            writeln!(
                io::stderr(),
                "Nothing was changed. Pass --yes to purge without being asked."
            )?;
            return Ok(Status::Failure);
        }
        started = Instant::now();
        if with_bar(&bar, purge.is_current(&plan)).await? {
            break plan;
        }
        writeln!(io::stderr(), "The table changed after planning. Planning again.")?;
    };

    let has_successor = plan.has_successor();
    let report = with_bar(&bar, purge.execute(plan)).await?;
    summary::report(&mut io::stdout().lock(), &report)?;
    if !report.is_complete() {
        summary::failures(&mut io::stderr().lock(), &report)?;
        return Ok(Status::Failure);
    }
    let which = if has_successor { "the earlier " } else { "" };
    let (table, seconds) = (&args.table, started.elapsed().as_secs_f64());
    writeln!(io::stdout(), "Purged {which}{table} in {seconds:.2} s.")?;
    Ok(Status::Success)
}

/// Shows the bar, if there is a terminal, for as long as `step` runs.
async fn with_bar<T>(
    bar: &ProgressBar,
    step: impl Future<Output = datafusion_fastscan_iceberg::Result<T>>,
) -> Result<T> {
    bar.reset();
    bar.set_draw_target(ProgressDrawTarget::stderr());
    let result = step.await;
    bar.finish_and_clear();
    result.map_err(with_hint)
}

/// Names the flag that is the way out.
fn with_hint(error: Error) -> Failure {
    match error {
        Error::Unreadable(_) => format!(
            "{error}\nNothing was deleted. Pass --skip-unreadable to go on without what cannot be read."
        )
        .into(),
        other => other.into(),
    }
}

fn show_progress(bar: &ProgressBar, progress: Progress) {
    match progress {
        Progress::Planning { read } => bar.set_message(format!("Planning: read {read} files")),
        Progress::OtherTables { done, total, read } => {
            if (done, read) == (0, 0) {
                // A log has no bar, and this step can take long. A closed stream need not stop it.
                let _ = bar.suspend(|| {
                    let tables = if total == 1 { "table" } else { "tables" };
                    writeln!(
                        io::stderr(),
                        "Reading the manifests of {total} other {tables} to find shared files \
                         (--skip-other-manifests skips this)."
                    )
                });
            }
            bar.set_length(total);
            bar.set_position(done);
            bar.set_message(format!("Other tables: {done} of {total}, read {read} files"));
        }
        Progress::Deleting { done, total } => {
            bar.set_length(total);
            bar.set_position(done);
            bar.set_message(format!("Deleting: {done} of {total} files"));
        }
        _ => {}
    }
}

async fn confirm(table: &TableIdent, plan: &PurgePlan) -> Result<bool> {
    let files = summary::files(plan.to_delete().count() as u64);
    let action = if plan.is_resumed() { "Finish the earlier purge of" } else { "Drop" };
    write!(io::stderr(), "{action} {table} and delete {files} for good? [y/N] ")?;
    let answer = tokio::task::spawn_blocking(|| {
        let mut answer = String::new();
        io::stdin().read_line(&mut answer).map(|_| answer)
    });
    let answer = answer.await??.trim().to_ascii_lowercase();
    Ok(matches!(answer.as_str(), "y" | "yes"))
}

fn parse_table(text: &str) -> Result<TableIdent> {
    if !text.contains('.') || text.split('.').any(str::is_empty) {
        return Err("expected NAMESPACE.NAME, such as db.events".into());
    }
    Ok(TableIdent::from_strs(text.split('.'))?)
}
