//! `SELECT * FROM iceberg_snapshots('table')`.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{
    ArrayRef, BooleanArray, Int64Array, ListBuilder, MapBuilder, RecordBatch, StringArray,
    StringBuilder, TimestampMillisecondArray,
};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{MemTable, Session, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{Result, TableReference, plan_datafusion_err, plan_err};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use iceberg::spec::{SnapshotRef, SnapshotReference, TableMetadata};

use super::table::IcebergTable;
use super::version::references;

#[derive(Debug)]
pub(super) struct SnapshotsFunction;

impl TableFunctionImpl for SnapshotsFunction {
    fn call_with_args(&self, args: TableFunctionArgs<'_, '_>) -> Result<Arc<dyn TableProvider>> {
        if let [argument] = args.exprs()
            && let Some(Some(name)) = argument.as_literal().and_then(|value| value.try_as_str())
        {
            return Ok(Arc::new(Snapshots { table: name.into(), schema: rows(None)?.schema() }));
        }
        plan_err!("Call it with a table's name, as in iceberg_snapshots('lake.db.events')")
    }
}

/// Looks its table up when it is scanned, since that needs to wait.
#[derive(Debug)]
struct Snapshots {
    table: TableReference,
    schema: SchemaRef,
}

#[async_trait]
impl TableProvider for Snapshots {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let defaults = &session.config_options().catalog;
        let name = self.table.clone().resolve(&defaults.default_catalog, &defaults.default_schema);
        let missing =
            || plan_datafusion_err!("iceberg_snapshots: there is no Iceberg table {name}");
        let schema = session
            .catalog_list()
            .catalog(&name.catalog)
            .and_then(|catalog| catalog.schema(&name.schema));
        let provider = schema.ok_or_else(missing)?.table(&name.table).await?.ok_or_else(missing)?;
        let table = provider.downcast_ref::<IcebergTable>().ok_or_else(missing)?;
        let rows = MemTable::try_new(self.schema(), vec![vec![rows(Some(table.metadata()))?]])?;
        rows.scan(session, projection, &[], None).await
    }
}

/// A row for each snapshot, oldest first.
fn rows(metadata: Option<&TableMetadata>) -> Result<RecordBatch> {
    let mut snapshots: Vec<_> = metadata.into_iter().flat_map(TableMetadata::snapshots).collect();
    snapshots.sort_by_key(|snapshot| (snapshot.sequence_number(), snapshot.timestamp_ms()));
    let mut names = HashMap::<_, Vec<_>>::new();
    for (name, reference) in metadata.map(references).unwrap_or_default() {
        let SnapshotReference { snapshot_id, .. } = reference;
        names.entry((snapshot_id, reference.is_branch())).or_default().push(Some(name));
    }
    let named = |is_branch| {
        let mut lists = ListBuilder::new(StringBuilder::new());
        for snapshot in &snapshots {
            lists.append_value(
                names.get(&(snapshot.snapshot_id(), is_branch)).cloned().unwrap_or_default(),
            );
        }
        Arc::new(lists.finish()) as ArrayRef
    };
    let mut summaries = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
    for snapshot in &snapshots {
        let mut pairs = Vec::from_iter(&snapshot.summary().additional_properties);
        pairs.sort();
        for (key, value) in pairs {
            summaries.keys().append_value(key);
            summaries.values().append_value(value);
        }
        summaries.append(true)?;
    }
    let each = || snapshots.iter().copied();
    let numbers = |number: fn(&SnapshotRef) -> Option<i64>| {
        Arc::new(Int64Array::from_iter(each().map(number))) as ArrayRef
    };
    let (times, current) =
        (each().map(|it| it.timestamp_ms()), metadata.and_then(TableMetadata::current_snapshot_id));
    let columns: [(_, ArrayRef); 9] = [
        ("snapshot_id", numbers(|it| Some(it.snapshot_id()))),
        ("parent_id", numbers(|it| it.parent_snapshot_id())),
        ("sequence_number", numbers(|it| Some(it.sequence_number()))),
        (
            "committed_at",
            Arc::new(TimestampMillisecondArray::from_iter_values(times).with_timezone("+00:00")),
        ),
        (
            "operation",
            Arc::new(StringArray::from_iter_values(
                each().map(|it| it.summary().operation.as_str()),
            )),
        ),
        (
            "is_current",
            Arc::new(BooleanArray::from_iter(each().map(|it| Some(it.snapshot_id()) == current))),
        ),
        ("branches", named(true)),
        ("tags", named(false)),
        ("summary", Arc::new(summaries.finish())),
    ];
    Ok(RecordBatch::try_from_iter_with_nullable(
        columns.map(|(name, values)| (name, values, true)),
    )?)
}
