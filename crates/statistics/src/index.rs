//! Schemas and statistics on disk, so that a new process plans without reading footers.
//!
//! ```text
//! index_dir/<key>.fastscan    one segment of one table: its schemas, its files, or one column
//!   header, checksum          segment.rs
//!   a row for each file       records.rs; found by a fingerprint of the file's version
//! ```
//!
//! No segment refers to another, and a row holds for as long as its file is unchanged. So writers
//! need no lock: the loser of a race only reads some footers again. `docs/index.md` gives the
//! format, which later releases must still read.

mod folder;
mod records;
mod segment;

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::config::ParquetOptions;
use datafusion_fastscan_common::tasks::blocking;
use datafusion_fastscan_common::{ColumnPath, FastscanOptions};
use datafusion_fastscan_footer::internal::schemas::{file_schemas, table_schema};

use self::folder::Folder;
use self::records::{ColumnRecords, FileRecords, Records, Rows, SchemaRecords};
use self::segment::Segment;
use crate::listing::Files;
use crate::listing::fingerprint::Fingerprint;
use crate::listing::snapshot::Snapshot;
use crate::model::column::{ColumnStatsArray, exact};
use crate::model::files::{LoadedStatistics, TypedPath, put_column_stats};

/// One table's segments of the index. Its faults are warnings, and count as nothing being known.
#[derive(Clone)]
pub(crate) struct TableIndex {
    folder: Folder,
    table: Fingerprint,
    snapshot: Arc<Snapshot>,
}

impl TableIndex {
    /// `None` if the index is off, or if the table has its own file list or adapter.
    pub fn open(files: &Files<'_>, snapshot: &Arc<Snapshot>) -> Option<Self> {
        let (options, scope) =
            (FastscanOptions::of(files.session.config_options()), &snapshot.scope);
        let (Some(path), None) = (&options.index_dir, snapshot.key.owner) else {
            return None;
        };
        let table = scope.listed.urls.iter().fold(Fingerprint::EMPTY, |table, url| {
            table.text(url.as_str()).text(scope.listed.stock_glob(url).unwrap_or_default())
        });
        let table = table.text(&scope.listed.extension).number(scope.ignore_subfolders.into());
        Some(Self {
            folder: Folder::new(path.clone(), options.index_size as u64),
            // A listing of one partition has segments of its own, or it could not tell which of
            // their rows are stale.
            table: scope.prefix.iter().fold(table, |table, folder| table.text(folder.as_ref())),
            snapshot: Arc::clone(snapshot),
        })
    }

    /// The table's schema. Only the footers of files that the index lacks are read.
    pub async fn infer_schema(
        &self,
        files: &Files<'_>,
        options: &ParquetOptions,
    ) -> Result<SchemaRef> {
        let key = (self.table.text("schemas").number(options.skip_metadata.into()))
            .text(options.coerce_int96.as_deref().unwrap_or_default())
            .text(options.coerce_int96_tz.as_deref().unwrap_or_default());
        let (index, ids) = (self.clone(), &self.snapshot.files);
        let stored = blocking(move || {
            let rows = index.load(key, &SchemaRecords);
            let schema = |print: &Option<Fingerprint>| rows.get(print.as_ref()?).cloned();
            index.all_fingerprints().iter().map(schema).collect::<Vec<_>>()
        });
        let mut schemas = stored.await?;

        let missing: Vec<_> = (0..ids.len()).filter(|file| schemas[*file].is_none()).collect();
        if !missing.is_empty() {
            let unknown = missing.iter().map(|file| Arc::clone(&ids[*file])).collect();
            let read =
                file_schemas(files.session, &files.caches.footers, &files.store, unknown, options);
            let mut fresh = Rows::default();
            for (file, read) in missing.into_iter().zip(read.await?) {
                if let Some(print) = self.all_fingerprints()[file]
                    && !read.encrypted
                {
                    fresh.insert(print, Arc::clone(&read.schema));
                }
                schemas[file] = Some(read.schema);
            }
            let index = self.clone();
            let saved = blocking(move || {
                if index.add(key, &SchemaRecords, fresh) {
                    index.folder.trim();
                }
            });
            saved.await?;
        }
        table_schema(&files.store, ids.iter().zip(schemas.iter().flatten()), options)
    }

    /// `statistics`, with what the index knows about `columns` in the `missing` files.
    pub async fn restore(
        &self,
        mut statistics: LoadedStatistics,
        missing: &[u32],
        columns: &[TypedPath],
    ) -> Result<LoadedStatistics> {
        let (index, missing, columns) = (self.clone(), missing.to_vec(), columns.to_vec());
        blocking(move || {
            let files = index.fingerprints(missing);
            if files.iter().any(|(file, _)| statistics.files[*file].is_none()) {
                let mut rows = index.load(index.files_key(), &FileRecords);
                let known = Arc::make_mut(&mut statistics.files);
                for (file, print) in &files {
                    if let Some((stats, tail_size)) = rows.remove(print) {
                        known[*file] = Some(stats);
                        tail_size.inspect(|size| index.snapshot.files[*file].set_tail_size(*size));
                    }
                }
            }
            for column in &columns {
                index.restore_column(&mut statistics, column, &files)?;
            }
            Ok(statistics)
        })
        .await?
    }

