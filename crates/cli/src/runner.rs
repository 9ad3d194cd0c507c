//! Runs scripts, which hold SQL statements and backslash commands.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::ControlFlow;
use std::path::Path;

use datafusion_cli::command::Command;
use datafusion_cli::functions::Function;

use crate::console::{self, Failure, OutputError, print_line};
use crate::printer::{ResultKind, output_failure};
use crate::script::Script;
use crate::statement::Executor;

/// How deep `\i` may nest, so that a script that includes itself ends.
const MAX_INCLUDE_DEPTH: usize = 16;

pub struct Runner {
    pub executor: Executor,
    /// Whether a statement of a script has failed.
    pub has_failed: bool,
}

pub fn open_script(path: &Path) -> Result<BufReader<File>, String> {
    let file = File::open(path);
    file.map(BufReader::new).map_err(|cause| format!("cannot open {}: {cause}", path.display()))
}

impl Runner {
    /// Runs each statement as soon as it is read. As in datafusion-cli, a script goes on after a
    /// statement fails. `depth` counts the scripts that include this one.
    pub async fn run_script(
        &mut self,
        path: &Path,
        input: impl BufRead,
        depth: usize,
    ) -> Result<(), Failure> {
        let unreadable = |cause| format!("cannot read {}: {cause}", path.display());
        let mut script = Script::new(input).map_err(unreadable)?;
        while let Some((line, statement)) = script.next_statement().map_err(unreadable)? {
            match self.run(&statement, depth).await {
                Ok(ControlFlow::Continue(())) => {}
                Ok(ControlFlow::Break(())) => break,
                Err(failure) if failure.is::<OutputError>() => return Err(failure),
                Err(failure) => {
                    let place = format!("line {line} of {}", path.display());
                    console::warn(format_args!("Error at {place}: {failure}"));
                    self.has_failed = true;
                }
            }
        }
        Ok(())
    }

    /// Runs SQL or a backslash command. Breaks on `\q`.
    pub async fn run(&mut self, text: &str, depth: usize) -> Result<ControlFlow<()>, Failure> {
        let Some(command) = text.strip_prefix('\\') else {
            return self.executor.run(text).await.map(ControlFlow::Continue);
        };
        let command = match command.trim().split_once(char::is_whitespace) {
            Some((name, argument)) => format!("{name} {}", argument.trim_start()),
            None => command.trim().to_owned(),
        };
        let unknown = |()| format!("\\{command} is not a command; \\? lists them");
        self.run_command(command.parse().map_err(unknown)?, depth).await
    }

    /// datafusion-cli's own handlers would run SQL through its executor, and print with `println!`.
    async fn run_command(
        &mut self,
        command: Command,
        depth: usize,
    ) -> Result<ControlFlow<()>, Failure> {
        let Executor { engine, printer } = &mut self.executor;
        let options = &mut printer.options;
        match command {
            Command::Quit => return Ok(ControlFlow::Break(())),
            Command::Help => {
                let mut options = options.clone();
                options.format = printer.format(ResultKind::Description);
                command.execute(engine.context(), &mut options).await.map_err(output_failure)?;
            }
            Command::ListTables => self.executor.run("SHOW TABLES").await?,
            Command::DescribeTableStmt(name) => {
                self.executor.run(&format!("SHOW COLUMNS FROM {name}")).await?;
            }
            Command::Include(None) => return Err("\\i needs the name of a file".into()),
            Command::Include(Some(_)) if depth >= MAX_INCLUDE_DEPTH => {
                return Err(format!("\\i is nested more than {MAX_INCLUDE_DEPTH} deep").into());
            }
            Command::Include(Some(path)) => {
                let path = Path::new(&path);
                Box::pin(self.run_script(path, open_script(path)?, depth + 1)).await?;
            }
            Command::ListFunctions => {
                use Function::*;
                print_line("\\h has help on these statements:")?;
                for topic in [Select, Explain, Show, CreateTable, CreateTableAs, Insert, DropTable]
                {
                    print_line(format_args!("  {topic}"))?;
                }
            }
            Command::SearchFunctions(topic) => {
                let unknown = |()| format!("there is no help on {topic}; \\h lists the topics");
                print_line(topic.parse::<Function>().map_err(unknown)?.function_details()?)?;
            }
            Command::QuietMode(quiet) => {
                options.quiet = quiet.unwrap_or(options.quiet);
                print_line(format_args!("Quiet mode is {}.", options.quiet))?;
            }
            Command::OutputFormat(setting) => {
                if let Some(setting) = &setting {
                    let format = setting.strip_prefix("format ").map(|name| name.trim().parse());
                    let Some(Ok(format)) = format else {
                        return Err(format!(
                            "\\pset {setting} is not a setting; use \\pset format with csv, tsv, \
                             table, json, nd-json or automatic"
                        )
                        .into());
                    };
                    options.format = format;
                }
                // A quiet script's output holds only the rows that it exports.
                if setting.is_none() || !options.quiet {
                    print_line(format_args!("Output format is {:?}.", options.format))?;
                }
            }
            Command::ObjectStoreProfileMode(mode) => {
                let stores = &options.instrumented_registry;
                if let Some(mode) = mode {
                    let unknown = |_| format!("{mode} is not disabled, summary or trace");
                    stores.set_instrument_mode(mode.parse().map_err(unknown)?);
                }
                print_line(format_args!(
                    "Object store profiling is {}.",
                    stores.instrument_mode()
                ))?;
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}
