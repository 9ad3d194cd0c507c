//! What a DataFusion `ListingTable` does not say about itself, as far as it can be told.

use std::fmt::{self, Write};

use datafusion::catalog::TableProvider;
use datafusion::datasource::listing::ListingTable;
use datafusion_catalog_listing::SchemaSource;

/// Whether DataFusion may have inferred the schema of `table`.
///
/// `register_parquet` reports every schema as specified. Its tables differ from those that a
/// program builds in having a name, and from those of `CREATE` in having no definition.
pub(crate) fn may_be_inferred(table: &ListingTable) -> bool {
    let named = table.table_paths().iter().any(|url| url.get_table_ref().is_some());
    table.schema_source() == SchemaSource::Inferred
        || (named && table.get_table_definition().is_none())
}

/// Whether `table` may have an expression adapter. It has no getter, so its debug form is
/// searched, and anything unexpected counts as a yes.
pub(crate) fn may_have_adapter(table: &ListingTable) -> bool {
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
}
