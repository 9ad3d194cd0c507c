//! Generated plans of several operators over three small tables, and the scan's fallbacks.
//!
//! The tables have the same column names in different orders, so a filter that reaches the wrong
//! column, or passes an operator that needs every row, changes the result. One seed fixes the
//! tables, a session and its queries. `FASTSCAN_SEEDS=100..500` runs other seeds.

mod case;
mod queries;
mod reader_factory;
mod tables;

use case::{Family, check};
use queries::Queries;
use tables::Access;

use crate::support::Plugins::{self, *};

const MOSTLY_ALL: &[Plugins] = &[All, All, All, Footer, All, Statistics, All, Nested];

/// With one partition, a limit over sorted files goes into the scan.
const MOSTLY_ONE: &[&str] = &["1", "1", "1", "2"];

const PLAIN: Family = Family {
    seeds: 0..8,
    plugins: MOSTLY_ALL,
    access: Access::Plain,
    partitions: &["1", "2", "2", "3"],
    dialect: "generic",
    query: |queries| queries.scan(&[]),
    operators: &[],
};

/// Mostly single scans, and some plans whose dynamic filters reach the fallback.
const FALLBACK: Family = Family { seeds: 0..6, query: Queries::scan_or_join, ..PLAIN };

/// With more partitions than files, DataFusion may repartition below a function that only the
/// scan can evaluate, and then fails in stock too.
const PER_FILE: Family = Family { partitions: &["1", "2"], ..FALLBACK };

#[tokio::test(flavor = "multi_thread")]
async fn joins_of_tables_with_the_same_column_names() {
    let operators = &[
        "mode=CollectLeft",
        "mode=Partitioned",
        "join_type=Inner",
        "join_type=Left,",
        "join_type=Right,",
        "join_type=Full",
        "Semi,",
        "Anti,",
        "Mark,",
        "NullsEqual: true",
    ];
    check(Family { seeds: 0..16, query: Queries::joins, operators, ..PLAIN }).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn lookups_of_a_repeated_name() {
    check(Family { query: Queries::lookup_of_a_repeated_name, ..PLAIN }).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn joins_and_top_k_above_a_limit() {
    let operators = &["limit=", "SortPreservingMergeExec", "TopK"];
    check(Family { query: Queries::above_a_limit, partitions: MOSTLY_ONE, operators, ..PLAIN })
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn operators_between_a_join_or_top_k_and_the_scan() {
    let operators = &["TopK", "GlobalLimitExec", "WindowAggExec", "AggregateExec", "UnionExec"];
    let partitions = &["1", "1", "2", "3"];
    check(Family { seeds: 0..16, query: Queries::layers, partitions, operators, ..PLAIN }).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn casts_under_aggregates() {
    check(Family { query: Queries::cast_under_aggregate, ..PLAIN }).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn recursive_queries() {
    let operators = &["RecursiveQueryExec", "TopK", "AggregateExec", "HashJoinExec"];
    check(Family { query: Queries::recursion, operators, ..PLAIN }).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_users_reader_factory() {
    check(Family { access: Access::ReaderFactory, ..FALLBACK }).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plaintext_footer_beside_an_encrypted_column() {
    check(Family { access: Access::PlaintextFooter, ..FALLBACK }).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn encrypted_files_with_their_key() {
    check(Family { access: Access::Encrypted, ..FALLBACK }).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_virtual_column() {
    check(Family { query: |queries| queries.scan(&["file_row_index()"]), ..PER_FILE }).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_name_of_the_file() {
    let query = |queries: &mut Queries| queries.scan(&["right(input_file_name(), 9)"]);
    check(Family { query, ..PER_FILE }).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn lambdas() {
    check(Family { dialect: "databricks", query: Queries::lambda, ..FALLBACK }).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_footer_plug_in_alone() {
    check(Family { plugins: &[Footer], ..FALLBACK }).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_statistics_plug_in_alone() {
    check(Family { plugins: &[Statistics], ..FALLBACK }).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_nested_plug_in_alone() {
    check(Family { plugins: &[Nested], ..FALLBACK }).await;
}
