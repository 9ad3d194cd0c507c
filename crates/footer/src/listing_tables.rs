//! Without the statistics plug-in, DataFusion lists a table's files. This refuses a scan of them
//! that would return rows which a table format or a writer's log rules out.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use datafusion::catalog::{ScanArgs, ScanResult, Session, TableProvider};
use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion_fastscan_common::FastscanOptions;
use datafusion_fastscan_common::checked_table::{CheckedTable, LISTING_TABLES_RULE, ScanCheck};
use datafusion_fastscan_common::plan::file_scan;
use futures::future;
use parking_lot::Mutex;

use crate::commits::refuse_uncommitted;
use crate::store::FileStore;
use crate::table_formats::ManagedTable;

/// Each live table that was seen, and its check.
type Seen = Vec<(Weak<dyn TableProvider>, Arc<RefuseManaged>)>;

#[derive(Debug, Default)]
pub(crate) struct CheckListingTables(Mutex<Seen>);

impl CheckListingTables {
    fn check_of(&self, provider: &Arc<dyn TableProvider>) -> Arc<RefuseManaged> {
        let (mut seen, provider) = (self.0.lock(), Arc::downgrade(provider));
        seen.retain(|(table, _)| table.strong_count() > 0);
        let known = seen.iter().position(|(table, _)| table.ptr_eq(&provider));
        let position = known.unwrap_or_else(|| {
            seen.push((provider, Arc::default()));
            seen.len() - 1
        });
        Arc::clone(&seen[position].1)
    }
}

impl OptimizerRule for CheckListingTables {
    fn name(&self) -> &str {
        LISTING_TABLES_RULE
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(
        &self,
        mut plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        if let LogicalPlan::TableScan(scan) = &mut plan
            && FastscanOptions::of(&config.options()).enabled
            && let Ok(provider) = source_as_provider(&scan.source)
            && let Some(stock) = provider.downcast_ref::<ListingTable>()
            && stock.options().format.get_ext() == "parquet"
        {
            let table = CheckedTable { stock: stock.clone(), check: self.check_of(&provider) };
            scan.source = provider_as_source(Arc::new(table));
            return Ok(Transformed::yes(plan));
        }
        Ok(Transformed::no(plan))
    }
}

#[derive(Debug, Default)]
struct RefuseManaged {
    /// Whether each of the table's folders was found to have no log. That spares remote requests.
    is_plain: AtomicBool,
}

impl RefuseManaged {
    async fn check(
        &self,
        table: &ListingTable,
        session: &dyn Session,
        scan: &FileScanConfig,
    ) -> Result<()> {
        let store = FileStore::new(session.runtime_env().object_store(&scan.object_store_url)?);
        let roots: HashSet<_> = table.table_paths().iter().map(|it| it.prefix().as_ref()).collect();
        let files = scan.file_groups.iter().flat_map(|group| group.iter());
        // A file that the user names is always read.
        let listed: Vec<_> = files
            .map(|file| &file.object_meta)
            .filter(|object| !roots.contains(object.location.as_ref()))
            .collect();
        let mut first_below_root = BTreeMap::new();
        for object in &listed {
            let location = object.location.as_ref();
            let mut slashes = location.rmatch_indices('/').map(|(at, _)| at);
            let start = slashes.find(|&at| roots.contains(&location[..at])).map_or(0, |at| at + 1);
            let (root, below) = location.split_at(start);
            ManagedTable::with_data_file(location, below).map_or(Ok(()), |it| it.check(&store))?;
            first_below_root.entry(root).or_insert(&object.location);
        }
        let mut tables = Vec::new();
        if store.is_local() || !self.is_plain.load(Ordering::Relaxed) {
            let folders: Vec<_> =
                first_below_root.values().map(|it| it.parent().unwrap_or_default()).collect();
            let around = folders.iter().map(|folder| ManagedTable::around(&store, folder));
            tables = future::join_all(around).await.concat();
            let is_plain = tables.is_empty() && folders.len() == roots.len();
            self.is_plain.store(is_plain, Ordering::Relaxed);
        }
        tables.iter().try_for_each(|table| table.check(&store))?;
        refuse_uncommitted(session, &store, &listed, &tables).await
    }
}

#[async_trait]
impl ScanCheck for RefuseManaged {
    async fn scan(
        &self,
        table: &ListingTable,
        session: &dyn Session,
        args: ScanArgs<'_>,
    ) -> Result<ScanResult> {
        let result = table.scan_with_args(session, args).await?;
        if let Some(scan) = file_scan(result.plan().as_ref()) {
            self.check(table, session, scan).await?;
        }
        Ok(result)
    }
}
