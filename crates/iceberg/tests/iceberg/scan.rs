//! Queries give PyIceberg's rows, and open only the files that manifests cannot rule out.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::datasource::MemTable;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_fastscan_iceberg::{
    IcebergCatalog, IcebergExt, provider_for_metadata_file, provider_for_table,
};
use datafusion_fastscan_nested::NestedExt;
use datafusion_fastscan_statistics::StatisticsExt;
use iceberg::Catalog;
use serde_json::json;

use crate::support::*;

#[derive(Debug, Clone, Copy)]
pub enum Setup {
    Alone,
    AloneWithPushdown,
    WithOtherPlugins,
}

pub const SETUPS: [Setup; 3] = [Setup::Alone, Setup::AloneWithPushdown, Setup::WithOtherPlugins];

fn session(lake: &Lake, setup: Setup) -> SessionContext {
    let pushdown = matches!(setup, Setup::AloneWithPushdown);
    let config = SessionConfig::new()
        .set_bool("datafusion.execution.parquet.pushdown_filters", pushdown)
        .set_bool("datafusion.execution.parquet.schema_force_view_types", !pushdown);
    let mut builder = SessionStateBuilder::new().with_config(config).with_default_features();
    if matches!(setup, Setup::WithOtherPlugins) {
        builder = builder.with_fastscan_statistics().with_fastscan_nested().with_fastscan_iceberg();
    }
    let context = SessionContext::new_with_state(builder.with_fastscan_iceberg().build());
    context.register_object_store(&BUCKET.parse().unwrap(), lake.store.clone());
    context
}

pub async fn open(lake: &Lake, metadata_file: &str, setup: Setup) -> Result<SessionContext> {
    let context = session(lake, setup);
    let create = format!("CREATE EXTERNAL TABLE t STORED AS ICEBERG LOCATION '{metadata_file}'");
    context.sql(&create).await?;
    Ok(context)
}

/// The rows of PyIceberg's scan, in memory, where nothing is pruned.
fn reference(table: &str) -> SessionContext {
    let bytes = fixtures().files[&format!("expected/{table}.parquet")].clone();
    let reader = ParquetRecordBatchReaderBuilder::try_new(bytes).unwrap();
    let schema = Arc::clone(reader.schema());
    let batches = reader.build().unwrap().map(Result::unwrap).collect();
    let context = SessionContext::new();
    context
        .register_table("t", Arc::new(MemTable::try_new(schema, vec![batches]).unwrap()))
        .unwrap();
    context
}

/// Sorted rows, with NULL told from an empty string.
pub async fn rows(context: &SessionContext, query: &str) -> Result<Vec<String>> {
    let row = |batch: &RecordBatch, at| {
        let values = batch.columns().iter().map(|column| match column.is_null(at) {
            true => "NULL".into(),
            false => array_value_to_string(column, at).unwrap(),
        });
        values.collect::<Vec<_>>().join("|")
    };
    let batches = context.sql(query).await?.collect().await?;
    let rows = batches.iter().flat_map(|b| (0..b.num_rows()).map(move |at| row(b, at)));
    let mut rows: Vec<_> = rows.collect();
    rows.sort();
    Ok(rows)
}

pub async fn assert_matches_pyiceberg(table: &str, queries: &[String]) {
    let (lake, reference) = (Lake::with(&[table]).await, reference(table));
    for setup in SETUPS {
        let context = open(&lake, latest(table), setup).await.unwrap();
        for query in queries {
            let case = format!("{table}, {setup:?}: {query}");
            let actual = rows(&context, query).await.unwrap_or_else(|e| panic!("{case}: {e}"));
            assert_eq!(actual, rows(&reference, query).await.unwrap(), "{case}");
        }
    }
}

pub fn filtered(filters: &[&str]) -> Vec<String> {
    filters.iter().map(|filter| format!("SELECT * FROM t WHERE {filter}")).collect()
}

/// Runs `query` on a fresh session. Returns its rows and how many data files it opened.
pub async fn files_opened(
    lake: &Lake,
    table: &str,
    setup: Setup,
    query: &str,
) -> (Vec<String>, usize) {
    lake.store.take_reads();
    let context = open(lake, latest(table), setup).await.unwrap();
    let rows = rows(&context, query).await.unwrap();
    let opened: BTreeSet<_> = lake.store.take_reads().into_iter().filter(|f| is_data(f)).collect();
    (rows, opened.len())
}

