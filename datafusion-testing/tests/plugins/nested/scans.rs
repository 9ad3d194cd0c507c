use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, StringArray, StructArray};
use datafusion::execution::SessionStateBuilder;
use datafusion::parquet::file::metadata::SortingColumn;
use datafusion::parquet::file::properties::WriterPropertiesBuilder;
use datafusion::prelude::SessionContext;
use datafusion_fastscan::{FastscanExt, NestedExt};

use crate::support::{Folder, batch, encode, ints, layout, run, session, wide};

/// `s.request.id` rises, `s.request.http.scattered` does not, and `s.other` has 20 leaves.
fn events(ids: std::ops::Range<i64>) -> RecordBatch {
    let nest = |rows: RecordBatch| Arc::new(StructArray::from(rows));
    let http = batch([
        ("scattered", ints(ids.clone().map(|id| id * 37 % 1000 * 2))),
        ("half", ints(ids.clone().map(|id| id % 2))),
    ]);
    let names = Arc::new(StringArray::from_iter_values(ids.clone().map(|id| format!("n{id:04}"))));
    let request = batch([("id", ints(ids.clone())), ("name", names), ("http", nest(http))]);
    let s = batch([("request", nest(request)), ("other", nest(wide(20, ids.clone())))]);
    batch([("flat", ints(ids)), ("s", nest(s))])
}

/// Four files, each of five row groups of 200 rows, in pages of 50.
fn table(properties: impl Fn() -> WriterPropertiesBuilder) -> Folder {
    let folder = Folder::new();
    for n in 0..4 {
        folder
            .put(&format!("{n}.parquet"), encode(&events(n * 1000..n * 1000 + 1000), properties()));
    }
    folder
}

async fn open(install: fn(SessionStateBuilder) -> SessionStateBuilder) -> (Folder, SessionContext) {
    let folder = table(|| layout(200, 50));
    let context = folder.open(install).await;
    (folder, context)
}

#[tokio::test]
async fn predicates_on_leaves_prune_row_groups_and_pages() {
    let (_folder, context) = open(NestedExt::with_fastscan_nested).await;
    let memory = session(|builder| builder);
    memory.register_batch("t", events(0..4000)).unwrap();
    let long_list = (1210..1240).map(|id| id.to_string()).collect::<Vec<_>>().join(", ");
    // Each predicate, with the row groups and then the rows that it leaves to be decoded.
    let cases = [
        ("s['request']['id'] = 2123", 1, 50),
        ("s.request.id BETWEEN 390 AND 410", 2, 100),
        ("s.request.id IN (5, 3005, 3105, 9999)", 2, 150),
        (&format!("s.request.id IN ({long_list})"), 1, 50),
        ("s.request.name LIKE 'n123%'", 1, 50),
        ("s.request.id IS NULL", 0, 0),
        ("s.request.id IS NOT NULL AND flat < 10", 1, 50),
        ("s.request.id = 10 OR flat = 110", 1, 100),
        ("NOT (s.request.id < 3990 OR flat > 3995)", 1, 50),
        ("CAST(s.request.id AS DOUBLE) > 3998.5", 1, 50),
    ];
    for pushdown in [false, true] {
        run(&context, &format!("SET datafusion.execution.parquet.pushdown_filters = {pushdown}"))
            .await;
        for (predicate, groups, rows) in &cases {
            let sql = format!("SELECT flat, s.other.c3 FROM t WHERE {predicate}");
            let query = run(&context, &sql).await;
            assert_eq!(query.sorted(), run(&memory, &sql).await.sorted(), "{predicate}");
            assert_eq!(query.metric("row_groups_pruned_statistics"), 20 - groups, "{predicate}");
            assert_eq!(query.metric("page_index_rows_pruned"), groups * 200 - rows, "{predicate}");
        }
    }
}

#[tokio::test]
async fn each_access_decodes_only_its_leaves() {
    let (_folder, context) = open(NestedExt::with_fastscan_nested).await;
    let cases = [
        ("s.request.id, s.request.name", 2, "7 n0007"),
        ("s.request.http.half, s.request.http.scattered", 3, "1 518"),
        ("s['request']['http']", 3, "{scattered: 518, half: 1}"),
        (
            "s.request, s.request.name",
            4,
            "{id: 7, name: n0007, http: {scattered: 518, half: 1}} n0007",
        ),
    ];
    for (outputs, leaves, row) in cases {
        let query = run(&context, &format!("SELECT {outputs} FROM t WHERE s.request.id = 7")).await;
        assert_eq!(query.rows, [row]);
        assert_eq!(query.metric("leaves_decoded"), 4 * leaves, "{outputs}");
    }
    let tested = run(&context, "SELECT s IS NULL, s.other.c19 FROM t").await;
    assert_eq!((tested.metric("leaves_decoded"), &*tested.sorted()[7]), (4, "false 19007"));
    let whole = run(&context, "SELECT s.request.name, s FROM t WHERE s.request.id = 7").await;
    assert!(
        whole.rows[0].starts_with("n0007 {request: {id: 7,")
            && whole.rows[0].ends_with("c19: 19007}}")
    );
    assert_eq!(whole.metric("leaves_decoded"), 4 * 24);
}

