//! Lets SQL read a DataFusion listing table whose files also hold its partition columns.
//!
//! Polars writes such files. `enable_url_table` and `register_parquet` then list the column
//! twice, and planning fails before any rule can run. A relation planner runs early enough.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::catalog::TableProvider;
use datafusion::common::Result;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::sql::sqlparser::ast::TableFactor;
use datafusion_datasource::file_scan_config::wrap_partition_type_in_dict;
use datafusion_fastscan_common::FastscanOptions;
use datafusion_fastscan_common::upstream::debug_text::print_alike;
use datafusion_fastscan_footer::internal::listing::Listed;

use crate::open::survey::{listing_table, partition_column};
use crate::table::FastscanTable;

#[derive(Debug)]
pub(crate) struct MergeRepeatedKeys;

impl MergeRepeatedKeys {
    pub fn install(builder: &mut SessionStateBuilder) {
        let planners = builder.relation_planners().get_or_insert_default();
        // A relation planner has no name, and cannot be downcast.
        if !planners.iter().any(|planner| print_alike(planner, &Self)) {
            planners.push(Arc::new(Self));
        }
    }
}

impl RelationPlanner for MergeRepeatedKeys {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        if let TableFactor::Table { name, alias, args: None, version: None, .. } = &relation
            && FastscanOptions::of(context.context_provider().options()).enabled
            && let Ok(name) = context.object_name_to_table_reference(name.clone())
            && let Ok(source) = context.context_provider().get_table_source(name.clone())
            && let Ok(provider) = source_as_provider(&source)
            && let Some(table) = provider.downcast_ref::<ListingTable>().and_then(merged)
        {
            let scan = LogicalPlanBuilder::scan(name, provider_as_source(Arc::new(table)), None)?;
            let planned = PlannedRelation::new(scan.build()?, alias.clone());
            return Ok(RelationPlanning::Planned(Box::new(planned)));
        }
        Ok(RelationPlanning::Original(Box::new(relation)))
    }
}

/// `table` with each partition column once, if it repeats any and we can serve it.
fn merged(table: &ListingTable) -> Option<FastscanTable> {
    let (schema, keys) = (table.schema(), &table.options().table_partition_cols);
    let in_files = &schema.fields()[..schema.fields().len() - keys.len()];
    if !keys.iter().any(|(key, _)| in_files.iter().any(|field| field.name() == key)) {
        return None;
    }
    FastscanTable::try_from_listing(table.clone()).ok()?;
    let in_files = Schema::new_with_metadata(in_files, schema.metadata().clone());
    let mut options = table.options().clone();
    for column in &mut options.table_partition_cols {
        // This is the type that DataFusion gives to the keys that it infers.
        if column.1 == wrap_partition_type_in_dict(DataType::Utf8) {
            *column = partition_column(column.0.clone(), &in_files);
        }
    }
    let listed = Listed::new(table.table_paths(), &options.file_extension).ok()?;
    let table =
        FastscanTable::new(listing_table(&listed, options, &in_files).ok()?, listed).ok()?;
    Some(table.with_nullable_columns())
}
