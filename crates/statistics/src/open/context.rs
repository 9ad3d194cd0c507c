//! Twins of `read_parquet`, `register_parquet` and `enable_url_table` that find and infer tables
//! as `CREATE EXTERNAL TABLE` does.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::{Result, TableReference};
use datafusion::dataframe::DataFrame;
use datafusion::datasource::file_format::options::ReadOptions;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::context::DataFilePaths;
use datafusion::prelude::{ParquetReadOptions, SessionContext};
use datafusion_fastscan_common::FastscanOptions;
use datafusion_fastscan_common::file_names::literal_if_present;
use datafusion_fastscan_footer::internal::listing::Listed;
use datafusion_fastscan_footer::internal::schemas::plain_parquet_options;

use crate::listing::cache::Caches;
use crate::open::survey::{Survey, listing_table};
use crate::table::FastscanTable;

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

    /// As [`SessionContext::enable_url_table`], and like it, lets SQL read any file that the
    /// process can. It also finds Parquet files that lie beside other files, in subfolders, or
    /// have no extension.
    #[must_use]
    fn fastscan_enable_url_table(self) -> Self;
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
        let (name, path) = (name.into(), literal_if_present(path.as_ref()));
        match open(self, &[ListingTableUrl::parse(&path)?.with_table_ref(name.clone())], &options)
            .await?
        {
            Some(table) => self.register_table(name, Arc::new(table)).map(drop),
            None => self.register_parquet(name, path, options).await,
        }
    }

    fn fastscan_enable_url_table(self) -> Self {
        crate::open::url_table::enable(&self);
        self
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
    let leave = |reason| {
        let url = urls.first().map_or("", |url| url.as_str());
        log::debug!("DataFusion opens the table at {url}: {reason}");
        Ok(None)
    };
    if !FastscanOptions::of(session.config_options()).enabled {
        return leave("fastscan.enabled is false");
    }
    if options.schema.is_some() {
        return leave("it has a schema already");
    }
    if !one_store {
        return leave("its paths are not in one store");
    }
    let listing = options.to_listing_options(session.config(), session.default_table_options());
    let Some(parquet) = plain_parquet_options(listing.format.as_ref()) else {
        return leave("it is encrypted");
    };
    let caches = Caches::default().for_session(&session);
    let listed = Listed::new(urls, &listing.file_extension)?;
    let survey = Survey::take(&session, &caches, &listed, Some(&parquet.global)).await?;
    let Some(schema) = survey.schema else {
        return leave("it has no files");
    };
    let table = FastscanTable::new(listing_table(&listed, listing, &schema)?, listed)?;
    Ok(Some(table.with_default_caches(&caches).with_inferred_schema(true)))
}
