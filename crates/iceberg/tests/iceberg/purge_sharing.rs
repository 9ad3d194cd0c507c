//! A purge must not take files that are someone else's.

use std::collections::HashMap;

use datafusion_fastscan_iceberg::{Error, KeepReason, Progress};
use iceberg::{Catalog, NamespaceIdent};
use parking_lot::Mutex;

use crate::support::*;

#[tokio::test]
async fn files_outside_the_location_are_kept_unless_asked_for() {
    // Its path starts with the table's location, but as text only.
    let outside = format!("{}_source/rows.parquet", location_of("imported"));

    let lake = Lake::with(&["imported"]).await;
    let report = lake.purge("imported").run().await.unwrap();
    assert_eq!(lake.files().await, [outside.as_str()]);
    let kept: Vec<_> = (report.kept.iter().map(|f| (f.location(), f.keep_reason()))).collect();
    assert_eq!(kept, [(&*outside, Some(KeepReason::OutsideLocation))]);

    let lake = Lake::with(&["imported"]).await;
    let purge = lake.purge("imported").delete_outside_location(true);
    assert!(purge.run().await.unwrap().kept.is_empty());
    lake.assert_empty().await;
}

#[tokio::test]
async fn spellings_of_one_location_are_the_same_file() {
    let lake = Lake::with(&["events"]).await;
    lake.edit_metadata(latest("events"), |metadata| {
        metadata["location"] = "S3A://lake/warehouse/db/events/".into();
    })
    .await;
    let list = lake.files_where(is_manifest_list).await.remove(0);
    lake.edit_avro(&list, |manifest| {
        let path = manifest["manifest_path"].as_str().unwrap();
        manifest["manifest_path"] = path.replace("s3:", "s3n:").into();
    })
    .await;

    assert!(lake.purge("events").run().await.unwrap().is_complete());

    assert_eq!(lake.store.delete_batches(), [5, 5, 5, 5, 1]);
    lake.assert_empty().await;
}

#[tokio::test]
async fn a_key_that_cannot_be_addressed_is_refused() {
    let lake = Lake::with(&["dotted"]).await;

    let error = lake.purge("dotted").run().await.unwrap_err();

    assert_mentions(error, &["/../../dotted_source.parquet", "cannot be addressed"]);
    lake.assert_nothing_deleted();
}

#[tokio::test]
async fn a_file_in_another_bucket_is_never_deleted_from_this_one() {
    let lake = Lake::with(&["events"]).await;
    let manifest = lake.files_where(is_manifest).await.remove(0);
    lake.edit_avro(&manifest, |entry| {
        let path = entry["file_path"].as_str().unwrap();
        entry["file_path"] = path.replace(BUCKET, "s3://lake2").into();
    })
    .await;

    let purge = lake.purge("events").delete_outside_location(true);
    assert_mentions(purge.run().await.unwrap_err(), &["no store for s3://lake2"]);
    lake.assert_nothing_deleted();

    assert_eq!(lake.purge("events").run().await.unwrap().kept.len(), 1);
    assert_eq!(lake.files().await.len(), 1);
}

#[tokio::test]
async fn purging_a_copy_keeps_the_files_of_the_original() {
    let lake = Lake::with(&[]).await;
    lake.load_files("events").await;
    let copy = latest("events").replace("/warehouse/", "/backup/");
    lake.put(&copy, lake.get(latest("events")).await).await;
    lake.register("copy", &copy).await;

    let report = lake.purge("copy").run().await.unwrap();

    lake.assert_nothing_deleted();
    assert_eq!(lake.tables().await, [""; 0]);
    assert_eq!(report.kept.len(), 21);
    let is_copied = |reason| reason == Some(KeepReason::CopiedTable);
    assert!(report.kept.iter().all(|file| is_copied(file.keep_reason())));

    lake.register("copy", &copy).await;
    let purge = lake.purge("copy").delete_outside_location(true);
    assert!(purge.run().await.unwrap().kept.is_empty());
    // The copy's log does not name the file that it was copied from.
    assert_eq!(lake.files().await, [latest("events")]);
}

