//! DataFusion's own opener over narrowed metadata.

use std::sync::Arc;

use datafusion::arrow::array::{Float64Array, StructArray};
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion_fastscan::FooterExt;

use crate::support::{Folder, batch, encode, ints, layout, run, session, wide};

#[tokio::test]
async fn only_touched_leaves_are_decoded_and_then_cached() {
    let folder = Folder::new();
    let inner = Arc::new(StructArray::from(wide(50, 0..4)));
    folder.write("0.parquet", &batch([("a", ints(0..4)), ("s", inner), ("z", ints(4..8))]));
    let context = folder.open(FooterExt::with_fastscan_footer).await;
    for misses in [1, 0] {
        let query = run(&context, "SELECT s['c7'], z FROM t WHERE s['c9'] = 9002").await;
        assert_eq!(query.rows, ["7002 6"]);
        assert_eq!(
            (query.metric("leaves_decoded"), query.metric("footer_cache_misses")),
            (3, misses)
        );
    }
}

#[tokio::test]
async fn page_indexes_load_only_for_a_filter() {
    let folder = Folder::new();
    folder.put("0.parquet", encode(&wide(5, 0..400), layout(400, 10)));
    let context = folder.open(FooterExt::with_fastscan_footer).await;
    let cached = "SELECT max(bytes) FROM fastscan_cache() WHERE kind = 'opener_metadata'";
    let bytes = async || run(&context, cached).await.rows[0].parse::<usize>().unwrap();
    run(&context, "SELECT c1, c3 FROM t").await;
    let without_index = bytes().await;
    let query = run(&context, "SELECT c3 FROM t WHERE c1 = 1255").await;
    assert_eq!(query.rows, ["3255"]);
    assert_eq!(query.metric("page_index_rows_pruned"), 390);
    assert!(bytes().await > without_index + 40 * 24);
}

#[tokio::test]
async fn floats_prune_on_equality_and_keep_nan_otherwise() {
    let folder = Folder::new();
    let values = Arc::new(Float64Array::from(vec![1.5, f64::NAN, 1.5, 7.0, 8.0, -f64::NAN]));
    folder.put("0.parquet", encode(&batch([("id", ints(0..6)), ("x", values)]), layout(3, 3)));
    let context = folder.open(FooterExt::with_fastscan_footer).await;
    let equal = run(&context, "SELECT id FROM t WHERE x = 1.5").await;
    assert_eq!(
        (equal.sorted(), equal.metric("row_groups_pruned_statistics")),
        (vec!["0".into(), "2".into()], 1)
    );
    assert_eq!(run(&context, "SELECT id FROM t WHERE x > 100").await.rows, ["1"]);
    assert_eq!(run(&context, "SELECT id FROM t WHERE x < 0").await.rows, ["5"]);
}

#[tokio::test]
async fn a_file_split_into_byte_ranges_gives_each_row_once() {
    let folder = Folder::new();
    folder.put("0.parquet", encode(&wide(9, 0..1000), layout(50, 50)));
    let context = folder.open(FooterExt::with_fastscan_footer).await;
    run(&context, "SET datafusion.optimizer.repartition_file_min_size = 1").await;
    run(&context, "SET datafusion.execution.target_partitions = 7").await;
    let query = run(&context, "SELECT count(c8), sum(c8) FROM t WHERE c8 % 2 = 0").await;
    assert_eq!(query.rows, ["500 4249500"]);
    assert!(query.explain().contains("7 groups"), "{}", query.explain());
}

#[tokio::test]
async fn under_a_limit_each_partition_of_a_sorted_scan_keeps_its_own_files() {
    let folder = Folder::new();
    folder.write("a.parquet", &wide(1, 10..13));
    folder.write("b.parquet", &wide(1, 1..4));
    let context = session(datafusion_fastscan::FastscanExt::with_fastscan);
    run(&context, &(folder.create_statement() + " WITH ORDER (c0)")).await;
    let query = run(&context, "SELECT c0 FROM t ORDER BY c0 LIMIT 4").await;
    assert_eq!(query.rows, ["1", "2", "3", "10"]);
    let scan = query.plan.children()[0].downcast_ref::<DataSourceExec>().unwrap();
    assert!(scan.data_source().downcast_ref::<FileScanConfig>().unwrap().preserve_order);
}
