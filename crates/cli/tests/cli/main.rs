//! Runs the `fastscan` binary as a user does.

mod output;
mod purge;
mod shell;
mod support;
