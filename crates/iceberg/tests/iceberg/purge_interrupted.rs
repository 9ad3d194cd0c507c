//! Purges that meet a commit, a kill or a failing store.

use datafusion_fastscan_iceberg::{Error, KeepReason};

use crate::support::*;

#[tokio::test]
async fn a_commit_after_planning_is_purged_too() {
    let lake = Lake::with(&["events"]).await;
    lake.register("events", &fixtures().versions["events"][3]).await;
    let purge = lake.purge("events");
    let plan = purge.plan().await.unwrap();
    assert_eq!(plan.to_delete().count(), 13);

    lake.register("events", latest("events")).await;

    assert!(!purge.is_current(&plan).await.unwrap());
    assert!(purge.execute(plan).await.unwrap().planned_again);
    lake.assert_empty().await;
}

#[tokio::test]
async fn a_commit_that_disables_gc_is_honoured() {
    let lake = Lake::with(&["no_gc"]).await;
    let before = &fixtures().versions["no_gc"][1];
    lake.edit_metadata(before, |metadata| metadata["properties"] = serde_json::json!({})).await;
    lake.register("no_gc", before).await;
    let purge = lake.purge("no_gc");
    let plan = purge.plan().await.unwrap();
    assert_eq!(plan.to_keep().count(), 0);

    lake.register("no_gc", latest("no_gc")).await;

    assert!(matches!(purge.execute(plan).await, Err(Error::GcDisabled { .. })));
    lake.assert_nothing_deleted();
    assert_eq!(lake.tables().await, ["no_gc"]);
}

#[tokio::test]
async fn the_table_gets_its_name_back_when_planning_again_fails() {
    let lake = Lake::with(&["events"]).await;
    lake.load_files("v1").await;
    let purge = lake.purge("events");

    let plan = purge.plan().await.unwrap();
    lake.register("events", latest("v1")).await;
    let error = purge.execute(plan).await.unwrap_err();
    assert!(matches!(error, Error::Replaced { .. }), "{error}");
    assert_eq!(lake.tables().await, ["events"]);

    let plan = purge.plan().await.unwrap();
    lake.register("events", &fixtures().versions["v1"][1]).await;
    for manifest in lake.files_where(is_manifest).await {
        lake.remove(&manifest).await;
    }
    assert_mentions(purge.execute(plan).await.unwrap_err(), &["does not exist"]);
    assert_eq!(lake.tables().await, ["events"]);
    lake.assert_nothing_deleted();
}

#[tokio::test]
async fn killed_after_any_step_the_same_call_finishes() {
    for steps in 0.. {
        let lake = Lake::with(&["history"]).await;
        let files = lake.files().await.len();
        let (purge, switch) = (lake.purge("history"), lake.store.switch());

        let finished = switch.kill_after(steps, purge.run()).await;

        if let Some(report) = finished {
            assert!(report.unwrap().is_complete());
            // Each file, two renames and the drop.
            assert_eq!(steps, files + 3);
            assert_eq!(lake.store.deleted().last().unwrap(), latest("history"));
            return lake.assert_empty().await;
        }
        // No reader or writer ever sees a table with files missing.
        if lake.tables().await == ["history"] {
            assert_eq!(lake.files().await.len(), files);
        }
        let report = lake.purge("history").run().await;
        let report = report.unwrap_or_else(|error| panic!("after {steps} steps: {error}"));
        assert!(report.is_complete());
        lake.assert_empty().await;
    }
}

#[tokio::test]
async fn storage_out_of_reach_is_not_taken_for_a_finished_purge() {
    let lake = Lake::with(&["events"]).await;
    let purge = lake.purge("events");
    assert!(lake.store.switch().kill_after(3, purge.run()).await.is_none());
    let current = lake.get(latest("events")).await;
    lake.remove(latest("events")).await;

    assert_mentions(purge.run().await.unwrap_err(), &[latest("events")]);

    lake.put(latest("events"), current).await;
    assert!(purge.run().await.unwrap().is_complete());
    lake.assert_empty().await;
}

