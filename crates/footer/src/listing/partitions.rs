//! Hive partition values, parsed and filtered once for each folder rather than for each file.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields, Schema, TimeUnit};
use datafusion::catalog::Session;
use datafusion::common::cast::as_boolean_array;
use datafusion::common::{DFSchema, DataFusionError, Result, ScalarValue, exec_err};
use datafusion::datasource::listing::helpers::expr_applicable_for_cols;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, Operator};
use datafusion_fastscan_common::file_names::NULL_PARTITION;
use datafusion_fastscan_common::pruning::value_type;
use object_store::path::Path;
use percent_encoding::percent_decode_str;

use super::listed::Listed;
use crate::identity::FileId;
use crate::store::FileStore;

/// The partition values of a listing's files.
#[derive(Debug)]
pub struct Partitions {
    columns: Fields,
    /// The values of each folder.
    folders: Vec<Vec<ScalarValue>>,
    /// Each file's folder.
    folder_of: Vec<u32>,
    spare_keys: BTreeMap<String, Vec<u32>>,
}

impl Partitions {
    /// The values of `columns` for `files`, which are in order of path. It fails if a file's
    /// path lacks one.
    pub(super) fn new(
        files: &[Arc<FileId>],
        listed: &Listed,
        columns: &Fields,
        store: &FileStore,
    ) -> Result<Self> {
        let (mut folders, mut folder_of) = (Vec::new(), Vec::with_capacity(files.len()));
        if columns.is_empty() {
            (folders, folder_of) = (vec![Vec::new()], vec![0; files.len()]);
        } else {
            for files in by_folder(files) {
                folder_of.extend(std::iter::repeat_n(folders.len() as u32, files.len()));
                folders.push(parse(listed, &files[0].meta().location, columns, store)?);
            }
        }
        let spare_keys = spare_keys(files, listed, columns.len());
        Ok(Self { columns: columns.clone(), folders, folder_of, spare_keys })
    }

    /// The keys of `key=value` folders that are not columns, each with the files in such folders.
    pub(super) fn spare_keys(&self) -> &BTreeMap<String, Vec<u32>> {
        &self.spare_keys
    }

    pub(super) fn columns(&self) -> &Fields {
        &self.columns
    }

    /// The values of the listing's file number `file`.
    pub fn values(&self, file: u32) -> &[ScalarValue] {
        &self.folders[self.folder_of[file as usize] as usize]
    }

    /// The files whose values pass `filters`.
    pub fn select(&self, session: &dyn Session, filters: &[Expr]) -> Result<Vec<u32>> {
        let passes = match conjunction(filters.iter().cloned()) {
            Some(filter) if !self.folders.is_empty() => self.evaluate(session, filter)?,
            _ => vec![true; self.folders.len()],
        };
        let files = (0..).zip(&self.folder_of);
        Ok(files.filter(|(_, folder)| passes[**folder as usize]).map(|(file, _)| file).collect())
    }

    fn evaluate(&self, session: &dyn Session, filter: Expr) -> Result<Vec<bool>> {
        let schema = Arc::new(Schema::new(self.columns.clone()));
        let filter =
            session.create_physical_expr(filter, &DFSchema::try_from(Arc::clone(&schema))?)?;
        let mut passes = Vec::with_capacity(self.folders.len());
        // Few enough rows for the narrowest dictionary key.
        for folders in self.folders.chunks(127) {
            let column = |position: usize| {
                ScalarValue::iter_to_array(folders.iter().map(|values| values[position].clone()))
            };
            let columns = (0..self.columns.len()).map(column).collect::<Result<_>>()?;
            let result = filter.evaluate(&RecordBatch::try_new(Arc::clone(&schema), columns)?)?;
            let result = cast(&result.into_array(folders.len())?, &DataType::Boolean)?;
            let result = as_boolean_array(&result)?;
            passes.extend((0..folders.len()).map(|at| result.is_valid(at) && result.value(at)));
        }
        Ok(passes)
    }
}

fn folder_name(file: &Path) -> &str {
    file.as_ref().rsplit_once('/').map_or("", |(folder, _)| folder)
}

/// The runs of `files` that share a folder.
pub fn by_folder(files: &[Arc<FileId>]) -> impl Iterator<Item = &[Arc<FileId>]> {
    files.chunk_by(|a, b| folder_name(&a.meta().location) == folder_name(&b.meta().location))
}

/// The key and value of each `key=value` folder between the table's location and `file`.
pub fn partition_folders<'a>(
    listed: &Listed,
    file: &'a Path,
) -> impl Iterator<Item = (Cow<'a, str>, Cow<'a, str>)> + use<'a> {
    let url = listed.urls.iter().find(|url| url.strip_prefix(file).is_some());
    let below = url.and_then(|url| folder_name(file).strip_prefix(url.prefix().as_ref()));
    below.unwrap_or_default().split('/').filter_map(key_and_value)
}

pub(crate) fn key_and_value(folder: &str) -> Option<(Cow<'_, str>, Cow<'_, str>)> {
    fn decode(text: &str) -> Cow<'_, str> {
        percent_decode_str(text).decode_utf8().unwrap_or(Cow::Borrowed(text))
    }
    folder.split_once('=').map(|(key, value)| (decode(key), decode(value)))
}

