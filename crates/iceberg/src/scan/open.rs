//! Makes a table provider from table metadata.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::temporal_conversions::timestamp_ms_to_datetime;
use datafusion::catalog::Session;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion_fastscan_statistics::FastscanTable;
use iceberg::spec::TableMetadata;
use iceberg::table::Table;
use object_store::ObjectMeta;

use super::absent::AbsentFields;
use super::adapter::ByFieldId;
use super::field_ids::FieldIds;
use super::identity::EntryBuilder;
use super::partitions::Partitions;
use super::schema;
use super::snapshot::{DataFile, Snapshot};
use super::statistics::ManifestStatistics;
use super::table::IcebergTable;
use crate::error::{Error, Problem, Result};
use crate::location::Location;
use crate::metadata;
use crate::stores::{Files, Stores};

/// A table provider for the current snapshot of a table that a catalog loaded.
///
/// Files are read through the object stores registered in `session`. The provider stays at
/// this snapshot: load the table and call this again to see later commits.
pub async fn provider_for_table(session: &dyn Session, table: &Table) -> Result<IcebergTable> {
    provider(session, &table.identifier().to_string(), table.metadata(), &stores_of(session)).await
}

/// As [`provider_for_table`], for the table that a `metadata.json` file describes.
pub async fn provider_for_metadata_file(
    session: &dyn Session,
    location: &str,
) -> Result<IcebergTable> {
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
) -> Result<IcebergTable> {
    let unsupported = |reason: String| Error::unsupported(name, reason);
    metadata::check_version(name, metadata)?;
    let view_types = session.config_options().execution.parquet.schema_force_view_types;
    let schema = schema::to_arrow(metadata.current_schema(), view_types).map_err(unsupported)?;
    let schema = Arc::new(schema);
    let snapshot = Snapshot::current(name, metadata, stores).await?;
    let ids = Arc::new(FieldIds::new(metadata).map_err(unsupported)?);
    let store = only_store(&snapshot.files).map_err(unsupported)?;

    // Manifests record no times, yet DataFusion's footer cache tells files apart by time, size
    // and path alone. Two tables may have imported different files that share the last two.
    let committed = timestamp_ms_to_datetime(snapshot.committed_ms);
    let last_modified = committed.unwrap_or_default().and_utc();
    let (mut files, mut by_file) = (Vec::new(), HashMap::new());
    let mut entries = EntryBuilder::new(metadata, &schema);
    for DataFile { location, size, spec_id, metrics } in snapshot.files {
        let entry = entries.entry(spec_id, metrics).map_err(unsupported)?;
        let path = location.path().map_err(|error| Problem::new(&location, error))?;
        if by_file.insert(path.clone(), entry).is_some() {
            // The specification leaves the rows of such a snapshot undefined.
            return Err(unsupported(format!("its current snapshot lists {location} twice")));
        }
        files.push(ObjectMeta { location: path, size, last_modified, e_tag: None, version: None });
    }
    let (fields, by_file) = (entries.fields, Arc::new(by_file));
    let absent = Arc::new(AbsentFields::new(metadata, &fields));
    let statistics =
        ManifestStatistics { schema: Arc::clone(&schema), by_file: Arc::clone(&by_file) };
    let files = FastscanTable::from_files(store, schema, files)
        .with_statistics_source(Arc::new(statistics))
        .with_expr_adapter(Arc::new(ByFieldId { ids, absent }));
    Ok(IcebergTable { files, partitions: Arc::new(Partitions { fields, by_file }) })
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
