//! Runs SQL from arguments, files, a pipe or the terminal.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use datafusion::prelude::SessionContext;
use datafusion_cli::command::{Command, OutputFormat};
use datafusion_cli::exec::{exec_from_commands, exec_from_repl};
use datafusion_cli::object_storage::instrumented::InstrumentedObjectStoreRegistry;
use datafusion_cli::object_storage::is_stdin_location;
use datafusion_cli::print_options::PrintOptions;

use crate::Failure;
use crate::args::ShellArgs;
use crate::script::Script;

struct Shell {
    context: SessionContext,
    printing: PrintOptions,
    failed: bool,
}

pub async fn run(args: ShellArgs) -> Result<ExitCode, Failure> {
    let interactive = args.command.is_empty() && args.file.is_empty();
    let startup = match &args.rc {
        Some(files) => files.clone(),
        None => std::env::home_dir()
            .map(|home| home.join(".datafusionrc"))
            .into_iter()
            .filter(|rc| rc.exists())
            .collect(),
    };
    // All are opened first, so that a mistyped name is found before anything runs.
    let scripts = if interactive { &startup } else { &args.file };
    let scripts: Vec<_> = scripts.iter().map(open).collect::<Result<_, _>>()?;
    if let Some(folder) = &args.data_path {
        std::env::set_current_dir(folder)
            .map_err(|cause| format!("cannot use {}: {cause}", folder.display()))?;
    }
    if !args.quiet {
        let plug_ins = if args.stock { ", plug-ins off" } else { "" };
        println!(
            "fastscan {} on DataFusion {}{plug_ins}",
            env!("CARGO_PKG_VERSION"),
            datafusion::DATAFUSION_VERSION
        );
    }

    let profiled = Arc::new(
        InstrumentedObjectStoreRegistry::new().with_profile_mode(args.object_store_profiling),
    );
    let sql_on_stdin =
        interactive || args.file.iter().any(|file| is_stdin_location(&file.to_string_lossy()));
    let mut shell = Shell {
        context: crate::session::build(&args, sql_on_stdin, &profiled).await?,
        printing: PrintOptions {
            format: args.format,
            quiet: args.quiet,
            maxrows: args.maxrows,
            color: args.color,
            instrumented_registry: profiled,
        },
        failed: false,
    };
    for (path, file) in scripts {
        shell.run_script(path, BufReader::new(file)).await?;
    }
    if !interactive {
        exec_from_commands(&shell.context, args.command, &shell.printing).await?;
    } else if io::stdin().is_terminal() {
        exec_from_repl(&shell.context, &mut shell.printing).await?;
    } else {
        shell.run_script(Path::new("standard input"), io::stdin().lock()).await?;
    }
    Ok(if shell.failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn open(path: &PathBuf) -> Result<(&Path, File), String> {
    let file =
        File::open(path).map_err(|cause| format!("cannot open {}: {cause}", path.display()))?;
    Ok((path, file))
}

impl Shell {
    /// As in datafusion-cli, a script goes on after a statement fails.
    async fn run_script(&mut self, path: &Path, input: impl BufRead) -> Result<(), Failure> {
        let unreadable = |cause| format!("cannot read {}: {cause}", path.display());
        let mut script = Script::new(input).map_err(unreadable)?;
        while let Some((line, statement)) = script.next_statement().map_err(unreadable)? {
            let outcome = match statement.strip_prefix('\\') {
                Some(command) => match command.trim().parse() {
                    Ok(Command::Quit) => break,
                    Ok(command) => self.run_command(command).await,
                    Err(()) => {
                        Err(format!("\\{} is not a command; \\? lists them", command.trim()).into())
                    }
                },
                None => exec_from_commands(&self.context, vec![statement], &self.printing)
                    .await
                    .map_err(Into::into),
            };
            if let Err(failure) = outcome {
                eprintln!("Error at line {line} of {}: {failure}", path.display());
                self.failed = true;
            }
        }
        Ok(())
    }

    async fn run_command(&mut self, command: Command) -> Result<(), Failure> {
        match command {
            Command::OutputFormat(None) => {
                println!("The output format is {:?}.", self.printing.format)
            }
            Command::OutputFormat(Some(setting)) => {
                let unknown = |()| format!("\\pset {setting} is not a setting");
                setting.parse::<OutputFormat>().map_err(unknown)?.execute(&mut self.printing)?;
            }
            other => other.execute(&self.context, &mut self.printing).await?,
        }
        Ok(())
    }
}
