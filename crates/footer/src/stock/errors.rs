//! Adds the file's name to the errors of DataFusion's opener.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result};
use datafusion::datasource::listing::PartitionedFile;
use datafusion_datasource::morsel::{Morsel, MorselPlan, MorselPlanner, Morselizer};
use datafusion_fastscan_common::adapter::UnreadableColumn;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;

use crate::identity::FileId;
use crate::store::FileStore;

#[derive(Debug)]
pub(super) struct NamingFiles {
    pub opener: Box<dyn Morselizer>,
    pub store: Arc<FileStore>,
    pub prunes: bool,
}

impl Morselizer for NamingFiles {
    fn plan_file(&self, mut file: PartitionedFile) -> Result<Box<dyn MorselPlanner>> {
        // The opener prunes by these, and turns a column with equal bounds into a constant.
        if !self.prunes || file.extension::<FileId>().is_none() {
            file.statistics = None;
        }
        let name = Arc::new(FileName(Arc::clone(&self.store), file.path().clone()));
        Ok(name.planner(self.opener.plan_file(file)?))
    }
}

#[derive(Debug)]
struct FileName(Arc<FileStore>, Path);

impl FileName {
    fn planner(self: Arc<Self>, inner: Box<dyn MorselPlanner>) -> Box<dyn MorselPlanner> {
        Box::new(Named { inner, name: self })
    }

    fn add_to(&self, error: DataFusionError) -> DataFusionError {
        self.0.name_file_in(&self.1, error)
    }
}

struct Named<T> {
    inner: T,
    name: Arc<FileName>,
}

impl<T> fmt::Debug for Named<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Named({})", self.name.1)
    }
}

impl MorselPlanner for Named<Box<dyn MorselPlanner>> {
    fn plan(self: Box<Self>) -> Result<Option<MorselPlan>> {
        let Self { inner, name } = *self;
        let Some(mut plan) = inner.plan().map_err(|error| name.add_to(error))? else {
            return Ok(None);
        };
        let morsel = |inner| Box::new(Named { inner, name: Arc::clone(&name) }) as Box<dyn Morsel>;
        let planners = plan.take_ready_planners().into_iter();
        let mut named = MorselPlan::new()
            .with_morsels(plan.take_morsels().into_iter().map(morsel).collect())
            .with_planners(planners.map(|inner| Arc::clone(&name).planner(inner)).collect());
        if let Some(pending) = plan.take_pending_planner() {
            named.set_pending_planner(async move {
                let inner = pending.await.map_err(|error| name.add_to(error))?;
                Ok(name.planner(inner))
            });
        }
        Ok(Some(named))
    }
}

impl Morsel for Named<Box<dyn Morsel>> {
    fn into_stream(self: Box<Self>) -> BoxStream<'static, Result<RecordBatch>> {
        let Self { inner, name } = *self;
        // Any other error comes from the query's own expressions, and is not about the file.
        let named = move |error| match error {
            DataFusionError::ParquetError(_) => name.add_to(error),
            _ if UnreadableColumn::behind(&error).is_some() => name.add_to(error),
            _ => error,
        };
        inner.into_stream().map_err(named).boxed()
    }
}
