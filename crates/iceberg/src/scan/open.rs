//! Makes a table provider from table metadata.

use datafusion::catalog::Session;
use iceberg::spec::TableMetadata;
use iceberg::table::Table;

use super::folder::current_metadata_file;
use super::reader::session_stores;
use super::table::IcebergTable;
use crate::avro::{Decoded, Malformed};
use crate::error::Result;
use crate::location::Location;
use crate::metadata::{self, adapt::adapt};

/// A table provider for the current snapshot of a table that a catalog loaded.
///
/// Files are read through the object stores registered in the session. The provider stays at
/// this snapshot, where an [`IcebergCatalog`](super::IcebergCatalog) follows later commits.
pub async fn provider_for_table(session: &dyn Session, table: &Table) -> Result<IcebergTable> {
    let name = table.identifier().to_string();
    IcebergTable::new(name, table.metadata_ref(), has_view_types(session), None)?
        .checked(session)
        .await
}

/// As [`provider_for_table`], for the table that a `metadata.json` file describes. `location` may
/// also be the table's folder, if the names in it show for certain which file is current.
pub async fn provider_for_metadata_file(
    session: &dyn Session,
    location: &str,
) -> Result<IcebergTable> {
    let (mut file, stores) = (Location::parse(location)?, session_stores(session));
    if !file.as_str().ends_with(".json")
        && !file.as_str().ends_with(".json.gz")
        && stores.size(&file).await.is_err()
    {
        file = current_metadata_file(&stores, &file).await?;
    }
    let (metadata, _) = stores.decode(&file, parse).await.map_err(|error| error.at(&file))?;
    IcebergTable::new(file.to_string(), metadata.into(), has_view_types(session), None)?
        .checked(session)
        .await
}

fn has_view_types(session: &dyn Session) -> bool {
    session.config_options().execution.parquet.schema_force_view_types
}

fn parse(bytes: &[u8]) -> Decoded<TableMetadata> {
    let mut json = metadata::parse(bytes)?;
    adapt(&mut json)?;
    serde_json::from_value(json)
        .map_err(|error| Malformed(format!("it is not Iceberg table metadata: {error}")))
}
