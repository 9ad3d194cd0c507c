//! Writes to standard output and standard error. Unlike `println!`, nothing here panics when the
//! reader has gone, as it has after `fastscan … | head`.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

/// Anything that ends a statement or the program, and is reported to the user.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// How a command ended that has reported its own failures.
#[derive(Debug, Clone, Copy)]
pub enum Status {
    Success = 0,
    Failure = 1,
}

/// Standard output takes no more. Later results would be lost too, so this ends the program.
#[derive(Debug, thiserror::Error)]
#[error("cannot write to standard output: {0}")]
pub struct OutputError(pub io::Error);

impl OutputError {
    pub fn is_closed_pipe(&self) -> bool {
        self.0.kind() == ErrorKind::BrokenPipe
    }
}

pub fn print(bytes: &[u8]) -> Result<(), OutputError> {
    let mut output = io::stdout().lock();
    output.write_all(bytes).and_then(|()| output.flush()).map_err(OutputError)
}

pub fn print_line(text: impl Display) -> Result<(), OutputError> {
    print(format!("{text}\n").as_bytes())
}

/// Prints a line on standard error.
pub fn warn(text: impl Display) {
    // There is nowhere left to report that this failed.
    let _ = writeln!(io::stderr(), "{text}");
}