#[tokio::test]
async fn every_kind_of_table_gives_pyicebergs_rows() {
    let queries = ["SELECT * FROM t", "SELECT count(*) FROM t"].map(String::from);
    for table in "events empty v1 uncompressed zstd history types".split(' ') {
        assert_matches_pyiceberg(table, &queries).await;
    }
}

#[tokio::test]
async fn a_partitioned_table() {
    let filters = [
        "true",
        "region = 'eu/west'",
        "region = 'é#1?'",
        "region IS NULL",
        "day > '2024-01-01'",
        "day IS NULL",
    ];
    assert_matches_pyiceberg("partitioned", &filtered(&filters)).await;
}

#[tokio::test]
async fn renamed_swapped_widened_and_readded_columns() {
    let mut queries = filtered(&[
        "true",
        "id = 1",
        "id > 5000000000",
        "a = 1001",
        "b = 1",
        "a < b",
        "f = 0.5",
        "reborn IS NULL",
        "reborn = 'first life'",
        "\"odd name\" = 2",
        "point IS NULL",
        "point.x = 101",
        "point.y = 1",
        "point.z IS NULL",
        "point.z = 9",
        "labels IS NOT NULL",
        "path IS NOT NULL AND id < 2",
    ]);
    queries.extend(
        [
            "SELECT point.x, point.z FROM t WHERE point.y > 1",
            "SELECT map_values(places)[1]['north'] FROM t",
            "SELECT min(a), max(a), min(b), max(b), max(id), count(reborn) FROM t",
            "SELECT min(point.x), max(point.y), count(point.z) FROM t",
            "SELECT a FROM t ORDER BY b DESC LIMIT 2",
            "SELECT l.id FROM t l JOIN t r ON l.b = r.id WHERE r.a > 1000",
        ]
        .map(String::from),
    );
    assert_matches_pyiceberg("renamed", &queries).await;
}

#[tokio::test]
async fn files_without_field_ids_follow_the_name_mapping() {
    let filters = ["true", "origin = 'service-1'", "request.code = 201", "id >= 15"];
    assert_matches_pyiceberg("imported", &filtered(&filters)).await;

    let lake = Lake::with(&["imported"]).await;
    lake.edit_metadata(latest("imported"), |metadata| metadata["properties"] = json!({})).await;
    let context = open(&lake, latest("imported"), Setup::Alone).await.unwrap();
    assert_mentions(rows(&context, "SELECT * FROM t").await.unwrap_err(), &["no field IDs"]);
}

#[tokio::test]
async fn bounds_of_every_type_are_sound() {
    let columns =
        "flag small big single wide price fortune day clock wall instant text blob code key";
    let mut queries = filtered(&[
        "wide > 100",
        "single > 100",
        "wide <> 1.5",
        "wide = 0",
        "wide < 0",
        "text = 'a long shared prefix -5'",
        "text > 'z long shared prefix 5'",
        "text < 'a long shared prefix'",
        "price < -1",
        "fortune < 0",
        "small IS NULL",
    ]);
    for column in columns.split(' ') {
        queries.push(format!("SELECT min({column}), max({column}), count({column}) FROM t"));
    }
    assert_matches_pyiceberg("types", &queries).await;
}

#[tokio::test]
async fn bounds_of_every_type_prune() {
    let lake = Lake::with(&["types"]).await;
    for filter in [
        "NOT flag AND small = -5",
        "big < 0",
        "single = 8",
        "wide = 8",
        "price = -1.25",
        "fortune < 0",
        "day > '2024-01-05'",
        "clock > '16:00:00'",
        "wall > '2024-01-01T04:00:00'",
        "instant < '2023-12-31T23:00:00Z'",
        "text = 'z long shared prefix 5'",
        "blob = X'6230'",
    ] {
        let query = format!("SELECT * FROM t WHERE {filter}");
        let (rows, opened) = files_opened(&lake, "types", Setup::Alone, &query).await;
        assert!(!rows.is_empty(), "{filter}");
        assert_eq!(opened, 1, "{filter}");
    }
}

