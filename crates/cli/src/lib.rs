//! The `fastscan` command, as a library that the Python package shares. It is not stable API.

mod args;
mod buckets;
mod catalog;
mod console;
mod demo;
mod engine;
#[cfg(feature = "json")]
mod json_functions;
mod json_operators;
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

use std::ffi::OsString;

use clap::Parser;

use crate::args::{Args, Command};
use crate::console::{Failure, OutputError, Status};
pub use crate::engine::Engine;

/// The status that a Unix shell reports for a program that a closed pipe has ended.
const CLOSED_PIPE: u8 = 141;

/// Runs a command line, whose first word is the program's name, and returns its exit status.
pub fn run(words: impl IntoIterator<Item = OsString>) -> u8 {
    let args = Args::parse_from(words);
    // A fault in the index is only a warning, which the user should still see.
    let filter = if args.shell.quiet { "error" } else { "error,datafusion_fastscan=warn" };
    // It fails only if the process has a logger already.
    let _ = env_logger::try_init_from_env(env_logger::Env::default().default_filter_or(filter));
    match dispatch(args) {
        Ok(status) => status as u8,
        Err(failure) if failure.downcast_ref().is_some_and(OutputError::is_closed_pipe) => {
            CLOSED_PIPE
        }
        Err(failure) => {
            console::warn(format_args!("Error: {failure}"));
            Status::Failure as u8
        }
    }
}

#[tokio::main]
async fn dispatch(args: Args) -> Result<Status, Failure> {
    match args.subcommand {
        Some(Command::Demo(demo)) => demo::run(demo).await,
        Some(Command::Purge(purge)) => purge::run(purge).await,
        None => shell::run(args.shell).await,
    }
}
