//! A table's schema from its files' footers, decoding each distinct schema once.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Fields, Schema, SchemaRef, TimeUnit};
use datafusion::catalog::Session;
use datafusion::common::{Result, config_err};
use datafusion::config::ParquetOptions;
use datafusion::datasource::physical_plan::parquet::metadata::DFParquetMetadata;
use datafusion::datasource::physical_plan::parquet::{
    Int96Coercer, transform_binary_to_string, transform_schema_to_view,
};
use datafusion::parquet::arrow::parquet_to_arrow_schema;
use datafusion::parquet::schema::types::SchemaDescriptor;
use parking_lot::Mutex;

use crate::cache::FooterCache;
use crate::footer::Footer;
use crate::identity::FileId;
use crate::merge::merge_schemas;
use crate::store::FileStore;
use crate::tasks::for_each_file;

/// `schema`, with INT96 columns read in the unit and zone that `options` ask for.
pub fn coerce_int96(
    parquet: &SchemaDescriptor,
    schema: Schema,
    options: &ParquetOptions,
) -> Result<Schema> {
    let unit = match options.coerce_int96.as_deref().map(str::to_ascii_lowercase).as_deref() {
        None => return Ok(schema),
        Some("s") => TimeUnit::Second,
        Some("ms") => TimeUnit::Millisecond,
        Some("us") => TimeUnit::Microsecond,
        Some("ns") => TimeUnit::Nanosecond,
        Some(other) => {
            return config_err!(
                "Unknown or unsupported parquet coerce_int96: {other}. Use ns, us, ms or s"
            );
        }
    };
    let zone = options.coerce_int96_tz.as_deref();
    if let Some(Err(cause)) = zone.map(str::parse::<datafusion::arrow::array::timezone::Tz>) {
        return config_err!(
            "Invalid parquet coerce_int96_tz {:?}: {cause}",
            zone.unwrap_or_default()
        );
    }
    let coercer = Int96Coercer::new(parquet, &schema, &unit).with_timezone(zone.map(Arc::from));
    Ok(coercer.coerce().unwrap_or(schema))
}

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
    cache.follow(session.config_options());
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
    let schemas = files
        .filter(|(_, schema)| addresses.insert(Arc::as_ptr(schema)) && distinct.insert(*schema))
        .map(|(file, schema)| (store.show(&file.meta().location), schema.as_ref().clone()));
    let mut schema = merge_schemas(&schemas.collect::<Vec<_>>())?;
    if options.binary_as_string {
        schema = transform_binary_to_string(&schema);
    }
    if options.schema_force_view_types {
        schema = transform_schema_to_view(&schema);
    }
    Ok(Arc::new(schema))
}

struct Inference {
    cache: Arc<FooterCache>,
    store: Arc<FileStore>,
    options: ParquetOptions,
    /// The schema for each layout and key-value metadata so far.
    seen: Mutex<HashMap<(u64, u64), SchemaRef>>,
}

impl Inference {
    async fn file_schema(&self, id: &Arc<FileId>) -> Result<FileSchema> {
        let Some(footer) = Footer::open(&self.cache, &self.store, id).await? else {
            return Ok(FileSchema { schema: self.encrypted_schema(id).await?, encrypted: true });
        };
        let (layout, skip_metadata) = (footer.layout(), self.options.skip_metadata);
        let key = (layout.id(), if skip_metadata { 0 } else { footer.key_values_hash() });
        if let Some(schema) = self.seen.lock().get(&key) {
            return Ok(FileSchema { schema: Arc::clone(schema), encrypted: false });
        }
        let schema = match skip_metadata {
            true => layout.arrow().as_ref().clone(),
            false => footer.schema_with_metadata().await?,
        };
        let schema = self.apply_options(layout.parquet(), schema)?;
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
        self.apply_options(file.schema_descr(), schema)
    }

    fn apply_options(&self, parquet: &SchemaDescriptor, schema: Schema) -> Result<SchemaRef> {
        let mut schema = coerce_int96(parquet, schema, &self.options)?;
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
