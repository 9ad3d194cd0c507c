//! The table functions that show and clear the caches.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, RecordBatch, StringArray, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::catalog::{MemTable, Session, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{Result, plan_err};
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::prelude::SessionConfig;
use datafusion_fastscan_common::budget::{CacheReport, OtherCache};
use datafusion_fastscan_common::{FastscanOptions, session};

use crate::cache::{CacheEntry, FooterCache};

type Table = Result<Arc<dyn TableProvider>>;
type MakeTable = fn(&Arc<FooterCache>, &dyn Session) -> Table;

pub(crate) fn install(builder: &mut SessionStateBuilder, cache: &Arc<FooterCache>) {
    let functions: [(_, MakeTable); 4] = [
        ("fastscan_cache", |cache, session| entries(cache.visible_to(session, cache.entries()))),
        ("fastscan_data_cache", |cache, session| {
            entries(cache.visible_to(session, cache.data_entries()))
        }),
        ("fastscan_cache_stats", statistics),
        ("fastscan_clear_caches", clearing),
    ];
    for (name, table) in functions {
        session::put_table_function(
            builder,
            name,
            Arc::new(CacheFunction { name, cache: Arc::clone(cache), table }),
        );
    }
}

#[derive(Debug)]
struct CacheFunction {
    name: &'static str,
    cache: Arc<FooterCache>,
    table: MakeTable,
}

impl TableFunctionImpl for CacheFunction {
    fn call_with_args(&self, args: TableFunctionArgs<'_, '_>) -> Table {
        if !args.exprs().is_empty() {
            return plan_err!("{}() takes no arguments", self.name);
        }
        self.cache.follow_session(args.session());
        (self.table)(&self.cache, args.session())
    }
}

fn reports(cache: &FooterCache, config: &SessionConfig) -> Vec<CacheReport> {
    let (bytes, capacity) = (Some(cache.bytes()), cache.capacity());
    let footers = CacheReport {
        name: "footers",
        bytes,
        capacity,
        hits: cache.hits(),
        misses: cache.misses(),
    };
    let other = config.get_extension::<OtherCache>().map(|other| other.0.report());
    std::iter::once(footers).chain(other).chain(cache.data.reports()).collect()
}

fn statistics(cache: &Arc<FooterCache>, session: &dyn Session) -> Table {
    let reports = reports(cache, session.config());
    let numbers = |number: fn(&CacheReport) -> Option<u64>| {
        Arc::new(UInt64Array::from_iter(reports.iter().map(number))) as ArrayRef
    };
    let rate = |it: &CacheReport| {
        (it.hits + it.misses > 0).then(|| it.hits as f64 / (it.hits + it.misses) as f64)
    };
    let batch = RecordBatch::try_from_iter_with_nullable([
        (
            "cache",
            Arc::new(StringArray::from_iter_values(reports.iter().map(|it| it.name))) as ArrayRef,
            false,
        ),
        ("bytes", numbers(|it| Some(it.bytes? as u64)), true),
        ("capacity", numbers(|it| Some(it.capacity as u64)), false),
        ("hits", numbers(|it| Some(it.hits)), false),
        ("misses", numbers(|it| Some(it.misses)), false),
        ("hit_rate", Arc::new(Float64Array::from_iter(reports.iter().map(rate))), true),
    ])?;
    Ok(Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?))
}

fn clearing(cache: &Arc<FooterCache>, session: &dyn Session) -> Table {
    if FastscanOptions::of(session.config_options()).lock_caches {
        return plan_err!("The caches are locked by the program that runs this session");
    }
    let schema = Arc::new(Schema::new(vec![Field::new("bytes_freed", DataType::UInt64, false)]));
    Ok(Arc::new(StreamingTable::try_new(
        Arc::clone(&schema),
        vec![Arc::new(Clearing(Arc::clone(cache), schema))],
    )?))
}

/// Clears when the query runs, and so not under `EXPLAIN`.
#[derive(Debug)]
struct Clearing(Arc<FooterCache>, SchemaRef);

impl PartitionStream for Clearing {
    fn schema(&self) -> &SchemaRef {
        &self.1
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (cache, schema) = (Arc::clone(&self.0), Arc::clone(&self.1));
        let freed: usize =
            reports(&cache, context.session_config()).iter().filter_map(|it| it.bytes).sum();
        cache.clear();
        context.session_config().get_extension::<OtherCache>().inspect(|other| other.0.clear());
        let row = async move {
            if let Some(disk) = cache.data.disk() {
                disk.clear().await;
            }
            Ok(RecordBatch::try_new(schema, vec![Arc::new(UInt64Array::from(vec![freed as u64]))])?)
        };
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.1), futures::stream::once(row)))
    }
}

fn entries(mut entries: Vec<CacheEntry>) -> Table {
    entries.sort_unstable_by(|a, b| (&a.store, &a.path, a.kind).cmp(&(&b.store, &b.path, b.kind)));
    let entries = entries.iter();
    let kinds = StringArray::from_iter_values(entries.clone().map(|entry| entry.kind));
    let stores = StringArray::from_iter(entries.clone().map(|entry| entry.store.as_ref()));
    let paths = StringArray::from_iter(entries.clone().map(|entry| entry.path.as_ref()));
    let bytes = UInt64Array::from_iter_values(entries.map(|entry| entry.bytes as u64));
    let batch = RecordBatch::try_from_iter_with_nullable([
        ("kind", Arc::new(kinds) as ArrayRef, false),
        ("store", Arc::new(stores), true),
        ("path", Arc::new(paths), true),
        ("bytes", Arc::new(bytes), false),
    ])?;
    Ok(Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?))
}
