//! What the runner needs to know about a record's SQL without planning it.

use std::path::Path;
use std::sync::LazyLock;

use datafusion_sqllogictest::DFColumnType;
use regex::Regex;

use crate::Result;

pub type Record = sqllogictest::Record<DFColumnType>;

/// The records of a file and of those it includes, up to any `halt`.
pub fn parse(file: &Path) -> Result<Vec<Record>> {
    let records = sqllogictest::parse_file(file).map_err(|error| error.to_string())?;
    Ok(records.into_iter().take_while(|record| !matches!(record, Record::Halt { .. })).collect())
}

/// The place and text of a record that can pass or fail.
pub fn checked(record: &Record) -> Option<(&sqllogictest::Location, &str)> {
    match record {
        Record::Statement { loc, sql, .. }
        | Record::Query { loc, sql, .. }
        | Record::Let { loc, sql, .. }
        | Record::System { loc, command: sql, .. } => Some((loc, sql)),
        _ => None,
    }
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the patterns in this file are valid")
}

/// Whether later records cannot depend on this one.
pub fn only_reads(sql: &str) -> bool {
    static READS: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?i-u)^[\s(]*(select|with|values|from|show|explain)\b"));
    static WRITES: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?i-u)\b(into|copy|create|update|delete)\b"));
    READS.is_match(sql) && !WRITES.is_match(sql)
}

pub fn is_explain(sql: &str) -> bool {
    let mut code = sql.lines().map(str::trim).filter(|line| !line.starts_with("--"));
    code.next().is_some_and(|line| line.to_ascii_lowercase().starts_with("explain"))
}

pub fn has_order_by(sql: &str) -> bool {
    static ORDER_BY: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i-u)\border\s+by\b"));
    ORDER_BY.is_match(sql)
}
