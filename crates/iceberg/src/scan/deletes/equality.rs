//! Equality deletes, as a filter above a scan.
//!
//! Which deletes apply depends on a row's data file, and an expression is not told its file. So the
//! scan gets a partition column that numbers the classes of files to which the same deletes apply.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, UInt32Type};
use datafusion::common::{ColumnStatistics, Result, ScalarValue, internal_err};
use datafusion::datasource::physical_plan::{
    FileGroup, FileScanConfig, FileScanConfigBuilder, FileSource, ParquetSource,
};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::projection::ProjectionExprs;
use futures::{StreamExt, TryStreamExt, stream};

use super::Scope;
use super::keys::{DeletedValues, Key};
use crate::scan::partitions::with_schema;
use crate::scan::reader::Reader;
use crate::scan::snapshot::ListedFile;
use crate::stores::CONCURRENT_READS;

type Expr = Arc<dyn PhysicalExpr>;
/// A data file, and the equality deletes that apply to it.
type Applying<'a> = (&'a ListedFile, Vec<(&'a Scope, &'a Arc<Key>, &'a ListedFile)>);

/// Data files of one sequence number, to which the same sets of values apply.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Class {
    sequence: u64,
    sets: Vec<usize>,
}

pub(super) struct Filter {
    keys: Vec<Arc<Key>>,
    /// What the deletes of one scope with one key remove, and the position of that key.
    sets: Vec<(Arc<DeletedValues>, usize)>,
    classes: Vec<Class>,
    /// The class of each file of the scan.
    of_files: Vec<u32>,
}

/// The position of `key` among those that `numbers` has seen.
fn number<K: Hash + Eq>(numbers: &mut HashMap<K, usize>, key: K) -> usize {
    let next = numbers.len();
    *numbers.entry(key).or_insert(next)
}

