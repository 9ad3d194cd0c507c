//! The order in which a scan's files hold their rows.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::logical_expr::SortExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr, create_lex_ordering};
use datafusion_fastscan_common::leaves::{could_mean_another_column, leaf_count};
use datafusion_fastscan_common::pruning::value_type;

use crate::model::files::{FileStats, SortKey};
use crate::table::definition::Definition;

/// The orderings that hold in `schema`, which has only some of the table's columns.
///
/// `WITH ORDER` is taken on trust. Otherwise all `files` must prove the same order.
pub(crate) fn orderings(
    table: &Definition,
    session: &dyn Session,
    schema: &SchemaRef,
    files: &[FileStats],
) -> Result<Vec<LexOrdering>> {
    let declared = table.stock.as_ref().map_or(&[][..], |stock| &stock.options().file_sort_order);
    if declared.is_empty() {
        // An adapter may read a column from any other, whose order is not known.
        let proven =
            if table.columns.adapter.is_none() { proven(table, schema, files) } else { None };
        return Ok(proven.into_iter().collect());
    }
    // Rows sorted by (a, b) are not sorted by b, so an ordering ends at its first absent key.
    let present = |key: &&SortExpr| {
        key.expr.column_refs().iter().all(|c| schema.fields().find(&c.name).is_some())
    };
    let prefixes =
        declared.iter().map(|keys| keys.iter().take_while(present).cloned().collect::<Vec<_>>());
    let prefixes: Vec<_> = prefixes.filter(|keys| !keys.is_empty()).collect();
    create_lex_ordering(schema, &prefixes, session.execution_props())
}

fn proven(table: &Definition, schema: &SchemaRef, files: &[FileStats]) -> Option<LexOrdering> {
    let mut shared: &[SortKey] = files.first()?.sorted_by.as_ref()?;
    for file in files {
        let keys = file.sorted_by.as_ref()?;
        shared = &shared[..shared.iter().zip(keys.iter()).take_while(|(a, b)| a == b).count()];
    }
    // Footers no longer yield a key that may be another column, but an older index may hold one.
    let columns = table.columns.file_schema.fields();
    let is_doubtful = |key: &SortKey| {
        let before = columns.iter().take_while(|column| *column.name() != key.name);
        could_mean_another_column(
            before.map(|column| leaf_count(column.data_type())).sum(),
            columns,
        )
    };
    LexOrdering::new(shared.iter().take_while(|key| !is_doubtful(key)).map_while(|key| {
        let (position, field) = schema.fields().find(&key.name)?;
        let types = [&key.data_type, value_type(field.data_type())];
        // Any other cast may reorder values, or make ties that later keys do not break.
        let both = |test: fn(&DataType) -> bool| types.into_iter().all(test);
        let lossless =
            types[0] == types[1] || both(DataType::is_string) || both(DataType::is_integer);
        lossless
            .then(|| PhysicalSortExpr::new(Arc::new(Column::new(&key.name, position)), key.options))
    }))
}