#[tokio::test]
async fn an_outage_at_the_last_step_leaves_no_file_behind() {
    let lake = Lake::with(&["events"]).await;
    let (purge, files) = (lake.purge("events"), lake.files().await.len());
    assert!(lake.store.switch().kill_after(files + 1, purge.run()).await.is_none());
    assert_eq!(lake.tables().await, ["events__fastscan_purged"]);

    lake.store.reject_reads(true);
    assert_mentions(purge.run().await.unwrap_err(), &["unavailable"]);

    lake.store.reject_reads(false);
    assert!(purge.run().await.unwrap().is_complete());
    lake.assert_empty().await;
}

#[tokio::test]
async fn finishing_spares_a_new_table_of_the_same_name() {
    for planned in ["before it exists", "before it adopts", "last"] {
        let lake = Lake::with(&["events"]).await;
        let purge = lake.purge("events");
        assert!(lake.store.switch().kill_after(3, purge.run()).await.is_none());
        let before_it_exists = purge.plan().await.unwrap();
        // The new table has the same location, and adopts one of the files left there.
        let adopted = lake.files_where(is_data).await.remove(0);
        lake.load_files("v1").await;
        lake.edit_metadata(latest("v1"), |m| m["location"] = location_of("events").into()).await;
        let earlier = latest("v1").replace(".metadata.json", "-earlier.metadata.json");
        lake.put(&earlier, lake.get(latest("v1")).await).await;
        lake.register("events", &earlier).await;
        let before_it_adopts = purge.plan().await.unwrap();
        let manifests = lake.files_where(|file| file.contains("/v1/") && is_manifest(file));
        let manifest = manifests.await.remove(0);
        lake.edit_avro(&manifest, |entry| entry["file_path"] = adopted.as_str().into()).await;
        lake.register("events", latest("v1")).await;
        let needed = lake.files_where(|file| file.contains("/v1/") || file == adopted);
        let needed = needed.await;

        let plan = match planned {
            "before it exists" => before_it_exists,
            "before it adopts" => before_it_adopts,
            _ => purge.plan().await.unwrap(),
        };
        assert!(plan.is_resumed());
        assert_eq!(purge.is_current(&plan).await.unwrap(), planned == "last");
        let report = purge.execute(plan).await.unwrap();

        assert_eq!(report.kept[0].keep_reason(), Some(KeepReason::OtherTable));
        assert_eq!(lake.files().await, needed, "planned {planned}");
        assert_eq!(lake.tables().await, ["events"]);
        let by_interim_name = lake.purge("events__fastscan_purging").run().await;
        assert!(matches!(by_interim_name, Err(Error::TableNotFound { .. })));
    }
}

#[tokio::test]
async fn failed_deletes_are_listed_and_the_rest_go_on() {
    let lake = Lake::with(&["events"]).await;
    let data = lake.files_where(is_data).await;
    lake.store.protect(&[&data[0]]);
    lake.remove(&data[1]).await;

    let report = lake.purge("events").run().await.unwrap();

    assert!(!report.is_complete());
    assert_eq!((report.failed.len(), report.already_gone), (1, 1));
    assert_mentions(&report.failed[0], &[&data[0], "access denied"]);
    // Its manifest, one list and the current metadata file.
    assert_eq!(report.held_back, 3);
    assert_eq!(lake.files().await.len(), 4);
}

#[tokio::test]
async fn whichever_delete_fails_a_second_run_finishes() {
    for victim in Lake::with(&["history"]).await.files().await {
        let lake = Lake::with(&["history"]).await;
        lake.store.protect(&[&victim]);
        let report = lake.purge("history").run().await.unwrap();
        let failed: Vec<_> = report.failed.iter().map(|file| &file.subject).collect();
        assert_eq!(failed, [&victim]);
        assert_eq!(lake.files().await.len() as u64, 1 + report.held_back);

        lake.store.protect(&[]);
        assert!(lake.purge("history").run().await.unwrap().is_complete());
        lake.assert_empty().await;
    }
}

#[tokio::test]
async fn one_error_for_a_whole_request_fails_every_file_in_it() {
    let lake = Lake::with(&["events"]).await;
    lake.store.reject_bulk_deletes(true);

    let report = lake.purge("events").run().await.unwrap();

    assert_eq!(report.failed.len() as u64 + report.held_back, 21);
    assert!(report.failed.iter().all(|file| file.reason.contains("unavailable")));
    lake.store.reject_bulk_deletes(false);
    assert!(lake.purge("events").run().await.unwrap().is_complete());
    lake.assert_empty().await;
}
