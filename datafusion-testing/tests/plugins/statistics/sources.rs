use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::prelude::SessionContext;
use datafusion_fastscan::statistics::{StatisticsRequest, StatisticsSource, StatisticsValue};
use datafusion_fastscan::{FastscanTable, StatisticsExt};
use object_store::ObjectMeta;

use crate::support::{Folder, batch, encode, failure, ints, layout, run};

/// Knows only `known.parquet`, which holds 10, 15 and 20.
#[derive(Debug)]
struct Catalog;

#[async_trait]
impl StatisticsSource for Catalog {
    async fn file_statistics(
        &self,
        _: &dyn Session,
        files: &[ObjectMeta],
        requests: &[StatisticsRequest],
    ) -> Result<Vec<Vec<StatisticsValue>>> {
        let answer = |file: &ObjectMeta, request: &StatisticsRequest| match request {
            _ if file.location.filename() != Some("known.parquet") => StatisticsValue::Absent,
            StatisticsRequest::Min(_) => StatisticsValue::exact(10),
            StatisticsRequest::Max(_) => StatisticsValue::exact(20),
            StatisticsRequest::Sum(_) => StatisticsValue::exact(45i64),
            StatisticsRequest::DistinctCount(_) => StatisticsValue::exact(3u64),
            _ => StatisticsValue::Absent,
        };
        Ok(files
            .iter()
            .map(|file| requests.iter().map(|request| answer(file, request)).collect())
            .collect())
    }
}

#[derive(Debug)]
struct Mute;

#[async_trait]
impl StatisticsSource for Mute {
    async fn file_statistics(
        &self,
        _: &dyn Session,
        _: &[ObjectMeta],
        _: &[StatisticsRequest],
    ) -> Result<Vec<Vec<StatisticsValue>>> {
        Ok(Vec::new())
    }
}

/// `known.parquet` has no statistics of its own.
async fn with_source(source: impl StatisticsSource + 'static) -> (Folder, SessionContext) {
    let folder = Folder::new();
    write_without_statistics(&folder, "known.parquet", [10, 15, 20]);
    let context = folder.open(StatisticsExt::with_fastscan_statistics).await;
    let table = context
        .deregister_table("t")
        .unwrap()
        .unwrap()
        .downcast_ref::<FastscanTable>()
        .unwrap()
        .clone();
    context.register_table("t", Arc::new(table.with_statistics_source(Arc::new(source)))).unwrap();
    (folder, context)
}

fn write_without_statistics(folder: &Folder, name: &str, values: [i64; 3]) {
    let none = datafusion::parquet::file::properties::EnabledStatistics::None;
    folder.put(
        name,
        encode(&batch([("x", ints(values))]), layout(3, 3).set_statistics_enabled(none)),
    );
}

#[tokio::test]
async fn sparse_statistics_alone_prune_a_file_without_opening_it() {
    let (folder, context) = with_source(Catalog).await;
    let kept = run(&context, "SELECT x FROM t WHERE x > 15").await;
    assert_eq!((kept.metric("files_pruned"), kept.rows), (0, vec!["20".into()]));

    folder.put("known.parquet", "not Parquet, so opening it would fail");
    write_without_statistics(&folder, "unknown.parquet", [1, 2, 300]);
    let pruned = run(&context, "SELECT x FROM t WHERE x > 100").await;
    assert_eq!((pruned.metric("files_pruned"), pruned.rows), (1, vec!["300".into()]));
}

#[tokio::test]
async fn footers_fill_the_gaps_of_a_source() {
    let (folder, context) = with_source(Catalog).await;
    let known =
        "SELECT statistic, value FROM fastscan_statistics('t', 'x') WHERE exact AND file IS NULL";
    let expected =
        ["row_count 3", "min 10", "max 20", "distinct_count 3", "sum 45", "byte_size 24"];
    assert_eq!(run(&context, known).await.rows, expected);

    folder.write("other.parquet", &batch([("x", ints([1, 2]))]));
    assert_eq!(run(&context, "SELECT x FROM t WHERE x > 15").await.metric("files_pruned"), 1);
    let summary = run(&context, "SELECT min(x), max(x), count(*) FROM t").await;
    assert_eq!(summary.rows, ["1 20 5"]);
    assert!(!summary.explain().contains("DataSourceExec"));
}

#[tokio::test]
async fn a_source_that_skips_files_is_an_error() {
    let (_folder, context) = with_source(Mute).await;
    assert!(
        failure(&context, "SELECT x FROM t").await.contains("one answer for each file and request")
    );
}