/// The keys that follow the first `columns`, and those of the partition that the table lies in.
fn spare_keys(
    files: &[Arc<FileId>],
    listed: &Listed,
    columns: usize,
) -> BTreeMap<String, Vec<u32>> {
    let (mut keys, mut first) = (BTreeMap::<_, Vec<_>>::new(), 0);
    for files in by_folder(files) {
        let (file, positions) = (&files[0].meta().location, first..first + files.len() as u32);
        first = positions.end;
        if !file.as_ref().contains('=') {
            continue;
        }
        let Some(url) = listed.urls.iter().find(|url| url.strip_prefix(file).is_some()) else {
            continue;
        };
        let location = if url.prefix() == file { folder_name(file) } else { url.prefix().as_ref() };
        let above = location.rsplit('/').map_while(key_and_value);
        for (key, value) in above.chain(partition_folders(listed, file).skip(columns)) {
            if value != NULL_PARTITION {
                keys.entry(key.into_owned()).or_default().extend(positions.clone());
            }
        }
    }
    // A path may have a key twice.
    for files in keys.values_mut() {
        files.sort_unstable();
        files.dedup();
    }
    keys
}

/// The error for a file whose folders do not spell the partition columns `keys`.
pub fn misplaced<'a>(
    store: &FileStore,
    file: &Path,
    keys: impl Iterator<Item = &'a str>,
) -> DataFusionError {
    let folders: String = keys.map(|key| format!("{key}=…/")).collect();
    store.error(
        file,
        format_args!(
            "is not in partition folders of the form {folders}, so it has no value for those \
             columns. Move it into such folders, start its name with _ to hide it, or give the \
             table a glob that leaves it out"
        ),
    )
}

fn parse(
    listed: &Listed,
    file: &Path,
    columns: &Fields,
    store: &FileStore,
) -> Result<Vec<ScalarValue>> {
    let mut folders = partition_folders(listed, file);
    let value = |column: &FieldRef| {
        let (name, data_type) = (column.name(), column.data_type());
        let Some((_, text)) = folders.next().filter(|(key, _)| key == name) else {
            return Err(misplaced(store, file, columns.iter().map(|it| it.name().as_str())));
        };
        parse_value(&text, data_type).map_err(|cause| {
            let cause = format!(
                "has '{text}' for partition column {name}, which is not a {data_type}: {}. \
                 Rename its folder, or declare the column as VARCHAR",
                cause.message()
            );
            store.error(file, cause)
        })
    };
    columns.iter().map(value).collect()
}

fn parse_value(text: &str, data_type: &DataType) -> Result<ScalarValue> {
    // Other writers spell NULL in these ways, which are values only where the column is text.
    let is_text = value_type(data_type).is_string() || value_type(data_type).is_binary();
    if text == NULL_PARTITION || (!is_text && ["", "NULL", "null"].contains(&text)) {
        return ScalarValue::try_new_null(data_type);
    }
    let value = ScalarValue::try_from_string(text.to_owned(), data_type)?;
    if let (ScalarValue::Float32(Some(read)), Ok(written)) = (&value, text.parse::<f64>()) {
        // No float is exactly 0.1, but one is written that way.
        let fits = f64::from(*read) == written || read.to_string().parse() == Ok(written);
        return if fits || read.is_nan() { Ok(value) } else { exec_err!("it would be rounded") };
    }
    let finest = match value_type(data_type) {
        DataType::Date32 | DataType::Date64 => DataType::Timestamp(TimeUnit::Nanosecond, None),
        DataType::Timestamp(_, zone) => DataType::Timestamp(TimeUnit::Nanosecond, zone.clone()),
        other if other.is_decimal() => DataType::Decimal256(76, 38),
        _ => return Ok(value),
    };
    match (ScalarValue::try_from_string(text.to_owned(), &finest), value.cast_to(&finest)) {
        (Ok(written), Ok(read)) if written != read => exec_err!("it would be rounded"),
        _ => Ok(value),
    }
}

/// Whether `filter` can be decided from the partition `columns` alone.
pub fn is_partition_filter(columns: &Fields, filter: &Expr) -> bool {
    let names: Vec<_> = columns.iter().map(|field| field.name().as_str()).collect();
    !names.is_empty() && expr_applicable_for_cols(&names, filter)
}

/// The one folder that equalities in `filters` confine the table to, as deep as they go.
///
/// Only plain text has a usual spelling: the number 1 may be in `month=01`.
pub fn confined_to(columns: &Fields, filters: &[Expr]) -> Option<Path> {
    let folder = |column: &FieldRef| {
        let text = filters.iter().find_map(|filter| {
            let Expr::BinaryExpr(binary) = filter else { return None };
            let named =
                binary.left.try_as_col()?.name == *column.name() && binary.op == Operator::Eq;
            if named { binary.right.as_literal()?.try_as_str()? } else { None }
        })?;
        let plain =
            |text: &str| text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b));
        let unique =
            value_type(column.data_type()).is_string() && plain(text) && plain(column.name());
        unique.then(|| format!("{}={text}", column.name()))
    };
    let folders: Vec<_> = columns.iter().map_while(folder).collect();
    (!folders.is_empty()).then(|| Path::from_iter(folders))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn null_has_more_spellings_where_they_cannot_be_values() {
        for text in ["", "NULL", "null"] {
            assert_eq!(parse_value(text, &DataType::Int32).unwrap(), ScalarValue::Int32(None));
            assert_eq!(parse_value(text, &DataType::Utf8).unwrap(), ScalarValue::from(text));
        }
        assert!(parse_value(NULL_PARTITION, &DataType::Utf8).unwrap().is_null());
    }

    #[test]
    fn a_value_is_never_rounded() {
        for (data_type, fits, rounds) in [
            (DataType::Decimal128(9, 2), "1.230", "1.239"),
            (DataType::Float32, "0.1", "16777217"),
            (DataType::Date32, "9999-12-31", "2026-01-25T10:00:00"),
            (DataType::Timestamp(TimeUnit::Second, None), "2026-01-25", "2026-01-25 00:00:00.5"),
        ] {
            assert!(parse_value(fits, &data_type).is_ok(), "{fits}");
            assert!(parse_value(rounds, &data_type).is_err(), "{rounds}");
        }
    }
}
