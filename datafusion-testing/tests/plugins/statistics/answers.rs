use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::{Float64Array, Int64Array, StringArray};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;
use datafusion::parquet::file::metadata::SortingColumn;
use datafusion::prelude::SessionContext;
use datafusion_fastscan::statistics::{StatisticsRequest, StatisticsValue};
use datafusion_fastscan::{ColumnPath, FastscanTable, StatisticsCache, StatisticsExt};

use crate::support::{Folder, batch, encode, failure, ints, layout, run, wide};

async fn open(folder: &Folder) -> SessionContext {
    folder.open(StatisticsExt::with_fastscan_statistics).await
}

fn three_files() -> Folder {
    let folder = Folder::new();
    (0..3).for_each(|n| drop(folder.write(&format!("{n}.parquet"), &wide(8, n * 10..n * 10 + 10))));
    folder
}

fn requests(plan: &LogicalPlan) -> BTreeSet<StatisticsRequest> {
    let mut all = BTreeSet::new();
    let visit = |node: &LogicalPlan| {
        if let LogicalPlan::TableScan(scan) = node {
            all.extend(scan.statistics_requests.iter().cloned());
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply(visit).unwrap();
    all
}

#[tokio::test]
async fn the_plan_requests_what_it_can_use() {
    let folder = three_files();
    let context = open(&folder).await;
    let cases: [(&str, &[&str], &[&str]); 6] = [
        ("SELECT * FROM t", &[], &[]),
        ("SELECT c0 FROM t WHERE c1 > 5", &["c1"], &["c1"]),
        (
            "SELECT c0 FROM (SELECT c0, c2 AS key FROM t) AS q ORDER BY key LIMIT 1",
            &["c2"],
            &["c2"],
        ),
        ("SELECT max(c3), count(c4), avg(c5) FROM t", &["c3"], &["c3", "c4"]),
        ("SELECT c0, max(c3) FROM t GROUP BY c0", &[], &[]),
        ("SELECT a.c0 FROM t AS a JOIN t AS b ON a.c6 = b.c7", &["c6", "c7"], &["c6", "c7"]),
    ];
    for (sql, maxima, null_counts) in cases {
        let found = requests(&context.sql(sql).await.unwrap().into_optimized_plan().unwrap());
        let (mut of_max, mut of_nulls) = (Vec::new(), Vec::new());
        for request in &found {
            match request {
                StatisticsRequest::Max(column) => of_max.push(column.name.as_str()),
                StatisticsRequest::NullCount(column) => of_nulls.push(column.name.as_str()),
                _ => {}
            }
        }
        assert_eq!((of_max.as_slice(), of_nulls.as_slice()), (maxima, null_counts), "{sql}");
        assert!(found.contains(&StatisticsRequest::RowCount));
    }
}

#[tokio::test]
async fn requests_of_others_are_kept() {
    let folder = three_files();
    let context = open(&folder).await;
    let theirs = StatisticsRequest::Sum(ColumnPath::new("c5").to_column());
    let plan = context.sql("SELECT c0 FROM t").await.unwrap().into_unoptimized_plan().transform(
        |mut node| {
            if let LogicalPlan::TableScan(scan) = &mut node {
                scan.statistics_requests.insert(theirs.clone());
            }
            Ok(Transformed::yes(node))
        },
    );
    assert!(requests(&context.state().optimize(&plan.unwrap().data).unwrap()).contains(&theirs));
}

#[tokio::test]
async fn all_eight_kinds_are_answered_by_table_and_by_file() {
    let folder = Folder::new();
    folder.write(
        "0.parquet",
        &batch([("x", Arc::new(Int64Array::from(vec![Some(3), None, Some(5)])))]),
    );
    folder.write("1.parquet", &batch([("x", ints([-2, 4]))]));
    let context = open(&folder).await;
    let provider = context.table_provider("t").await.unwrap();
    let table = provider.downcast_ref::<FastscanTable>().unwrap();
    use StatisticsRequest::*;
    let x = || ColumnPath::new("x").to_column();
    let asked = [
        Min(x()),
        Max(x()),
        NullCount(x()),
        ByteSize(x()),
        RowCount,
        Sum(x()),
        DistinctCount(x()),
        TotalByteSize,
    ];
    let exact = |min: i64, max: i64, nulls: u64, rows: u64| {
        let counts = [nulls, rows * 8, rows].map(StatisticsValue::exact);
        [
            &[min, max].map(StatisticsValue::exact)[..],
            &counts,
            &[StatisticsValue::Absent, StatisticsValue::Absent],
        ]
        .concat()
    };
    let whole = table.table_statistics(&context.state(), &asked).await.unwrap();
    assert_eq!(whole[..7], exact(-2, 5, 1, 5));
    assert!(matches!(&whole[7], StatisticsValue::Scalar(size) if size.is_exact() == Some(false)));
    let files = table.file_statistics(&context.state(), &asked[..7]).await.unwrap();
    assert_eq!(files[1].file.location.filename(), Some("1.parquet"));
    assert_eq!([&files[0].values, &files[1].values], [&exact(3, 5, 1, 3), &exact(-2, 4, 0, 2)]);

    run(&context, "SET datafusion.execution.collect_statistics = false").await;
    assert_eq!(
        table.table_statistics(&context.state(), &asked).await.unwrap(),
        vec![StatisticsValue::Absent; 8]
    );
}

#[tokio::test]
async fn sql_shows_answers_and_their_precision() {
    let folder = Folder::new();
    let floats = Arc::new(Float64Array::from(vec![1.5, f64::NAN, 1.5]));
    let words = Arc::new(StringArray::from(vec!["a".to_owned(), "b".to_owned(), "z".repeat(5000)]));
    folder.write("0.parquet", &batch([("it's", ints(1..4)), ("f", floats), ("w", words)]));
    let context = open(&folder).await;
    let sql = "SELECT column_name, left(value, 3), exact FROM fastscan_statistics('t', 'it''s', 'f', 'w') \
               WHERE statistic = 'max' AND file IS NULL";
    assert_eq!(run(&context, sql).await.rows, ["it's 3 true", "f 1.5 false", "w zzz false"]);
    assert_eq!(run(&context, "SELECT max(f), length(max(w)) FROM t").await.rows, ["NaN 5000"]);
    for (arguments, message) in [
        ("", "Call it with strings"),
        ("'u'", "no table"),
        ("'t', 'nope'", "nope, which the table does not have"),
    ] {
        let error =
            failure(&context, &format!("SELECT * FROM fastscan_statistics({arguments})")).await;
        assert!(error.contains(message), "{error}");
    }
}

#[tokio::test]
async fn exact_answers_need_no_scan() {
    let folder = three_files();
    let query =
        run(&open(&folder).await, "SELECT count(*), count(c1), min(c2), max(c3) FROM t").await;
    assert_eq!(query.rows, ["30 30 2000 3029"]);
    assert!(!query.explain().contains("DataSourceExec"));
}

#[tokio::test]
async fn memory_follows_what_was_asked_for() {
    let mut bytes = Vec::new();
    for width in [2, 500] {
        let (folder, cache) = (Folder::new(), Arc::<StatisticsCache>::default());
        (0..3).for_each(|n| drop(folder.write(&format!("{n}.parquet"), &wide(width, 0..2))));
        let context =
            folder.open(|builder| builder.with_fastscan_statistics_cache(Arc::clone(&cache))).await;
        let after_create = cache.bytes();
        run(&context, "SELECT * FROM t WHERE c1 = 1000").await;
        bytes.push((after_create, cache.bytes()));
    }
    assert!(bytes[0] == bytes[1] && bytes[0].0 < bytes[0].1, "{bytes:?}");
}

#[tokio::test]
async fn a_limit_opens_only_the_files_that_it_needs() {
    let folder = three_files();
    let query = run(&open(&folder).await, "SELECT c0 FROM t LIMIT 4").await;
    assert_eq!((query.rows.len(), query.metric("statistics_files_loaded")), (4, 1));
}

#[tokio::test]
async fn the_smaller_table_is_the_build_side_of_a_join() {
    let (large, small) = (three_files(), Folder::new());
    small.write("small.parquet", &wide(1, 0..2));
    let context = open(&large).await;
    run(&context, &small.create_statement().replace("TABLE t", "TABLE s")).await;
    for from in ["t JOIN s", "s JOIN t"] {
        let plan =
            run(&context, &format!("SELECT t.c1 FROM {from} ON t.c0 = s.c0")).await.explain();
        assert!(plan.find("small.parquet").unwrap() < plan.find("0.parquet").unwrap(), "{plan}");
    }
}

#[tokio::test]
async fn a_sort_is_dropped_only_when_the_order_is_proved() {
    let key = SortingColumn { column_idx: 0, descending: false, nulls_first: false };
    let cases = [
        ([[Some(1), Some(2), Some(3), Some(4)], [Some(5), Some(6), Some(7), Some(8)]], false),
        ([[Some(3), Some(4), Some(1), Some(2)], [Some(5), Some(6), Some(7), Some(8)]], true),
        ([[Some(1), Some(2), Some(3), Some(6)], [Some(4), Some(5), Some(7), Some(8)]], true),
        ([[Some(1), None, Some(3), Some(4)], [Some(5), Some(6), Some(7), Some(8)]], true),
    ];
    for (files, sorts) in cases {
        let folder = Folder::new();
        for (n, values) in files.iter().enumerate() {
            let rows = batch([("x", Arc::new(Int64Array::from(values.to_vec())))]);
            folder.put(
                &format!("{n}.parquet"),
                encode(&rows, layout(2, 2).set_sorting_columns(Some(vec![key.clone()]))),
            );
        }
        let context = open(&folder).await;
        run(&context, "SET datafusion.execution.target_partitions = 1").await;
        let query = run(&context, "SELECT x FROM t ORDER BY x").await;
        assert!(query.rows.is_sorted() && query.rows.len() == 8, "{:?}", query.rows);
        assert_eq!(query.explain().contains("SortExec"), sorts, "{files:?}");
    }
}
