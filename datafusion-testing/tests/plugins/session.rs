//! `with_fastscan()`: every way in benefits, and what users bring is kept.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::{
    ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl, PartitionedFile,
};
use datafusion::datasource::physical_plan::parquet::{
    DefaultParquetFileReaderFactory, ParquetAccessPlan,
};
use datafusion::datasource::physical_plan::{
    FileScanConfigBuilder, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr_adapter::{PhysicalExprAdapter, PhysicalExprAdapterFactory};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::prelude::{ParquetReadOptions, SessionContext};
use datafusion_fastscan::{
    FastscanContextExt, FastscanExt, FooterCache, FooterExt, StatisticsCache, StatisticsExt,
};
use object_store::ObjectStoreExt;
use object_store::local::LocalFileSystem;
use object_store::memory::InMemory;

use crate::support::{Folder, encode, failure, layout, run, session, wide};

const POINT: &str = "SELECT c7 FROM t WHERE c1 = 1015";

fn folder() -> Folder {
    let folder = Folder::new();
    (0..3)
        .for_each(|n| drop(folder.write(&format!("{n}.parquet"), &wide(20, n * 10..n * 10 + 10))));
    folder
}

async fn assert_benefits(context: &SessionContext, sql: &str) {
    let query = run(context, sql).await;
    assert_eq!(query.rows, ["7015"]);
    assert_eq!((query.metric("files_pruned"), query.metric("leaves_decoded")), (2, 2));
}

#[tokio::test]
async fn every_way_to_open_a_table_benefits() {
    let folder = folder();
    let (url, options) = (folder.url(), ParquetReadOptions::default);
    let context = folder.open(FastscanExt::with_fastscan).await.enable_url_table();
    context.register_parquet("registered", &url, options()).await.unwrap();
    context.fastscan_register_parquet("twin", &url, options()).await.unwrap();
    let read = context.read_parquet(&url, options()).await.unwrap();
    context.register_table("read", read.into_view()).unwrap();
    let read = context.fastscan_read_parquet(&url, options()).await.unwrap();
    context.register_table("read_twin", read.into_view()).unwrap();
    for table in ["t", "registered", "twin", "read", "read_twin", &format!("'{url}'")] {
        assert_benefits(&context, &POINT.replace("FROM t", &format!("FROM {table}"))).await;
    }
}

#[tokio::test]
async fn repeating_or_reordering_the_call_is_harmless() {
    let counts = |builder: SessionStateBuilder| {
        let state = builder.build();
        (state.optimizers().len(), state.physical_optimizers().len())
    };
    let once = || SessionStateBuilder::new().with_default_features().with_fastscan();
    assert_eq!(counts(once().with_fastscan()), counts(once()));
    assert_eq!(
        counts(SessionStateBuilder::new_from_existing(once().build()).with_fastscan()),
        counts(once())
    );

    let folder = folder();
    for builder in
        [once().with_fastscan(), SessionStateBuilder::new().with_fastscan().with_default_features()]
    {
        let context = SessionContext::new_with_state(builder.build());
        run(&context, &folder.create_statement()).await;
        assert_benefits(&context, POINT).await;
    }
}

#[tokio::test]
async fn disabling_gives_the_stock_plan() {
    let folder = folder();
    let context = folder.open(FastscanExt::with_fastscan).await;
    run(&context, "SET fastscan.enabled = false").await;
    assert_eq!(
        run(&context, POINT).await.explain(),
        run(&folder.open(|b| b).await, POINT).await.explain()
    );
    run(&context, "SET fastscan.enabled = true").await;
    assert_benefits(&context, POINT).await;
}

#[tokio::test]
async fn options_are_listed_and_checked() {
    let context = session(FastscanExt::with_fastscan);
    let all = run(&context, "SHOW ALL").await.rows;
    for option in
        ["enabled true", "footer_cache_size 256M", "statistics_cache_size 256M", "row_filter auto"]
    {
        assert!(all.contains(&format!("fastscan.{option}")), "{option}");
    }
    let mistakes = [
        ("enabled = 'maybe'", "true or false"),
        ("footer_cache_size = '-1M'", "a size such as"),
        ("footer_cache_size = '5 parsecs'", "a size such as"),
        ("row_filter = 7", "auto, always or never"),
        ("speed = 11", "is not one of fastscan.enabled"),
    ];
    for (setting, message) in mistakes {
        let error = failure(&context, &format!("SET fastscan.{setting}")).await;
        assert!(error.contains(message), "{error}");
    }
}

#[tokio::test]
async fn shared_caches_keep_the_size_of_the_latest_set() {
    let folder = folder();
    let (footers, statistics) = (Arc::<FooterCache>::default(), Arc::<StatisticsCache>::default());
    let share = |builder: SessionStateBuilder| {
        builder
            .with_fastscan_footer_cache(Arc::clone(&footers))
            .with_fastscan_statistics_cache(Arc::clone(&statistics))
            .with_fastscan()
    };
    let sessions = [folder.open(share).await, folder.open(share).await];
    // The last sets what its session has already.
    for (setter, gigabytes) in [(0, 1), (1, 2), (0, 1)] {
        for cache in ["footer", "statistics"] {
            let set = format!("SET fastscan.{cache}_cache_size = '{gigabytes}G'");
            run(&sessions[setter], &set).await;
        }
        for asker in [setter, 1 - setter] {
            run(&sessions[asker], POINT).await;
            assert_eq!([footers.capacity(), statistics.capacity()], [gigabytes << 30; 2]);
        }
    }
}

#[tokio::test]
async fn writing_keeps_working() {
    let (folder, context) = (Folder::new(), session(FastscanExt::with_fastscan));
    let url = folder.url();
    let rows = "SELECT * FROM (VALUES (1, 'a'), (2, 'a'), (3, 'b')) AS v(x, p)";
    run(&context, &format!("COPY ({rows}) TO '{url}' STORED AS PARQUET PARTITIONED BY (p)")).await;
    let clauses = "PARTITIONED BY (p) WITH ORDER (x) OPTIONS ('format.max_row_group_size' '1')";
    run(&context, &format!("CREATE EXTERNAL TABLE t (x BIGINT, p VARCHAR) STORED AS PARQUET LOCATION '{url}' {clauses}")).await;
    run(&context, "INSERT INTO t VALUES (5, 'c'), (4, 'c')").await;
    let query = run(&context, "SELECT x, p FROM t ORDER BY x").await;
    assert_eq!(query.rows, ["1 a", "2 a", "3 b", "4 c", "5 c"]);
    assert!(!query.explain().contains("SortExec"), "{}", query.explain());
}

#[tokio::test]
async fn encrypted_tables_take_the_stock_path() {
    let (folder, context) = (Folder::new(), session(FastscanExt::with_fastscan));
    let (url, key) = (folder.url(), "'30313233343536373839303132333435'");
    let encrypt = format!(
        "'format.crypto.file_encryption.encrypt_footer' 'true', 'format.crypto.file_encryption.footer_key_as_hex' {key}"
    );
    run(
        &context,
        &format!("COPY (SELECT 42 AS x) TO '{url}' STORED AS PARQUET OPTIONS ({encrypt})"),
    )
    .await;
    assert!(failure(&context, &folder.create_statement()).await.contains("is encrypted"));
    let decrypt = format!(" OPTIONS ('format.crypto.file_decryption.footer_key_as_hex' {key})");
    run(&context, &(folder.create_statement() + &decrypt)).await;
    let query = run(&context, "SELECT x FROM t").await;
    assert_eq!((query.metric("fallback_encrypted"), query.rows), (1, vec!["42".into()]));
}

#[tokio::test]
async fn a_users_local_store_is_kept() {
    let store = Arc::new(InMemory::new());
    store
        .put(&"nowhere/0.parquet".into(), encode(&wide(8, 15..16), layout(1, 1)).into())
        .await
        .unwrap();
    let context = session(|builder| {
        builder
            .with_object_store(ObjectStoreUrl::local_filesystem().as_ref(), store)
            .with_fastscan()
    });
    run(&context, "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 'file:///nowhere/'").await;
    assert_eq!(run(&context, POINT).await.rows, ["7015"]);
}

/// Someone else's provider, which builds its own `ParquetSource`.
#[derive(Debug)]
struct Foreign(PartitionedFile, Option<Arc<dyn ParquetFileReaderFactory>>);

#[async_trait]
impl TableProvider for Foreign {
    fn schema(&self) -> SchemaRef {
        wide(20, 0..0).schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let source = self.1.iter().cloned().fold(
            ParquetSource::new(self.schema()),
            ParquetSource::with_parquet_file_reader_factory,
        );
        let scan = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source));
        Ok(DataSourceExec::from_data_source(
            scan.with_file(self.0.clone()).with_projection_indices(projection.cloned())?.build(),
        ))
    }
}

