//! Runs the `fastscan` binary as a user does.

mod cases;
mod purge;
mod shell;
