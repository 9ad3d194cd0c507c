//! The Parquet file format, with schema inference through the cache.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::stats::Precision;
use datafusion::common::{DataFusionError, GetExt, Result, Statistics};
use datafusion::config::TableParquetOptions;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::file_format::parquet::{ParquetFormat, ParquetFormatFactory};
use datafusion::datasource::file_format::{FileFormat, FileFormatFactory, FileMeta};
use datafusion::datasource::physical_plan::{FileScanConfig, FileSinkConfig, FileSource};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::cache::TableScopedPath;
use datafusion::physical_expr::LexRequirement;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_fastscan_common::FastscanOptions;
use datafusion_fastscan_common::file_names::is_hidden;
use datafusion_fastscan_common::leaves::nullable_schema;
use datafusion_fastscan_common::notes::note_inferred;
use datafusion_fastscan_common::tasks::for_each_file;
use object_store::{ObjectMeta, ObjectStore};

use crate::cache::FooterCache;
use crate::footer::Footer;
use crate::inference::infer_schema;
use crate::listing::Listing;
use crate::store::FileStore;
use crate::write::sort_keys::with_leaves_as_sort_keys;

/// Drops the cached listings of unnamed tables that hold `object`, so that the next
/// `FROM 'path'` infers its schema from the files as they are then.
fn forget_listings(session: &dyn Session, object: &ObjectMeta) {
    let caches = &session.runtime_env().cache_manager;
    let kept_on_purpose = caches.get_list_files_cache_ttl().is_some();
    if let Some(cache) = caches.get_list_files_cache().filter(|_| !kept_on_purpose) {
        for depth in 0..object.location.parts().count() {
            let path = object.location.parts().take(depth).collect();
            cache.remove(&TableScopedPath { table: None, path });
        }
    }
}

/// The options of `format`, if it is the Parquet format and no keys are involved.
pub fn plain_parquet_options(format: &dyn FileFormat) -> Option<&TableParquetOptions> {
    let wrapped = format.downcast_ref::<CachingFormat>().map(|format| format.stock.as_ref());
    let options = wrapped.unwrap_or(format).downcast_ref::<ParquetFormat>()?.options();
    (options.crypto.file_decryption.is_none() && options.crypto.factory_id.is_none())
        .then_some(options)
}

/// Whether `format` is ours, and has inferred its table's schema.
pub(crate) fn has_inferred(format: &dyn FileFormat) -> bool {
    format.downcast_ref::<CachingFormat>().is_some_and(|it| it.has_inferred.load(Ordering::Relaxed))
}

/// `format`, reading footers through `cache`, unless it is a user's own.
pub(crate) fn through_cache(
    format: &Arc<dyn FileFormat>,
    cache: &Arc<FooterCache>,
    has_inferred: bool,
) -> Arc<dyn FileFormat> {
    if !format.is::<ParquetFormat>() {
        return Arc::clone(format);
    }
    let (stock, cache) = (Arc::clone(format), Arc::clone(cache));
    Arc::new(CachingFormat { stock, cache, has_inferred: has_inferred.into() })
}

#[derive(Debug)]
pub(crate) struct CachingFormatFactory {
    pub stock: Arc<dyn FileFormatFactory>,
    pub cache: Arc<FooterCache>,
}

impl CachingFormatFactory {
    /// Puts the caching format first, where it wins, unless the user brought their own.
    pub fn install(formats: &mut Vec<Arc<dyn FileFormatFactory>>, cache: &Arc<FooterCache>) {
        let stock: Arc<dyn FileFormatFactory> = Arc::new(ParquetFormatFactory::new());
        let position = formats.iter().position(|format| format.get_ext() == stock.get_ext());
        let stock = match position.map(|position| &formats[position]) {
            None => stock,
            Some(format) if format.is::<ParquetFormatFactory>() => Arc::clone(format),
            Some(format) => match format.downcast_ref::<Self>() {
                Some(ours) => Arc::clone(&ours.stock),
                None => return,
            },
        };
        position.map(|position| formats.remove(position));
        formats.insert(0, Arc::new(Self { stock, cache: Arc::clone(cache) }));
    }
}

impl GetExt for CachingFormatFactory {
    fn get_ext(&self) -> String {
        self.stock.get_ext()
    }
}

impl FileFormatFactory for CachingFormatFactory {
    fn create(
        &self,
        session: &dyn Session,
        options: &HashMap<String, String>,
    ) -> Result<Arc<dyn FileFormat>> {
        let stock = self.stock.create(session, options)?;
        Ok(if is_enabled(session) { through_cache(&stock, &self.cache, false) } else { stock })
    }

    fn default(&self) -> Arc<dyn FileFormat> {
        through_cache(&self.stock.default(), &self.cache, false)
    }
}

#[derive(Debug)]
struct CachingFormat {
    stock: Arc<dyn FileFormat>,
    cache: Arc<FooterCache>,
    /// Whether the table's schema came from [`Self::infer_schema`].
    has_inferred: AtomicBool,
}

impl CachingFormat {
    fn options(&self, session: &dyn Session) -> Option<&TableParquetOptions> {
        if is_enabled(session) { plain_parquet_options(self) } else { None }
    }
}

fn is_enabled(session: &dyn Session) -> bool {
    FastscanOptions::of(session.config_options()).enabled
}

