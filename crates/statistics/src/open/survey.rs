//! Works out a table's columns from its files, for every way of opening one.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Fields, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::{Result, plan_err};
use datafusion::config::ParquetOptions;
use datafusion::datasource::listing::{ListingOptions, ListingTable, ListingTableConfig};
use datafusion_datasource::file_scan_config::wrap_partition_type_in_dict;
use datafusion_fastscan_footer::internal::files::FileStore;
use datafusion_fastscan_footer::internal::listing::{
    Listed, by_folder, misplaced, partition_folders,
};
use datafusion_fastscan_footer::internal::schemas::infer_schema;
use object_store::path::Path;

use crate::index::TableIndex;
use crate::listing::cache::Caches;
use crate::listing::snapshot::Snapshot;
use crate::listing::{Files, Location};

/// What the files at some locations say about their table.
pub(crate) struct Survey {
    /// The columns in the files. `None` if there are no files, or if it was not asked for.
    pub schema: Option<SchemaRef>,
    snapshot: Arc<Snapshot>,
    store: Arc<FileStore>,
}

impl Survey {
    /// Lists the files, and infers their schema if there are `options` for that.
    pub async fn take(
        session: &dyn Session,
        caches: &Caches,
        listed: &Listed,
        options: Option<&ParquetOptions>,
    ) -> Result<Self> {
        let location = Location::Listed(listed.clone());
        let files = &Files::new(session, caches, &location, None)?;
        let survey = |snapshot: Arc<Snapshot>| async move {
            let mut schema = None;
            if let Some(options) = options
                && !snapshot.files.is_empty()
            {
                schema = Some(match TableIndex::open(files, &snapshot) {
                    Some(index) => index.infer_schema(files, options).await?,
                    None => {
                        let (cache, ids) = (&files.caches.footers, snapshot.files.clone());
                        infer_schema(session, cache, &files.store, ids, options).await?
                    }
                });
            }
            Ok(Self { schema, snapshot, store: Arc::clone(&files.store) })
        };
        files.with_snapshot(survey).await
    }

    /// The keys of the partition folders, which must be the same for all files.
    pub fn partition_keys(&self) -> Result<Vec<String>> {
        let mut folders = self.keys_by_folder();
        let Some((first, keys)) = folders.next() else {
            return Ok(Vec::new());
        };
        if let Some((other, other_keys)) = folders.find(|(_, other)| *other != keys) {
            return plan_err!(
                "{} is in partition folders for {keys:?}, but {} is in folders for {other_keys:?}. \
                 Move one of them, use a glob that leaves one out, or set \
                 datafusion.execution.listing_table_factory_infer_partitions to false to read \
                 both without partition columns",
                self.store.show(first),
                self.store.show(other)
            );
        }
        Ok(keys)
    }

    /// Fails unless the partition folders of every file begin with `keys`.
    pub fn check_partitions(&self, keys: &[String]) -> Result<()> {
        match self.keys_by_folder().find(|(_, found)| !found.starts_with(keys)) {
            Some((file, _)) => Err(misplaced(&self.store, file, keys.iter().map(String::as_str))),
            None => Ok(()),
        }
    }

    /// One file of each folder, and the keys in its path.
    fn keys_by_folder(&self) -> impl Iterator<Item = (&Path, Vec<String>)> {
        by_folder(&self.snapshot.files).map(|files| {
            let file = &files[0].meta().location;
            let folders = partition_folders(&self.snapshot.scope.listed, file);
            (file, folders.map(|(key, _)| key.into_owned()).collect())
        })
    }
}

/// The type of a partition column that nobody declared: the files' own, or else text.
pub(crate) fn partition_column(key: String, in_files: &Schema) -> (String, DataType) {
    let data_type = match in_files.fields().find(&key).map(|(_, field)| field.data_type()) {
        Some(stored) if !stored.is_null() => stored.clone(),
        _ => wrap_partition_type_in_dict(DataType::Utf8),
    };
    (key, data_type)
}

/// DataFusion's table for these files. A partition column that is also in `schema` is taken
/// from the folder names alone, since some of the files may lack it.
pub(crate) fn listing_table(
    listed: &Listed,
    options: ListingOptions,
    schema: &Schema,
) -> Result<ListingTable> {
    let is_key = |name: &String| options.table_partition_cols.iter().any(|(key, _)| key == name);
    let fields = schema.fields().iter().filter(|field| !is_key(field.name())).cloned();
    let schema = Schema::new_with_metadata(fields.collect::<Fields>(), schema.metadata().clone());
    let config = ListingTableConfig::new_with_multi_paths(listed.stock_urls()?);
    ListingTable::try_new(config.with_listing_options(options).with_schema(Arc::new(schema)))
}
