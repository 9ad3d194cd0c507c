//! What a purge deletes, and what it does about files that it cannot read.

use std::io::Write;

use datafusion_fastscan_iceberg::{Error, FileKind, KeepReason, Progress};
use iceberg::Catalog;
use parking_lot::Mutex;
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn leaves_nothing_of_any_kind_of_table() {
    let tables = "events empty v1 uncompressed zstd history partitioned renamed with_deletes types";
    for table in tables.split(' ') {
        let lake = Lake::with(&[table]).await;
        let files = lake.files().await;
        let bytes: usize = files.iter().map(|file| fixtures().files[file].len()).sum();

        let report = lake.purge(table).run().await.unwrap();

        lake.assert_empty().await;
        assert!(report.is_complete() && report.kept.is_empty(), "{table}");
        let totals = (report.deleted.values()).fold((0, 0), |(f, b), t| (f + t.files, b + t.bytes));
        assert_eq!(totals, (files.len() as u64, bytes as u64), "{table}");
    }
}

#[tokio::test]
async fn counts_by_kind_and_leaves_other_tables() {
    let lake = Lake::with(&["with_deletes", "history", "events"]).await;
    let others = lake.files_where(|file| file.contains("/events/")).await;

    let report = lake.purge("with_deletes").run().await.unwrap();
    let counts: Vec<_> = (report.deleted.iter().map(|(kind, t)| (*kind, t.files))).collect();
    let expected = [
        (FileKind::Data, 1),
        (FileKind::Deletes, 1),
        (FileKind::Manifest, 2),
        (FileKind::ManifestList, 2),
        (FileKind::Metadata, 3),
    ];
    assert_eq!(counts, expected);
    let report = lake.purge("history").run().await.unwrap();
    assert_eq!(report.deleted[&FileKind::Statistics].files, 2);

    assert_eq!(lake.files().await, others);
    assert_eq!(lake.tables().await, ["events"]);
}

#[tokio::test]
async fn reads_each_file_once_and_deletes_in_bulk() {
    let lake = Lake::with(&["events"]).await;
    let mut expected = lake.files_where(|file| !is_data(file)).await;
    let progress = Mutex::new(Vec::new());

    let purge = lake.purge("events").on_progress(|p| progress.lock().push(p));
    assert!(purge.run().await.unwrap().is_complete());

    // The catalog loads the table again after renaming it.
    expected.push(latest("events").into());
    expected.sort();
    let mut reads = lake.store.take_reads();
    reads.sort();
    assert_eq!(reads, expected);
    assert_eq!(lake.store.delete_batches(), [5, 5, 5, 5, 1]);
    let progress = progress.lock();
    assert!(progress.contains(&Progress::Planning { read: 15 }));
    let (done, total) = (21, 21);
    assert_eq!(progress.last(), Some(&Progress::Deleting { done, total }));
}

#[tokio::test]
async fn bulk_deletes_stay_within_the_batch_limit() {
    let lake = Lake::with(&["empty"]).await;
    let mut statistics = Vec::new();
    for id in 0..2500 {
        let path = format!("{}/metadata/{id}.stats", location_of("empty"));
        lake.put(&path, "x").await;
        statistics
            .push(json!({"snapshot-id": id, "statistics-path": path, "file-size-in-bytes": 1}));
    }
    let edit =
        |metadata: &mut serde_json::Value| metadata["partition-statistics"] = statistics.into();
    lake.edit_metadata(latest("empty"), edit).await;

    assert!(lake.purge("empty").run().await.unwrap().is_complete());

    assert_eq!(lake.store.delete_batches(), [1000, 1000, 500, 1]);
    lake.assert_empty().await;
}

#[tokio::test]
async fn planning_changes_nothing() {
    let lake = Lake::with(&["history"]).await;

    let plan = lake.purge("history").plan().await.unwrap();

    let mut planned: Vec<_> = plan.to_delete().map(|file| file.location()).collect();
    planned.sort();
    assert_eq!(planned, lake.files().await);
    lake.assert_nothing_deleted();
    assert_eq!(lake.tables().await, ["history"]);
}

