//! DataFusion's own opener, set up so that it returns the right rows.
//!
//! It reads every file when this plug-in works alone, and otherwise whatever our opener does not
//! support. Left to itself it trusts any statistics, wraps INT96, reads placeholders under NULL
//! structs and can drop a filter. It is hemmed in at the three places where it takes outside parts:
//!
//! ```text
//! reader factory      reader.rs   judged statistics, page checksums, INT96 ranges
//! expression adapter  adapter.rs              conversions, struct fields, filters that stay
//! its results         errors.rs               errors that name their file
//! ```

mod adapter;
mod errors;
mod expressions;

mod int96_values;
mod reader;

use std::sync::{Arc, OnceLock};

use datafusion::arrow::datatypes::Fields;
use datafusion::common::Result;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::DefaultParquetFileReaderFactory;
use datafusion::datasource::physical_plan::{
    FileScanConfigBuilder, FileSource, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::physical_expr::expressions::{DynamicFilterPhysicalExpr, lit};
use datafusion::physical_expr::{PhysicalExpr, conjunction, split_conjunction};
use datafusion::physical_expr_adapter::PhysicalExprAdapterFactory;
use datafusion_datasource::morsel::{MorselPlanner, Morselizer};
use datafusion_fastscan_common::casts::value_type;
use datafusion_fastscan_common::notes::table_types;

use self::adapter::StockAdapterFactory;
use self::errors::NamingFiles;
use self::int96_values::Int96Values;
use self::reader::CheckedFactory;
use crate::cache::FooterCache;
use crate::factory::CachingReaderFactory;
use crate::int96::{coerced_type, suits_microseconds};
use crate::narrowing::{NarrowedTable, Narrowing, accesses};
use crate::store::FileStore;

/// DataFusion's opener for one partition of a scan. It is built when it gets its first file.
#[derive(Debug)]
pub struct StockOpener {
    pub(crate) source: ParquetSource,
    pub(crate) store: Arc<FileStore>,
    pub(crate) cache: Option<Arc<FooterCache>>,
    pub(crate) user_adapter: Option<Arc<dyn PhysicalExprAdapterFactory>>,
    pub(crate) limit: Option<usize>,
    pub(crate) preserve_order: bool,
    pub(crate) batch_size: usize,
    pub(crate) partition: usize,
    pub(crate) built: OnceLock<Box<dyn Morselizer>>,
}

impl Morselizer for StockOpener {
    fn plan_file(&self, file: PartitionedFile) -> Result<Box<dyn MorselPlanner>> {
        let opener = match self.built.get() {
            Some(opener) => opener,
            None => {
                let built = self.build()?;
                self.built.get_or_init(|| built)
            }
        };
        opener.plan_file(file)
    }
}

impl StockOpener {
    /// The scan's store, if its files' metadata can come from the cache.
    pub fn cached_store(&self) -> Option<&Arc<FileStore>> {
        self.cache.as_ref().map(|_| &self.store)
    }

    /// The most rows in a batch.
    pub fn batch_size(&self) -> usize {
        self.batch_size
    }

    /// This opener, for a caller that drops some of its rows before the scan's limit counts them.
    #[must_use]
    pub fn without_limit(self) -> Self {
        Self { limit: None, ..self }
    }

    /// The factory to read through, and the table's structs as its metadata shows them.
    fn factory(&self) -> (Arc<dyn ParquetFileReaderFactory>, Option<Arc<NarrowedTable>>) {
        let Some(cache) = self.cache.clone() else {
            let stock = || {
                Arc::new(DefaultParquetFileReaderFactory::new(Arc::clone(self.store.inner()))) as _
            };
            return (
                self.source.parquet_file_reader_factory().cloned().unwrap_or_else(stock),
                None,
            );
        };
        let narrowing = Narrowing::new(&self.source, self.user_adapter.is_some());
        let narrowed = narrowing.table();
        (
            Arc::new(CachingReaderFactory::for_scan(Arc::clone(&self.store), cache, narrowing)),
            narrowed,
        )
    }

    fn build(&self) -> Result<Box<dyn Morselizer>> {
        let (factory, narrowed) = self.factory();
        let (mut source, access) = (self.source.clone(), accesses(&self.source));
        let table = self.source.table_schema();
        let touched = table.file_schema().fields().iter().filter(|f| access.touches(f.name()));
        let touched: Fields = touched.cloned().collect();
        let types = table_types(&source);

        let mut options = source.table_parquet_options().clone();
        let asked = options.global.clone();
        if coerced_type(&asked)?.is_none() && suits_microseconds(&touched) {
            options.global.coerce_int96 = Some("us".to_owned());
            options.global.coerce_int96_tz = None;
        }
        options.global.enable_page_index &= asked.pruning;
        match source.filter() {
            Some(filter) if asked.pushdown_filters => {
                let is_exact =
                    |conjunct: &&Arc<dyn PhysicalExpr>| !has_float_keys(conjunct, &source);
                let kept = split_conjunction(&filter).into_iter().filter(is_exact);
                source = source.with_predicate(conjunction(kept.cloned().collect::<Vec<_>>()));
            }
            // Without a filter, the opener skips the adapter for a file of the table's own schema.
            None if touched.iter().any(|field| field.data_type().is_nested()) => {
                options.global.pushdown_filters = false;
                source = source.with_predicate(lit(true));
            }
            _ => {}
        }

        let int96 = Int96Values {
            columns: self.user_adapter.is_none().then_some(access),
            coerced: coerced_type(&options.global)?,
            options: asked.clone(),
            types,
        };
        let adapter = StockAdapterFactory {
            user: self.user_adapter.clone(),
            narrowed,
            types,
            owns_filter: options.global.pushdown_filters && source.filter().is_some(),
        };
        let factory = CheckedFactory::new(factory, self.cache.is_none(), int96);
        let source = source
            .with_table_parquet_options(options)
            .with_parquet_file_reader_factory(Arc::new(factory))
            .with_batch_size(self.batch_size);
        // The opener reads only these parts of a scan, and a copy of its file list is large.
        let scan =
            FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::clone(&source))
                .with_statistics(Default::default())
                .with_limit(self.limit)
                .with_preserve_order(self.preserve_order)
                .with_expr_adapter(Some(Arc::new(adapter)))
                .build();
        let opener =
            source.create_morselizer(Arc::clone(self.store.inner()), &scan, self.partition)?;
        Ok(Box::new(NamingFiles { opener, store: Arc::clone(&self.store), prunes: asked.pruning }))
    }
}

/// A join takes the two zeros as equal, but the list of keys in its filter does not.
fn has_float_keys(conjunct: &Arc<dyn PhysicalExpr>, source: &ParquetSource) -> bool {
    let schema = source.table_schema().table_schema();
    let may_hold_floats = |key: &Arc<dyn PhysicalExpr>| {
        key.data_type(schema).is_ok_and(|t| value_type(&t).is_floating() || t.is_nested())
    };
    conjunct.is::<DynamicFilterPhysicalExpr>()
        && conjunct.children().into_iter().any(may_hold_floats)
}
