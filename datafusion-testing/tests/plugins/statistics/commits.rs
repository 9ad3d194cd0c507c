//! Only the files that a Spark stream or a Databricks job has committed count.

use serde_json::json;

use crate::places::{Entry, Place};
use crate::support::{run, wide};

const ROWS: &str = "SELECT c0 FROM t";
const IN_ONE_DAY: &str = "SELECT c0 FROM t WHERE day = 'a'";

/// DataFusion's own `FROM 'path'` takes a marker for the table's format, and finds no table.
fn entries() -> impl Iterator<Item = Entry> {
    Entry::all().filter(|entry| *entry != Entry::StockFromPath)
}

fn of_task(number: i64) -> String {
    format!("part-00000-19751f1c-ddd7-482a-9831-{number:012}.c000.snappy.parquet")
}

fn of_job(job: i64, attempt: i64) -> String {
    format!("part-00000-tid-{job}-2dd664f9-d2c4-4ffe-878f-c6c70c1fb0cb-{attempt}-c000.parquet")
}

/// Writes a file whose only row is `value`.
async fn write(place: &Place, path: String, value: i64) {
    place.write(&path, &wide(1, value..value + 1)).await;
}

/// Logs a batch, as written at `time` in a folder that has since been moved.
async fn log_at(place: &Place, batch: &str, tasks: &[i64], time: i64) {
    let entry = |task: &i64| {
        let path = format!("hdfs://old/day=a/{}", of_task(*task));
        format!("\n{}", json!({"path": path, "modificationTime": time, "action": "add"}))
    };
    let entries: String = tasks.iter().map(entry).collect();
    place.put(&format!("lake/t/_spark_metadata/{batch}"), format!("v1{entries}")).await;
}

async fn log(place: &Place, batch: &str, tasks: &[i64]) {
    log_at(place, batch, tasks, 1_700_000_000_000).await;
}

/// A stream that has committed 1, 2 and 3, but not 4.
async fn streams() -> [Place; 2] {
    let places = Place::both();
    for place in &places {
        for task in 1..=4 {
            write(place, format!("lake/t/day=a/{}", of_task(task)), task).await;
        }
        // Spark deletes the batches that a compact one repeats.
        log(place, "8", &[2]).await;
        log(place, "9.compact", &[1, 2]).await;
        log(place, "10", &[]).await;
        log(place, "11", &[3]).await;
        place.put("lake/t/_spark_metadata/.12.9a1c.tmp", "v1\n{").await;
    }
    places
}

async fn commit(place: &Place, job: i64, added: &[String], removed: &[String]) {
    let changes = json!({"added": added, "removed": removed});
    place.put(&format!("lake/t/day=a/_committed_{job}"), changes.to_string()).await;
}

/// Jobs that have committed 1, 2 and 3, and nothing else.
async fn jobs() -> [Place; 2] {
    let places = Place::both();
    let (overwritten, foreign) = (of_job(10, 0), "other.parquet".to_owned());
    for place in &places {
        for (name, value) in [
            (overwritten.clone(), -1),
            (foreign.clone(), -2),
            (of_job(20, 0), -3),
            (of_job(20, 1), 1),
            (of_job(30, 0), -4),
            (of_job(40, 0), 2),
            ("later.parquet".to_owned(), 3),
        ] {
            write(place, format!("lake/t/day=a/{name}"), value).await;
        }
        for job in [10, 20, 30] {
            place.put(&format!("lake/t/day=a/_started_{job}"), "").await;
        }
        commit(place, 10, std::slice::from_ref(&overwritten), &[]).await;
        commit(place, 20, &[of_job(20, 1)], &[overwritten.clone(), foreign.clone()]).await;
        place.put("lake/t/day=a/_committed_30", "").await;
    }
    places
}

#[tokio::test]
async fn leftovers_are_left_out_however_the_table_is_opened() {
    for place in streams().await.into_iter().chain(jobs().await) {
        for entry in Entry::OURS {
            for path in ["lake/", "lake/t/", "lake/t/day=a/", "lake/t/day=*/*.parquet"] {
                let context = place.open(entry, path).await.unwrap();
                for _ in 0..2 {
                    let found = run(&context, ROWS).await.sorted();
                    assert_eq!(found, ["1", "2", "3"], "{entry:?} {path}");
                }
            }
        }
        for entry in entries() {
            let found =
                place.query(entry, "lake/t/day=a/", "SELECT count(*), sum(c0) FROM t").await;
            assert_eq!(found.unwrap(), ["3 6"], "{entry:?}");
        }
        let found = place.query(Entry::Create, "lake/t/", IN_ONE_DAY).await;
        assert_eq!(found.unwrap(), ["1", "2", "3"]);
    }
}

#[tokio::test]
async fn a_live_stream_shows_each_batch_once_it_is_logged() {
    for place in streams().await {
        let context = place.open(Entry::Create, "lake/t/").await.unwrap();
        place.put(&format!("lake/t/day=a/{}", of_task(5)), "PAR1, half written").await;
        for sql in [ROWS, IN_ONE_DAY] {
            assert_eq!(run(&context, sql).await.sorted(), ["1", "2", "3"]);
        }
        write(&place, format!("lake/t/day=a/{}", of_task(5)), 5).await;
        log(&place, "12", &[5]).await;
        run(&context, "INSERT INTO t VALUES (6, 'a')").await;
        for sql in [ROWS, IN_ONE_DAY] {
            assert_eq!(run(&context, sql).await.sorted(), ["1", "2", "3", "5", "6"]);
        }
    }
}

