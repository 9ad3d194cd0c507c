//! Twins of `read_parquet` and `register_parquet` with fast schema inference.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::{Result, TableReference};
use datafusion::dataframe::DataFrame;
use datafusion::datasource::file_format::options::ReadOptions;
use datafusion::datasource::listing::{ListingTable, ListingTableConfig, ListingTableUrl};
use datafusion::execution::context::DataFilePaths;
use datafusion::prelude::{ParquetReadOptions, SessionContext};

use crate::cache::Caches;
use crate::create::Survey;
use crate::{FastscanOptions, FastscanTable};

/// Opens Parquet tables as `SessionContext` does, but infers their schema through the cache.
///
/// Queries on tables from the stock methods are just as fast. Only opening them is not, since
/// DataFusion offers no way into their inference.
#[async_trait]
pub trait FastscanContextExt {
    /// As [`SessionContext::read_parquet`].
    async fn fastscan_read_parquet(
        &self,
        paths: impl DataFilePaths + Send,
        options: ParquetReadOptions<'_>,
    ) -> Result<DataFrame>;

    /// As [`SessionContext::register_parquet`].
    async fn fastscan_register_parquet(
        &self,
        name: impl Into<TableReference> + Send,
        path: impl AsRef<str> + Send,
        options: ParquetReadOptions<'_>,
    ) -> Result<()>;
}

#[async_trait]
impl FastscanContextExt for SessionContext {
    async fn fastscan_read_parquet(
        &self,
        paths: impl DataFilePaths + Send,
        options: ParquetReadOptions<'_>,
    ) -> Result<DataFrame> {
        let urls = paths.to_urls()?;
        match open(self, &urls, &options).await? {
            Some(table) => self.read_table(Arc::new(table)),
            None => {
                self.read_parquet(urls.iter().map(with_glob).collect::<Vec<_>>(), options).await
            }
        }
    }

    async fn fastscan_register_parquet(
        &self,
        name: impl Into<TableReference> + Send,
        path: impl AsRef<str> + Send,
        options: ParquetReadOptions<'_>,
    ) -> Result<()> {
        let (name, path) = (name.into(), path.as_ref().to_owned());
        match open(self, &[ListingTableUrl::parse(&path)?.with_table_ref(name.clone())], &options)
            .await?
        {
            Some(table) => self.register_table(name, Arc::new(table)).map(drop),
            None => self.register_parquet(name, path, options).await,
        }
    }
}

/// A location as text again. Only local paths can have a pattern.
fn with_glob(url: &ListingTableUrl) -> String {
    match url.get_glob() {
        Some(glob) => format!("/{}/{glob}", url.prefix()),
        None => url.to_string(),
    }
}

/// `None` leaves the table, or its error, to DataFusion.
async fn open(
    context: &SessionContext,
    urls: &[ListingTableUrl],
    options: &ParquetReadOptions<'_>,
) -> Result<Option<FastscanTable>> {
    let session = context.state();
    let one_store = urls.iter().all(|url| url.object_store() == urls[0].object_store());
    if !FastscanOptions::of(session.config_options()).enabled
        || options.schema.is_some()
        || !one_store
    {
        return Ok(None);
    }
    let listing = options.to_listing_options(session.config(), session.default_table_options());
    let caches = Caches::default().for_session(&session);
    let Some(schema) =
        Survey::take(&session, &caches, urls, &listing, true).await?.and_then(|s| s.schema)
    else {
        return Ok(None);
    };
    let config = ListingTableConfig::new_with_multi_paths(urls.to_vec());
    let stock = ListingTable::try_new(config.with_listing_options(listing).with_schema(schema))?;
    Ok(Some(
        FastscanTable::from_plain_listing(stock)?
            .with_default_caches(&caches)
            .with_inferred_schema(true),
    ))
}
