//! `FROM 'path'`, for a Parquet file, folder or glob.
//!
//! DataFusion takes a folder's format from whichever file it lists first, so a marker, a README
//! or a name without an extension hides the table. This factory looks for Parquet files as
//! `CREATE EXTERNAL TABLE` does, and leaves only the other formats to DataFusion.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{DynamicFileCatalog, TableProvider, UrlTableFactory};
use datafusion::common::Result;
use datafusion::datasource::dynamic_file::DynamicListTableFactory;
use datafusion::datasource::listing::{ListingOptions, ListingTableConfig, ListingTableUrl};
use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;
use datafusion_fastscan_common::FastscanOptions;
use datafusion_fastscan_common::file_names::{FileKind, literal_if_present};
use datafusion_fastscan_footer::internal::listing::Listed;
use datafusion_fastscan_footer::internal::schemas::plain_parquet_options;

use crate::listing::cache::{Caches, StatisticsCache};
use crate::open::survey::{Survey, listing_table, partition_column};
use crate::table::FastscanTable;

const PARQUET: &str = "parquet";

pub(crate) fn enable(context: &SessionContext) {
    let factory = UrlTables::default();
    factory.stock.session_store().with_state(context.state_weak_ref());
    let catalogs = Arc::clone(context.state().catalog_list());
    context.register_catalog_list(Arc::new(DynamicFileCatalog::new(catalogs, Arc::new(factory))));
}

#[derive(Debug, Default)]
struct UrlTables {
    stock: DynamicListTableFactory,
}

impl UrlTables {
    fn session(&self) -> Option<SessionState> {
        let session = self.stock.session_store().get_session().upgrade()?;
        session.read().as_any().downcast_ref::<SessionState>().cloned()
    }
}

#[async_trait]
impl UrlTableFactory for UrlTables {
    async fn try_new(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let Some(session) = self.session() else {
            return self.stock.try_new(name).await;
        };
        let name = &literal_if_present(name);
        // DataFusion also looks up the name of a table that is being created. A folder that
        // happens to have that name must not fail the statement.
        let is_word = name.chars().all(|c| c.is_alphanumeric() || c == '_');
        match open(&session, name).await {
            Ok(Some(table)) => Ok(Some(Arc::new(table))),
            Ok(None) | Err(_) if is_word => Ok(self.stock.try_new(name).await.ok().flatten()),
            Ok(None) => self.stock.try_new(name).await,
            Err(cause) => Err(cause),
        }
    }
}

/// `None` if `name` is not the path of plain Parquet files.
async fn open(session: &SessionState, name: &str) -> Result<Option<FastscanTable>> {
    let installed = session.config().get_extension::<StatisticsCache>().is_some()
        && FastscanOptions::of(session.config_options()).enabled;
    let (Ok(url), Some(format)) =
        (ListingTableUrl::parse(name), session.get_file_format_factory(PARQUET))
    else {
        return Ok(None);
    };
    if !installed || session.runtime_env().object_store(&url).is_err() {
        return Ok(None);
    }
    if names_other_format(session, &url)? {
        log::debug!("{url} is left to DataFusion: its name is that of another format");
        return Ok(None);
    }
    let format = format.create(session, &HashMap::new())?;
    let Some(options) = plain_parquet_options(format.as_ref()) else {
        log::debug!("{url} is left to DataFusion: it is encrypted, or has a format of its own");
        return Ok(None);
    };
    let (caches, listed) = (Caches::default().for_session(session), Listed::new(&[url], PARQUET)?);
    let survey = Survey::take(session, &caches, &listed, Some(&options.global)).await?;
    let Some(schema) = &survey.schema else {
        log::debug!("{} is left to DataFusion: it has no Parquet files", listed.urls[0]);
        return Ok(None);
    };
    let mut keys = Vec::new();
    if session.config_options().execution.listing_table_factory_infer_partitions {
        keys.extend(survey.partition_keys()?.into_iter().map(|key| partition_column(key, schema)));
    }
    let options = ListingOptions::new(format).with_table_partition_cols(keys);
    let table = FastscanTable::new(listing_table(&listed, options, schema)?, listed)?;
    Ok(Some(table.with_default_caches(&caches).with_inferred_schema(true)))
}

/// Whether `url` ends in the extension of another format, as `a.csv` and `*.json.gz` do.
fn names_other_format(session: &SessionState, url: &ListingTableUrl) -> Result<bool> {
    let path = url.get_glob().as_ref().map_or(url.get_url().path(), |glob| glob.as_str());
    let name = path.rsplit('/').next().unwrap_or(path);
    if !name.contains('.') {
        return Ok(false);
    }
    let (extension, _) = ListingTableConfig::infer_file_extension_and_compression_type(name)?;
    Ok(match FileKind::of(&format!(".{extension}")) {
        FileKind::Parquet => false,
        FileKind::Other => true,
        FileKind::Unknown => session.get_file_format_factory(&extension).is_some(),
    })
}
