//! The folder of a table format, such as Delta or Iceberg, is not plain Parquet.

use datafusion_fastscan::{FooterExt, StatisticsExt};

use crate::places::{Entry, Place};
use crate::support::{failure, run, session, wide};

const COUNT: &str = "SELECT count(*) FROM t";
/// A file of each format's log, the folder of its data, and how the error says to read it.
const FORMATS: [(&str, &str, &str); 3] = [
    ("lake/t/_delta_log/00000000000000000000.json", "lake/t/", "delta-rs"),
    ("lake/t/metadata/00001-5b2c.metadata.json", "lake/t/data/", "STORED AS ICEBERG"),
    ("lake/t/.hoodie/hoodie.properties", "lake/t/", "hudi-rs"),
];

#[tokio::test]
async fn it_is_refused_from_above_and_from_within() {
    for (log, data, way_out) in FORMATS {
        for place in Place::both() {
            place.write(&format!("{data}day=a/0.parquet"), &wide(1, 0..2)).await;
            place.put(log, "{}").await;
            let inside = ["", "day=a/", "day=*/*.parquet"].map(|path| format!("{data}{path}"));
            let around = ["lake/", "lake/t/", "lake/**/*.parquet"];
            for path in inside.iter().map(String::as_str).chain(around) {
                for entry in Entry::OURS {
                    let error = place.query(entry, path, COUNT).await.unwrap_err();
                    assert!(error.contains(way_out), "{entry:?} {path}: {error}");
                }
            }
            for entry in Entry::STOCK {
                let error = place.query(entry, data, COUNT).await.unwrap_err();
                assert!(error.contains(way_out), "{entry:?}: {error}");
            }
            let one_file = format!("{data}day=a/0.parquet");
            for entry in Entry::all() {
                assert_eq!(place.query(entry, &one_file, COUNT).await.unwrap(), ["2"]);
            }
        }
    }
}

#[tokio::test]
async fn a_log_that_appears_later_is_noticed() {
    for (log, data, way_out) in FORMATS {
        for place in Place::both() {
            place.write(&format!("{data}day=a/0.parquet"), &wide(1, 0..2)).await;
            let context = place.open(Entry::Create, data).await.unwrap();
            let statements = [COUNT, "SELECT count(*) FROM t WHERE day = 'a'"];
            for sql in statements {
                assert_eq!(run(&context, sql).await.rows, ["2"]);
            }
            place.put(log, "{}").await;
            for sql in statements.into_iter().chain(["INSERT INTO t VALUES (1, 'a')"]) {
                assert!(failure(&context, sql).await.contains(way_out), "{sql}");
            }
        }
    }
}

#[tokio::test]
async fn the_footer_plug_in_alone_refuses_it_too() {
    for (log, data, way_out) in FORMATS {
        for place in Place::both() {
            place.write(&format!("{data}day=a/0.parquet"), &wide(1, 0..2)).await;
            place.put(log, "{}").await;
            for entry in Entry::FOOTER {
                let context = place.open_with_footer_plug_in(entry, &format!("{data}day=a/")).await;
                assert!(failure(&context, COUNT).await.contains(way_out), "{entry:?}");
                let one_file = format!("{data}day=a/0.parquet");
                let context = place.open_with_footer_plug_in(entry, &one_file).await;
                assert_eq!(run(&context, COUNT).await.rows, ["2"], "{entry:?}");
            }
        }
    }
}

#[tokio::test]
async fn the_footer_plug_in_alone_checks_each_location() {
    for place in Place::both() {
        place.write("lake/a/0.parquet", &wide(1, 0..2)).await;
        place.write("lake/b/0.parquet", &wide(1, 0..2)).await;
        place.put("lake/b/_delta_log/0.json", "{}").await;
        let context = place.open_with_footer_plug_in(Entry::Register, "lake/a/").await;
        assert_eq!(run(&context, COUNT).await.rows, ["2"]);
        let both = vec![place.url("lake/a/"), place.url("lake/b/")];
        let frame = context.read_parquet(both, Default::default()).await.unwrap();
        assert!(frame.count().await.unwrap_err().to_string().contains("delta-rs"));
    }
}

#[tokio::test]
async fn the_footer_plug_in_does_not_displace_the_statistics_plug_in() {
    let [place, _] = Place::both();
    place.write("t/0.parquet", &wide(1, 0..2)).await;
    let context = session(|builder| builder.with_fastscan_statistics().with_fastscan_footer());
    context.register_parquet("t", place.url("t/"), Default::default()).await.unwrap();
    assert_eq!(run(&context, "SELECT c0 FROM t WHERE c0 > 5").await.metric("files_pruned"), 1);
}

#[tokio::test]
async fn its_neighbours_and_lookalikes_are_read() {
    for place in Place::both() {
        place.put("lake/delta/_delta_log/0.json", "{}").await;
        place.write("lake/delta/0.parquet", &wide(1, 0..5)).await;
        place.put("lake/plain/metadata/owner.json", "{}").await;
        place.write("lake/plain/data/0.parquet", &wide(1, 0..2)).await;
        for path in ["lake/plain/", "lake/plain/data/", "lake/p*/**/*.parquet"] {
            assert_eq!(place.query(Entry::Create, path, COUNT).await.unwrap(), ["2"], "{path}");
        }
    }
}

#[tokio::test]
async fn a_format_without_a_log_in_sight_is_known_by_its_names() {
    let uuid = "01b6a930-6564-409b-b8f4-ed1307790d7";
    for (format, files) in [
        ("Hive", [1, 2].map(|n| format!("delta_000000{n}_000000{n}_0000/0.parquet"))),
        ("Paimon", [1, 2].map(|n| format!("bucket-0/data-{uuid}{n}-0.parquet"))),
        ("DuckLake", [1, 2].map(|n| format!("ducklake-{uuid}{n}.parquet"))),
    ] {
        for place in Place::both() {
            for file in &files {
                place.write(&format!("lake/t/day=a/{file}"), &wide(1, 0..2)).await;
            }
            for entry in Entry::OURS {
                for path in ["lake/", "lake/t/", "lake/t/day=a/", "lake/**/*.parquet"] {
                    let error = place.query(entry, path, COUNT).await.unwrap_err();
                    assert!(error.contains(format), "{entry:?} {path}: {error}");
                }
                let one_file = format!("lake/t/day=a/{}", files[0]);
                assert_eq!(place.query(entry, &one_file, COUNT).await.unwrap(), ["2"]);
                // Only a folder of Hive's holds a single transaction.
                let (folder, _) = one_file.rsplit_once('/').unwrap();
                let found = place.query(entry, &format!("{folder}/"), COUNT).await;
                assert_eq!(found.ok(), (format == "Hive").then(|| vec!["2".to_owned()]));
            }
            for entry in Entry::FOOTER {
                let context = place.open_with_footer_plug_in(entry, "lake/t/day=a/").await;
                assert!(failure(&context, COUNT).await.contains(format), "{entry:?}");
            }
        }
    }
}

#[cfg(unix)]
#[tokio::test]
async fn it_is_refused_through_a_link_and_in_any_local_subfolder() {
    for (log, _, way_out) in FORMATS {
        let [place, _] = Place::both();
        place.write("lake/t/files/0.parquet", &wide(1, 0..2)).await;
        place.put(log, "{}").await;
        std::os::unix::fs::symlink(place.url("lake/t/files"), place.url("link")).unwrap();
        for path in ["lake/t/files/", "link/"] {
            let error = place.query(Entry::Create, path, COUNT).await.unwrap_err();
            assert!(error.contains(way_out), "{path}: {error}");
        }
    }
}
