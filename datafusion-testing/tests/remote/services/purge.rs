//! An Iceberg table on MinIO, queried and then purged by the CLI.

use std::fs;
use std::process::Command;

use futures::TryStreamExt;

use super::proxy::Proxy;
use super::{Printed, cli, minio, s3_settings, upload, variable};
use crate::support::Folder;

async fn objects(prefix: &str) -> usize {
    minio().list(Some(&prefix.into())).try_collect::<Vec<_>>().await.unwrap().len()
}

#[tokio::test]
#[ignore = "run by ci/integration.sh"]
async fn a_purge_deletes_in_bulk_and_spares_other_tables() {
    let folder = Folder::new();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../ci/iceberg_fixtures.py");
    let mut python = Command::new(variable("FASTSCAN_PYTHON"));
    python.arg(script).arg(folder.path()).args(["events", "v1", "--bucket", "lake"]);
    let written = Printed::by(&mut python);
    assert!(written.succeeded, "{}", written.errors);
    upload(&folder.path().join("lake/warehouse"), "warehouse").await;
    let neighbour = objects("warehouse/db/v1").await;
    assert_eq!((objects("warehouse/db/events").await, neighbour), (21, 9));

    let proxy = Proxy::new();
    let tables: serde_json::Value =
        serde_json::from_slice(&fs::read(folder.path().join("tables.json")).unwrap()).unwrap();
    let metadata = tables["events"].as_array().unwrap().last().unwrap().as_str().unwrap();
    let create = format!("CREATE EXTERNAL TABLE t STORED AS ICEBERG LOCATION '{metadata}'");
    let mut query = cli(&[&create, "SELECT count(*), sum(id) FROM t"]);
    Printed::by(query.envs(s3_settings(&proxy.endpoint))).expect("50,1225");

    proxy.take();
    let mut purge = Command::new(variable("FASTSCAN_CLI"));
    let catalog = format!("sqlite:///{}/catalog.db", folder.path().display());
    purge.args(["purge", "db.events", "--yes", "--catalog-uri", &catalog]);
    let printed = Printed::by(purge.envs(s3_settings(&proxy.endpoint)));
    assert!(printed.succeeded && printed.out.contains("Purged db.events"), "{}", printed.errors);
    assert_eq!((objects("warehouse/db/events").await, objects("warehouse").await), (0, neighbour));
    // One each for data files, manifests, manifest lists, earlier metadata and current metadata.
    let requests = proxy.take();
    assert_eq!((requests.bulk_deletes, requests.others, requests.listings), (5, 0, 0));
}
