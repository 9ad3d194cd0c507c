//! What a DataFusion `ListingTable` does not say about itself, as far as it can be told.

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
