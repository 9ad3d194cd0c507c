//! The optimizer rules that ask for statistics and that use them.
//!
//! `requests` is a logical rule, which tells each scan which statistics the plan above it can use.
//! `aggregate` is a physical rule, which replaces a scan whose statistics already hold the answer.

pub(crate) mod aggregate;
pub(crate) mod requests;