#[tokio::test]
async fn a_job_shows_its_files_once_it_commits() {
    for place in jobs().await {
        let context = place.open(Entry::Create, "lake/t/").await.unwrap();
        assert_eq!(run(&context, ROWS).await.sorted(), ["1", "2", "3"]);
        commit(&place, 30, &[of_job(30, 0)], &[of_job(40, 0)]).await;
        assert_eq!(run(&context, ROWS).await.sorted(), ["-4", "1", "3"]);
    }
}

#[tokio::test]
async fn a_named_file_is_read_even_if_it_is_not_committed() {
    for (places, name, row) in
        [(streams().await, of_task(4), "4"), (jobs().await, of_job(30, 0), "-4")]
    {
        for place in places {
            let found = place.query(Entry::FromPath, &format!("lake/t/day=a/{name}"), ROWS).await;
            assert_eq!(found.unwrap(), [row]);
        }
    }
}

async fn assert_refused(place: &Place, parts: [&str; 2]) {
    let error = place.query(Entry::Create, "lake/t/", ROWS).await.unwrap_err();
    assert!(parts.iter().all(|part| error.contains(part)), "{error}");
}

#[tokio::test]
async fn a_file_that_may_be_another_jobs_is_an_error() {
    for place in streams().await {
        for marker in ["lake/t/_SUCCESS", "lake/t/day=a/_SUCCESS"] {
            place.put(marker, "").await;
            assert_refused(&place, [&of_task(4), "batch job"]).await;
            place.delete(marker).await;
        }
        place.delete(&format!("lake/t/day=a/{}", of_task(1))).await;
        assert_refused(&place, [&of_task(4), "merged"]).await;
        log_at(&place, "19.compact", &[1, 2, 3], i64::MAX).await;
        assert_refused(&place, [&of_task(4), "earlier job"]).await;
    }
}

#[tokio::test]
async fn a_log_without_batches_commits_nothing() {
    let [local, _] = Place::both();
    write(&local, format!("lake/t/{}", of_task(1)), 1).await;
    std::fs::create_dir(local.url("lake/t/_spark_metadata")).unwrap();
    assert_refused(&local, [&of_task(1), "not in the log"]).await;
}

#[tokio::test]
async fn a_log_speaks_only_for_the_folders_that_its_stream_writes() {
    for place in streams().await {
        write(&place, format!("lake/t/backfill/day=a/{}", of_task(5)), 5).await;
        for task in [6, 7] {
            write(&place, format!("lake/t/day=b/{}", of_task(task)), task).await;
        }
        let entry = json!({"path": of_task(6), "modificationTime": 0});
        place.put("lake/t/day=b/_spark_metadata/0", format!("v1\r\n{entry}\r\n")).await;
        for (path, rows) in [
            ("lake/t/", &["1", "2", "3", "5", "6"][..]),
            ("lake/t/backfill/", &["5"]),
            ("lake/t/day=b/", &["6"]),
            ("lake/t/day=a/*[34].c000*", &["3"]),
        ] {
            assert_eq!(place.query(Entry::Create, path, ROWS).await.unwrap(), rows, "{path}");
        }
    }
}

#[cfg(unix)]
#[tokio::test]
async fn a_link_to_a_partition_does_not_hide_the_log() {
    let [local, _] = streams().await;
    std::os::unix::fs::symlink(local.url("lake/t/day=a"), local.url("today")).unwrap();
    assert_eq!(local.query(Entry::Create, "today/", ROWS).await.unwrap(), ["1", "2", "3"]);
}

#[tokio::test]
async fn a_damaged_record_is_an_error() {
    for place in streams().await {
        for damaged in ["", "v2", "v10", "v1\n{\"path\":"] {
            place.put("lake/t/_spark_metadata/10", damaged).await;
            assert_refused(&place, ["_spark_metadata/10", "cannot be read"]).await;
        }
        place.delete("lake/t/_spark_metadata/10").await;
        assert_refused(&place, ["_spark_metadata", "lacks batch 10"]).await;
    }
    for place in jobs().await {
        place.put("lake/t/day=a/_committed_20", "{}").await;
        assert_refused(&place, ["_committed_20", "cannot be read"]).await;
    }
}

#[tokio::test]
async fn such_names_beside_other_writers_files_are_only_markers() {
    for place in Place::both() {
        write(&place, "t/part-0.parquet".into(), 1).await;
        for marker in ["_spark_metadata/0", "_started_1", "_committed_1"] {
            place.put(&format!("t/{marker}"), "done").await;
        }
        for entry in entries() {
            assert_eq!(place.query(entry, "t/", ROWS).await.unwrap(), ["1"], "{entry:?}");
        }
    }
}

#[tokio::test]
async fn the_footer_plug_in_alone_leaves_them_out_too() {
    let places = streams().await.into_iter().chain(jobs().await);
    for place in places {
        let expected = place.query(Entry::Create, "lake/t/day=a/", ROWS).await.unwrap();
        for entry in [Entry::Create, Entry::Register, Entry::Read] {
            let context = place.open_with_footer_plug_in(entry, "lake/t/day=a/").await;
            assert_eq!(run(&context, ROWS).await.sorted(), expected, "{entry:?}");
        }
    }
}
