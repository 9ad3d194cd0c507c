//! The interactive shell, with datafusion-cli's completion, validation and highlighting.

use std::ops::ControlFlow;

use datafusion_cli::helper::CliHelper;
use rustyline::Editor;
use rustyline::error::ReadlineError;
use rustyline::history::DefaultHistory;

use crate::console::{self, Failure, OutputError};
use crate::runner::Runner;
use crate::script::Script;

/// The file in which datafusion-cli keeps its history too.
const HISTORY: &str = ".history";

pub async fn run(runner: &mut Runner) -> Result<(), Failure> {
    let mut editor = Editor::<CliHelper, DefaultHistory>::new()?;
    // There is none before the first session.
    let _ = editor.load_history(HISTORY);
    let outcome = read_and_run(&mut editor, runner).await;
    if let Err(cause) = editor.save_history(HISTORY) {
        console::warn(format_args!("The history was not saved in {HISTORY}: {cause}"));
    }
    outcome
}

async fn read_and_run(
    editor: &mut Editor<CliHelper, DefaultHistory>,
    runner: &mut Runner,
) -> Result<(), Failure> {
    loop {
        // A `SET` may have changed the dialect.
        let dialect = runner.executor.engine.context().copied_config().options().sql_parser.dialect;
        editor.set_helper(Some(CliHelper::new(&dialect, runner.executor.printer.options.color)));
        let entry = match editor.readline("> ") {
            Ok(entry) => entry,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(()),
            Err(cause) => return Err(cause.into()),
        };
        editor.add_history_entry(entry.trim_end())?;
        let outcome = tokio::select! {
            outcome = run_entry(runner, &entry) => outcome,
            _ = tokio::signal::ctrl_c() => Err("interrupted".into()),
        };
        match outcome {
            Ok(ControlFlow::Continue(())) => {}
            Ok(ControlFlow::Break(())) => return Ok(()),
            Err(failure) if failure.is::<OutputError>() => return Err(failure),
            Err(failure) => console::warn(failure),
        }
    }
}

/// Runs the statements of one entry, going on after one that fails.
async fn run_entry(runner: &mut Runner, entry: &str) -> Result<ControlFlow<()>, Failure> {
    let mut script = Script::new(entry.as_bytes())?;
    while let Some((_, statement)) = script.next_statement()? {
        match runner.run(&statement, 0).await {
            Ok(ControlFlow::Continue(())) => {}
            Err(failure) if !failure.is::<OutputError>() => console::warn(failure),
            end => return end,
        }
    }
    Ok(ControlFlow::Continue(()))
}