/// The length of the path of the deepest folder that holds all of `objects`, if they are several.
fn shared_folder<'a>(objects: impl Iterator<Item = &'a ObjectMeta> + Clone) -> Option<usize> {
    let locations = objects.map(|object| object.location.as_ref());
    let (first, last) = (locations.clone().min()?, locations.max()?);
    let pairs = first.split_inclusive('/').zip(last.split_inclusive('/'));
    (first != last).then(|| pairs.take_while(|(a, b)| a == b).map(|(name, _)| name.len()).sum())
}

/// Drops what is hidden below the deepest folder that holds all of `objects`.
fn visible(objects: &[ObjectMeta]) -> Vec<ObjectMeta> {
    let mut objects = objects.to_vec();
    objects.sort_unstable_by(|a, b| a.location.cmp(&b.location));
    if let Some(shared) = shared_folder(objects.iter()) {
        objects.retain(|object| {
            let names = object.location.as_ref()[shared..].rsplit('/');
            !names.enumerate().any(|(height, name)| is_hidden(name, height > 0))
        });
    }
    objects
}

#[async_trait]
impl FileFormat for CachingFormat {
    fn get_ext(&self) -> String {
        self.stock.get_ext()
    }

    fn get_ext_with_compression(&self, compression: &FileCompressionType) -> Result<String> {
        self.stock.get_ext_with_compression(compression)
    }

    fn compression_type(&self) -> Option<FileCompressionType> {
        self.stock.compression_type()
    }

    async fn infer_schema(
        &self,
        session: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        objects: &[ObjectMeta],
    ) -> Result<SchemaRef> {
        self.has_inferred.store(true, Ordering::Relaxed);
        let Some(options) = self.options(session) else {
            let schema = self.stock.infer_schema(session, store, objects).await?;
            return Ok(if is_enabled(session) {
                Arc::new(nullable_schema(&schema))
            } else {
                schema
            });
        };
        objects.iter().take(1).for_each(|object| forget_listings(session, object));
        let store = FileStore::new(Arc::clone(store));
        let listed = Arc::new((visible(objects), Arc::clone(&store), Arc::clone(&self.cache)));
        // The listing may come from DataFusion's cache, and name files that have since changed.
        let files = for_each_file(session, listed.0.len(), move |position| {
            let listed = Arc::clone(&listed);
            async move {
                let (objects, store, cache) = listed.as_ref();
                let current = async {
                    let id = store.identify(&objects[position]).await?;
                    match Footer::open(cache, store, &id).await {
                        Err(_) if id.is_outdated() => store.current_id(&id.meta().location).await,
                        opened => opened.map(|_| id),
                    }
                };
                match current.await {
                    Err(DataFusionError::ObjectStore(cause))
                        if matches!(*cause, object_store::Error::NotFound { .. }) =>
                    {
                        Ok(None)
                    }
                    id => id.map(Some),
                }
            }
        });
        let files = files.await?.into_iter().flatten().collect();
        infer_schema(session, &self.cache, &store, files, &options.global).await
    }

    /// Only the row count: statistics for every column would cost the table's whole width.
    async fn infer_stats(
        &self,
        session: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        schema: SchemaRef,
        object: &ObjectMeta,
    ) -> Result<Statistics> {
        if self.options(session).is_none() {
            return self.stock.infer_stats(session, store, schema, object).await;
        }
        let store = FileStore::new(Arc::clone(store));
        let listing = session.config().get_extension::<Listing>();
        let id = match listing.as_ref().and_then(|it| it.file(object.location.as_ref())) {
            Some(listed) => Arc::clone(listed),
            None => store.identify(object).await?,
        };
        let footer = Footer::open(&self.cache, &store, &id).await?;
        let rows = footer.map(|footer| Precision::Exact(footer.group_rows().sum::<u64>() as usize));
        Ok(Statistics::new_unknown(&schema).with_num_rows(rows.unwrap_or_default()))
    }

    async fn infer_stats_and_ordering(
        &self,
        session: &dyn Session,
        store: &Arc<dyn ObjectStore>,
        schema: SchemaRef,
        object: &ObjectMeta,
    ) -> Result<FileMeta> {
        match self.options(session) {
            Some(_) => self.infer_stats(session, store, schema, object).await.map(FileMeta::new),
            None => self.stock.infer_stats_and_ordering(session, store, schema, object).await,
        }
    }

    async fn create_physical_plan(
        &self,
        session: &dyn Session,
        scan: FileScanConfig,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if !is_enabled(session) {
            return self.stock.create_physical_plan(session, scan).await;
        }
        match self.stock.downcast_ref::<ParquetFormat>() {
            Some(stock) if self.has_inferred.load(Ordering::Relaxed) => {
                let mut options = stock.options().clone();
                note_inferred(&mut options);
                ParquetFormat::new().with_options(options).create_physical_plan(session, scan).await
            }
            _ => self.stock.create_physical_plan(session, scan).await,
        }
    }

    async fn create_writer_physical_plan(
        &self,
        input: Arc<dyn ExecutionPlan>,
        session: &dyn Session,
        sink: FileSinkConfig,
        order: Option<LexRequirement>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = self.stock.create_writer_physical_plan(input, session, sink, order).await?;
        Ok(if is_enabled(session) { with_leaves_as_sort_keys(plan) } else { plan })
    }

    fn file_source(&self, schema: TableSchema) -> Arc<dyn FileSource> {
        self.stock.file_source(schema)
    }
}
