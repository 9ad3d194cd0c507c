//! Compares what a `key=value` folder says about a column with what its files hold.
//!
//! The two can part in either direction. A folder may have the value of a column that the table
//! looks for in the file, and a file may have other values in a column that the table takes from
//! the folder. Both are found by statistics, and only for the columns that a query touches.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, FieldRef, Fields, Schema};
use datafusion::common::{Result, ScalarValue};
use datafusion_fastscan_common::ColumnPath;
use datafusion_fastscan_common::pruning::{Summary, value_type};
use datafusion_fastscan_footer::internal::listing::SpareKey;

use crate::listing::Files;
use crate::model::column::ColumnStatsArray;
use crate::sources::columns::TableColumns;
use crate::sources::footers::load_statistics;
use crate::sources::gather::TableSnapshot;

/// Fails if one of the `selected` files lacks one of `columns`, and would read it as NULL although
/// its folder has a value for it.
pub(super) async fn check_spare_keys(
    view: &TableSnapshot<'_>,
    selected: &[u32],
    columns: &Fields,
) -> Result<()> {
    let Files { session, caches, store, .. } = view.files;
    for mut key in SpareKey::all(&view.partitions, selected, columns) {
        let Some(stored) = stored(view, &key.files, &key.column).await? else { continue };
        key.files.retain(|file| stored.bounds.all_null(*file as usize));
        key.check(*session, &caches.footers, store, &view.snapshot.listing).await?;
    }
    Ok(())
}

/// Fails if one of the `selected` files holds another value for the partition column number
/// `position` than its folder does.
pub(super) async fn check_repeated_key(
    view: &TableSnapshot<'_>,
    selected: &[u32],
    position: usize,
) -> Result<()> {
    let column = &view.table.partition_columns[position];
    let Some(stored) = stored(view, selected, column).await? else { return Ok(()) };
    for &file in selected.iter().filter(|file| !stored.bounds.all_null(**file as usize)) {
        let Some(stats) = stored.stats(file as usize) else { continue };
        let named =
            view.partitions.values(file)[position].cast_to(value_type(column.data_type()))?;
        if let Some(other) = other_value(&stats.summary, &named) {
            let cause = format_args!(
                "holds '{other}' in column {}, but its folder says '{named}'. Rename the folder, \
                 or declare all of the table's columns and PARTITIONED BY to use the folders' values",
                column.name()
            );
            let location = &view.snapshot.files[file as usize].meta().location;
            return Err(view.files.store.error(location, cause));
        }
    }
    Ok(())
}

/// A value other than `named` that the rows are known to hold.
fn other_value<'a>(rows: &'a Summary, named: &ScalarValue) -> Option<&'a ScalarValue> {
    // Writers put the empty text where NULL goes, and bounds widen a zero to both signs.
    let is_alike = |value: &ScalarValue| match value.try_as_str() {
        Some(text) => named.is_null() && text == Some(""),
        None => value.data_type().is_floating(),
    };
    let bounds = [(&rows.min, rows.min_exact), (&rows.max, rows.max_exact)];
    let mut held = bounds.into_iter().filter_map(|(bound, exact)| bound.as_ref().filter(|_| exact));
    held.find(|value| *value != named && !is_alike(value))
}

/// What the footers say about `column`, in at least the `selected` files.
async fn stored(
    view: &TableSnapshot<'_>,
    selected: &[u32],
    column: &FieldRef,
) -> Result<Option<Arc<ColumnStatsArray>>> {
    let (name, data_type) = (column.name(), value_type(column.data_type()));
    let schema = Schema::new(vec![Field::new(name, data_type.clone(), true)]);
    let table = TableColumns::new(Arc::new(schema), Fields::empty());
    let wanted = [(ColumnPath::new(name), data_type.clone())];
    let (mut statistics, _) =
        load_statistics(&table, view.files, &view.snapshot, selected, &wanted).await?;
    Ok(statistics.columns.remove(&wanted[0]))
}
