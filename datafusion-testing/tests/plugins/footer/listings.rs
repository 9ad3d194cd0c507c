//! A table that the statistics provider does not serve still has the right files.

use std::sync::Arc;

use datafusion::arrow::array::{Float64Array, Int64Array};
use datafusion::arrow::datatypes::DataType;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::{
    ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl,
};
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::Partitioning;
use datafusion::prelude::{ParquetReadOptions, SessionContext, col};
use datafusion_fastscan::{FastscanExt, FooterExt, NestedExt};
use datafusion_fastscan_testing::adapter::Renamed;

use crate::places::{Entry, Place};
use crate::support::{Folder, batch, failure, ints, run, session, wide};

const SUM: &str = "SELECT count(*), sum(c0) FROM t";
const PLUG_INS: [fn(SessionStateBuilder) -> SessionStateBuilder; 2] =
    [FooterExt::with_fastscan_footer, FastscanExt::with_fastscan];

fn parquet() -> ListingOptions {
    ListingOptions::new(Arc::new(ParquetFormat::new())).with_file_extension(".parquet")
}

async fn write(place: &Place, path: &str, value: i64) {
    place.write(path, &wide(1, value..value + 1)).await;
}

/// For each store, plug-in and entry, the table at `path`, whose one `file` holds the value 1.
async fn tables(file: &str, path: &str) -> Vec<(Place, Entry, SessionContext)> {
    let mut tables = Vec::new();
    for plug_in in [FooterExt::with_fastscan_footer, NestedExt::with_fastscan_nested] {
        for entry in Entry::FOOTER {
            for place in Place::both() {
                write(&place, file, 1).await;
                let context = place.open_in(place.session_with(plug_in), entry, path).await;
                tables.push((place, entry, context.unwrap()));
            }
        }
    }
    tables
}

async fn create(place: &Place, columns: &str) -> SessionContext {
    let (context, url) = (place.session_with(FooterExt::with_fastscan_footer), place.url("t/"));
    let sql = format!("CREATE EXTERNAL TABLE t {columns} STORED AS PARQUET LOCATION '{url}'");
    run(&context, &sql).await;
    context
}

#[tokio::test]
async fn each_query_sees_the_files_as_they_are() {
    for (place, entry, context) in tables("t/a.parquet", "t/").await {
        assert_eq!(run(&context, SUM).await.rows, ["1 1"], "{entry:?}");
        for (path, value) in [("t/b.parquet", 10), ("t/2026/c.parquet", 100), ("t/0001_0", 1000)] {
            write(&place, path, value).await;
        }
        assert_eq!(run(&context, SUM).await.rows, ["4 1111"], "{entry:?}");
        place.delete("t/b.parquet").await;
        place.write("t/a.parquet", &wide(1, 2..4)).await;
        assert_eq!(run(&context, SUM).await.rows, ["4 1105"], "{entry:?}");
        assert_eq!(run(&context, "SELECT count(*) FROM t").await.rows, ["4"], "{entry:?}");
    }
}

#[tokio::test]
async fn markers_and_neighbours_are_not_read() {
    for (place, entry, context) in tables("t/a.parquet", "t/").await {
        for path in ["t/_temporary/0/b.parquet", "t/.b.parquet", "t2/b.parquet", "b.parquet"] {
            write(&place, path, 10).await;
        }
        for name in ["_SUCCESS", ".a.parquet.crc", "README.md"] {
            place.put(&format!("t/{name}"), name).await;
        }
        assert_eq!(run(&context, SUM).await.rows, ["1 1"], "{entry:?}");
        place.delete("t/a.parquet").await;
        assert_eq!(run(&context, SUM).await.rows, ["0 NULL"], "{entry:?}");
    }
}

#[tokio::test]
async fn a_file_that_is_gone_is_an_error() {
    for (place, entry, context) in tables("t/a.parquet", "t/a.parquet").await {
        write(&place, "t/b.parquet", 10).await;
        assert_eq!(run(&context, SUM).await.rows, ["1 1"], "{entry:?}");
        place.delete("t/a.parquet").await;
        let error = failure(&context, SUM).await;
        assert!(error.contains("a.parquet") && error.contains("is missing"), "{entry:?}: {error}");
    }
}

