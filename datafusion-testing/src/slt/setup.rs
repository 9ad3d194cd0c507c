//! How a session is set up for one run of a file.

use std::collections::HashMap;
use std::sync::Arc;

use clap::{Args, ValueEnum};
use datafusion::common::Result;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::prelude::SessionContext;
use datafusion_fastscan::{FastscanExt, FooterExt, NestedExt, StatisticsExt, UringExt};
use datafusion_fastscan_iceberg::IcebergExt;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, ValueEnum)]
pub enum Plugins {
    All,
    Footer,
    Statistics,
    Nested,
    Uring,
    /// None of them.
    Stock,
}

impl Plugins {
    /// Whether installing `self` installs `other`.
    pub fn include(self, other: Self) -> bool {
        let needs_footer = matches!(self, Self::Statistics | Self::Nested);
        self == other || self == Self::All || (needs_footer && other == Self::Footer)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Args)]
pub struct Setup {
    /// The plug-ins to install.
    #[arg(long, value_enum, default_value_t = Plugins::All)]
    pub plugins: Plugins,
    /// Holds `pushdown_filters` at this value, whatever the file sets.
    #[arg(long, value_name = "BOOL")]
    pub pushdown_filters: Option<bool>,
    /// Serves in-memory tables from Parquet files with tiny row groups and pages.
    #[arg(long)]
    pub from_parquet: bool,
}

impl Setup {
    /// The command-line arguments that parse to `self`.
    pub fn arguments(self) -> Vec<String> {
        let mut arguments = vec![format!("--plugins={}", value_name(&self.plugins))];
        arguments.extend(self.pushdown_filters.map(|on| format!("--pushdown-filters={on}")));
        arguments.extend(self.from_parquet.then(|| "--from-parquet".to_owned()));
        arguments
    }

    /// Installs the plug-ins in place, because DataFusion's fixtures hold on to the context.
    pub fn install(self, context: &SessionContext) {
        let original = context.state();
        let existing = || SessionStateBuilder::new_from_existing(original.clone());
        let builder = match self.plugins {
            Plugins::All => existing().with_fastscan().with_fastscan_iceberg(),
            Plugins::Footer => existing().with_fastscan_footer(),
            Plugins::Statistics => existing().with_fastscan_statistics(),
            Plugins::Nested => existing().with_fastscan_nested(),
            Plugins::Uring => existing().with_fastscan_uring(),
            Plugins::Stock => return,
        };
        let mut state = builder.build();
        undo_rebuilding(&original, &mut state);
        *context.state_ref().write() = state;
    }

    /// Puts back the settings that this setup holds fixed.
    pub fn hold_settings(self, context: &SessionContext) {
        let state = context.state_ref();
        let mut state = state.write();
        if let Some(on) = self.pushdown_filters {
            state.config_mut().options_mut().execution.parquet.pushdown_filters = on;
        }
        // Many expected results rely on a small table arriving as one batch. Row groups arrive
        // as several, which more partitions would shuffle.
        if self.from_parquet {
            state.config_mut().options_mut().execution.target_partitions = 1;
        }
    }
}

/// Reverts what `new_from_existing` changes by itself, which is not the plug-ins' doing.
fn undo_rebuilding(original: &SessionState, state: &mut SessionState) {
    state.config_mut().options_mut().catalog = original.config_options().catalog.clone();
    restore(original, state, SessionState::scalar_functions, SessionState::register_udf);
    restore(original, state, SessionState::aggregate_functions, SessionState::register_udaf);
}

/// Rebuilding registers functions in hash order, so one that Spark's replaced may come back.
fn restore<F>(
    original: &SessionState,
    state: &mut SessionState,
    functions: fn(&SessionState) -> &HashMap<String, Arc<F>>,
    register: impl Fn(&mut SessionState, Arc<F>) -> Result<Option<Arc<F>>>,
) {
    let displaced = |state: &SessionState| {
        functions(original).iter().find_map(|(name, function)| {
            let kept = functions(state).get(name).is_some_and(|now| Arc::ptr_eq(now, function));
            (!kept).then(|| Arc::clone(function))
        })
    };
    // This ends, because a function only displaces those that the original registered later.
    while let Some(function) = displaced(state) {
        register(state, function).expect("a session accepts any function");
    }
}

/// How `value` is spelt on the command line.
pub fn value_name(value: &impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}
