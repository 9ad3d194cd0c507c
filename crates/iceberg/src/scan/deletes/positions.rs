//! Position delete files and deletion vectors, as the rows of each data file that remain.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::compute::{cast, partition};
use datafusion::arrow::datatypes::{DataType, Int64Type, Schema};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err};
use datafusion::datasource::physical_plan::parquet::ParquetRowSelection;
use datafusion::parquet::arrow::arrow_reader::RowSelector;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;
use roaring::RoaringTreemap;

use super::parquet::fold;
use crate::error::Error;
use crate::location::Location;
use crate::manifest::Deletes as Kind;
use crate::read_error::{ReadError, check_size};
use crate::scan::columns::schema::field_id;
use crate::scan::reader::Reader;
use crate::scan::snapshot::ListedFile;
use crate::stores::{CONCURRENT_READS, Files};

const FILE_PATH: (i32, &str) = (2147483546, "file_path");
const POSITION: (i32, &str) = (2147483545, "pos");
const VECTOR_MAGIC: [u8; 4] = [0xd1, 0xd3, 0x39, 0x64];

/// The deleted positions in each data file.
type Positions = HashMap<Location, RoaringTreemap>;

/// The one data file that the bounds of a position delete file allow.
pub(super) fn only_data_file(file: &ListedFile) -> Option<Location> {
    let path = file
        .metrics
        .lower_bound(FILE_PATH.0)
        .filter(|lower| Some(*lower) == file.metrics.upper_bound(FILE_PATH.0))?;
    Location::parse(str::from_utf8(path).ok()?).ok()
}

fn vector_offset(file: &ListedFile) -> Option<u64> {
    match file.metrics.deletes.as_deref() {
        Some(Kind::Vector { offset, .. }) => Some(*offset),
        _ => None,
    }
}

/// A vector includes the earlier deletes of its data file.
fn in_force<'a>(deletes: &'a [&ListedFile]) -> impl Iterator<Item = &'a ListedFile> {
    let has_vector = deletes.iter().any(|file| vector_offset(file).is_some());
    deletes.iter().copied().filter(move |file| vector_offset(file).is_some() == has_vector)
}

/// The rows of a data file that are not deleted by position.
pub(super) struct Remaining {
    pub rows: Arc<ParquetRowSelection>,
    pub deleted: usize,
}

/// What remains of each data file from which its delete files take any rows.
pub(super) async fn selections(
    reader: &Reader,
    files: &[(&ListedFile, Vec<&ListedFile>)],
) -> Result<Vec<Option<Arc<Remaining>>>> {
    // One file may serve many data files, and must be read once even if the cache cannot keep it.
    let mut loads = HashMap::new();
    let mut load_once = |file: &ListedFile| {
        let start = || {
            let (reader, file) = (reader.clone(), file.clone());
            async move { load(&reader, &file).await.map_err(Arc::new) }.boxed().shared()
        };
        loads.entry((file.at.location.clone(), vector_offset(file))).or_insert_with(start).clone()
    };
    let selections = files.iter().map(|(data, deletes)| {
        let (names, loads): (Vec<_>, Vec<_>) = in_force(deletes)
            .map(|file| ((&file.at, vector_offset(file)), load_once(file)))
            .unzip();
        let (location, rows) = (data.at.location.clone(), data.metrics.rows);
        let combine = async move {
            let loaded: Vec<_> = stream::iter(loads)
                .buffered(CONCURRENT_READS)
                .boxed()
                .try_collect()
                .await
                .map_err(DataFusionError::Shared)?;
            let deleted = loaded
                .iter()
                .filter_map(|positions| positions.get(&location))
                .fold(RoaringTreemap::new(), |all, more| all | more);
            let (rows, deleted) = remaining(&deleted, rows);
            let bytes = rows.selection().iter().count() * size_of::<RowSelector>();
            Ok((Remaining { rows: Arc::new(rows), deleted }, bytes))
        };
        async move {
            if names.is_empty() {
                return Ok(None);
            }
            let remaining = reader
                .cached(&data.at, ("iceberg_remaining_rows", format!("{names:?}")), combine)
                .await?;
            Ok::<_, DataFusionError>((remaining.deleted > 0).then_some(remaining))
        }
    });
    stream::iter(Vec::from_iter(selections)).buffered(CONCURRENT_READS).boxed().try_collect().await
}

fn remaining(deleted: &RoaringTreemap, rows: u64) -> (ParquetRowSelection, usize) {
    let (mut selectors, mut next, mut count) = (Vec::<RowSelector>::new(), 0, 0);
    for position in deleted.iter().take_while(|position| *position < rows) {
        match selectors.last_mut() {
            Some(skipped) if position == next => skipped.row_count += 1,
            _ => selectors
                .extend([RowSelector::select((position - next) as usize), RowSelector::skip(1)]),
        }
        (next, count) = (position + 1, count + 1);
    }
    selectors.push(RowSelector::select((rows - next) as usize));
    (ParquetRowSelection::new(selectors.into()), count)
}