#[tokio::test]
async fn what_was_inferred_does_not_change_a_later_file() {
    for (place, entry, context) in tables("t/a.parquet", "t/").await {
        place.write("t/b.parquet", &batch([("c0", Arc::new(Int64Array::from(vec![None])))])).await;
        let nulls = run(&context, "SELECT count(*) FROM t WHERE c0 IS NULL").await;
        assert_eq!(nulls.rows, ["1"], "{entry:?}");
        place.write("t/b.parquet", &batch([("c0", Arc::new(Float64Array::from(vec![2.5])))])).await;
        let error = failure(&context, SUM).await;
        assert!(error.contains("b.parquet") && error.contains("c0"), "{entry:?}: {error}");
    }
}

#[tokio::test]
async fn a_rewrite_with_the_same_size_and_time_is_read_again() {
    let (folder, context) = (Folder::new(), session(FooterExt::with_fastscan_footer));
    folder.write("a.parquet", &wide(1, 1..2));
    context.register_parquet("t", folder.url(), ParquetReadOptions::default()).await.unwrap();
    assert_eq!(run(&context, "SELECT max(c0) FROM t WHERE c0 > 0").await.rows, ["1"]);
    folder.rewrite_in_disguise("a.parquet", &wide(1, 7..8));
    assert_eq!(run(&context, "SELECT max(c0) FROM t WHERE c0 > 5").await.rows, ["7"]);
}

#[tokio::test]
async fn a_filter_finds_each_spelling_of_a_key_and_no_file_is_left_beside_them() {
    for place in Place::both() {
        for (month, value) in [("1", 1), ("01", 10), ("2", 100)] {
            write(&place, &format!("t/month={month}/0.parquet"), value).await;
        }
        let context = create(&place, "(c0 BIGINT, month INT) PARTITIONED BY (month)").await;
        for (filter, expected) in
            [("month = 1", "2 11"), ("month = 1 AND c0 > 1", "1 10"), ("month = 3", "0 NULL")]
        {
            assert_eq!(run(&context, &format!("{SUM} WHERE {filter}")).await.rows, [expected]);
        }
        for stray in ["t/0.parquet", "t/late/month=1/0.parquet"] {
            write(&place, stray, 1000).await;
            assert!(failure(&context, SUM).await.contains(stray), "{stray}");
            place.delete(stray).await;
        }
    }
}

#[tokio::test]
async fn a_column_that_only_a_folder_holds_is_never_null() {
    for place in Place::both() {
        write(&place, "t/day=1/0.parquet", 1).await;
        let context = create(&place, "(c0 BIGINT, day BIGINT)").await;
        for sql in ["SELECT * FROM t", "SELECT count(*) FROM t WHERE day = 1"] {
            assert!(failure(&context, sql).await.contains("PARTITIONED BY"), "{sql}");
        }
        assert_eq!(run(&context, SUM).await.rows, ["1 1"]);
    }
}

#[tokio::test]
async fn a_location_without_files_adds_none() {
    for place in Place::both() {
        write(&place, "a/day=1/0.parquet", 1).await;
        write(&place, "b/day=1/_0.parquet", 10).await;
        let context = place.session_with(FooterExt::with_fastscan_footer);
        let keys = vec![("day".to_owned(), DataType::Int32)];
        let options = ParquetReadOptions::default().table_partition_cols(keys);
        let frame = context.read_parquet(vec![place.url("a/"), place.url("b/")], options).await;
        assert_eq!(frame.unwrap().count().await.unwrap(), 1);
    }
}

#[tokio::test]
async fn a_file_that_is_named_beside_its_folder_keeps_its_key() {
    for place in Place::both() {
        write(&place, "t/day=1/0.parquet", 1).await;
        write(&place, "t/day=2/0.parquet", 10).await;
        let context = place.session_with(FooterExt::with_fastscan_footer);
        let keys = vec![("day".to_owned(), DataType::Int32)];
        let options = ParquetReadOptions::default().table_partition_cols(keys);
        let urls = vec![place.url("t/"), place.url("t/day=1/0.parquet")];
        let frame = context.read_parquet(urls, options).await.unwrap();
        context.register_table("t", frame.into_view()).unwrap();
        assert_eq!(run(&context, "SELECT * FROM t").await.sorted(), ["1 1", "10 2"]);
        assert_eq!(run(&context, "SELECT * FROM t WHERE day = 2").await.rows, ["10 2"]);
    }
}

