//! Runs the `fastscan` binary as a user does.

mod purge;
