//! What the command prints before and after deleting.

use std::collections::BTreeMap;
use std::io::{Result, Write};

use datafusion_fastscan_iceberg::{FileKind, KeepReason, PurgePlan, PurgeReport, TableFile, Tally};
use indicatif::{HumanBytes, HumanCount};

use super::PurgeArgs;

pub fn plan(out: &mut impl Write, args: &PurgeArgs, plan: &PurgePlan) -> Result<()> {
    let table = &args.table;
    if plan.is_resumed() {
        writeln!(out, "An earlier purge of {table} is unfinished.")?;
    }
    if plan.has_successor() {
        writeln!(out, "The table that now has this name will be left alone.")?;
    }
    if let Some(location) = plan.metadata_location() {
        writeln!(out, "{table} is at {location}")?;
    }
    for problem in plan.skipped() {
        writeln!(out, "Skipping {problem}")?;
    }
    if args.list_files {
        for file in plan.to_delete() {
            writeln!(out, "delete {}", file.location())?;
        }
    }
    // With --yes the report follows at once and says the same.
    if args.dry_run || !args.yes {
        totals(out, "To delete", &plan.totals())?;
        kept(out, "Keeping", plan.to_keep())?;
    }
    Ok(())
}

pub fn report(out: &mut impl Write, report: &PurgeReport) -> Result<()> {
    if report.planned_again {
        writeln!(out, "A commit landed after planning, so the purge planned again.")?;
        for problem in &report.skipped {
            writeln!(out, "Skipped {problem}")?;
        }
    }
    kept(out, "Kept", report.kept.iter())?;
    totals(out, "Deleted", &report.deleted)?;
    if report.already_gone > 0 {
        writeln!(out, "Already gone: {}", files(report.already_gone))?;
    }
    Ok(())
}

pub fn failures(out: &mut impl Write, report: &PurgeReport) -> Result<()> {
    for failure in &report.failed {
        writeln!(out, "cannot delete {failure}")?;
    }
    writeln!(
        out,
        "The purge is unfinished: {} could not be deleted, and {} of metadata stayed to keep \
         track of them. Run the same command again to retry.",
        files(report.failed.len() as u64),
        files(report.held_back)
    )
}

pub fn files(count: u64) -> String {
    let noun = if count == 1 { "file" } else { "files" };
    format!("{} {noun}", HumanCount(count))
}

fn totals(out: &mut impl Write, heading: &str, by_kind: &BTreeMap<FileKind, Tally>) -> Result<()> {
    writeln!(out, "{heading}:")?;
    let mut row = |label: &dyn std::fmt::Display, tally: Tally| {
        let files = HumanCount(tally.files).to_string();
        let bytes = HumanBytes(tally.bytes).to_string();
        writeln!(out, "  {label:<16} {files:>11} {bytes:>12}")
    };
    let mut total = Tally::default();
    for (kind, tally) in by_kind {
        row(kind, *tally)?;
        total.files += tally.files;
        total.bytes = total.bytes.saturating_add(tally.bytes);
    }
    row(&"total", total)
}

fn kept<'a>(
    out: &mut impl Write,
    verb: &str,
    kept: impl Iterator<Item = &'a TableFile>,
) -> Result<()> {
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for file in kept {
        if let Some(reason) = file.keep_reason() {
            by_reason.entry(reason).or_default().push(file.location());
        }
    }
    for (reason, mut locations) in by_reason {
        let count = files(locations.len() as u64);
        let hint = match reason {
            KeepReason::OutsideLocation | KeepReason::SymbolicLink | KeepReason::CopiedTable => {
                " (see --delete-outside-location)"
            }
            _ => "",
        };
        writeln!(out, "{verb} {count}: {reason}{hint}")?;
        // That reason covers every data file, so a list would add nothing.
        if reason != KeepReason::GcDisabled {
            locations.sort_unstable();
            for location in locations {
                writeln!(out, "  {location}")?;
            }
        }
    }
    Ok(())
}