#[tokio::test]
async fn string_leaves_are_grouped_as_views_and_keep_their_type() {
    let (_folder, context) = open(FastscanExt::with_fastscan).await;
    let memory = session(|builder| builder);
    memory.register_batch("t", events(0..4000)).unwrap();
    run(&context, "SET datafusion.execution.parquet.pushdown_filters = true").await;
    let cases = [
        ("SELECT s.request.name, max(flat) FROM t GROUP BY 1", true),
        (
            "SELECT s.request.http.half, s.request.name, count(*) FROM t WHERE flat % 500 < 2 GROUP BY 1, 2",
            true,
        ),
        ("SELECT s.request.name, count(*) FROM t WHERE s.request.name LIKE '%77' GROUP BY 1", true),
        ("SELECT s.request.name, max(s.request.name) FROM t GROUP BY 1", false),
        ("SELECT s.request.name, count(*) FROM t GROUP BY ROLLUP (s.request.name)", false),
    ];
    for (sql, is_by_views) in cases {
        let (query, expected) = (run(&context, sql).await, run(&memory, sql).await);
        assert_eq!(query.sorted(), expected.sorted(), "{sql}");
        assert_eq!(query.plan.schema(), expected.plan.schema(), "{sql}");
        assert!(!is_by_views || query.explain().contains("AS Utf8View"), "{}", query.explain());
    }
}

#[tokio::test]
async fn bloom_filters_on_leaves_prune_row_groups() {
    let folder = table(|| {
        layout(200, 50)
            .set_bloom_filter_enabled(true)
            .set_bloom_filter_fpp(1e-6)
            .set_bloom_filter_max_ndv(200)
    });
    let context = folder.open(NestedExt::with_fastscan_nested).await;
    let query = run(&context, "SELECT flat FROM t WHERE s.request.http.scattered = 518 OR s.request.http.scattered = 1001").await;
    assert_eq!(query.sorted(), ["1007", "2007", "3007", "7"]);
    assert_eq!(query.metric("row_groups_pruned_bloom_filter"), 16);
}

#[tokio::test]
async fn a_filter_goes_first_unless_that_is_turned_off() {
    let (_folder, context) = open(NestedExt::with_fastscan_nested).await;
    // A repeat would not test its rows again.
    run(&context, "SET fastscan.data_cache_size = 0").await;
    let (rare, common) = ("s.request.http.scattered = 518", "s.request.http.half = 1");
    let query = async |mode: &str, predicate: &str| {
        run(&context, &format!("SET fastscan.row_filter = {mode}")).await;
        run(&context, &format!("SELECT s.other FROM t WHERE {predicate}")).await
    };
    let (chosen, never) = (query("auto", rare).await, query("never", rare).await);
    assert_eq!((chosen.rows.len(), chosen.sorted()), (4, never.sorted()));
    assert_eq!(
        (chosen.metric("row_groups_decoded_together"), never.metric("row_groups_filtered_first")),
        (0, 0)
    );
    assert!(chosen.metric("bytes_scanned") * 4 < never.metric("bytes_scanned"));

    let (chosen, always) = (query("auto", common).await, query("always", common).await);
    assert_eq!((chosen.rows.len(), chosen.sorted()), (2000, always.sorted()));
    assert_eq!([chosen, always].map(|it| it.metric("pushdown_rows_pruned")), [2000; 2]);
}

#[tokio::test]
async fn a_partitioned_join_does_its_own_lookups_unless_many_leaves_are_saved() {
    let (_folder, context) = open(FastscanExt::with_fastscan).await;
    for option in ["single_partition_threshold", "single_partition_threshold_rows"]
        .into_iter()
        .chain(["inlist_pushdown_max_size", "inlist_pushdown_max_distinct_values"])
    {
        run(&context, &format!("SET datafusion.optimizer.hash_join_{option} = 0")).await;
    }
    context
        .register_batch("keys", batch([("k", ints([5, 6, 7, 8, 3990, 3991, 3992, 3993]))]))
        .unwrap();
    let join = async |output: &str| {
        let query = run(&context, &format!("SELECT {output} FROM keys JOIN t ON k = flat")).await;
        assert!(query.explain().contains("hash_lookup"), "{}", query.explain());
        (query.rows.len(), query.metric("pushdown_rows_pruned") > 0)
    };
    assert_eq!(join("t.s['other']['c1']").await, (8, false));
    assert_eq!(join("t.s['other']").await, (8, true));
}

