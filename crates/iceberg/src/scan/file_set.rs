//! The files in the manifests of a snapshot that queries have needed so far.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion_fastscan_statistics::FastscanTable;
use iceberg::spec::TableMetadata;

use super::columns::absent::AbsentFields;
use super::columns::adapter::ByFieldId;
use super::columns::field_ids::FieldIds;
use super::deletes::Deletes;
use super::identity::EntryBuilder;
use super::partitions::Partitions;
use super::snapshot::ListedFile;
use super::statistics::ManifestStatistics;
use super::table_stores::TableStores;
use crate::error::Error;
use crate::location::LOCAL_ROOT;

#[derive(Debug)]
pub(super) struct FileSet {
    /// For each manifest of the snapshot, whether its files are here.
    pub has_manifest: Vec<bool>,
    /// The store of the data files, such as `s3://bucket`.
    pub root: String,
    /// The data files. Its columns are the table's, and then any that only deletes still use.
    pub table: FastscanTable,
    pub partitions: Partitions,
    pub deletes: Deletes,
}

/// What all snapshots of a table share.
#[derive(Debug)]
pub(super) struct TableInfo {
    /// Its name or metadata file, for errors.
    pub name: String,
    pub metadata: Arc<TableMetadata>,
    pub ids: Arc<FieldIds>,
    pub view_types: bool,
    pub stores: Option<Arc<TableStores>>,
}

impl FileSet {
    pub fn new(
        info: &TableInfo,
        schema: &SchemaRef,
        has_manifest: Vec<bool>,
        files: Vec<ListedFile>,
    ) -> Result<Self> {
        let unsupported = |reason: String| Error::unsupported(&info.name, reason);
        let (data, deletes): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|file| file.metrics.deletes.is_none());
        let mut columns = schema.fields().to_vec();
        let deletes = Deletes::new(&info.metadata, &info.ids, &mut columns, &data, deletes)?;
        let schema = Arc::new(Schema::new(columns));

        let root = data.first().map_or(LOCAL_ROOT, |file| file.at.location.root()).to_owned();
        let (mut metas, mut by_file, mut entries) =
            (Vec::new(), HashMap::new(), EntryBuilder::new(&schema));
        for file in data {
            file.check_is_parquet()?;
            let (location, meta) = (file.at.location.clone(), file.at.meta()?);
            // A DataFusion scan reads from one store.
            if location.root() != root {
                return Err(unsupported(format!(
                    "its data files are in both {root} and {}",
                    location.root()
                ))
                .into());
            }
            // The specification leaves the rows of such a snapshot undefined.
            if by_file.insert(meta.location.clone(), entries.entry(file)).is_some() {
                return Err(unsupported(format!("its snapshot lists {location} twice")).into());
            }
            metas.push(meta);
        }
        let (fields, by_file) = (entries.fields, Arc::new(by_file));
        let absent = Arc::new(AbsentFields::new(
            &info.metadata,
            fields.by_id.keys().copied().collect(),
            fields.without_value.clone(),
        ));
        let url = match &info.stores {
            Some(stores) if root != LOCAL_ROOT => stores.url(&root)?,
            _ => ObjectStoreUrl::parse(&root)?,
        };
        let statistics =
            ManifestStatistics { schema: Arc::clone(&schema), by_file: Arc::clone(&by_file) };
        let table = FastscanTable::from_files(url, schema, metas)
            .with_statistics_source(Arc::new(statistics))
            .with_expr_adapter(Arc::new(ByFieldId {
                ids: Arc::clone(&info.ids),
                absent: Arc::clone(&absent),
            }));
        Ok(Self {
            has_manifest,
            root,
            table,
            partitions: Partitions { fields, absent, by_file },
            deletes,
        })
    }
}
