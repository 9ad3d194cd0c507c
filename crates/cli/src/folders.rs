//! Lets `FROM 'folder/'` find Parquet files that lie beside `_SUCCESS` and the like.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{DynamicFileCatalog, TableProvider, UrlTableFactory};
use datafusion::common::Result;
use datafusion::datasource::dynamic_file::DynamicListTableFactory;
use datafusion::prelude::SessionContext;

/// DataFusion takes a folder's format from whichever file it lists first, and finds no table
/// if that is a marker. This then tries the folder's Parquet files.
#[derive(Debug, Default)]
struct ParquetFolders(DynamicListTableFactory);

pub fn enable(context: &SessionContext) {
    let folders = ParquetFolders::default();
    folders.0.session_store().with_state(context.state_weak_ref());
    let catalogs = Arc::clone(context.state().catalog_list());
    context.register_catalog_list(Arc::new(DynamicFileCatalog::new(catalogs, Arc::new(folders))));
}

#[async_trait]
impl UrlTableFactory for ParquetFolders {
    async fn try_new(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        if !Path::new(name).is_dir() {
            return Ok(None);
        }
        self.0.try_new(&format!("{}/*.parquet", name.trim_end_matches('/'))).await
    }
}
