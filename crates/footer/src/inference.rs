//! A table's schema from its files' footers, decoding each distinct schema once.

use std::collections::HashSet;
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

/// The schema of a table made of `files`, which are in order of path.
pub async fn infer_schema(
    session: &dyn Session,
    cache: &Arc<FooterCache>,
    store: &Arc<FileStore>,
    files: Vec<Arc<FileId>>,
    options: &ParquetOptions,
) -> Result<SchemaRef> {
    cache.follow(session.config_options());
    let inference = Arc::new(Inference {
        cache: Arc::clone(cache),
        store: Arc::clone(store),
        options: options.clone(),
        first_seen: Mutex::default(),
        files,
    });
    let shared = Arc::clone(&inference);
    let schemas = for_each_file(session, inference.files.len(), move |position| {
        let shared = Arc::clone(&shared);
        async move { shared.unseen_schema(position).await }
    });
    let mut distinct = HashSet::new();
    let schemas = schemas.await?.into_iter().zip(&inference.files).filter_map(|(schema, file)| {
        let schema = schema.filter(|schema| distinct.insert(Arc::clone(schema)))?;
        Some((store.show(&file.meta().location), schema.as_ref().clone()))
    });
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
    files: Vec<Arc<FileId>>,
    options: ParquetOptions,
    /// For each layout and key-value metadata, the earliest file so far that has it.
    first_seen: Mutex<std::collections::HashMap<(u64, u64), usize>>,
}

impl Inference {
    /// The schema of a file, unless an earlier file is known to have the same one.
    async fn unseen_schema(&self, position: usize) -> Result<Option<SchemaRef>> {
        let (id, skip_metadata) = (&self.files[position], self.options.skip_metadata);
        let (parquet, schema) = match Footer::open(&self.cache, &self.store, id).await? {
            Some(footer) => {
                let key = (
                    footer.layout().id(),
                    if skip_metadata { 0 } else { footer.key_values_hash() },
                );
                if !self.is_earliest(key, position) {
                    return Ok(None);
                }
                let schema = match skip_metadata {
                    true => footer.layout().arrow().as_ref().clone(),
                    false => footer.schema_with_metadata().await?,
                };
                (Arc::clone(footer.layout().parquet()), schema)
            }
            // The other columns of an encrypted file with a plaintext footer need no keys.
            None => {
                let stock = DFParquetMetadata::new(self.store.inner().as_ref(), id.meta());
                let metadata = stock.fetch_metadata().await.map_err(|cause| {
                    self.store.error(&id.meta().location, format_args!("is encrypted: {cause}"))
                })?;
                let file = metadata.file_metadata();
                let schema =
                    parquet_to_arrow_schema(file.schema_descr(), file.key_value_metadata())?;
                (file.schema_descr_ptr(), schema)
            }
        };
        let mut schema = coerce_int96(&parquet, schema, &self.options)?;
        if skip_metadata {
            let bare = |field: &Arc<Field>| match field.metadata().is_empty() {
                true => Arc::clone(field),
                false => Arc::new(field.as_ref().clone().with_metadata(Default::default())),
            };
            schema = Schema::new(schema.fields().iter().map(bare).collect::<Fields>());
        }
        Ok(Some(Arc::new(schema)))
    }

    /// Columns are ordered by the first file that has them, whichever file is read first.
    fn is_earliest(&self, key: (u64, u64), position: usize) -> bool {
        let mut first_seen = self.first_seen.lock();
        let earliest = first_seen.entry(key).or_insert(position);
        *earliest = position.min(*earliest);
        *earliest == position
    }
}
