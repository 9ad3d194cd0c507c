//! The mask, schema and row filter, for code that uses the parquet crate directly.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::{Result, plan_err};
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowPredicate, ArrowPredicateFn, ArrowReaderMetadata, RowFilter,
};
use datafusion::physical_expr::{PhysicalExpr, split_conjunction};
use datafusion_fastscan_common::AccessTree;
use datafusion_fastscan_scan::adapter::{PushdownAdapter, Slots, extractor, schema_of};
use datafusion_fastscan_scan::internal::evaluate_mask;

use crate::slots::{LeafAdapter, flatten};

/// The part of one file that an [`AccessTree`] selects.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct LeafProjection {
    /// Exactly the leaves needed, for a reader builder's `with_projection`.
    pub mask: ProjectionMask,
    /// The schema of the batches that the reader then yields.
    pub schema: SchemaRef,
}

impl LeafProjection {
    /// Resolves `access` against the file that `metadata` describes.
    pub fn new(access: &AccessTree, metadata: &ArrowReaderMetadata) -> Self {
        let resolved = access.resolve(metadata.schema().fields());
        Self {
            mask: ProjectionMask::leaves(metadata.parquet_schema(), resolved.leaves),
            schema: Arc::new(Schema::new(resolved.fields)),
        }
    }
}

/// A filter, for a reader builder's `with_row_filter`, that keeps the rows passing `predicate`.
///
/// Each conjunct decodes only its own leaves. Columns are matched by name and must have the
/// file's types. No conjunct is ever left out: one that cannot be applied is an error.
pub fn row_filter(
    predicate: &Arc<dyn PhysicalExpr>,
    metadata: &ArrowReaderMetadata,
) -> Result<RowFilter> {
    let conjuncts = split_conjunction(predicate).into_iter();
    let stages = conjuncts.map(|conjunct| stage(conjunct, metadata));
    Ok(RowFilter::new(stages.collect::<Result<_>>()?))
}

fn stage(
    conjunct: &Arc<dyn PhysicalExpr>,
    metadata: &ArrowReaderMetadata,
) -> Result<Box<dyn ArrowPredicate>> {
    let access = LeafAdapter.access(std::slice::from_ref(conjunct), metadata.schema().fields());
    let projection = LeafProjection::new(&access, metadata);
    let mut slots = Slots::new(projection.schema.fields());
    let expr = flatten(Arc::clone(conjunct), &mut slots, &|_, _| false)?;
    let slots = slots.into_slots();
    let schema = schema_of(&slots);
    if !matches!(expr.data_type(&schema)?, DataType::Boolean | DataType::Null) {
        return plan_err!("The row filter {conjunct} is not a condition");
    }
    let extractor = extractor(&slots, projection.schema.fields());
    Ok(Box::new(ArrowPredicateFn::new(projection.mask.clone(), move |batch| {
        let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        let slots = RecordBatch::try_new_with_options(
            Arc::clone(&schema),
            extractor.extract(&batch)?,
            &rows,
        )?;
        Ok(evaluate_mask(expr.evaluate(&slots)?, batch.num_rows())?)
    })))
}
