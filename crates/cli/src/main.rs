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
    env_logger::init();
    let args = Args::parse();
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
