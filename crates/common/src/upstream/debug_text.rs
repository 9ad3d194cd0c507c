//! Recognises DataFusion's types by how they print themselves.
//!
//! These traits offer no downcast, or these types no getter. Anything unexpected counts as a
//! user's own type, which is left alone. The tests below fail if DataFusion changes a text.
//! The `uring` crate depends on no other of ours, and so checks its one such text itself.

use std::fmt::{self, Write};

use datafusion::catalog::TableProviderFactory;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::physical_plan::ParquetFileReaderFactory;
use datafusion_datasource::sink::DataSink;

/// How a reader factory of ours prints itself while a rule may still replace it.
pub const PROVISIONAL_FACTORY: &str = "ProvisionalReaderFactory";
const FORMATS_FACTORY: &str = "CachedParquetFileReaderFactory";
/// How much of two stores' debug forms must agree for them to count as one store.
const STORE_FINGERPRINT: usize = 1024;

/// At most the first `limit` bytes of `value`'s debug form. The rest is never formatted.
fn debug_prefix(value: &dyn fmt::Debug, limit: usize) -> String {
    struct Prefix(String, usize);
    impl Write for Prefix {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            let room = text.floor_char_boundary(self.1 - self.0.len());
            self.0.push_str(&text[..room]);
            if room < text.len() { Err(fmt::Error) } else { Ok(()) }
        }
    }
    let mut prefix = Prefix(String::new(), limit);
    // The error only says that the limit was reached.
    let _ = write!(prefix, "{value:?}");
    prefix.0
}

fn starts_with(value: &dyn fmt::Debug, name: &str) -> bool {
    debug_prefix(value, name.len()) == name
}

/// Whether DataFusion's `ParquetFormat` made `factory`, as it does for a `ListingTable`.
pub fn is_from_parquet_format(factory: &dyn ParquetFileReaderFactory) -> bool {
    starts_with(&factory, FORMATS_FACTORY)
}

/// The start of the debug form of the store that `factory` reads, if it does nothing else.
fn plain_factory_store(factory: &dyn ParquetFileReaderFactory, length: usize) -> Option<String> {
    let printed = debug_prefix(&factory, length + 64);
    let (name, store) = printed.split_once(" { store: ")?;
    let plain = ["DefaultParquetFileReaderFactory", FORMATS_FACTORY, PROVISIONAL_FACTORY];
    plain.contains(&name).then(|| store.to_owned())
}

/// Whether `factory` only reads from a store, and so can be replaced.
pub fn is_plain_factory(factory: &dyn ParquetFileReaderFactory) -> bool {
    plain_factory_store(factory, 0).is_some()
}

/// Whether `factory` is plain, but reads some other store than `store`.
pub fn reads_another_store(factory: &dyn ParquetFileReaderFactory, store: &dyn fmt::Debug) -> bool {
    plain_factory_store(factory, STORE_FINGERPRINT)
        .is_some_and(|own| !own.starts_with(&debug_prefix(store, STORE_FINGERPRINT)))
}

/// The URL path of the folder that `store` reads, if it is one of the two local stores.
pub fn local_store_root(store: &(impl fmt::Debug + fmt::Display)) -> Option<String> {
    let description = store.to_string();
    let (kind, rest) = description.split_once('(')?;
    let is_local =
        ["LocalFileSystem", "IoUringObjectStore"].contains(&kind) && starts_with(store, kind);
    is_local.then_some(rest.strip_suffix(')')?.strip_prefix("file://")?.to_owned())
}

/// The server of one of object_store's clients, or of a wrapper around one. They display alike
/// whatever their server is.
pub fn store_endpoint(store: &dyn fmt::Debug) -> Option<String> {
    let printed = debug_prefix(store, 8 * STORE_FINGERPRINT);
    // S3, Google, and the parsed URL of HTTP and Azure.
    let fields = [("bucket_endpoint: ", ", "), ("base_url: ", ", "), (" host: Some(", ", query")];
    fields
        .iter()
        .find_map(|(start, end)| Some(printed.split_once(start)?.1.split_once(end)?.0.into()))
}

/// Whether `sink` writes Arrow files.
pub fn is_arrow_sink(sink: &dyn DataSink) -> bool {
    starts_with(&sink, "ArrowFileSink")
}

/// Whether `factory` is DataFusion's, or ours around DataFusion's.
pub fn is_stock_table_factory(factory: &dyn TableProviderFactory) -> bool {
    let names =
        ["DefaultTableFactory ", "ListingTableFactory", "ParquetTableFactory { stock: Default"];
    names.iter().any(|name| starts_with(&factory, name))
}

/// Whether two values of types without fields are of one type.
pub fn print_alike(a: &dyn fmt::Debug, b: &dyn fmt::Debug) -> bool {
    debug_prefix(a, 256) == debug_prefix(b, 256)
}