async fn load(reader: &Reader, file: &ListedFile) -> Result<Arc<Positions>> {
    let (stores, owned) = (reader.files.clone(), file.clone());
    let load = async move {
        let positions = match owned.metrics.deletes.as_deref() {
            Some(Kind::Vector { data_file, offset, length }) => {
                let vector = read_vector(&stores, &owned, *offset, *length)
                    .await
                    .map_err(|error| owned.at.error(error))?;
                Positions::from([(Location::parse(data_file).map_err(Error::from)?, vector)])
            }
            _ => {
                fold(
                    &stores,
                    &owned,
                    |schema| columns(schema).map(Vec::from),
                    Positions::new(),
                    add_positions,
                )
                .await?
            }
        };
        let bytes = positions
            .iter()
            .map(|(file, rows)| file.as_str().len() + rows.serialized_size() + 128)
            .sum();
        Ok((positions, bytes))
    };
    reader.cached(&file.at, ("iceberg_deletes", format!("{:?}", file.metrics.deletes)), load).await
}

fn columns(schema: &Schema) -> Result<[usize; 2]> {
    let find = |(id, name): (i32, &str)| {
        let found = schema
            .fields()
            .iter()
            .position(|field| field_id(field).map_or(field.name() == name, |own| own == id));
        found.ok_or_else(|| exec_datafusion_err!("it lacks the column {name}"))
    };
    Ok([find(FILE_PATH)?, find(POSITION)?])
}

fn add_positions(all: &mut Positions, batch: &RecordBatch) -> Result<()> {
    let [paths, positions] = columns(batch.schema_ref())?.map(|at| batch.column(at));
    let (paths, positions) = (cast(paths, &DataType::Utf8)?, cast(positions, &DataType::Int64)?);
    if paths.null_count() + positions.null_count() > 0 {
        return exec_err!("it holds NULL for a path or a position");
    }
    for run in partition(std::slice::from_ref(&paths))?.ranges() {
        let deleted = all
            .entry(Location::parse(paths.as_string::<i32>().value(run.start)).map_err(Error::from)?)
            .or_default();
        for position in &positions.as_primitive::<Int64Type>().values()[run] {
            deleted.insert(
                (*position)
                    .try_into()
                    .map_err(|_| exec_datafusion_err!("it holds the position {position}"))?,
            );
        }
    }
    Ok(())
}

async fn read_vector(
    stores: &Files,
    file: &ListedFile,
    offset: u64,
    length: u64,
) -> Result<RoaringTreemap, ReadError> {
    check_size(length)?;
    let (store, path) = (stores.store(&file.at.location)?, file.at.location.path()?);
    let blob = store.get_range(&path, offset..offset.saturating_add(length)).await?;
    let vector = decode_vector(&blob).ok_or_else(|| {
        ReadError::Other(format!("its deletion vector at byte {offset} is damaged"))
    })?;
    match (vector.len(), file.metrics.rows) {
        (found, recorded) if found == recorded => Ok(vector),
        (found, recorded) => Err(ReadError::Other(format!(
            "its deletion vector at byte {offset} has {found} positions, but its manifest records {recorded}"
        ))),
    }
}

/// A length, then magic bytes and a bitmap of that length together, then their checksum.
fn decode_vector(blob: &[u8]) -> Option<RoaringTreemap> {
    let (length, rest) = blob.split_first_chunk()?;
    let (content, checksum) = rest.split_last_chunk()?;
    if u32::from_be_bytes(*length) as usize != content.len()
        || u32::from_be_bytes(*checksum) != crc32fast::hash(content)
    {
        return None;
    }
    RoaringTreemap::deserialize_from(content.strip_prefix(&VECTOR_MAGIC)?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_of_deleted_rows_are_skipped() {
        let (selection, count) = remaining(&RoaringTreemap::from_iter([0, 1, 4, 9, 10]), 10);
        let runs: Vec<_> =
            selection.selection().iter().map(|run| (run.skip, run.row_count)).collect();
        assert_eq!(
            (runs, count),
            (vec![(true, 2), (false, 2), (true, 1), (false, 4), (true, 1)], 4)
        );
    }

    #[test]
    fn any_changed_byte_of_a_vector_is_noticed() {
        let (vector, mut content) =
            (RoaringTreemap::from_iter([3, 1 << 40]), VECTOR_MAGIC.to_vec());
        vector.serialize_into(&mut content).unwrap();
        let blob = [
            &(content.len() as u32).to_be_bytes()[..],
            &content,
            &crc32fast::hash(&content).to_be_bytes(),
        ]
        .concat();
        assert_eq!(decode_vector(&blob), Some(vector));
        for at in 0..blob.len() {
            let mut damaged = blob.clone();
            damaged[at] ^= 1;
            assert_eq!((decode_vector(&damaged), decode_vector(&blob[..at])), (None, None));
        }
    }
}
