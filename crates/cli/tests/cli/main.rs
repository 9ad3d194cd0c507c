//! Runs the `fastscan` binary as a user does.

mod cases;
mod output;
mod purge;
mod shell;
mod support;
