//! The native part of the `fastscan` package for Python. The package's own modules wrap it, and
//! `_native.pyi` gives its types.

mod connection;
mod errors;
mod parameters;
mod provider;
mod query;
mod rows;
mod runtime;
mod streams;

use std::ffi::OsString;

use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs the `fastscan` command, and returns its exit status.
#[pyfunction]
fn run_command(py: Python<'_>, words: Vec<OsString>) -> u8 {
    py.detach(|| datafusion_fastscan_cli::run(words))
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("DATAFUSION_VERSION", datafusion::DATAFUSION_VERSION)?;
    module.add_class::<connection::Connection>()?;
    module.add_class::<query::Query>()?;
    module.add_function(wrap_pyfunction!(run_command, module)?)
}
