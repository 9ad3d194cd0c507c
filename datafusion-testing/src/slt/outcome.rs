//! What a worker reports about each record, as one line of JSON.

use clap::ValueEnum;
use serde_json::{Value, json};

use crate::setup::value_name;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Status {
    Passed,
    /// Only the text of a plan or its metrics differs.
    PlanDiffers,
    /// A listing of settings differs only in ours.
    SettingsDiffer,
    /// The expected rows in another order, from a query that asks for none.
    OrderDiffers,
    Failed,
    /// Left out by `skipif` or `onlyif`.
    Skipped,
    /// Begun. If no later line replaces it, the process died in this record.
    Unfinished,
}

#[derive(Debug, Clone)]
pub struct Outcome {
    /// The record's position in the file, with its includes expanded.
    pub index: usize,
    /// `file:line`.
    pub place: String,
    pub status: Status,
    /// What went wrong.
    pub detail: String,
    /// Whether metrics show that the record opened a Parquet file through our scan.
    pub scanned: bool,
}

impl Outcome {
    pub fn to_line(&self) -> String {
        let status = value_name(&self.status);
        format!("{}\n", json!([self.index, self.place, status, self.detail, self.scanned]))
    }

    pub fn from_line(line: &str) -> Option<Self> {
        let fields: Value = serde_json::from_str(line).ok()?;
        Some(Self {
            index: fields[0].as_u64()?.try_into().ok()?,
            place: fields[1].as_str()?.to_owned(),
            status: Status::from_str(fields[2].as_str()?, false).ok()?,
            detail: fields[3].as_str()?.to_owned(),
            scanned: fields[4].as_bool()?,
        })
    }
}
