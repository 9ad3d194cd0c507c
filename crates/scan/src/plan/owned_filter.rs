//! A filter that was taken from above a scan, and the ways to apply it without our opener.

use std::sync::Arc;

use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::projection::{ProjectionExprs, Projector};
use datafusion_datasource::morsel::{MorselPlanner, Morselizer};
use datafusion_fastscan_common::morsel::{after, nothing, open, streaming};
use futures::{StreamExt, TryStreamExt};

use crate::filter::test::evaluate_mask;
use crate::spec::{FileNumber, Locator};

/// A filter and then a projection, both over the output of DataFusion's source.
#[derive(Debug, Clone)]
pub(super) struct OwnedFilter {
    pub predicate: Arc<dyn PhysicalExpr>,
    pub projection: ProjectionExprs,
}

impl OwnedFilter {
    /// `opener`, whose batches have the schema `input`, with this applied to them.
    pub fn after(
        &self,
        opener: Arc<dyn Morselizer>,
        input: &SchemaRef,
    ) -> Result<Arc<dyn Morselizer>> {
        let projector = Arc::new(self.projection.make_projector(input)?);
        Ok(Arc::new(Filtering { opener, predicate: Arc::clone(&self.predicate), projector }))
    }
}

#[derive(Debug)]
struct Filtering {
    opener: Arc<dyn Morselizer>,
    predicate: Arc<dyn PhysicalExpr>,
    projector: Arc<Projector>,
}

impl Morselizer for Filtering {
    fn plan_file(&self, file: PartitionedFile) -> Result<Box<dyn MorselPlanner>> {
        let (predicate, projector) = (Arc::clone(&self.predicate), Arc::clone(&self.projector));
        let planner = self.opener.plan_file(file)?;
        Ok(after(async move {
            let filtered = open(planner).await?.map(move |batch| {
                let batch = batch?;
                let mask = evaluate_mask(predicate.evaluate(&batch)?, batch.num_rows())?;
                projector.project_batch(&filter_record_batch(&batch, &mask)?)
            });
            Ok(streaming(
                filtered.try_filter(|batch| std::future::ready(batch.num_rows() > 0)).boxed(),
            ))
        }))
    }
}

/// DataFusion's opener cannot say where its rows are, so its files are only noted.
impl Morselizer for Locator {
    fn plan_file(&self, file: PartitionedFile) -> Result<Box<dyn MorselPlanner>> {
        self.unlocated.lock().extend(file.extension().map(|FileNumber(number)| *number));
        Ok(nothing())
    }
}
