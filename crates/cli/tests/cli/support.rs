//! Starts the binary.

use std::io::Write;
use std::process::{Command, Stdio};

#[derive(Debug)]
pub struct Ran {
    pub ok: bool,
    pub out: String,
    pub errors: String,
}

pub fn fastscan(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fastscan"));
    command.args(args).stdin(Stdio::null()).env_remove("RUST_LOG");
    command
}

pub fn run(args: &[&str]) -> Ran {
    piped(args, b"")
}

/// Runs with `input` on standard input.
pub fn piped(args: &[&str], input: &[u8]) -> Ran {
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(input).unwrap();
    drop(writer);
    let output = fastscan(args).stdin(reader).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { ok: output.status.success(), out: text(output.stdout), errors: text(output.stderr) }
}

pub fn quietly(args: &[&str]) -> Ran {
    run(&[&["-q", "--format", "nd-json"], args].concat())
}
