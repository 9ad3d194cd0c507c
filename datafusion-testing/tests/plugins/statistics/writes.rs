//! `COPY` and `INSERT` write every row as it was, or nothing.

use std::time::Duration;

use futures::StreamExt;

use crate::places::Place;
use crate::support::{failure, run};

const FAILING: &str = "SELECT 1 / (50000 - value) AS x, value % 3 AS p FROM range(100000)";
/// Makes even small files go through multipart uploads.
const SMALL_BUFFER: &str = "SET datafusion.execution.objectstore_writer_buffer_size = 1024";

#[tokio::test]
async fn partition_values_come_back_as_they_were_written() {
    let texts = ["NULL", "''", "'a/b'", "'50%'", "'%2F'", "'k=v'", "' a b '", "'é#~'", "'NULL'"];
    for (data_type, values) in [
        ("VARCHAR", &texts[..]),
        ("INT", &["NULL", "0", "-1"]),
        ("BOOLEAN", &["NULL", "false"]),
        ("DOUBLE", &["NULL", "0", "100", "0.1", "1e300"]),
        ("DATE", &["NULL", "'1970-01-01'"]),
        ("TIMESTAMP", &["NULL", "'2026-01-25 10:20:30.123456789'"]),
        ("DECIMAL(9, 2)", &["NULL", "1.25"]),
    ] {
        let rows = (0..).zip(values).map(|(x, p)| format!("({x}, CAST({p} AS {data_type}))"));
        let rows = rows.collect::<Vec<_>>().join(", ");
        for place in Place::both() {
            let (context, copied) = (place.session(), place.url("copied/"));
            run(&context, &format!("CREATE TABLE source (x INT, p {data_type}) AS VALUES {rows}"))
                .await;
            for name in ["inserted", "copied"] {
                let sql = format!(
                    "CREATE EXTERNAL TABLE {name} (x INT, p {data_type}) STORED AS PARQUET \
                     PARTITIONED BY (p) LOCATION '{}/'",
                    place.url(name)
                );
                run(&context, &sql).await;
            }
            run(&context, "INSERT INTO inserted SELECT * FROM source").await;
            let copy = format!("COPY source TO '{copied}' STORED AS PARQUET PARTITIONED BY (p)");
            run(&context, &copy).await;
            let select = |table| format!("SELECT x, p, p IS NULL FROM {table}");
            let expected = run(&context, &select("source")).await.sorted();
            for table in ["inserted", "copied"] {
                assert_eq!(run(&context, &select(table)).await.sorted(), expected, "{data_type}");
            }
        }
    }
}

#[tokio::test]
async fn other_formats_keep_a_null_partition_too() {
    for format in ["csv", "json"] {
        let [place, _] = Place::both();
        let sql = format!(
            "COPY (SELECT 1 AS x, NULL::INT AS p, 2.0 AS q) TO '{}' STORED AS {format} \
             PARTITIONED BY (p, q)",
            place.url("t/")
        );
        run(&place.session(), &sql).await;
        let files = place.files().await;
        assert!(files[0].starts_with("t/p=__HIVE_DEFAULT_PARTITION__/q=2/"), "{files:?}");
    }
}

#[tokio::test]
async fn the_name_of_the_null_partition_is_refused_as_a_value() {
    let [place, _] = Place::both();
    let sql = format!(
        "COPY (SELECT 1 AS x, '__HIVE_DEFAULT_PARTITION__' AS p) TO '{}' STORED AS PARQUET \
         PARTITIONED BY (p)",
        place.url("t/")
    );
    assert!(failure(&place.session(), &sql).await.contains("reserves for NULL"));
}

#[tokio::test]
async fn a_failed_copy_leaves_the_previous_file() {
    for name in ["keep.parquet", "keep.csv", "keep.json", "keep.arrow"] {
        for place in Place::both() {
            let context = place.session();
            let copy = |query| format!("COPY ({query}) TO '{}'", place.url(name));
            for setting in ["SELECT 1", SMALL_BUFFER] {
                run(&context, setting).await;
                run(&context, &copy("SELECT * FROM range(1000)")).await;
                let before = place.get(name).await;
                assert!(before.len() > 1024, "{name}");
                assert!(failure(&context, &copy(FAILING)).await.contains("zero"));
                assert!(place.get(name).await == before, "{name}");
                assert_eq!(place.files().await, [name]);
            }
        }
    }
}

#[tokio::test]
async fn a_failed_write_to_a_folder_adds_no_file() {
    for place in Place::both() {
        let (context, url) = (place.session(), place.url("t/"));
        for partitions in ["", "PARTITIONED BY (p)"] {
            let format = format!("STORED AS PARQUET {partitions}");
            let table = "CREATE OR REPLACE EXTERNAL TABLE t (x BIGINT, p BIGINT)";
            run(&context, &format!("{table} {format} LOCATION '{url}'")).await;
            for sql in [
                format!("INSERT INTO t {FAILING}"),
                format!("COPY ({FAILING}) TO '{url}' {format}"),
            ] {
                assert!(failure(&context, &sql).await.contains("zero"));
                assert_eq!(place.files().await, [""; 0], "{sql}");
            }
        }
    }
}

#[tokio::test]
async fn files_are_taken_back_if_one_cannot_be_stored() {
    let [place, _] = Place::both();
    // No local folder can have so long a name.
    let sql = format!(
        "COPY (VALUES (1, 'a'), (2, repeat('b', 300))) TO '{}' STORED AS PARQUET \
         PARTITIONED BY (column2)",
        place.url("t/")
    );
    assert!(failure(&place.session(), &sql).await.contains("column2=bbb"));
    assert_eq!(place.files().await, [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancelled_copy_leaves_the_previous_file_and_no_upload() {
    let [place, _] = Place::both();
    let (context, url) = (place.session(), place.url("keep.csv"));
    place.put("keep.csv", "before").await;
    let entries = || std::fs::read_dir(place.url("")).unwrap().count();
    let until = async |count| {
        while entries() != count {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    run(&context, SMALL_BUFFER).await;
    let endless = format!("COPY (SELECT * FROM range({})) TO '{url}'", 1i64 << 60);
    let mut copy = context.sql(&endless).await.unwrap().execute_stream().await.unwrap();
    tokio::select! {
        ended = copy.next() => panic!("{ended:?}"),
        () = until(2) => drop(copy),
    }
    tokio::time::timeout(Duration::from_secs(60), until(1)).await.unwrap();
    assert_eq!(place.get("keep.csv").await, b"before");
}