/// Whether `table` may have an expression adapter. It has no getter, so its debug form is
/// searched, and anything unexpected counts as a yes.
pub fn may_have_adapter(table: &ListingTable) -> bool {
    #[derive(Default)]
    struct Search {
        /// The pieces written since the field's name.
        since_name: Option<usize>,
        values: Vec<bool>,
    }
    impl Write for Search {
        fn write_str(&mut self, piece: &str) -> fmt::Result {
            self.since_name = match self.since_name {
                _ if piece == "expr_adapter_factory" => Some(0),
                Some(0) if piece == ": " => Some(1),
                Some(1) => {
                    self.values.push(piece == "None");
                    None
                }
                _ => None,
            };
            Ok(())
        }
    }
    let mut search = Search::default();
    write!(search, "{table:?}").is_err() || search.values != [true]
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::arrow::datatypes::Schema;
    use datafusion::datasource::file_format::parquet::ParquetFormat;
    use datafusion::datasource::listing::{ListingOptions, ListingTableConfig, ListingTableUrl};
    use datafusion::physical_expr_adapter::DefaultPhysicalExprAdapterFactory;

    use datafusion::datasource::listing_table_factory::ListingTableFactory;
    use datafusion::datasource::physical_plan::parquet::{
        CachedParquetFileReaderFactory, DefaultParquetFileReaderFactory,
    };
    use datafusion::datasource::provider::DefaultTableFactory;
    use datafusion::execution::runtime_env::RuntimeEnv;
    use object_store::aws::AmazonS3Builder;
    use object_store::http::HttpBuilder;
    use object_store::local::LocalFileSystem;
    use object_store::memory::InMemory;

    use super::*;

    /// This fails if DataFusion changes the debug form of its table.
    #[test]
    fn an_adapter_shows_in_the_debug_form() {
        let config = ListingTableConfig::new(ListingTableUrl::parse("s3://bucket/t/").unwrap())
            .with_listing_options(ListingOptions::new(Arc::new(ParquetFormat::new())))
            .with_schema(Arc::new(Schema::empty()));
        assert!(!may_have_adapter(&ListingTable::try_new(config.clone()).unwrap()));
        let config = config.with_expr_adapter_factory(Arc::new(DefaultPhysicalExprAdapterFactory));
        assert!(may_have_adapter(&ListingTable::try_new(config).unwrap()));
    }

    #[test]
    fn stock_reader_factories_show_their_store() {
        let (store, other) = (Arc::new(InMemory::new()), LocalFileSystem::new());
        let cache = RuntimeEnv::default().cache_manager.get_file_metadata_cache();
        let cached = CachedParquetFileReaderFactory::new(store.clone(), cache);
        let default = DefaultParquetFileReaderFactory::new(store.clone());
        assert!(is_from_parquet_format(&cached) && !is_from_parquet_format(&default));
        for factory in [&cached as &dyn ParquetFileReaderFactory, &default] {
            assert!(is_plain_factory(factory));
            assert!(!reads_another_store(factory, &store) && reads_another_store(factory, &other));
        }
    }

    #[test]
    fn the_local_store_shows_its_root() {
        assert_eq!(local_store_root(&LocalFileSystem::new()).as_deref(), Some("/"));
        assert_eq!(local_store_root(&InMemory::new()), None);
    }

    #[test]
    fn remote_stores_show_their_endpoint() {
        let url = "https://127.0.0.1:9";
        let s3 = AmazonS3Builder::new().with_endpoint(url).with_region("r").with_bucket_name("b");
        let s3 = s3.with_access_key_id("id").with_secret_access_key("key").build().unwrap();
        assert_eq!(store_endpoint(&s3).unwrap(), format!("\"{url}/b\""));
        let http = store_endpoint(&HttpBuilder::new().with_url(url).build().unwrap()).unwrap();
        assert_eq!(http, "Ipv4(127.0.0.1)), port: Some(9), path: \"/\"");
    }

    #[test]
    fn stock_table_factories_show_their_names() {
        assert!(is_stock_table_factory(&DefaultTableFactory::new()));
        assert!(is_stock_table_factory(&ListingTableFactory::new()));
    }

    #[tokio::test]
    async fn the_arrow_sink_shows_its_name() {
        let context = datafusion::prelude::SessionContext::new();
        let copy = context.sql("COPY (SELECT 1) TO 'unwritten.arrow'").await.unwrap();
        let plan = copy.create_physical_plan().await.unwrap();
        let exec = plan.downcast_ref::<datafusion_datasource::sink::DataSinkExec>().unwrap();
        assert!(is_arrow_sink(exec.sink()));
    }
}