impl Filter {
    /// `None` if no equality delete applies to any of `files`.
    pub async fn load(reader: &Reader, files: &[Applying<'_>]) -> Result<Option<Self>> {
        let (mut keys, mut members, mut classes, mut of_files) =
            (Vec::<Arc<Key>>::new(), Vec::new(), Vec::new(), Vec::new());
        let (mut set_numbers, mut class_numbers) = (HashMap::new(), HashMap::new());
        for (data, deletes) in files {
            let mut class = Class {
                sequence: data.sequence.filter(|_| !deletes.is_empty()).unwrap_or(0),
                sets: Vec::new(),
            };
            for (scope, key, file) in deletes {
                let key =
                    keys.iter().position(|known| Arc::ptr_eq(known, key)).unwrap_or_else(|| {
                        keys.push(Arc::clone(key));
                        keys.len() - 1
                    });
                // A scope is borrowed from the one place that holds it.
                let set = number(&mut set_numbers, (std::ptr::from_ref(*scope).addr(), key));
                if set == members.len() {
                    members.push((key, BTreeMap::new()));
                }
                members[set].1.insert((file.sequence, &file.at.location), *file);
                if !class.sets.contains(&set) {
                    class.sets.push(set);
                }
            }
            let at = number(&mut class_numbers, class.clone());
            classes.extend((at == classes.len()).then_some(class));
            of_files.push(at as u32);
        }
        if keys.is_empty() {
            return Ok(None);
        }
        let loads = members.into_iter().map(|(at, files)| {
            let (key, files) = (&keys[at], files.into_values().cloned().collect());
            async move { key.deleted_values(reader, files).await.map(|values| (values, at)) }
        });
        let sets = stream::iter(Vec::from_iter(loads))
            .buffered(CONCURRENT_READS)
            .boxed()
            .try_collect()
            .await?;
        Ok(Some(Self { keys, sets, classes, of_files }))
    }

    /// `scan` with the further columns that the filter reads, and the filter. The scan must be of
    /// all the table's columns, and have no partition columns yet.
    pub fn add_to(self, scan: FileScanConfig) -> Result<(FileScanConfig, Expr)> {
        let source = Arc::clone(scan.file_source());
        let (Some(source), Some(projection)) =
            (source.downcast_ref::<ParquetSource>(), source.projection())
        else {
            return internal_err!("the scan of an Iceberg table is not a Parquet scan");
        };
        let table = source.table_schema().file_schema();
        let mut name = "__deletes".to_owned();
        while table.fields().find(&name).is_some() {
            name.push('_');
        }
        let class = vec![Arc::new(Field::new(&name, DataType::UInt32, false))];
        let schema =
            TableSchema::builder(Arc::clone(table)).with_table_partition_cols(class).build();

        let plain = projection.iter().filter_map(|output| output.expr.downcast_ref::<Column>());
        let mut outputs: Vec<_> = plain.map(Column::index).collect();
        let columns = self.keys.iter().flat_map(|key| &key.paths).map(|path| path[0].name());
        let children = std::iter::once(&name).chain(columns).map(|name| {
            let column = schema.table_schema().index_of(name)?;
            outputs.extend((!outputs.contains(&column)).then_some(column));
            Ok(Arc::new(Column::new(
                name,
                outputs.iter().position(|own| *own == column).unwrap_or(0),
            )) as Expr)
        });
        let children = children.collect::<Result<_>>()?;
        let projection = ProjectionExprs::from_indices(&outputs, schema.table_schema());
        let Some(source) = with_schema(source, schema).try_pushdown_projection(&projection)? else {
            return internal_err!("a Parquet scan refused a projection");
        };
        let mut classes = self.of_files.iter();
        let groups = scan.file_groups.iter().map(|group| {
            let files = group.iter().zip(&mut classes).map(|(file, class)| {
                let mut file = file.clone().with_partition_values(vec![(*class).into()]);
                // This adds the statistics of the partition value.
                match file.statistics.take() {
                    Some(statistics) => file.with_statistics(statistics),
                    None => file,
                }
            });
            files.collect::<FileGroup>()
        });
        let (groups, statistics) = (
            groups.collect(),
            scan.statistics().add_column_statistics(ColumnStatistics::new_unknown()),
        );
        let scan = FileScanConfigBuilder::from(scan)
            .with_source(source)
            .with_file_groups(groups)
            .with_statistics(statistics)
            .build();
        Ok((scan, Arc::new(NotDeleted { filter: Arc::new(self), children })))
    }
}

/// Whether no equality delete removes a row. Its inputs are the row's class, and then the column of
/// each field of each key.
struct NotDeleted {
    filter: Arc<Filter>,
    children: Vec<Expr>,
}

impl PhysicalExpr for NotDeleted {
    fn data_type(&self, _: &Schema) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn nullable(&self, _: &Schema) -> Result<bool> {
        Ok(false)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let Filter { keys, sets, classes, .. } = self.filter.as_ref();
        let (of_rows, rows) = (self.children[0].evaluate(batch)?, batch.num_rows());
        if matches!(of_rows, ColumnarValue::Scalar(ScalarValue::UInt32(Some(class))) if classes[class as usize].sets.is_empty())
        {
            return Ok(ColumnarValue::Scalar(true.into()));
        }
        let mut columns =
            self.children[1..].iter().map(|column| column.evaluate(batch)?.into_array(rows));
        let encoded = keys.iter().map(|key| {
            key.of_table_rows(&columns.by_ref().take(key.paths.len()).collect::<Result<Vec<_>>>()?)
        });
        let (encoded, of_rows) = (encoded.collect::<Result<Vec<_>>>()?, of_rows.into_array(rows)?);
        let remains =
            of_rows.as_primitive::<UInt32Type>().values().iter().enumerate().map(|(row, class)| {
                let Class { sequence, sets: applying } = &classes[*class as usize];
                let mut applying = applying.iter().map(|set| &sets[*set]);
                applying.all(|(values, key)| {
                    values
                        .get(encoded[*key].row(row).data())
                        .is_none_or(|deleted_at| deleted_at <= sequence)
                })
            });
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::new(remains.collect(), None))))
    }

    fn children(&self) -> Vec<&Expr> {
        self.children.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Expr>) -> Result<Expr> {
        Ok(Arc::new(Self { filter: Arc::clone(&self.filter), children }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for NotDeleted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "not_deleted({})",
            Vec::from_iter(self.children.iter().map(ToString::to_string)).join(", ")
        )
    }
}

impl fmt::Debug for NotDeleted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl PartialEq for NotDeleted {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.filter, &other.filter) && self.children == other.children
    }
}

impl Eq for NotDeleted {}

impl Hash for NotDeleted {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.children.hash(state);
    }
}
