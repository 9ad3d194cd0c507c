//! The fields by which an equality delete finds rows, and the values that it deletes.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::{CastOptions, cast_with_options, is_null, nullif};
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields, Schema};
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::{Result, exec_datafusion_err};
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::TableMetadata;

use super::parquet::fold;
use crate::scan::columns::field_ids::{FieldIds, Siblings};
use crate::scan::columns::schema::{check_readable, field_id, to_arrow};
use crate::scan::reader::Reader;
use crate::scan::snapshot::ListedFile;
use crate::stores::CONCURRENT_READS;

/// Each deleted value, with the greatest sequence number at which it was deleted.
pub(super) type DeletedValues = HashMap<Box<[u8]>, u64, foldhash::fast::RandomState>;

#[derive(Debug)]
pub(super) struct Key {
    /// For each field: the column that is or holds it, and then each field on the way down to it.
    pub paths: Vec<Vec<FieldRef>>,
    ids: Arc<FieldIds>,
    /// Encodes values as bytes that are equal if the values are, and for two NULLs.
    converter: RowConverter,
}

impl Key {
    /// A field that `columns` lacks is added to them, as it was in the last schema to have it.
    pub fn new(
        metadata: &TableMetadata,
        ids: &Arc<FieldIds>,
        columns: &mut Vec<FieldRef>,
        fields: &[i32],
    ) -> Result<Self, String> {
        if fields.is_empty() {
            return Err("its manifest does not say by which fields it deletes".into());
        }
        let mut paths = Vec::new();
        for &id in fields {
            if path_to(columns, id).is_none() {
                columns.extend(dropped_column(metadata, columns, id));
            }
            let path = path_to(columns, id).ok_or_else(|| {
                format!("it deletes by field {id}, which is in no schema, or is in a list or a map")
            })?;
            check_readable(&path[path.len() - 1]).map_err(|error| error.message().into_owned())?;
            paths.push(path);
        }
        let types =
            paths.iter().filter_map(|path| Some(SortField::new(path.last()?.data_type().clone())));
        let converter = RowConverter::new(types.collect()).map_err(|error| error.to_string())?;
        Ok(Self { paths, ids: Arc::clone(ids), converter })
    }

    /// The key of each row. `columns` has the table's column for each path.
    pub fn of_table_rows(&self, columns: &[ArrayRef]) -> Result<Rows> {
        let leaves = self.paths.iter().zip(columns).map(|(path, column)| {
            path[1..].iter().try_fold(Arc::clone(column), |parent, field| {
                child(&parent, |fields| {
                    Ok(fields
                        .find(field.name())
                        .ok_or_else(|| exec_datafusion_err!("a struct lacks {}", field.name()))?
                        .0)
                })
            })
        });
        Ok(self.converter.convert_columns(&leaves.collect::<Result<Vec<_>>>()?)?)
    }

    /// Where a delete file has `wanted` among `fields`.
    fn position(&self, wanted: &FieldRef, fields: &Fields) -> Result<usize> {
        let found = self.ids.find(wanted, &Siblings::new(fields))?.map(|(position, _)| position);
        found.ok_or_else(|| {
            exec_datafusion_err!("it lacks the column {}, by which it deletes", wanted.name())
        })
    }

    fn of_delete_rows(&self, batch: &RecordBatch) -> Result<Rows> {
        let leaves = self.paths.iter().map(|path| {
            let column =
                Arc::clone(batch.column(self.position(&path[0], batch.schema_ref().fields())?));
            let leaf = path[1..].iter().try_fold(column, |parent, field| {
                child(&parent, |fields| self.position(field, fields))
            })?;
            Ok(cast_with_options(
                &leaf,
                path[path.len() - 1].data_type(),
                &CastOptions { safe: false, ..CastOptions::default() },
            )?)
        });
        Ok(self.converter.convert_columns(&leaves.collect::<Result<Vec<_>>>()?)?)
    }

    /// All that decides how a delete file's values are encoded.
    fn variant(&self) -> String {
        format!(
            "{:?}",
            Vec::from_iter(
                self.paths
                    .iter()
                    .filter_map(|path| path.last())
                    .map(|leaf| (field_id(leaf), leaf.data_type()))
            )
        )
    }

