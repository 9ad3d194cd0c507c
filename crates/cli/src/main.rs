//! `fastscan`: datafusion-cli with the datafusion-fastscan plug-ins.

mod args;
mod demo;
mod purge;
mod script;
mod session;
mod shell;
mod stores;

use std::process::ExitCode;

use clap::Parser;

use crate::args::{Args, Command};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Failure = Box<dyn std::error::Error + Send + Sync>;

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
        eprintln!("Error: {failure}");
        ExitCode::FAILURE
    })
}