#[derive(Debug, Default)]
struct CountingFactory(AtomicUsize);

impl ParquetFileReaderFactory for CountingFactory {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        hint: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        self.0.fetch_add(1, Ordering::Relaxed);
        DefaultParquetFileReaderFactory::new(Arc::new(LocalFileSystem::new()))
            .create_reader(partition, file, hint, metrics)
    }
}

#[tokio::test]
async fn other_providers_benefit_and_keep_their_own_parts() {
    let folder = Folder::new();
    let path = folder.put("0.parquet", encode(&wide(20, 0..30), layout(10, 10)));
    let file = PartitionedFile::from_path(path.display().to_string()).unwrap();
    let query = async |provider: Foreign, sql| {
        let context = session(FastscanExt::with_fastscan);
        context.register_table("t", Arc::new(provider)).unwrap();
        run(&context, sql).await
    };
    let plain = query(Foreign(file.clone(), None), POINT).await;
    assert_eq!((plain.metric("leaves_decoded"), plain.rows), (2, vec!["7015".into()]));

    let counting = Arc::new(CountingFactory::default());
    let custom = query(Foreign(file.clone(), Some(Arc::clone(&counting) as _)), POINT).await;
    assert_eq!(
        (custom.metric("fallback_custom_reader_factory"), custom.rows),
        (1, vec!["7015".into()])
    );
    assert!(counting.0.load(Ordering::Relaxed) > 0);

    let chroot = Arc::new(LocalFileSystem::new_with_prefix(folder.path()).unwrap());
    let inside = PartitionedFile::new("0.parquet", file.object_meta.size);
    let elsewhere =
        query(Foreign(inside, Some(Arc::new(DefaultParquetFileReaderFactory::new(chroot)))), POINT)
            .await;
    assert_eq!(
        (elsewhere.metric("fallback_factory_reads_another_store"), elsewhere.rows),
        (1, vec!["7015".into()])
    );

    let mut last_group = ParquetAccessPlan::new_none(3);
    last_group.scan(2);
    let planned =
        query(Foreign(file.with_extension(last_group), None), "SELECT min(c0), count(c0) FROM t")
            .await;
    assert_eq!((planned.metric("fallback_access_plan"), planned.rows), (1, vec!["20 10".into()]));
}