#[tokio::test]
async fn pruned_files_are_never_opened() {
    let lake = Lake::with(&["events", "renamed"]).await;
    for setup in SETUPS {
        for (table, query, row, opened) in [
            ("events", "SELECT service FROM t WHERE id = 23", "service-3", 1),
            ("events", "SELECT count(*), min(id), max(id) FROM t", "50|0|49", 0),
            ("events", "SELECT count(*) FROM t WHERE id > 1000", "0", 0),
            ("renamed", "SELECT a FROM t WHERE id = 1", "1001", 1),
        ] {
            let actual = files_opened(&lake, table, setup, query).await;
            assert_eq!(actual, (vec![row.to_owned()], opened), "{setup:?}: {query}");
        }
    }
}

#[tokio::test]
async fn struct_leaves_are_pruned_by_footers() {
    let lake = Lake::with(&["events", "renamed"]).await;
    for (table, filter, pruned) in [("events", "request.id = 23", 4), ("renamed", "point.x = 7", 1)]
    {
        let context = open(&lake, latest(table), Setup::WithOtherPlugins).await.unwrap();
        let query = format!("EXPLAIN ANALYZE SELECT id FROM t WHERE {filter}");
        let plan = rows(&context, &query).await.unwrap().concat();
        assert_mentions(plan, &[&format!("files_pruned={pruned}")]);
    }
}

#[tokio::test]
async fn a_catalogs_table_reads_each_manifest_once() {
    let lake = Lake::with(&["events"]).await;
    let table = lake.catalog.load_table(&ident("events")).await.unwrap();
    let context = session(&lake, Setup::WithOtherPlugins);
    lake.store.take_reads();

    let provider = provider_for_table(&context.state(), &table).await.unwrap();
    context.register_table("t", Arc::new(provider)).unwrap();
    for id in ["7", "42"] {
        let query = format!("SELECT id FROM t WHERE id = {id}");
        assert_eq!(rows(&context, &query).await.unwrap(), [id]);
    }

    let mut reads = lake.store.take_reads();
    reads.retain(|file| is_manifest(file));
    reads.sort();
    assert_eq!(reads, lake.files_where(is_manifest).await);
}

#[tokio::test]
async fn a_position_delete_is_applied() {
    let queries = [
        "SELECT * FROM t",
        "SELECT count(*), min(id) FROM t",
        "SELECT id FROM t ORDER BY id LIMIT 1",
    ];
    assert_matches_pyiceberg("with_deletes", &queries.map(String::from)).await;

    let lake = Lake::with(&["with_deletes"]).await;
    let before = &fixtures().versions["with_deletes"][1];
    let context = open(&lake, before, Setup::Alone).await.unwrap();
    assert_eq!(rows(&context, "SELECT count(*) FROM t").await.unwrap(), ["10"]);
}

#[tokio::test]
async fn what_cannot_be_read_in_full_is_refused() {
    let lake = Lake::with(&["events"]).await;
    let manifests = lake.files_where(is_manifest).await;
    let (manifest, data) = (&manifests[0], lake.files_where(is_data).await);
    let intact = lake.get(manifest).await;
    let refusal = async |location: &str| match open(&lake, location, Setup::Alone).await {
        Ok(context) => rows(&context, "SELECT count(*) FROM t").await.unwrap_err(),
        Err(error) => error,
    };

    for (field, value, reason) in [
        ("file_format", "ORC", "ORC, not Parquet"),
        ("file_path", "s3://elsewhere/rows.parquet", "s3://elsewhere"),
        ("file_path", &data[1], "twice"),
    ] {
        lake.edit_avro(manifest, |entry| entry[field] = value.into()).await;
        assert_mentions(refusal(latest("events")).await, &[reason]);
        lake.put(manifest, intact.clone()).await;
    }
    lake.put(manifest, intact.slice(..intact.len() - 1)).await;
    assert_mentions(refusal(latest("events")).await, &[manifest, "records"]);
    assert_mentions(refusal(&location_of("events")).await, &["path of a metadata.json"]);

    let create = format!(
        "CREATE EXTERNAL TABLE t (id INT) STORED AS ICEBERG LOCATION '{}'",
        latest("events")
    );
    assert_mentions(session(&lake, Setup::Alone).sql(&create).await.unwrap_err(), &["columns"]);
}

