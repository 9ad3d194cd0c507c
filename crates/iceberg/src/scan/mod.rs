//! Reads a table's current snapshot through a [`FastscanTable`].
//!
//! ```text
//! metadata ─► manifest list ─► manifests ─┬─► the list of files
//!    │                                    └─► statistics, which prune before any footer is read
//!    └──────► schema ─► adapter, which finds each column in each file by field ID
//! ```

mod adapter;
mod conform;
mod factory;
mod field_ids;
mod schema;
mod snapshot;
mod statistics;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::temporal_conversions::timestamp_ms_to_datetime;
use datafusion::catalog::Session;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion_fastscan_statistics::FastscanTable;
use iceberg::spec::TableMetadata;
use iceberg::table::Table;
use object_store::ObjectMeta;

use self::adapter::ByFieldId;
pub use self::factory::IcebergExt;
use self::field_ids::FieldIds;
use self::snapshot::{DataFile, Snapshot};
use self::statistics::ManifestStatistics;
use crate::error::{Error, Problem, Result};
use crate::location::Location;
use crate::metadata;
use crate::stores::{Files, Stores};

/// A table provider for the current snapshot of a table that a catalog loaded.
///
/// Files are read through the object stores registered in `session`. The provider stays at
/// this snapshot: load the table and call this again to see later commits.
pub async fn provider_for_table(session: &dyn Session, table: &Table) -> Result<FastscanTable> {
    provider(session, &table.identifier().to_string(), table.metadata(), &stores_of(session)).await
}

/// As [`provider_for_table`], for the table that a `metadata.json` file describes.
pub async fn provider_for_metadata_file(
    session: &dyn Session,
    location: &str,
) -> Result<FastscanTable> {
    let (file, stores) = (Location::parse(location)?, stores_of(session));
    let (metadata, _) = stores.decode(&file, metadata::parse).await.map_err(|error| {
        let is_named_right = location.ends_with(".json") || location.ends_with(".json.gz");
        let hint = if is_named_right { "" } else { "; give the path of a metadata.json file" };
        Problem::new(&file, format!("{error}{hint}"))
    })?;
    provider(session, file.as_str(), &metadata, &stores).await
}

fn stores_of(session: &dyn Session) -> Files {
    let registry = Arc::clone(&session.runtime_env().object_store_registry);
    Stores::from_fn(move |url, _| Ok(registry.get_store(url)?)).with_properties(&HashMap::new())
}

async fn provider(
    session: &dyn Session,
    name: &str,
    metadata: &TableMetadata,
    stores: &Files,
) -> Result<FastscanTable> {
    let unsupported = |reason: String| Error::unsupported(name, reason);
    metadata::check_version(name, metadata)?;
    let view_types = session.config_options().execution.parquet.schema_force_view_types;
    let schema = schema::to_arrow(metadata.current_schema(), view_types).map_err(unsupported)?;
    let schema = Arc::new(schema);
    let snapshot = Snapshot::current(name, metadata, stores).await?;
    let ids = FieldIds::new(metadata, &snapshot.files).map_err(unsupported)?;
    let store = only_store(&snapshot.files).map_err(unsupported)?;

    // Manifests record no times, yet DataFusion's footer cache tells files apart by time, size
    // and path alone. Two tables may have imported different files that share the last two.
    let committed = timestamp_ms_to_datetime(snapshot.committed_ms);
    let last_modified = committed.unwrap_or_default().and_utc();
    let (mut files, mut by_file) = (Vec::new(), HashMap::new());
    for DataFile { location, size, metrics, .. } in snapshot.files {
        let path = location.path().map_err(|error| Problem::new(&location, error))?;
        if by_file.insert(path.clone(), metrics).is_some() {
            // The specification leaves the rows of such a snapshot undefined.
            return Err(unsupported(format!("its current snapshot lists {location} twice")));
        }
        files.push(ObjectMeta { location: path, size, last_modified, e_tag: None, version: None });
    }
    Ok(FastscanTable::from_files(store, Arc::clone(&schema), files)
        .with_statistics_source(Arc::new(ManifestStatistics { schema, by_file }))
        .with_expr_adapter(Arc::new(ByFieldId(Arc::new(ids)))))
}

/// A DataFusion scan reads from one store.
fn only_store(files: &[DataFile]) -> Result<ObjectStoreUrl, String> {
    let mut roots = files.iter().map(|file| file.location.root());
    let Some(root) = roots.next() else {
        return Ok(ObjectStoreUrl::local_filesystem());
    };
    match roots.find(|other| *other != root) {
        Some(other) => Err(format!("its data files are in both {root} and {other}")),
        None => ObjectStoreUrl::parse(root).map_err(|error| format!("{root}: {error}")),
    }
}