#[tokio::test]
async fn metadata_written_elsewhere_on_purpose_is_no_sign_of_a_copy() {
    let lake = Lake::with(&["events"]).await;
    let moved = format!("{BUCKET}/elsewhere/current.metadata.json");
    lake.put(&moved, lake.get(latest("events")).await).await;
    lake.remove(latest("events")).await;
    lake.edit_metadata(&moved, |metadata| {
        metadata["properties"]["write.metadata.path"] = format!("{BUCKET}/elsewhere").into();
    })
    .await;
    lake.register("events", &moved).await;

    assert!(lake.purge("events").run().await.unwrap().is_complete());

    assert_eq!(lake.files().await, [moved]);
}

#[tokio::test]
async fn another_tables_metadata_in_the_log_is_not_followed() {
    let lake = Lake::with(&["empty"]).await;
    lake.load_files("events").await;
    let others = lake.files_where(|file| file.contains("/events/")).await;
    lake.edit_metadata(latest("empty"), |metadata| {
        metadata["metadata-log"] =
            serde_json::json!([{"metadata-file": latest("events"), "timestamp-ms": 0}]);
    })
    .await;

    let purge = lake.purge("empty").delete_outside_location(true);
    let report = purge.run().await.unwrap();

    assert_eq!(report.kept[0].keep_reason(), Some(KeepReason::OtherTable));
    assert_eq!(lake.files().await, others);
}

#[tokio::test]
async fn a_table_with_the_same_uuid_is_named() {
    let lake = Lake::with(&["events"]).await;
    let other = NamespaceIdent::new("other".into());
    let created = lake.catalog.create_namespace(&other, HashMap::new());
    created.await.unwrap();
    lake.register("other.nested.twin", &fixtures().versions["events"][2]).await;

    let purge = lake.purge("events").skip_unreadable(true);
    let error = purge.run().await.unwrap_err();

    assert_mentions(error, &["other.nested.twin", "same UUID"]);
    lake.assert_nothing_deleted();
    assert_eq!(lake.tables().await, ["events"]);
}

#[tokio::test]
async fn a_table_with_an_overlapping_location_is_named() {
    let own = location_of("events");
    let cases = [
        ("location", own.clone(), true),
        ("location", format!("{own}/nested"), true),
        ("location", "s3a://lake/warehouse/".into(), true),
        ("write.data.path", format!("{own}/data"), true),
        ("location", format!("{own}2"), false),
        ("location", own.replace("lake", "lake2"), false),
    ];
    for (setting, place, overlaps) in cases {
        let lake = Lake::with(&["events", "empty"]).await;
        lake.edit_metadata(latest("empty"), |metadata| match setting {
            "location" => metadata[setting] = place.as_str().into(),
            _ => metadata["properties"][setting] = place.as_str().into(),
        })
        .await;

        let result = lake.purge("events").run().await;

        assert_eq!(result.is_err(), overlaps, "{place}");
        if let Err(error) = result {
            assert_mentions(error, &["db.empty", "overlaps"]);
            lake.assert_nothing_deleted();
        }
    }
}

#[tokio::test]
async fn outside_files_in_another_tables_location_are_refused() {
    let lake = Lake::with(&["imported", "empty"]).await;
    lake.edit_metadata(latest("empty"), |metadata| {
        metadata["location"] = format!("{}_source", location_of("imported")).into();
    })
    .await;

    let purge = lake.purge("imported").delete_outside_location(true);

    assert_mentions(purge.run().await.unwrap_err(), &["db.empty", "rows.parquet"]);
    lake.assert_nothing_deleted();
}

#[tokio::test]
async fn a_table_that_cannot_be_checked_stops_the_purge() {
    let lake = Lake::with(&["events", "empty"]).await;
    lake.remove(latest("empty")).await;

    assert_mentions(lake.purge("events").run().await.unwrap_err(), &["db.empty"]);
    lake.assert_nothing_deleted();

    let purge = lake.purge("events").skip_unreadable(true);
    assert_eq!(purge.run().await.unwrap().skipped.len(), 1);
    assert_eq!(lake.files().await, [""; 0]);
}

#[tokio::test]
async fn a_namespace_that_the_catalog_cannot_list_is_not_overlooked() {
    let lake = Lake::with(&["events"]).await;
    lake.register("a.b.twin", latest("events")).await;

    assert_mentions(lake.purge("events").run().await.unwrap_err(), &["namespace a"]);

    let namespaces = vec![ident("a.b.twin").namespace];
    let purge = lake.purge("events").with_namespaces(namespaces);
    assert_mentions(purge.run().await.unwrap_err(), &["a.b.twin", "same UUID"]);
    lake.assert_nothing_deleted();
}

