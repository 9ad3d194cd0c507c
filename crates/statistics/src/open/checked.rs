//! A Parquet `ListingTable` that we cannot serve, such as an encrypted one, held to our rules.
//!
//! DataFusion lists its files, and may silently choose others than we would. So each scan lists
//! them our way first, which also drops DataFusion's cached listing, and fails if the two differ.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Field, Fields};
use datafusion::catalog::{ScanArgs, ScanResult, Session, TableProvider};
use datafusion::common::Result;
use datafusion::datasource::listing::{ListingTable, ListingTableUrl};
use datafusion_fastscan_common::checked_table::{CheckedTable, ScanCheck};
use futures::TryStreamExt;
use object_store::path::Path;

use crate::listing::cache::Caches;
use crate::listing::{Files, Listed, Location};

#[derive(Debug)]
struct SameFiles {
    location: Location,
    caches: Caches,
}

/// `None` unless `stock` is a Parquet table.
pub(crate) fn checked(stock: &ListingTable, caches: &Caches) -> Option<CheckedTable> {
    let options = stock.options();
    if options.format.get_ext() != "parquet" {
        return None;
    }
    let urls = stock.table_paths().iter().map(|url| as_written(url, stock));
    let listed = Listed::new(&urls.collect::<Option<Vec<_>>>()?, &options.file_extension).ok()?;
    let check = SameFiles { location: Location::Listed(listed), caches: caches.clone() };
    Some(CheckedTable { stock: stock.clone(), check: Arc::new(check) })
}

async fn compare(stock: &ListingTable, files: &Files<'_>) -> Result<()> {
    let (options, store) = (stock.options(), &files.store);
    let snapshot = files.with_snapshot(|snapshot| async { Ok(snapshot) }).await?;
    let keys = options.table_partition_cols.iter();
    let keys: Fields = keys.map(|(name, it)| Field::new(name, it.clone(), true)).collect();
    snapshot.partitions(&keys, store)?;

    let mut unexpected = BTreeSet::<Path>::new();
    for url in stock.table_paths() {
        let extension = &options.file_extension;
        let mut found = url.list_all_files(files.session, store.inner(), extension).await?;
        while let Some(file) = found.try_next().await? {
            unexpected.extend((file.size > 0).then_some(file.location));
        }
    }
    let mut expected = snapshot.files.iter().map(|file| &file.meta().location);
    if let Some(missed) = expected.find(|location| !unexpected.remove(location)) {
        let cause = "would be left out, since DataFusion lists this table itself. Give the \
            table a glob or a list of locations that says which files you mean";
        return Err(store.error(missed, cause));
    }
    let cause = "is hidden or not committed, but would be read, since DataFusion lists this \
        table itself. Move it, or give the table a glob that leaves it out";
    unexpected.first().map_or(Ok(()), |extra| Err(store.error(extra, cause)))
}

/// `url`, without the glob that DataFusion's `CREATE` adds to a folder.
fn as_written(url: &ListingTableUrl, table: &ListingTable) -> Option<ListingTableUrl> {
    let statement_and_glob = table.get_table_definition().zip(url.get_glob().as_ref());
    if statement_and_glob.is_none_or(|(statement, glob)| statement.contains(glob.as_str())) {
        return Some(url.clone());
    }
    let plain = ListingTableUrl::try_new(url.get_url().clone(), None).ok()?;
    Some(url.get_table_ref().iter().cloned().fold(plain, ListingTableUrl::with_table_ref))
}

#[async_trait]
impl ScanCheck for SameFiles {
    async fn scan(
        &self,
        table: &ListingTable,
        session: &dyn Session,
        args: ScanArgs<'_>,
    ) -> Result<ScanResult> {
        let files = Files::new(session, &self.caches, &self.location, None)?;
        if let Err(difference) = compare(table, &files).await {
            // A file may have come or gone between the two listings.
            log::debug!("Listing again: {difference}");
            compare(table, &files).await?;
        }
        table.scan_with_args(session, args).await
    }
}