    async fn values_in(
        self: Arc<Self>,
        reader: Reader,
        file: ListedFile,
    ) -> Result<Arc<Vec<Rows>>> {
        let (variant, at, stores) = (self.variant(), file.at.clone(), reader.files.clone());
        let load = async move {
            let key = Arc::clone(&self);
            let columns = move |schema: &Schema| {
                key.paths.iter().map(|path| key.position(&path[0], schema.fields())).collect()
            };
            let add = move |values: &mut Vec<Rows>, batch: &RecordBatch| {
                self.of_delete_rows(batch).map(|rows| values.push(rows))
            };
            let values = fold(&stores, &file, columns, Vec::new(), add).await?;
            let bytes = values.iter().map(Rows::size).sum();
            Ok((values, bytes))
        };
        reader.cached(&at, ("iceberg_deletes", variant), load).await
    }

    /// What `files` delete together, so that a row is looked up once however many there are.
    pub async fn deleted_values(
        self: &Arc<Self>,
        reader: &Reader,
        files: Vec<ListedFile>,
    ) -> Result<Arc<DeletedValues>> {
        let Some(first) = files.first().map(|file| file.at.clone()) else {
            return Ok(Arc::default());
        };
        let names = Vec::from_iter(files.iter().map(|file| (&file.at, file.sequence)));
        let (variant, key, shared) =
            (format!("{} {names:?}", self.variant()), Arc::clone(self), reader.clone());
        let load = async move {
            let reads: Vec<_> = files
                .iter()
                .map(|file| Arc::clone(&key).values_in(shared.clone(), file.clone()))
                .collect();
            let each: Vec<_> =
                stream::iter(reads).buffered(CONCURRENT_READS).boxed().try_collect().await?;
            let mut all = DeletedValues::default();
            for (file, values) in files.iter().zip(each) {
                for value in values.iter().flat_map(Rows::iter) {
                    let sequence = all.entry(value.data().into()).or_default();
                    *sequence = file.sequence.unwrap_or(0).max(*sequence);
                }
            }
            let bytes = all.capacity() * 25
                + all.keys().map(|value| value.len().next_multiple_of(16)).sum::<usize>();
            Ok((all, bytes))
        };
        reader.cached(&first, ("iceberg_deleted_keys", variant), load).await
    }
}

/// A field of the struct `parent`, which is NULL wherever that is.
fn child(parent: &ArrayRef, position: impl FnOnce(&Fields) -> Result<usize>) -> Result<ArrayRef> {
    let parent = parent
        .as_struct_opt()
        .ok_or_else(|| exec_datafusion_err!("it has {} for a struct", parent.data_type()))?;
    Ok(nullif(parent.column(position(parent.fields())?), &is_null(parent)?)?)
}

fn path_to(fields: &[FieldRef], id: i32) -> Option<Vec<FieldRef>> {
    fields.iter().find_map(|field| {
        let below = match field.data_type() {
            _ if field_id(field) == Some(id) => Vec::new(),
            DataType::Struct(children) => path_to(children, id)?,
            _ => return None,
        };
        Some([vec![Arc::clone(field)], below].concat())
    })
}

/// A column with only the field `id`. Files are matched by ID, so its name only has to be unused.
fn dropped_column(metadata: &TableMetadata, columns: &[FieldRef], id: i32) -> Option<FieldRef> {
    let last = metadata
        .schemas_iter()
        .filter(|schema| schema.field_by_id(id).is_some())
        .max_by_key(|schema| schema.schema_id())?;
    let path = path_to(to_arrow(metadata, last, false).fields(), id)?;
    // Files that are newer than its removal lack it.
    let optional = path.iter().rev().map(|field| field.as_ref().clone().with_nullable(true));
    let column = optional
        .reduce(|child, parent| parent.with_data_type(DataType::Struct(vec![child].into())))?;
    let mut name = format!("__dropped_{id}");
    while columns.iter().any(|column| *column.name() == name) {
        name.push('_');
    }
    Some(Arc::new(column.with_name(name)))
}
