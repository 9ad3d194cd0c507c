//! What the sources of statistics need to know about a table.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Fields, SchemaRef};

use datafusion::physical_expr_adapter::PhysicalExprAdapterFactory;
use datafusion_fastscan_common::adapter::case_twins;
use datafusion_fastscan_footer::internal::tables::TypesFrom;

use crate::model::value::StatisticsSource;

/// A table's columns, how they map to those of its files, and who else has their statistics.
#[derive(Debug, Clone)]
pub(crate) struct TableColumns {
    pub file_schema: SchemaRef,
    pub partition_columns: Fields,
    pub source: Option<Arc<dyn StatisticsSource>>,
    pub adapter: Option<Arc<dyn PhysicalExprAdapterFactory>>,
    pub types_from: TypesFrom,
    /// The positions of the columns whose names another column has in another letter case.
    pub case_twins: Vec<usize>,
}

impl TableColumns {
    pub fn new(file_schema: SchemaRef, partition_columns: Fields) -> Self {
        let case_twins = case_twins(file_schema.fields());
        Self {
            file_schema,
            partition_columns,
            source: None,
            adapter: None,
            types_from: TypesFrom::User,
            case_twins,
        }
    }
}
