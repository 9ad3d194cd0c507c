//! Tests on tables that PyIceberg wrote. `FASTSCAN_PYTHON` names a Python that has it.

mod manifest;
mod purge;
mod purge_interrupted;
mod purge_sharing;
#[cfg(feature = "scan")]
mod scan;
#[cfg(feature = "scan")]
mod scan_foreign_files;
mod support;
