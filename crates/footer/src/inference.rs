//! A table's schema from its files' footers, decoding each distinct schema once.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::config::ParquetOptions;
use datafusion::datasource::physical_plan::parquet::metadata::DFParquetMetadata;
use datafusion::datasource::physical_plan::parquet::{
    transform_binary_to_string, transform_schema_to_view,
};
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::parquet::schema::types::SchemaDescriptor;
use datafusion_fastscan_common::leaves::nullable_schema;
use datafusion_fastscan_common::tasks::for_each_file;
use datafusion_fastscan_parquet::format::skim::SPARK_KEYS;
use parking_lot::Mutex;

use crate::cache::FooterCache;
use crate::footer::Footer;
use crate::identity::FileId;
use crate::int96::{MICROSECONDS, coerced_type, int96_as};
use crate::merge::merge_schemas;
use crate::store::FileStore;

/// The schema of one file. Files that have the same one mostly share its allocation.
#[derive(Debug, Clone)]
pub struct FileSchema {
    /// After `coerce_int96` and `skip_metadata`, before the other options.
    pub schema: SchemaRef,
    /// Whether some of the file's columns are encrypted.
    pub encrypted: bool,
}

/// The schema of a table made of `files`, which are in order of path.
pub async fn infer_schema(
    session: &dyn Session,
    cache: &Arc<FooterCache>,
    store: &Arc<FileStore>,
    files: Vec<Arc<FileId>>,
    options: &ParquetOptions,
) -> Result<SchemaRef> {
    let schemas = file_schemas(session, cache, store, files.clone(), options).await?;
    table_schema(store, files.iter().zip(schemas.iter().map(|file| &file.schema)), options)
}

/// The schema of each of `files`.
pub async fn file_schemas(
    session: &dyn Session,
    cache: &Arc<FooterCache>,
    store: &Arc<FileStore>,
    files: Vec<Arc<FileId>>,
    options: &ParquetOptions,
) -> Result<Vec<FileSchema>> {
    cache.follow_session(session);
    let inference = Arc::new(Inference {
        cache: Arc::clone(cache),
        store: Arc::clone(store),
        options: options.clone(),
        seen: Mutex::default(),
    });
    let schemas = for_each_file(session, files.len(), move |position| {
        let (inference, id) = (Arc::clone(&inference), Arc::clone(&files[position]));
        async move { inference.file_schema(&id).await }
    });
    schemas.await
}

/// Merges the schemas of `files`. Columns are ordered by the first file that has them.
pub fn table_schema<'a>(
    store: &FileStore,
    files: impl Iterator<Item = (&'a Arc<FileId>, &'a SchemaRef)>,
    options: &ParquetOptions,
) -> Result<SchemaRef> {
    // Addresses first, since hashing a schema costs its width.
    let (mut addresses, mut distinct) = (HashSet::new(), HashSet::new());
    let mut count = 0;
    let schemas = files
        .inspect(|_| count += 1)
        .filter(|(_, schema)| addresses.insert(Arc::as_ptr(schema)) && distinct.insert(*schema))
        .map(|(file, schema)| {
            let mut schema = nullable_schema(schema);
            if options.binary_as_string {
                schema = transform_binary_to_string(&schema);
            }
            (store.show(&file.meta().location), schema)
        });
    let mut schema = merge_schemas(&schemas.collect::<Vec<_>>())?;
    if count > 1 {
        let fields: Fields = schema.fields().iter().map(with_wide_keys).collect();
        schema = Schema::new_with_metadata(fields, schema.metadata);
    }
    if options.schema_force_view_types {
        schema = transform_schema_to_view(&schema);
    }
    Ok(Arc::new(schema))
}

/// pandas gives a categorical the narrowest keys for one file, which those of all files may outgrow.
fn with_wide_keys(field: &FieldRef) -> FieldRef {
    match field.data_type() {
        DataType::Dictionary(key, values) if key.primitive_width() < Some(4) => {
            let wide = DataType::Dictionary(Box::new(DataType::Int32), values.clone());
            Arc::new(Field::clone(field).with_data_type(wide))
        }
        _ => Arc::clone(field),
    }
}

struct Inference {
    cache: Arc<FooterCache>,
    store: Arc<FileStore>,
    options: ParquetOptions,
    /// The schema for each layout, key-value metadata and choice of INT96 unit so far.
    seen: Mutex<HashMap<(u64, u64, bool), SchemaRef>>,
}

impl Inference {
    async fn file_schema(&self, id: &Arc<FileId>) -> Result<FileSchema> {
        let Some(footer) = Footer::open(&self.cache, &self.store, id).await? else {
            return Ok(FileSchema { schema: self.encrypted_schema(id).await?, encrypted: true });
        };
        let (layout, skip_metadata) = (footer.layout(), self.options.skip_metadata);
        let is_by_spark = footer.index.skim.is_by_spark;
        let key =
            (layout.id(), if skip_metadata { 0 } else { footer.key_values_hash() }, is_by_spark);
        if let Some(schema) = self.seen.lock().get(&key) {
            return Ok(FileSchema { schema: Arc::clone(schema), encrypted: false });
        }
        let schema = match skip_metadata {
            true => layout.arrow().as_ref().clone(),
            false => footer.schema_with_metadata().await?,
        };
        let schema = self.apply_options(layout.parquet(), schema, is_by_spark)?;
        let schema = Arc::clone(self.seen.lock().entry(key).or_insert(schema));
        Ok(FileSchema { schema, encrypted: false })
    }

    /// The other columns of an encrypted file with a plaintext footer need no keys.
    async fn encrypted_schema(&self, id: &FileId) -> Result<SchemaRef> {
        let stock = DFParquetMetadata::new(self.store.inner().as_ref(), id.meta());
        let metadata = stock.fetch_metadata().await.map_err(|cause| {
            self.store.error(&id.meta().location, format_args!("is encrypted: {cause}"))
        })?;
        let file = metadata.file_metadata();
        let schema = parquet_to_arrow_schema(file.schema_descr(), file.key_value_metadata())?;
        let mut pairs = file.key_value_metadata().into_iter().flatten();
        let is_by_spark = pairs.any(|pair| SPARK_KEYS.contains(&pair.key.as_str()));
        self.apply_options(file.schema_descr(), schema, is_by_spark)
    }

    fn apply_options(
        &self,
        parquet: &SchemaDescriptor,
        mut schema: Schema,
        is_by_spark: bool,
    ) -> Result<SchemaRef> {
        // Spark's times are microseconds, and its users' dates such as 9999-12-31 need their range.
        if let Some(chosen) = coerced_type(&self.options)?.or(is_by_spark.then_some(MICROSECONDS)) {
            schema = int96_as(parquet, schema, &chosen);
        }
        if self.options.skip_metadata {
            let bare = |field: &Arc<Field>| match field.metadata().is_empty() {
                true => Arc::clone(field),
                false => Arc::new(field.as_ref().clone().with_metadata(Default::default())),
            };
            schema = Schema::new(schema.fields().iter().map(bare).collect::<Fields>());
        }
        Ok(Arc::new(schema))
    }
}
