//! Carries the values of identity partitions from the manifests to each file's reader.
//!
//! An expression adapter is told a file's schema, but not which file it is. What DataFusion does
//! give each file is its partition values, which take the place of partition columns before the
//! adapter runs. So each identity field that a scan reads gets a partition column:
//!
//! ```text
//! the metrics of every file confirm its value   k  becomes the partition column itself
//! otherwise                                     k  becomes or_partition(k, k's partition column)
//! ```
//!
//! The first form keeps the statistics of `k` in the plan, and decodes nothing. In the second,
//! the adapter reads `k` from the files that have it and takes the value for the others.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{ColumnStatistics, Result, Statistics, internal_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileGroup, FileScanConfig, FileScanConfigBuilder, FileSource, ParquetSource,
};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::projection::ProjectionExprs;
use object_store::path::Path;

use super::columns::absent::AbsentFields;
use super::columns::or_partition::OrPartition;
use super::columns::schema::field_id;
use super::identity::{FileEntry, IdentityField, IdentityFields};

type Expr = Arc<dyn PhysicalExpr>;

/// The identity partitions of a snapshot.
pub(super) struct Partitions {
    pub fields: IdentityFields,
    pub absent: Arc<AbsentFields>,
    pub by_file: Arc<HashMap<Path, FileEntry>>,
}

/// The partition column of one identity field, in one scan.
struct PartitionColumn<'a> {
    id: i32,
    source: &'a IdentityField,
    /// Whether it takes the place of the table's column.
    replaces: bool,
}

impl Partitions {
    /// `scan` with the partition columns that it needs. It must be of all the table's columns,
    /// and have no filter yet.
    pub fn add_to(&self, scan: FileScanConfig) -> Result<FileScanConfig> {
        let source = Arc::clone(scan.file_source());
        let (Some(source), Some(projection)) =
            (source.downcast_ref::<ParquetSource>(), source.projection())
        else {
            return internal_err!("the scan of an Iceberg table is not a Parquet scan");
        };
        let table = source.table_schema().file_schema();
        let columns = self.columns(&scan, table, projection);
        if columns.is_empty() {
            return Ok(scan);
        }
        let schema = table_schema(source.table_schema(), &columns);
        let projection = projection.clone().try_map_exprs(|expr| {
            let read = |expr| Ok(read_column(expr, &columns, &schema));
            expr.transform_up(read).data()
        })?;
        let Some(source) = with_schema(source, schema).try_pushdown_projection(&projection)? else {
            return internal_err!("a Parquet scan refused a projection");
        };
        let groups = scan.file_groups.iter().map(|group| {
            let files = group.iter().map(|file| self.with_values(file.clone(), &columns));
            let files = FileGroup::new(files.collect::<Result<_>>()?);
            Ok(match group.file_statistics(None) {
                Some(known) => files.with_statistics(Arc::new(extended(known.clone(), &columns))),
                None => files,
            })
        });
        let groups = groups.collect::<Result<_>>()?;
        let statistics = extended(scan.statistics(), &columns);
        Ok(FileScanConfigBuilder::from(scan)
            .with_source(source)
            .with_file_groups(groups)
            .with_statistics(statistics)
            .build())
    }

    fn columns(
        &self,
        scan: &FileScanConfig,
        table: &Schema,
        projection: &ProjectionExprs,
    ) -> Vec<PartitionColumn<'_>> {
        let read = projection.column_indices();
        let mut columns = Vec::new();
        for (&id, source) in &self.fields.by_id {
            if read.contains(&source.column) {
                let mut files = scan.file_groups.iter().flat_map(FileGroup::iter);
                let replaces = field_id(table.field(source.column)) == Some(id)
                    && files.all(|file| self.entry(file).is_some_and(|file| file.is_constant(id)));
                columns.push(PartitionColumn { id, source, replaces });
            }
        }
        columns
    }

    pub fn entry(&self, file: &PartitionedFile) -> Option<&FileEntry> {
        self.by_file.get(&file.object_meta.location)
    }

    fn with_values(
        &self,
        mut file: PartitionedFile,
        columns: &[PartitionColumn<'_>],
    ) -> Result<PartitionedFile> {
        let (entry, known_values) = (self.entry(&file), file.partition_values.len());
        for PartitionColumn { id, source, .. } in columns {
            file.partition_values.push(match entry.and_then(|entry| entry.identity_value(*id)) {
                Some(value) => value.clone(),
                None => self.absent.outside_partition(&source.field)?,
            });
        }
        // This adds the statistics of the partition values.
        Ok(match file.statistics.take() {
            Some(statistics) => {
                let mut of_file = Arc::unwrap_or_clone(statistics);
                of_file.column_statistics.truncate(of_file.column_statistics.len() - known_values);
                file.with_statistics(Arc::new(of_file))
            }
            None => file,
        })
    }
}

/// A column that is replaced stays in its place, unread and under a spare name, so that the
/// positions in statistics still hold.
fn table_schema(schema: &TableSchema, columns: &[PartitionColumn<'_>]) -> TableSchema {
    let table = schema.file_schema();
    let mut in_files = table.fields().to_vec();
    let mut in_partitions = schema.table_partition_cols().to_vec();
    for PartitionColumn { id, source, replaces } in columns {
        let mut name = format!("__partition_{id}");
        while table.fields().find(&name).is_some() {
            name.push('_');
        }
        let spare = Arc::new(Field::new(name, source.field.data_type().clone(), true));
        in_partitions.push(match replaces {
            true => std::mem::replace(&mut in_files[source.column], spare),
            false => spare,
        });
    }
    let in_files = Schema::new_with_metadata(in_files, table.metadata().clone());
    TableSchema::builder(Arc::new(in_files)).with_table_partition_cols(in_partitions).build()
}

/// What reads `expr` in `schema`, if it is a column with identity fields.
fn read_column(
    mut expr: Expr,
    columns: &[PartitionColumn<'_>],
    schema: &TableSchema,
) -> Transformed<Expr> {
    let Some(index) = expr.downcast_ref::<Column>().map(Column::index) else {
        return Transformed::no(expr);
    };
    for (position, column) in (schema.table_schema().fields().len() - columns.len()..).zip(columns)
    {
        if column.source.column == index {
            let value =
                Arc::new(Column::new(schema.table_schema().field(position).name(), position));
            expr = match column.replaces {
                true => value,
                false => Arc::new(OrPartition { id: column.id, children: [expr, value] }),
            };
        }
    }
    Transformed::yes(expr)
}

/// A source's schema cannot be changed, so this copies the rest of it.
pub(super) fn with_schema(source: &ParquetSource, schema: TableSchema) -> ParquetSource {
    let options = source.table_parquet_options().clone();
    let mut copy = ParquetSource::new(schema).with_table_parquet_options(options);
    if let Some(factory) = source.parquet_file_reader_factory() {
        copy = copy.with_parquet_file_reader_factory(Arc::clone(factory));
    }
    for metric in source.metrics().clone_inner().iter() {
        copy.metrics().register(Arc::clone(metric));
    }
    copy
}

fn extended(mut statistics: Statistics, columns: &[PartitionColumn<'_>]) -> Statistics {
    for column in columns {
        statistics.column_statistics.push(match column.replaces {
            true => statistics.column_statistics[column.source.column].clone(),
            false => ColumnStatistics::new_unknown(),
        });
    }
    statistics
}

impl fmt::Debug for Partitions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Partitions").field("fields", &self.fields).finish_non_exhaustive()
    }
}
