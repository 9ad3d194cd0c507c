//! Builds the shell's session from its flags.

use std::num::NonZeroUsize;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::memory_pool::{
    FairSpillPool, GreedyMemoryPool, MemoryPool, TrackConsumersPool,
};
use datafusion::execution::object_store::{ObjectStoreRegistry, ObjectStoreUrl};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_cli::functions::{
    ListFilesCacheFunc, MetadataCacheFunc, ParquetMetadataFunc, StatisticsCacheFunc,
};
use datafusion_cli::object_storage::StdinCarriesCommands;
use datafusion_cli::object_storage::instrumented::InstrumentedObjectStoreRegistry;
use datafusion_cli::pool_type::PoolType;
use datafusion_fastscan::iceberg::IcebergExt;
use datafusion_fastscan::statistics::FastscanContextExt;
use datafusion_fastscan::{
    FastscanExt, FastscanOptions, FooterExt, NestedExt, StatisticsExt, UringExt,
};

use crate::args::{PlugIn, ShellArgs};
use crate::stores::ShellStores;

pub async fn build(
    args: &ShellArgs,
    sql_on_stdin: bool,
    profiled: &Arc<InstrumentedObjectStoreRegistry>,
) -> Result<SessionContext> {
    let mut builder =
        SessionStateBuilder::new().with_config(config(args, sql_on_stdin)?).with_default_features();
    #[cfg(feature = "json")]
    crate::json_functions::install(&mut builder)?;
    if !args.stock {
        builder = install(builder, &args.without);
    }
    let (stores, local) =
        (ShellStores::new(Arc::clone(profiled)), ObjectStoreUrl::local_filesystem());
    let local_store = builder.runtime_env().get_or_insert_default().object_store(&local)?;
    stores.register_store(local.as_ref(), local_store);
    let runtime = runtime(args).with_object_store_registry(Arc::new(stores)).build_arc()?;
    let caches = Arc::clone(&runtime.cache_manager);

    let context = SessionContext::new_with_state(builder.with_runtime_env(runtime).build());
    let context =
        if args.stock { context.enable_url_table() } else { context.fastscan_enable_url_table() };
    context.refresh_catalogs().await?;
    context.register_udtf("parquet_metadata", Arc::new(ParquetMetadataFunc {}));
    context.register_udtf("metadata_cache", Arc::new(MetadataCacheFunc::new(Arc::clone(&caches))));
    context
        .register_udtf("statistics_cache", Arc::new(StatisticsCacheFunc::new(Arc::clone(&caches))));
    context.register_udtf("list_files_cache", Arc::new(ListFilesCacheFunc::new(caches)));
    Ok(context)
}

fn install(mut builder: SessionStateBuilder, without: &[PlugIn]) -> SessionStateBuilder {
    if without.is_empty() {
        return builder.with_fastscan();
    }
    let has = |plug_in| !without.contains(&plug_in);
    if has(PlugIn::Footer) {
        builder = builder.with_fastscan_footer();
        if has(PlugIn::Statistics) {
            builder = builder.with_fastscan_statistics().with_fastscan_iceberg();
        }
        if has(PlugIn::Nested) {
            builder = builder.with_fastscan_nested();
        }
    }
    if has(PlugIn::Uring) { builder.with_fastscan_uring() } else { builder }
}

fn config(args: &ShellArgs, sql_on_stdin: bool) -> Result<SessionConfig> {
    let mut options = ConfigOptions::from_env()?;
    for (key, default) in
        [("datafusion.explain.format", "tree"), ("datafusion.format.null", "NULL")]
    {
        if std::env::var_os(key.replace('.', "_").to_uppercase()).is_none() {
            options.set(key, default)?;
        }
    }
    if let (Some(folder), false) = (&args.cache_dir, args.stock) {
        let mut ours = FastscanOptions::default();
        (ours.index_dir, ours.data_cache_dir) =
            (Some(folder.join("index")), Some(folder.join("data")));
        options.extensions.insert(ours);
    }
    let mut config = SessionConfig::from(options).with_information_schema(true);
    if let Some(rows) = args.batch_size {
        config = config.with_batch_size(rows.get());
    }
    if sql_on_stdin {
        config.set_extension(Arc::new(StdinCarriesCommands));
    }
    Ok(config)
}

fn runtime(args: &ShellArgs) -> RuntimeEnvBuilder {
    fn tracked(pool: impl MemoryPool + 'static, consumers: usize) -> Arc<dyn MemoryPool> {
        match NonZeroUsize::new(consumers) {
            Some(consumers) => Arc::new(TrackConsumersPool::new(pool, consumers)),
            None => Arc::new(pool),
        }
    }
    let mut runtime = RuntimeEnvBuilder::new();
    if let Some(bytes) = args.memory_limit {
        runtime = runtime.with_memory_pool(match args.mem_pool_type {
            PoolType::Greedy => tracked(GreedyMemoryPool::new(bytes), args.top_memory_consumers),
            PoolType::Fair => tracked(FairSpillPool::new(bytes), args.top_memory_consumers),
        });
    }
    if let Some(bytes) = args.disk_limit {
        runtime = runtime.with_max_temp_directory_size(bytes as u64);
    }
    runtime
}