#[tokio::test]
async fn only_the_globs_that_the_user_wrote_leave_files_out() {
    let [place, _] = Place::both();
    for (path, value) in
        [("a/0.parquet", 1), ("a/x/0.parquet", 10), ("b/0.parquet", 100), ("b/x/0.parquet", 1000)]
    {
        write(&place, path, value).await;
    }
    let (a, b) = (place.url("a/"), place.url("b/*.parquet"));
    let context = place.session_with(FooterExt::with_fastscan_footer);
    run(&context, &format!("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION ('{a}', '{b}')"))
        .await;
    assert_eq!(run(&context, SUM).await.rows, ["3 111"]);

    let context = place.session_with(FooterExt::with_fastscan_footer);
    let definition = Some("my table".to_owned());
    context.register_listing_table("t", b, parquet(), None, definition).await.unwrap();
    assert_eq!(run(&context, SUM).await.rows, ["1 100"]);
}

#[tokio::test]
async fn a_folder_that_is_gone_is_an_error_but_one_yet_to_be_made_is_not() {
    for plug_in in PLUG_INS {
        let [place, _] = Place::both();
        for entry in Entry::FOOTER {
            write(&place, "t/a.parquet", 1).await;
            let context = place.open_in(place.session_with(plug_in), entry, "t/").await.unwrap();
            std::fs::remove_dir_all(place.url("t/")).unwrap();
            assert!(failure(&context, SUM).await.contains("/t is gone"), "{entry:?}");
        }
        let (context, schema) = (place.session_with(plug_in), wide(1, 0..0).schema());
        let options = ParquetReadOptions::default().schema(&schema);
        context.register_parquet("t", place.url("t/"), options).await.unwrap();
        assert_eq!(run(&context, SUM).await.rows, ["0 NULL"]);
    }
}

#[tokio::test]
async fn a_table_keeps_its_adapter_and_gets_the_same_files() {
    for plug_in in PLUG_INS {
        for place in Place::both() {
            let context = place.session_with(plug_in);
            for path in ["t/a.parquet", "t/x/b.parquet", "t/_c.parquet", "t/0001_0"] {
                place.write(path, &wide(2, 1..2)).await;
            }
            let config = ListingTableConfig::new(ListingTableUrl::parse(place.url("t/")).unwrap())
                .with_listing_options(parquet())
                .with_expr_adapter_factory(Arc::new(Renamed));
            let table = ListingTable::try_new(config.infer_schema(&context.state()).await.unwrap());
            context.register_table("t", Arc::new(table.unwrap())).unwrap();
            assert_eq!(run(&context, SUM).await.rows, ["3 3003"]);

            let null = Arc::new(Int64Array::from(vec![None]));
            place.write("t/d.parquet", &batch([("c0", ints([1])), ("c1", null)])).await;
            assert_eq!(run(&context, &format!("{SUM} WHERE c0 IS NULL")).await.rows, ["1 NULL"]);
        }
    }
}

#[tokio::test]
async fn a_declared_partitioning_refuses_a_file_that_would_shift_the_others() {
    for plug_in in PLUG_INS {
        for place in Place::both() {
            write(&place, "t/a.parquet", 1).await;
            let context = place.session_with(plug_in);
            let options =
                parquet().with_output_partitioning(Some(Partitioning::Hash(vec![col("c0")], 1)));
            context
                .register_listing_table("t", place.url("t/"), options, None, None)
                .await
                .unwrap();
            assert_eq!(run(&context, SUM).await.rows, ["1 1"]);
            write(&place, "t/archive/b.parquet", 10).await;
            let error = failure(&context, SUM).await;
            assert!(error.contains("archive/b.parquet") && error.contains("left out"), "{error}");
        }
    }
}
