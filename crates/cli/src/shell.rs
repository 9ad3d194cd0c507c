//! Starts the shell, and gives it SQL from arguments, files, a pipe or the terminal.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion_cli::object_storage::instrumented::InstrumentedObjectStoreRegistry;
use datafusion_cli::object_storage::is_stdin_location;
use datafusion_cli::print_options::{MaxRows, PrintOptions};

use crate::args::ShellArgs;
use crate::console::{Failure, Status, print_line};
use crate::engine::Engine;
use crate::printer::Printer;
use crate::runner::{Runner, open_script};
use crate::statement::Executor;

const DEFAULT_CATALOG_NAME: &str = "lake";

pub async fn run(args: ShellArgs) -> Result<Status, Failure> {
    let interactive = args.command.is_empty() && args.file.is_empty();
    let mut paths = match &args.rc {
        Some(files) => files.clone(),
        None if interactive => Vec::from_iter(default_rc()),
        None => Vec::new(),
    };
    paths.extend_from_slice(&args.file);
    // All are opened first, so that a mistyped name is found before anything runs.
    let scripts: Vec<_> = paths.iter().map(|path| open_script(path)).collect::<Result<_, _>>()?;
    if let Some(folder) = &args.data_path {
        std::env::set_current_dir(folder)
            .map_err(|cause| format!("cannot use {}: {cause}", folder.display()))?;
    }
    if !args.quiet {
        print_line(format_args!(
            "fastscan {} on DataFusion {}{}",
            env!("CARGO_PKG_VERSION"),
            datafusion::DATAFUSION_VERSION,
            if args.stock { ", plug-ins off" } else { "" }
        ))?;
    }

    let sql_on_stdin =
        interactive || paths.iter().any(|path| is_stdin_location(&path.to_string_lossy()));
    let mut runner = Runner { executor: executor(&args, sql_on_stdin).await?, has_failed: false };
    let feed = async {
        for (path, script) in paths.iter().zip(scripts) {
            runner.run_script(path, script, 0).await?;
        }
        if !interactive {
            for command in &args.command {
                if runner.run(command, 0).await?.is_break() {
                    break;
                }
            }
        } else if io::stdin().is_terminal() {
            crate::repl::run(&mut runner).await?;
        } else {
            runner.run_script(Path::new("standard input"), io::stdin().lock(), 0).await?;
        }
        Ok::<_, Failure>(())
    };
    let outcome = feed.await;
    runner.executor.engine.flush().await;
    outcome?;
    Ok(if runner.has_failed { Status::Failure } else { Status::Success })
}

fn default_rc() -> Option<PathBuf> {
    std::env::home_dir().map(|home| home.join(".datafusionrc")).filter(|rc| rc.exists())
}

async fn executor(args: &ShellArgs, sql_on_stdin: bool) -> Result<Executor, Failure> {
    let profiled = Arc::new(
        InstrumentedObjectStoreRegistry::new().with_profile_mode(args.object_store_profiling),
    );
    let context = crate::session::build(args, sql_on_stdin, &profiled).await?;
    let engine = Engine::new(context, args.catalog.fetch_credentials);
    if let Some(connection) = args.catalog.open().await? {
        let name = args.catalog.catalog_name.as_deref().unwrap_or(DEFAULT_CATALOG_NAME);
        engine.register_catalog(name, connection).await;
    }
    let options = PrintOptions {
        format: args.format,
        quiet: args.quiet,
        maxrows: MaxRows::Unlimited,
        color: args.color,
        instrumented_registry: profiled,
    };
    Ok(Executor { engine, printer: Printer { options, maxrows: args.maxrows } })
}
