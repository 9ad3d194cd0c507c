//! What the sources of statistics need to know about a table.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Fields, SchemaRef};
use datafusion::config::ParquetOptions;
use datafusion::physical_expr_adapter::PhysicalExprAdapterFactory;

use crate::model::value::StatisticsSource;

/// A table's columns, how they map to those of its files, and who else has their statistics.
#[derive(Debug, Clone)]
pub(crate) struct TableColumns {
    pub file_schema: SchemaRef,
    pub partition_columns: Fields,
    pub source: Option<Arc<dyn StatisticsSource>>,
    pub adapter: Option<Arc<dyn PhysicalExprAdapterFactory>>,
    /// The options with which the schema was inferred, if it was.
    pub inferred_with: Option<ParquetOptions>,
}

impl TableColumns {
    pub fn new(file_schema: SchemaRef, partition_columns: Fields) -> Self {
        Self { file_schema, partition_columns, source: None, adapter: None, inferred: false }
    }
}
