//! The upstream records whose results are meant to differ.

use std::path::Path;

use clap::ValueEnum;

use crate::Result;
use crate::setup::{Plugins, Setup};

#[derive(Debug)]
enum Condition {
    Installed(Plugins),
    Pushdown(bool),
    FromParquet,
}

#[derive(Debug)]
struct Exception {
    place: String,
    conditions: Vec<Condition>,
}

#[derive(Debug)]
pub struct Exceptions(Vec<Exception>);

impl Exceptions {
    /// Reads lines of `file:line condition,… reason`, each of which must name a record.
    pub fn read(path: &Path, is_record: impl Fn(&str) -> bool) -> Result<Self> {
        let in_file = |error: String| format!("{}: {error}", path.display());
        let text = std::fs::read_to_string(path).map_err(|error| in_file(error.to_string()))?;
        let lines = text.lines().filter(|line| !line.trim().is_empty() && !line.starts_with('#'));
        let parse = |line: &str| {
            let mut words = line.split_whitespace();
            let (Some(place), Some(conditions), Some(_reason)) =
                (words.next(), words.next(), words.next())
            else {
                return Err(format!("'{line}' needs a place, conditions and a reason"));
            };
            if !is_record(place) {
                return Err(format!("no record starts at {place}"));
            }
            let conditions = conditions.split(',').map(condition).collect::<Option<_>>();
            let conditions = conditions.ok_or(format!("{place} has an unknown condition"))?;
            Ok(Exception { place: place.to_owned(), conditions })
        };
        Ok(Self(
            lines
                .map(|line| parse(line).map_err(in_file))
                .collect::<std::result::Result<_, _>>()?,
        ))
    }

    /// Whether the record at `place` is meant to fail in `setup`.
    pub fn cover(&self, place: &str, setup: Setup) -> bool {
        let holds = |condition: &Condition| match *condition {
            Condition::Installed(plugins) => setup.plugins.include(plugins),
            Condition::Pushdown(on) => setup.pushdown_filters.unwrap_or(false) == on,
            Condition::FromParquet => setup.from_parquet,
        };
        self.0.iter().any(|entry| entry.place == place && entry.conditions.iter().all(holds))
    }
}

fn condition(word: &str) -> Option<Condition> {
    match word {
        "pushdown" => Some(Condition::Pushdown(true)),
        "no-pushdown" => Some(Condition::Pushdown(false)),
        "from-parquet" => Some(Condition::FromParquet),
        _ => Plugins::from_str(word, false).ok().map(Condition::Installed),
    }
}
