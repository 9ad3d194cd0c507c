//! The plug-ins against the same rows in memory: on generated tables, on public files, under
//! faults and under load. `docs/testing.md` describes each part.

mod faults;
mod generate {
    pub mod query;
    pub mod schema;
    pub mod table;
    pub mod values;
}
mod limits;
mod load;
mod plans;
mod properties;
mod public_files;
mod regressions;
mod support;
