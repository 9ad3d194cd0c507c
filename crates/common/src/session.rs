//! Registration that stays harmless when it is repeated.

use std::any::{Any, TypeId};
use std::collections::HashSet;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::catalog::{TableFunction, TableFunctionImpl};
use datafusion::datasource::listing::ListingTable;
use datafusion::execution::SessionStateBuilder;
use datafusion::optimizer::OptimizerRule;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::prelude::SessionConfig;
use parking_lot::Mutex;

use crate::options::FastscanOptions;

/// Among a session's extensions, this says that our own opener reads its Parquet scans.
#[derive(Debug, Default)]
pub struct HasScanEngine;

/// Among a session's extensions: the types of our table providers, all of which scan Parquet.
#[derive(Debug, Default)]
pub struct ParquetProviders(Mutex<HashSet<TypeId>>);

impl ParquetProviders {
    /// Adds the provider `T`.
    pub fn add<T: TableProvider>(&self) {
        self.0.lock().insert(TypeId::of::<T>());
    }

    /// Whether `provider` is one of them, or is a listing table of Parquet files.
    pub fn contains(&self, provider: &dyn TableProvider) -> bool {
        match provider.downcast_ref::<ListingTable>() {
            Some(listing) => listing.options().format.get_ext() == "parquet",
            None => self.0.lock().contains(&(provider as &dyn Any).type_id()),
        }
    }
}

/// The builder's configuration, with the `fastscan.*` settings in it.
pub fn config(builder: &mut SessionStateBuilder) -> &mut SessionConfig {
    let config = builder.config().get_or_insert_default();
    let extensions = &mut config.options_mut().extensions;
    if extensions.get::<FastscanOptions>().is_none() {
        extensions.insert(FastscanOptions::default());
    }
    config
}

/// The session's `T`, which is created on first use.
pub fn shared<T: Default + Send + Sync + 'static>(builder: &mut SessionStateBuilder) -> Arc<T> {
    let config = config(builder);
    let value = config.get_extension::<T>().unwrap_or_default();
    config.set_extension(Arc::clone(&value));
    value
}

/// Appends `rule`, or puts it in the place of the rule with its name.
pub fn put_physical_rule(
    builder: &mut SessionStateBuilder,
    rule: Arc<dyn PhysicalOptimizerRule + Send + Sync>,
) {
    let inherited = builder.physical_optimizers().as_mut().map(|optimizer| &mut optimizer.rules);
    if !replace(inherited, &rule, |old| old.name() == rule.name()) {
        let added = builder.physical_optimizer_rules().get_or_insert_default();
        if !replace(Some(added), &rule, |old| old.name() == rule.name()) {
            added.push(rule);
        }
    }
}

/// Appends `rule`, or puts it in the place of the rule with its name.
pub fn put_logical_rule(
    builder: &mut SessionStateBuilder,
    rule: Arc<dyn OptimizerRule + Send + Sync>,
) {
    let inherited = builder.optimizer().as_mut().map(|optimizer| &mut optimizer.rules);
    if !replace(inherited, &rule, |old| old.name() == rule.name()) {
        let added = builder.optimizer_rules().get_or_insert_default();
        if !replace(Some(added), &rule, |old| old.name() == rule.name()) {
            added.push(rule);
        }
    }
}

/// Puts `rule` before DataFusion's own rules, unless it is there already.
pub fn put_first_physical_rule(
    builder: &mut SessionStateBuilder,
    rule: Arc<dyn PhysicalOptimizerRule + Send + Sync>,
) {
    let rules = &mut builder.physical_optimizers().get_or_insert_default().rules;
    if !replace(Some(rules), &rule, |old| old.name() == rule.name()) {
        rules.insert(0, rule);
    }
}

/// Registers a table function.
pub fn put_table_function(
    builder: &mut SessionStateBuilder,
    name: &str,
    function: Arc<dyn TableFunctionImpl>,
) {
    let function = Arc::new(TableFunction::new(name.to_owned(), function));
    builder.table_functions().get_or_insert_default().insert(name.to_owned(), function);
}

fn replace<T: Clone>(list: Option<&mut Vec<T>>, new: &T, same: impl Fn(&T) -> bool) -> bool {
    let old = list.and_then(|list| list.iter_mut().find(|old| same(old)));
    old.map(|old| *old = new.clone()).is_some()
}
