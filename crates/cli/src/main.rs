//! `fastscan`: datafusion-cli with the datafusion-fastscan plug-ins.

mod args;
mod buckets;
mod console;
mod demo;
mod piped_table;
mod printer;
mod purge;
mod repl;
mod runner;
mod script;
mod session;
mod shell;
mod statement;
mod stores;

use std::process::ExitCode;

use clap::Parser;

use crate::args::{Args, Command};
use crate::console::OutputError;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The status that a Unix shell reports for a program that a closed pipe has ended.
const CLOSED_PIPE: u8 = 141;

#[tokio::main]
async fn main() -> ExitCode {
    let args = Args::parse();
    // A fault in the index is only a warning, which the user should still see.
    let filter = if args.shell.quiet { "error" } else { "error,datafusion_fastscan=warn" };
    env_logger::init_from_env(env_logger::Env::default().default_filter_or(filter));
    let outcome = match args.subcommand {
        Some(Command::Demo(demo)) => demo::run(demo).await,
        Some(Command::Purge(purge)) => purge::run(purge).await,
        None => shell::run(args.shell).await,
    };
    outcome.unwrap_or_else(|failure| {
        if failure.downcast_ref().is_some_and(OutputError::is_closed_pipe) {
            return ExitCode::from(CLOSED_PIPE);
        }
        console::warn(format_args!("Error: {failure}"));
        ExitCode::FAILURE
    })
}