#[tokio::test]
async fn a_damaged_manifest_or_list_is_named_and_stops_the_purge() {
    type Damage = fn(&[u8]) -> Option<Vec<u8>>;
    fn header_only(bytes: &[u8]) -> Option<Vec<u8>> {
        let sync = &bytes[bytes.len() - 16..];
        let end = bytes.windows(16).position(|window| window == sync).unwrap() + 16;
        Some(bytes[..end].to_vec())
    }
    let missing: Damage = |_| None;
    let garbage: Damage = |bytes| Some(vec![b'x'; bytes.len()]);
    let bad_ending: Damage = |bytes| Some([&bytes[..bytes.len() - 16], &[0; 16]].concat());
    let cases: [(bool, Damage, &str); 7] = [
        (true, missing, "does not exist"),
        (true, garbage, "not an Avro file"),
        (true, bad_ending, "sync marker"),
        (true, header_only, "its manifest list records"),
        (false, missing, "does not exist"),
        (false, garbage, "not an Avro file"),
        (false, header_only, "lists no manifests"),
    ];
    for (hits_manifest, damage, reason) in cases {
        let lake = Lake::with(&["events"]).await;
        let is_victim = if hits_manifest { is_manifest } else { is_manifest_list };
        let victim = lake.files_where(is_victim).await.remove(0);
        let table = lake.catalog.load_table(&ident("events")).await.unwrap();
        let last_list = table.metadata().current_snapshot().unwrap().manifest_list();
        match damage(&lake.get(&victim).await) {
            Some(bytes) => lake.put(&victim, bytes).await,
            None => lake.remove(&victim).await,
        }

        let error = lake.purge("events").run().await.unwrap_err();
        assert_mentions(error, &[&victim, reason]);
        lake.assert_nothing_deleted();
        assert_eq!(lake.tables().await, ["events"]);

        let purge = lake.purge("events").skip_unreadable(true);
        let report = purge.run().await.unwrap();
        assert_eq!(report.skipped.len(), 1);
        assert_eq!(report.skipped[0].subject, victim);
        assert_eq!(lake.tables().await, [""; 0]);
        // What only the damaged file led to is left. Later lists repeat the manifests of earlier ones.
        let is_last_list = victim == last_list;
        assert_eq!(lake.files_where(is_manifest).await.len(), usize::from(is_last_list));
        assert_eq!(
            lake.files_where(is_data).await.len(),
            usize::from(hits_manifest || is_last_list)
        );
        assert_eq!(lake.files_where(|file| !is_data(file) && !is_manifest(file)).await, [""; 0]);
    }
}

#[tokio::test]
async fn a_live_manifest_must_exist_even_if_an_expired_snapshot_names_it_directly() {
    let lake = Lake::with(&["v1"]).await;
    let manifests = lake.files_where(is_manifest).await;
    lake.edit_metadata(&fixtures().versions["v1"][0], |metadata| {
        metadata["snapshots"] = json!([{"manifests": manifests}]);
    })
    .await;
    lake.remove(&manifests[0]).await;

    let error = lake.purge("v1").run().await.unwrap_err();

    assert_mentions(error, &[&manifests[0], "does not exist"]);
    lake.assert_nothing_deleted();
}

#[tokio::test]
async fn what_is_not_understood_is_refused() {
    let lake = Lake::with(&["bzip2", "empty", "events", "no_gc", "zstd"]).await;
    let refusal = async |table| lake.purge(table).run().await.unwrap_err();

    assert_mentions(refusal("bzip2").await, &[".avro", "codec \"bzip2\""]);

    lake.edit_metadata(latest("empty"), |metadata| {
        metadata["format-version"] = 4.into();
    })
    .await;
    assert_mentions(refusal("empty").await, &["format version 4"]);
    lake.catalog.drop_table(&ident("empty")).await.unwrap();

    let earlier = &fixtures().versions["events"][1];
    lake.put(earlier, "{").await;
    assert_mentions(refusal("events").await, &[earlier, "not Iceberg table metadata"]);

    lake.edit_metadata(latest("no_gc"), |metadata| {
        metadata["properties"]["gc.enabled"] = "no".into();
    })
    .await;
    assert_mentions(refusal("no_gc").await, &["gc.enabled is \"no\""]);

    let manifests = lake.files_where(|file| file.contains("/zstd/") && is_manifest(file));
    let manifest = manifests.await.remove(0);
    lake.edit_avro(&manifest, |entry| entry["content"] = 3.into()).await;
    assert_mentions(refusal("zstd").await, &[&manifest, "unknown content 3"]);

    assert!(matches!(refusal("absent").await, Error::TableNotFound { .. }));
    assert!(matches!(refusal("no.table").await, Error::TableNotFound { .. }));
    lake.assert_nothing_deleted();
    assert_eq!(lake.tables().await.len(), 4);
}

