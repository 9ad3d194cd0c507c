//! Object storage, the persistent index and distributed workers.

mod bucket;
mod data_cache;
mod index;
mod index_faults;
mod overwrites;
mod read_ahead;
mod requests;
#[cfg(unix)]
mod services;
#[path = "../plugins/support.rs"]
#[allow(dead_code)]
mod support;
mod workers;