#[tokio::test]
async fn a_table_that_is_listed_but_not_found_is_not_overlooked() {
    for (times, cause) in [(1, "same UUID"), (usize::MAX, "no such table")] {
        let lake = Lake::with(&["events"]).await;
        lake.register("twin", latest("events")).await;
        *lake.catalog.denied.lock() = Some((ident("twin"), times));

        assert_mentions(lake.purge("events").plan().await.unwrap_err(), &["db.twin", cause]);
    }
}

#[tokio::test]
async fn sharing_that_begins_after_planning_is_caught() {
    let lake = Lake::with(&["events"]).await;
    let purge = lake.purge("events");
    let plan = purge.plan().await.unwrap();

    lake.register("twin", latest("events")).await;

    let error = purge.execute(plan).await.unwrap_err();
    assert!(
        matches!(error, Error::Shared { table, other, .. } if table == "db.events" && other == "db.twin")
    );
    lake.assert_nothing_deleted();
    assert_eq!(lake.tables().await, ["events", "twin"]);
}

/// Makes `v1` name one data file of `events`, and returns that file.
async fn adopt(lake: &Lake) -> String {
    let file = lake.files_where(|file| file.contains("/events/") && is_data(file)).await.remove(0);
    let manifests = lake.files_where(|file| file.contains("/v1/") && is_manifest(file)).await;
    let path = file.replace("s3:", "s3a:");
    lake.edit_avro(&manifests[0], |entry| entry["file_path"] = path.as_str().into()).await;
    file
}

#[tokio::test]
async fn files_that_another_tables_manifests_name_are_kept() {
    for skip in [false, true] {
        let lake = Lake::with(&["events", "v1"]).await;
        let adopted = adopt(&lake).await;
        let progress = Mutex::new(Vec::new());
        let purge = lake.purge("events").skip_other_manifests(skip);

        let report = purge.on_progress(|p| progress.lock().push(p)).run().await.unwrap();

        let left = lake.files_where(|file| file.contains("/events/")).await;
        assert_eq!(left, if skip { vec![] } else { vec![adopted] });
        assert!(report.kept.iter().all(|file| file.keep_reason() == Some(KeepReason::OtherTable)));
        let finished = Progress::OtherTables { done: 1, total: 1, read: 4 };
        assert_eq!(progress.lock().contains(&finished), !skip);
        // The second check does not read an unchanged table again.
        let reads = lake.store.take_reads();
        let theirs = reads.iter().filter(|file| file.contains("/v1/") && file.ends_with(".avro"));
        assert_eq!(theirs.count(), if skip { 0 } else { 4 });
    }
}

#[tokio::test]
async fn files_that_are_adopted_after_planning_are_kept() {
    let lake = Lake::with(&["events"]).await;
    let purge = lake.purge("events");
    let plan = purge.plan().await.unwrap();
    lake.load_files("v1").await;
    let adopted = adopt(&lake).await;
    lake.register("v1", latest("v1")).await;

    assert_eq!(purge.execute(plan).await.unwrap().kept.len(), 1);

    assert_eq!(lake.files_where(|file| file.contains("/events/")).await, [adopted]);
}

#[tokio::test]
async fn a_clone_keeps_its_manifests_too() {
    let lake = Lake::with(&["events"]).await;
    let clone = format!("{}/metadata/0.metadata.json", location_of("clone"));
    lake.put(&clone, lake.get(&fixtures().versions["events"][2]).await).await;
    lake.edit_metadata(&clone, |metadata| {
        metadata["location"] = location_of("clone").into();
        metadata["table-uuid"] = "00000000-0000-0000-0000-000000000001".into();
        metadata["metadata-log"] = serde_json::json!([]);
    })
    .await;
    lake.register("clone", &clone).await;

    assert!(lake.purge("events").run().await.unwrap().is_complete());

    for is_kind in [is_data, is_manifest, is_manifest_list] {
        assert_eq!(lake.files_where(is_kind).await.len(), 2);
    }
}

#[tokio::test]
async fn another_tables_unreadable_manifest_stops_the_purge() {
    let lake = Lake::with(&["events", "v1"]).await;
    let manifests = lake.files_where(|file| file.contains("/v1/") && is_manifest(file)).await;
    lake.put(&manifests[0], "damaged").await;

    assert_mentions(lake.purge("events").run().await.unwrap_err(), &[&manifests[0], "db.v1"]);
    lake.assert_nothing_deleted();
}
