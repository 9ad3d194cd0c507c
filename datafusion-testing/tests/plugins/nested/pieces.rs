//! A large row group is read in pieces, where cutting it reads little twice.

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

/// Checks the rows of each query and their order, and how many pieces were filtered first and
/// decoded together.
async fn check(properties: WriterPropertiesBuilder, cases: &[(&str, [usize; 2])]) {
    let (rows, folder, memory) = (rows(), Folder::new(), session(|builder| builder));
    folder.put("0.parquet", encode(&rows, properties));
    memory.register_batch("t", rows).unwrap();
    let context = folder.open(NestedExt::with_fastscan_nested).await;
    for context in [&context, &memory] {
        run(context, "SET datafusion.execution.target_partitions = 1").await;
    }
    for (sql, [first, together]) in cases {
        let expected = run(&memory, sql).await.rows;
        for pushdown in [false, true] {
            let setting = format!("SET datafusion.execution.parquet.pushdown_filters = {pushdown}");
            run(&context, &setting).await;
            let query = run(&context, sql).await;
            assert!(query.rows == expected, "{sql}");
            let metrics =
                ["row_groups_filtered_first", "row_groups_decoded_together", "row_group_cuts"];
            let pieces = [*first, *together, first + together - 1];
            assert_eq!(metrics.map(|name| query.metric(name)), pieces, "{sql}");
        }
    }
}

#[tokio::test]
async fn pieces_hold_every_row_once_and_in_order() {
    let cases = [
        // The rows on both sides of every page boundary.
        ("SELECT id, few, list, s FROM t WHERE id % 1000 IN (0, 999)", [3, 0]),
        ("SELECT s.sparse FROM t WHERE id % 997 = 0 AND id > 100500", [2, 0]),
        ("SELECT few FROM t WHERE id % 300001 = 300000", [3, 0]),
        ("SELECT id, list FROM t WHERE id % 997 = 0 ORDER BY s.sparse LIMIT 3", [3, 0]),
        // Filtering first stops paying after the first piece, or never does.
        ("SELECT list FROM t WHERE id % 997 = 0 OR (id > 132000 AND id % 20 = 0)", [1, 2]),
        ("SELECT s.sparse FROM t WHERE id % 20 = 0", [0, 3]),
    ];
    check(paged(), &cases).await;
}

#[tokio::test]
async fn a_cut_must_repeat_little() {
    let cases = [
        // A large dictionary, among the other leaves or the filter's.
        ("SELECT repeating FROM t WHERE id % 997 = 0", [1, 0]),
        ("SELECT id, list, s FROM t WHERE repeating = 7", [1, 0]),
        // A few pages, far apart.
        ("SELECT s.sparse FROM t WHERE id IN (5, 339000)", [1, 0]),
    ];
    check(paged(), &cases).await;
}

#[tokio::test]
async fn pages_need_not_end_where_a_piece_does() {
    // Pages now end by size: `constant` has one, and those of `id` and `s.sparse` differ in rows.
    let by_size = |bytes| {
        layout(ROWS as usize, 100)
            .set_data_page_row_count_limit(usize::MAX)
            .set_dictionary_enabled(false)
            .set_column_dictionary_enabled("constant".into(), true)
            .set_data_page_size_limit(bytes)
    };
    let sql = "SELECT s.sparse, constant FROM t WHERE id % 97 = 0";
    check(by_size(30_000), &[(sql, [3, 0])]).await;
    check(by_size(700_000), &[(sql, [1, 0])]).await;
}

#[tokio::test]
async fn a_row_group_without_a_page_index_stays_whole() {
    let properties =
        paged().set_statistics_enabled(EnabledStatistics::Chunk).set_offset_index_disabled(true);
    check(properties, &[("SELECT s.sparse FROM t WHERE id % 997 = 0", [1, 0])]).await;
}
