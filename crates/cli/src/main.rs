//! `fastscan`: datafusion-cli with the datafusion-fastscan plug-ins.

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    datafusion_fastscan_cli::run(std::env::args_os()).into()
}