/// Reads `c7` from the files' `c19`, which the query never names.
#[derive(Debug)]
struct Redirect(Option<SchemaRef>);

impl PhysicalExprAdapterFactory for Redirect {
    fn create(&self, _: SchemaRef, file: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        Ok(Arc::new(Self(Some(file))))
    }
}

impl PhysicalExprAdapter for Redirect {
    fn rewrite(&self, expr: Arc<dyn PhysicalExpr>) -> Result<Arc<dyn PhysicalExpr>> {
        let rewritten = expr.transform(|node| {
            let Some(column) = node.downcast_ref::<Column>() else {
                return Ok(Transformed::no(node));
            };
            let name = if column.name() == "c7" { "c19" } else { column.name() };
            Ok(Transformed::yes(
                Arc::new(Column::new_with_schema(name, self.0.as_ref().unwrap())?) as _
            ))
        });
        Ok(rewritten?.data)
    }
}

#[tokio::test]
async fn a_users_adapter_is_kept_and_may_read_any_column() {
    let folder = folder();
    for install in [FastscanExt::with_fastscan, FooterExt::with_fastscan_footer] {
        let config = ListingTableConfig::new(ListingTableUrl::parse(folder.url()).unwrap())
            .with_listing_options(ListingOptions::new(Arc::new(ParquetFormat::new())))
            .with_schema(wide(20, 0..0).schema())
            .with_expr_adapter_factory(Arc::new(Redirect(None)));
        let context = session(install);
        context.register_table("t", Arc::new(ListingTable::try_new(config).unwrap())).unwrap();
        assert_eq!(run(&context, POINT).await.rows, ["19015"]);
    }
}