#[tokio::test]
async fn a_manifest_list_cut_between_two_blocks_is_refused() {
    let lake = Lake::with(&["events"]).await;
    let table = lake.catalog.load_table(&ident("events")).await.unwrap();
    let list = table.metadata().current_snapshot().unwrap().manifest_list();
    let bytes = lake.get(list).await;
    let reader = apache_avro::Reader::new(&bytes[..]).unwrap();
    let schema = reader.writer_schema().clone();
    let mut writer = apache_avro::Writer::new(&schema, Vec::new());
    writer.extend(reader.take(4).map(Result::unwrap)).unwrap();
    lake.put(list, writer.into_inner().unwrap()).await;

    let error = open(&lake, latest("events"), Setup::Alone).await.err().unwrap();

    assert_mentions(error, &[list, "4 of its snapshot's 5 data files"]);
    assert_mentions(lake.purge("events").run().await.unwrap_err(), &[list, "cut short"]);
}

#[tokio::test]
async fn a_partition_column_missing_from_a_file_is_not_read_as_null() {
    let lake = Lake::with(&["events"]).await;
    lake.edit_metadata(latest("events"), |metadata| {
        let column = json!({"id": 9, "name": "region", "type": "string", "required": false});
        metadata["schemas"][0]["fields"].as_array_mut().unwrap().push(column);
        let field =
            json!({"source-id": 9, "field-id": 1000, "name": "region", "transform": "identity"});
        let specs = metadata["partition-specs"].as_array_mut().unwrap();
        specs.push(json!({"spec-id": 1, "fields": [field]}));
    })
    .await;
    // One file is partitioned by the column, and the others are older than it.
    let partitioned = lake.files_where(is_manifest).await.remove(0);
    for list in lake.files_where(is_manifest_list).await {
        lake.edit_avro(&list, |manifest| {
            let spec_id = i32::from(manifest["manifest_path"] == partitioned);
            manifest["partition_spec_id"] = spec_id.into();
        })
        .await;
    }
    let context = open(&lake, latest("events"), Setup::WithOtherPlugins).await.unwrap();

    let error = rows(&context, "SELECT id FROM t WHERE region = 'eu'").await.unwrap_err();

    assert_mentions(error, &["lacks column region"]);
}

#[tokio::test]
async fn a_cached_footer_does_not_serve_another_tables_file_of_the_same_name() {
    let lake = Lake::with(&["events"]).await;
    let data_reads = async |context: &SessionContext, table: &str| {
        rows(context, &format!("SELECT * FROM {table}")).await.unwrap();
        lake.store.take_reads().iter().filter(|file| is_data(file)).count()
    };
    let context = open(&lake, latest("events"), Setup::Alone).await.unwrap();
    let cold = data_reads(&context, "t").await;
    assert!(data_reads(&context, "t").await < cold);

    lake.edit_metadata(latest("events"), |metadata| {
        for snapshot in metadata["snapshots"].as_array_mut().unwrap() {
            snapshot["timestamp-ms"] = (snapshot["timestamp-ms"].as_i64().unwrap() + 1).into();
        }
    })
    .await;
    let other = provider_for_metadata_file(&context.state(), latest("events")).await.unwrap();
    context.register_table("other", Arc::new(other)).unwrap();

    assert_eq!(data_reads(&context, "other").await, cold);
}

#[tokio::test]
async fn a_catalog_follows_commits_and_reads_each_manifest_once() {
    let lake = Lake::with(&["events"]).await;
    lake.register("events", &fixtures().versions["events"][2]).await;
    let (context, catalog) = (
        session(&lake, Setup::WithOtherPlugins),
        IcebergCatalog::new(Arc::clone(&lake.catalog) as _),
    );
    context.register_catalog("lake", Arc::new(catalog));
    lake.store.take_reads();

    let query = "SELECT count(*), sum(id) FROM lake.db.events";
    assert_eq!(rows(&context, query).await.unwrap(), ["20|190"]);
    lake.register("events", latest("events")).await;
    assert_eq!(rows(&context, query).await.unwrap(), ["50|1225"]);
    let counted = "SELECT value FROM fastscan_statistics('lake.db.events') WHERE file IS NULL AND statistic = 'row_count'";
    assert_eq!(rows(&context, counted).await.unwrap(), ["50"]);

    let mut reads = lake.store.take_reads();
    reads.retain(|file| is_manifest(file));
    reads.sort();
    assert_eq!(reads, lake.files_where(is_manifest).await);
}
