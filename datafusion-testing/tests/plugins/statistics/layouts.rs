//! Folders as other writers lay them out. Each is read whole, or refused by name.

use std::sync::Arc;

use datafusion::arrow::array::{Date32Array, Int64Array, StringArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::prelude::ParquetReadOptions;
use datafusion_fastscan::FastscanContextExt;

use crate::places::{Entry, Place};
use crate::support::{batch, failure, ints, run, wide};

const SUM: &str = "SELECT sum(c0) FROM t";

/// Writes files whose only values are 1, 10, 100 and so on, so that a sum tells which were read.
async fn write_digits(place: &Place, paths: &[&str]) {
    for (digit, path) in (0..).zip(paths) {
        place.write(path, &wide(1, 10i64.pow(digit)..10i64.pow(digit) + 1)).await;
    }
}

#[tokio::test]
async fn keys_that_the_files_also_hold_keep_their_type() {
    for place in Place::both() {
        let file = |x, n: Option<i64>, s: Option<&str>| {
            let (n, s) = (Int64Array::from(vec![n]), StringArray::from(vec![s]));
            let day = Arc::new(Date32Array::from(vec![1]));
            batch([("n", Arc::new(n)), ("x", ints([x])), ("s", Arc::new(s)), ("day", day)])
        };
        let (null, last) = ("__HIVE_DEFAULT_PARTITION__", "day=1970-01-02/0.parquet");
        place.write(&format!("t/n=9/s=a%2Fb%20c/{last}"), &file(1, Some(9), Some("a/b c"))).await;
        place.write(&format!("t/n={null}/s={null}/{last}"), &file(2, None, None)).await;
        place.write(&format!("t/n=10/s=z/{last}"), &batch([("x", ints([3]))])).await;
        for entry in [Entry::Create, Entry::Cached, Entry::FromPath, Entry::StockFromPath] {
            let context = place.open(entry, "t/").await.unwrap();
            let rows = run(&context, "SELECT x, n + 1, s, arrow_typeof(day) FROM t ORDER BY n");
            let expected = ["1 10 a/b c Date32", "3 11 z Date32", "2 NULL NULL Date32"];
            assert_eq!(rows.await.rows, expected, "{entry:?}");
            for (filter, x) in [("n > 9", "3"), ("s = 'a/b c'", "1"), ("n IS NULL", "2")] {
                let sql = format!("SELECT x FROM t WHERE {filter}");
                assert_eq!(run(&context, &sql).await.rows, [x], "{entry:?}");
            }
        }

        let (context, url) = (place.session(), place.url("t/"));
        let keys = vec![("n".to_owned(), DataType::Int32)];
        let options = ParquetReadOptions::default().table_partition_cols(keys);
        context.register_parquet("stock", &url, options.clone()).await.unwrap();
        context.fastscan_register_parquet("fast", &url, options).await.unwrap();
        for table in ["stock", "fast"] {
            let sql = format!("SELECT a.x, a.n FROM {table} a");
            assert_eq!(run(&context, &sql).await.sorted(), ["1 9", "2 NULL", "3 10"]);
        }
    }
}

#[tokio::test]
async fn parquet_is_read_whatever_its_name_and_other_files_are_not() {
    for place in Place::both() {
        let names = ["a.snappy.parquet", "000001_0", "b.PARQUET", "c.parq", "d.pq", "data", "e.gz"];
        write_digits(&place, &names.map(|name| format!("t/{name}")).each_ref().map(|it| &**it))
            .await;
        place.write("t/a.parquet.bak", &wide(1, 5..6)).await;
        for name in ["README.md", "LICENSE", "0.csv", "schema.json", "x.csv.gz", "_SUCCESS", "v"] {
            place.put(&format!("t/{name}"), name).await;
        }
        for entry in Entry::OURS.into_iter().chain([Entry::Register, Entry::Read]) {
            assert_eq!(place.query(entry, "t/", SUM).await.unwrap(), ["1111111"], "{entry:?}");
        }
        assert_eq!(place.query(Entry::FromPath, "t/000001_0", SUM).await.unwrap(), ["10"]);
        assert_eq!(place.query(Entry::Create, "t/*.bak", SUM).await.unwrap(), ["5"]);

        let context = place.open(Entry::Create, "t/").await.unwrap();
        place.write("t/LICENSE", &wide(1, 2..3)).await;
        assert_eq!(run(&context, SUM).await.rows, ["1111113"]);
        place.put("t/000002_0", "a Hive table in another format").await;
        assert!(failure(&context, SUM).await.contains("000002_0"));
    }
}

#[tokio::test]
async fn other_formats_are_still_found_by_path() {
    for place in Place::both() {
        place.put("text/a.csv", "c0\n7\n").await;
        place.put("mixed/a.csv", "c0\n8\n").await;
        place.write("mixed/b.parquet", &wide(1, 1..2)).await;
        for (path, sum) in [("text/", "7"), ("mixed/a.csv", "8"), ("mixed/", "1")] {
            assert_eq!(place.query(Entry::FromPath, path, SUM).await.unwrap(), [sum], "{path}");
        }
    }
}

#[tokio::test]
async fn subfolders_are_read_unless_a_glob_leaves_them_out() {
    for place in Place::both() {
        let plain = ["t/a.parquet", "t/2024/b.parquet", "t/2024/01/c.parquet", "t/_x/d.parquet"];
        write_digits(&place, &plain).await;
        let days =
            ["p/day=20251231/a.parquet", "p/day=20260101/a.parquet", "p/day=20260102/x/a.pq"];
        write_digits(&place, &days).await;
        for entry in Entry::all() {
            assert_eq!(place.query(entry, "t/", SUM).await.unwrap(), ["111"], "{entry:?}");
        }
        for entry in Entry::OURS {
            for (path, sum) in [
                ("t/*.parquet", "1"),
                ("t/*/*.parquet", "10"),
                ("t/**/*.parquet", "111"),
                ("t/2024/", "110"),
                ("p/", "111"),
                ("p/*.parquet", "11"),
                ("p/day=2026*/*.parquet", "10"),
                ("p/day=2026*", "110"),
            ] {
                assert_eq!(place.query(entry, path, SUM).await.unwrap(), [sum], "{entry:?} {path}");
            }
        }
        let days = place.query(Entry::FromPath, "p/day=2026*/*.parquet", "SELECT * FROM t").await;
        assert_eq!(days.unwrap(), ["10 20260101"]);
    }
}

#[tokio::test]
async fn a_typed_partition_column_needs_no_column_list() {
    for place in Place::both() {
        write_digits(&place, &["t/ds=2026-01-25/a.parquet", "t/ds=NULL/a.parquet"]).await;
        let context = place.session();
        let create = |name, path| {
            format!(
                "CREATE EXTERNAL TABLE {name} STORED AS PARQUET PARTITIONED BY (DS DATE) \
                 LOCATION '{}'",
                place.url(path)
            )
        };
        run(&context, &create("t", "t/")).await;
        assert_eq!(run(&context, "SELECT * FROM t").await.sorted(), ["1 2026-01-25", "10 NULL"]);
        assert!(failure(&context, &create("none", "none/")).await.contains("declare the columns"));

        place.write("t/ds=soon/a.parquet", &wide(1, 0..1)).await;
        let error = failure(&context, SUM).await;
        assert!(error.contains("ds=soon/a.parquet") && error.contains("column ds"), "{error}");
    }
}

#[tokio::test]
async fn a_file_outside_the_partition_folders_is_refused_whenever_it_arrives() {
    let filtered = "SELECT sum(c0) FROM t WHERE day = 'a' AND hour = 'x'";
    for place in Place::both() {
        for day in 'a'..='m' {
            place.write(&format!("t/day={day}/hour=x/0.parquet"), &wide(1, 1..2)).await;
        }
        let context = place.open(Entry::Create, "t/").await.unwrap();
        for stray in
            ["z.parquet", "day=a/z.parquet", "Day=a/hour=x/z.parquet", "hour=x/day=a/z.parquet"]
        {
            let path = format!("t/{stray}");
            place.write(&path, &wide(1, 100..101)).await;
            let mut errors = vec![failure(&context, SUM).await, failure(&context, filtered).await];
            for entry in [Entry::Create, Entry::Cached, Entry::FromPath] {
                errors.push(place.query(entry, "t/", SUM).await.unwrap_err());
            }
            assert!(errors.iter().all(|error| error.contains(stray)), "{errors:?}");
            place.delete(&path).await;
        }

        // These have a value for each key, so their meaning is plain.
        place.write("t/backfill/day=a/hour=x/0.parquet", &wide(1, 10..11)).await;
        place.write("t/day=a/hour=x/minute=1/0.parquet", &wide(1, 100..101)).await;
        assert_eq!(run(&context, SUM).await.rows, ["123"]);
        assert_eq!(run(&context, filtered).await.rows, ["111"]);
    }
}

#[tokio::test]
async fn a_table_whose_one_file_is_gone_or_emptied_is_an_error() {
    for place in Place::both() {
        for entry in Entry::all() {
            place.write("t/one.parquet", &wide(1, 0..1)).await;
            let context = place.open(entry, "t/one.parquet").await.unwrap();
            place.put("t/one.parquet", "").await;
            let emptied = failure(&context, "SELECT count(*) FROM t").await;
            place.delete("t/one.parquet").await;
            let gone = failure(&context, "SELECT count(*) FROM t").await;
            assert!(emptied.contains("one.parquet") && gone.contains("one.parquet"), "{gone}");
        }
    }
}

#[tokio::test]
async fn a_local_folder_that_is_gone_is_an_error_but_one_yet_to_be_made_is_not() {
    let [place, _] = Place::both();
    for entry in Entry::all().filter(|entry| *entry != Entry::Cached) {
        place.write("t/a.parquet", &wide(1, 0..1)).await;
        let context = place.open(entry, "t/").await.unwrap();
        std::fs::remove_dir_all(place.url("t/")).unwrap();
        assert!(failure(&context, SUM).await.contains("/t is gone"), "{entry:?}");
    }
    assert_eq!(place.query(Entry::Declared, "new/", SUM).await.unwrap(), ["NULL"]);
}

#[tokio::test]
async fn a_folder_with_a_tables_name_does_not_fail_its_creation() {
    // A bare word is a path from the working directory, so this needs a folder there.
    let folder = tempfile::Builder::new().prefix("folder").tempdir_in(".").unwrap();
    let name = folder.path().file_name().unwrap().to_str().unwrap();
    std::fs::write(folder.path().join("a.parquet"), "damaged").unwrap();
    let [place, _] = Place::both();
    let context = place.session().fastscan_enable_url_table();
    run(&context, &format!("CREATE TABLE \"{name}\" AS SELECT 1")).await;
    assert_eq!(run(&context, &format!("SELECT * FROM \"{name}\"")).await.rows, ["1"]);
}

#[cfg(unix)]
#[tokio::test]
async fn a_broken_link_to_data_is_an_error() {
    let [place, _] = Place::both();
    write_digits(&place, &["t/a.parquet"]).await;
    for (name, is_data) in [("b.parquet", true), ("day=1", true), ("latest", false)] {
        let link = place.url(&format!("t/{name}"));
        std::os::unix::fs::symlink("gone", &link).unwrap();
        match place.query(Entry::Create, "t/", SUM).await {
            Ok(rows) => assert!(!is_data && rows == ["1"], "{name}"),
            Err(error) => assert!(is_data && error.contains(&link), "{error}"),
        }
        assert_eq!(place.query(Entry::Create, "t/a*", SUM).await.unwrap(), ["1"]);
        std::fs::remove_file(link).unwrap();
    }
}

#[tokio::test]
async fn an_encrypted_table_sees_new_files_and_leaves_none_out() {
    for place in Place::both() {
        let (context, key) = (place.session(), "30".repeat(16));
        let copy = format!(
            "COPY (SELECT 1 AS c0) TO '{}' OPTIONS (\
             'format.crypto.file_encryption.encrypt_footer' 'true', \
             'format.crypto.file_encryption.footer_key_as_hex' '{key}')",
            place.url("t/day=a/0.parquet")
        );
        run(&context, &copy).await;
        let file = place.get("t/day=a/0.parquet").await;
        let create = format!(
            "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{}' \
             OPTIONS ('format.crypto.file_decryption.footer_key_as_hex' '{key}')",
            place.url("t/")
        );
        run(&context, &create).await;
        assert_eq!(run(&context, SUM).await.rows, ["1"]);
        place.put("t/day=b/0.parquet", file.clone()).await;
        assert_eq!(run(&context, SUM).await.rows, ["2"]);

        for (odd, sum) in [("sub/0.parquet", "3"), ("0_0", "4"), ("_0.parquet", "4")] {
            place.put(&format!("t/day=a/{odd}"), file.clone()).await;
            assert_eq!(run(&context, SUM).await.rows, [sum], "{odd}");
        }
        place.put("t/beside.parquet", file).await;
        assert!(failure(&context, SUM).await.contains("t/beside.parquet"));
    }
}
