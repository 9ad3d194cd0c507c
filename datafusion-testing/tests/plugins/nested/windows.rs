//! A large row group is read in windows, and no byte of it is read twice for that.

use std::sync::Arc;

use datafusion::arrow::array::{Int64Array, ListArray, RecordBatch, StructArray};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::parquet::file::properties::{EnabledStatistics, WriterPropertiesBuilder};
use datafusion_fastscan::NestedExt;

use crate::support::{Folder, batch, encode, ints, layout, run, session};

const ROWS: i64 = 340_000;

fn rows() -> RecordBatch {
    let ids = || 0..ROWS;
    let sparse: Int64Array = ids().map(|id| (id % 3 > 0).then_some(-id)).collect();
    let lists = ids().map(|id| Some((0..id % 3).map(move |item| Some(id + item))));
    batch([
        ("id", ints(ids())),
        ("few", ints(ids().map(|id| id % 5))),
        ("constant", ints(ids().map(|_| 1))),
        ("repeating", ints(ids().map(|id| id % 50_000))),
        ("list", Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists))),
        ("s", Arc::new(StructArray::from(batch([("sparse", Arc::new(sparse) as _)])))),
    ])
}

fn paged() -> WriterPropertiesBuilder {
    layout(ROWS as usize, 1000).set_dictionary_page_size_limit(500_000)
}

/// Checks the rows of each query and their order, and in how many windows they were filtered.
async fn check(properties: WriterPropertiesBuilder, cases: &[(&str, usize)]) {
    let (rows, folder, memory) = (rows(), Folder::new(), session(|builder| builder));
    let bytes = encode(&rows, properties);
    folder.put("0.parquet", &bytes);
    memory.register_batch("t", rows).unwrap();
    let context = folder.open(NestedExt::with_fastscan_nested).await;
    for context in [&context, &memory] {
        run(context, "SET datafusion.execution.target_partitions = 1").await;
    }
    for (sql, windows) in cases {
        let expected = run(&memory, sql).await.rows;
        for pushdown in [false, true] {
            let setting = format!("SET datafusion.execution.parquet.pushdown_filters = {pushdown}");
            run(&context, &setting).await;
            let query = run(&context, sql).await;
            assert!(query.rows == expected, "{sql}");
            let found =
                ["row_groups_filtered_first", "row_group_cuts"].map(|name| query.metric(name));
            assert_eq!(found, [*windows, windows - 1], "{sql}");
            assert!(query.metric("bytes_scanned") < bytes.len(), "{sql}");
        }
    }
}

#[tokio::test]
async fn windows_hold_every_row_once_and_in_order() {
    let cases = [
        // The rows on both sides of every page boundary.
        ("SELECT id, few, s.sparse FROM t WHERE id % 1000 IN (0, 999)", 3),
        ("SELECT s.sparse FROM t WHERE id % 997 = 0 AND id > 100500", 2),
        ("SELECT few FROM t WHERE id % 300001 = 300000", 3),
        ("SELECT s.sparse FROM t WHERE id % 20 = 0", 3),
        // A large dictionary, among the other leaves or the filter's.
        ("SELECT repeating FROM t WHERE id % 997 = 0", 3),
        ("SELECT id FROM t WHERE repeating = 7", 2),
    ];
    check(paged(), &cases).await;
}

#[tokio::test]
async fn lists_and_whole_structs_are_read_in_one_window() {
    let cases = [
        ("SELECT id, few, list, s FROM t WHERE id % 1000 IN (0, 999)", 1),
        ("SELECT list FROM t WHERE id % 997 = 0 OR (id > 132000 AND id % 20 = 0)", 1),
        ("SELECT id, list, s FROM t WHERE repeating = 7", 1),
    ];
    check(paged(), &cases).await;
}

#[tokio::test]
async fn pages_need_not_end_where_a_window_does() {
    // Pages now end by size: `constant` has one, and those of `id` and `s.sparse` differ in rows.
    let by_size = |bytes| {
        layout(ROWS as usize, 100)
            .set_data_page_row_count_limit(usize::MAX)
            .set_dictionary_enabled(false)
            .set_column_dictionary_enabled("constant".into(), true)
            .set_data_page_size_limit(bytes)
    };
    let sql = "SELECT s.sparse, constant FROM t WHERE id % 97 = 0";
    check(by_size(30_000), &[(sql, 3)]).await;
    check(by_size(700_000), &[(sql, 3)]).await;
}

#[tokio::test]
async fn windows_need_no_page_index() {
    let properties =
        paged().set_statistics_enabled(EnabledStatistics::Chunk).set_offset_index_disabled(true);
    check(properties, &[("SELECT s.sparse FROM t WHERE id % 997 = 0", 3)]).await;
}
