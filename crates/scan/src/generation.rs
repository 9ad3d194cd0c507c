//! Values that follow a dynamic filter.

use std::sync::Arc;

use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr_common::physical_expr::snapshot_generation;
use parking_lot::Mutex;

/// A value derived from a predicate, and rebuilt when a dynamic filter in it changes.
#[derive(Debug)]
pub(crate) struct PerGeneration<T>(Mutex<Option<(u64, T)>>);

impl<T> Default for PerGeneration<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: Clone> PerGeneration<T> {
    pub fn try_get<E>(
        &self,
        predicate: &Arc<dyn PhysicalExpr>,
        build: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, E> {
        let generation = snapshot_generation(predicate);
        let mut known = self.0.lock();
        match &*known {
            Some((built_for, value)) if *built_for == generation => Ok(value.clone()),
            _ => Ok(known.insert((generation, build()?)).1.clone()),
        }
    }

    pub fn get(&self, predicate: &Arc<dyn PhysicalExpr>, build: impl FnOnce() -> T) -> T {
        let Ok(value) = self.try_get(predicate, || Ok::<_, std::convert::Infallible>(build()));
        value
    }
}