    fn restore_column(
        &self,
        statistics: &mut LoadedStatistics,
        column: &TypedPath,
        files: &[(usize, Fingerprint)],
    ) -> Result<()> {
        let decode = |segment: &Segment| ColumnRecords(&column.1).decode_whole(segment);
        let Some((stored, rows)) = self.folder.read(self.column_key(&column.0), decode) else {
            return Ok(());
        };
        let found = files.iter().filter_map(|(file, print)| Some((*file, *rows.get(print)?)));
        if statistics.columns.contains_key(column) {
            let stats = found.filter_map(|(file, row)| Some((file, stored.stats(row as usize)?)));
            put_column_stats(statistics, column, stats);
        } else {
            let mut positions = vec![None; statistics.files.len()];
            found.for_each(|(file, row)| positions[file] = Some(row));
            statistics.columns.insert(column.clone(), Arc::new(stored.take(&positions.into())?));
        }
        Ok(())
    }

    /// Keeps what the footers of the `read` files have just said about `columns`.
    pub async fn save(
        &self,
        statistics: &LoadedStatistics,
        read: &[u32],
        columns: &[TypedPath],
    ) -> Result<()> {
        let (index, statistics) = (self.clone(), statistics.clone());
        let (mut read, columns) = (read.to_vec(), columns.to_vec());
        blocking(move || {
            // An encrypted file has no row count, since its footer is never opened here.
            let whole =
                |file: usize| statistics.files[file].as_ref().filter(|f| exact(f.rows).is_some());
            read.retain(|file| whole(*file as usize).is_some());
            let files = index.fingerprints(read);
            let rows = files.iter().filter_map(|(file, print)| {
                Some((*print, (whole(*file)?.clone(), index.snapshot.files[*file].tail_size())))
            });
            let mut grown = index.add(index.files_key(), &FileRecords, rows.collect());
            for column in &columns {
                let rows = files.iter().filter_map(|(file, print)| {
                    Some((*print, statistics.columns.get(column)?.stats(*file)?))
                });
                let key = index.column_key(&column.0);
                grown |= index.add(key, &ColumnRecords(&column.1), rows.collect());
            }
            if grown {
                index.folder.trim();
            }
        })
        .await
    }

    /// Stores anew what is `known` about `column` in `files`. It blocks.
    pub fn replace_column(&self, column: &TypedPath, known: &ColumnStatsArray, files: Vec<u32>) {
        let (key, records) = (self.column_key(&column.0), ColumnRecords(&column.1));
        let mut rows = self.load(key, &records);
        rows.extend(
            self.fingerprints(files)
                .into_iter()
                .filter_map(|(file, print)| Some((print, known.stats(file)?))),
        );
        self.folder.write(key, records.encode(&rows));
    }

    fn files_key(&self) -> Fingerprint {
        self.table.text("files")
    }

    fn column_key(&self, path: &ColumnPath) -> Fingerprint {
        path.segments().iter().fold(self.table.text("column"), |key, name| key.text(name))
    }

    fn all_fingerprints(&self) -> &[Option<Fingerprint>] {
        let (files, fingerprints) = (&self.snapshot.files, &self.snapshot.fingerprints);
        fingerprints.get_or_init(|| files.iter().map(|id| Fingerprint::of_file(id)).collect())
    }

    /// Those of `files` whose version can be told, each with its fingerprint.
    fn fingerprints(&self, files: Vec<u32>) -> Vec<(usize, Fingerprint)> {
        let all = self.all_fingerprints();
        files.into_iter().filter_map(|file| Some((file as usize, all[file as usize]?))).collect()
    }

    fn load<R: Records>(&self, key: Fingerprint, records: &R) -> Rows<R::Row> {
        self.folder.read(key, |segment| records.decode(segment)).unwrap_or_default()
    }

    /// Adds `fresh` to a segment, and returns whether that changed it.
    fn add<R: Records>(&self, key: Fingerprint, records: &R, fresh: Rows<R::Row>) -> bool {
        if fresh.is_empty() {
            return false;
        }
        let mut rows = self.load(key, records);
        let stored = rows.len();
        rows.extend(fresh);
        if rows.len() == stored {
            return false;
        }
        if rows.len() > self.snapshot.files.len() {
            let live: HashSet<_> = self.all_fingerprints().iter().flatten().collect();
            rows.retain(|file, _| live.contains(file));
        }
        self.folder.write(key, records.encode(&rows))
    }
}