#[tokio::test]
async fn an_accepted_filter_is_applied_in_every_mode() {
    let (_folder, context) = open(NestedExt::with_fastscan_nested).await;
    run(&context, "SET datafusion.execution.parquet.pushdown_filters = true").await;
    for mode in ["auto", "always", "never"] {
        run(&context, &format!("SET fastscan.row_filter = {mode}")).await;
        let guarded = "s.request.http.half <> 0 AND 10 / s.request.http.half = 10";
        let query =
            run(&context, &format!("SELECT count(flat), sum(flat) FROM t WHERE {guarded}")).await;
        assert_eq!(query.rows, ["2000 4000000"]);
        assert!(!query.explain().contains("FilterExec"));
    }
}

#[tokio::test]
async fn files_are_pruned_by_a_leaf_while_planning() {
    let (_folder, context) = open(FastscanExt::with_fastscan).await;
    let query = run(&context, "SELECT flat FROM t WHERE s.request.id = 2123").await;
    assert_eq!(
        (query.metric("files_pruned"), query.metric("leaves_decoded"), query.rows),
        (3, 2, vec!["2123".into()])
    );
}

#[tokio::test]
async fn top_k_by_a_leaf_reads_the_best_row_group_first() {
    let (_folder, context) = open(FastscanExt::with_fastscan).await;
    run(&context, "SET datafusion.execution.target_partitions = 1").await;
    for (order, best) in [("DESC", ["3999", "3998"]), ("ASC", ["0", "1"])] {
        let query =
            run(&context, &format!("SELECT s.request.id AS id FROM t ORDER BY id {order} LIMIT 2"))
                .await;
        assert_eq!(query.rows, best);
        assert_eq!(query.metric("files_ranges_pruned_statistics"), 3);
        assert_eq!(query.metric("row_groups_pruned_dynamic_filter"), 4);
    }
}

#[tokio::test]
async fn top_k_reorders_files_that_are_sorted_by_another_column() {
    let by_flat = SortingColumn { column_idx: 0, descending: false, nulls_first: false };
    let folder = table(|| layout(200, 50).set_sorting_columns(Some(vec![by_flat.clone()])));
    let context = folder.open(FastscanExt::with_fastscan).await;
    run(&context, "SET datafusion.execution.target_partitions = 1").await;
    let query = run(&context, "SELECT flat FROM t ORDER BY s.request.id DESC LIMIT 2").await;
    assert_eq!(query.rows, ["3999", "3998"]);
    assert_eq!(query.metric("files_ranges_pruned_statistics"), 3);
    let query = run(&context, "SELECT flat FROM t ORDER BY flat, s.other.c1 DESC LIMIT 2").await;
    assert_eq!(query.rows, ["0", "1"]);
}

#[tokio::test]
async fn a_join_on_a_leaf_prunes_by_the_other_side() {
    let (_folder, context) = open(FastscanExt::with_fastscan).await;
    context.register_batch("keys", batch([("k", ints([1500, 1510]))])).unwrap();
    let query =
        run(&context, "SELECT t.s['other']['c1'] FROM keys JOIN t ON k = t.s['request']['id']")
            .await;
    assert_eq!(query.sorted(), ["2500", "2510"]);
    assert_eq!(
        (
            query.metric("files_ranges_pruned_statistics"),
            query.metric("row_groups_pruned_statistics")
        ),
        (3, 4)
    );
}

#[tokio::test]
async fn aggregates_of_a_leaf_come_from_statistics() {
    let (_folder, context) = open(FastscanExt::with_fastscan).await;
    let select = "SELECT min(s.request.id), max(s.request.name), count(s.other.c1), max(flat), count(*) FROM t";
    let query = run(&context, select).await;
    assert_eq!(query.rows, ["0 n3999 4000 3999 4000"]);
    assert!(!query.explain().contains("DataSourceExec"), "{}", query.explain());
    for pushdown in [false, true] {
        run(&context, &format!("SET datafusion.execution.parquet.pushdown_filters = {pushdown}"))
            .await;
        assert_eq!(
            run(&context, &format!("{select} WHERE flat % 1000 = 5")).await.rows,
            ["5 n3005 4 3005 4"]
        );
    }
}