#[tokio::test]
async fn files_that_expiry_removed_are_no_error() {
    let lake = Lake::with(&["history"]).await;
    // As engines whose expiry deletes files would leave it.
    let current = String::from_utf8(lake.get(latest("history")).await.into()).unwrap();
    let expired = lake.files_where(|file| is_manifest_list(file) && !current.contains(file));
    let expired = expired.await;
    assert_eq!(expired.len(), 2);
    let reader = datafusion_fastscan_iceberg::manifest::ManifestReader::default();
    let mut removed = std::collections::BTreeSet::new();
    for list in &expired {
        for manifest in reader.manifest_list(&lake.get(list).await).unwrap() {
            let entries = reader.entries(&lake.get(&manifest.path).await).unwrap();
            removed.extend(entries.into_iter().map(|entry| entry.path));
            removed.insert(manifest.path);
        }
    }
    // One list stays, so that its missing manifests are met too.
    removed.insert(expired[0].clone());
    removed.extend(lake.files_where(|file| file.contains("/00000-") && !is_data(file)).await);
    for file in &removed {
        lake.remove(file).await;
    }

    let report = lake.purge("history").run().await.unwrap();

    assert!(report.is_complete() && report.skipped.is_empty());
    assert_eq!(report.already_gone, 2);
    lake.assert_empty().await;
}

#[tokio::test]
async fn gzipped_metadata_and_a_circular_log_are_followed() {
    let lake = Lake::with(&["history"]).await;
    let earlier = &fixtures().versions["history"][0];
    lake.edit_metadata(earlier, |metadata| {
        let entry = json!({"metadata-file": latest("history"), "timestamp-ms": 0});
        metadata["metadata-log"].as_array_mut().unwrap().push(entry);
    })
    .await;
    for file in lake.files_where(|file| file.ends_with(".json")).await {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        gzip.write_all(&lake.get(&file).await).unwrap();
        lake.put(&file, gzip.finish().unwrap()).await;
    }

    assert!(lake.purge("history").run().await.unwrap().is_complete());

    lake.assert_empty().await;
}

#[tokio::test]
async fn gc_disabled_is_refused() {
    let lake = Lake::with(&["no_gc"]).await;

    let purge = lake.purge("no_gc").delete_outside_location(true).skip_unreadable(true);

    assert!(matches!(purge.run().await, Err(Error::GcDisabled { .. })));
    lake.assert_nothing_deleted();
    assert_eq!(lake.tables().await, ["no_gc"]);
}

#[tokio::test]
async fn disabled_deletes_are_refused() {
    let lake = Lake::with(&["events"]).await;
    lake.edit_metadata(latest("events"), |metadata| {
        metadata["properties"]["s3.delete-enabled"] = "False".into();
    })
    .await;

    assert!(matches!(lake.purge("events").run().await, Err(Error::DeletesDisabled { .. })));
    lake.assert_nothing_deleted();
    assert_eq!(lake.tables().await, ["events"]);
}

#[tokio::test]
async fn a_purge_that_has_begun_with_gc_disabled_keeps_data_files() {
    let lake = Lake::with(&[]).await;
    lake.load_files("no_gc").await;
    lake.register("no_gc__fastscan_purging", latest("no_gc")).await;
    let data = lake.files_where(is_data).await;

    let purge = lake.purge("no_gc").delete_outside_location(true);
    let report = purge.run().await.unwrap();

    assert_eq!(lake.files().await, data);
    assert_eq!(lake.tables().await, [""; 0]);
    let reasons: Vec<_> = report.kept.iter().map(|file| file.keep_reason()).collect();
    assert_eq!(reasons, [Some(KeepReason::GcDisabled); 2]);
}

#[tokio::test]
async fn a_purge_can_run_on_another_thread() {
    let lake = Lake::with(&["events"]).await;
    let purged = tokio::spawn(async move {
        assert!(lake.purge("events").run().await.unwrap().is_complete());
        lake
    });
    purged.await.unwrap().assert_empty().await;
}
