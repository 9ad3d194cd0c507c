//! A catalog that knows each file's range of `id`, so that pruned files are never opened.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::prelude::SessionContext;
use datafusion_fastscan_statistics::{
    ColumnPath, FastscanTable, StatisticsExt, StatisticsRequest, StatisticsSource, StatisticsValue,
};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};

#[derive(Debug, Default)]
struct Catalog {
    ids: HashMap<Path, RangeInclusive<i64>>,
}

impl Catalog {
    fn answer(&self, file: &ObjectMeta, request: &StatisticsRequest) -> Option<StatisticsValue> {
        let ids = self.ids.get(&file.location)?;
        let is_id = |column| ColumnPath::from_column(column) == ColumnPath::new("id");
        match request {
            StatisticsRequest::Min(column) if is_id(column) => {
                Some(StatisticsValue::exact(*ids.start()))
            }
            StatisticsRequest::Max(column) if is_id(column) => {
                Some(StatisticsValue::exact(*ids.end()))
            }
            // Footers fill in the rest, for the files that are not pruned.
            _ => None,
        }
    }
}

#[async_trait]
impl StatisticsSource for Catalog {
    async fn file_statistics(
        &self,
        _: &dyn Session,
        files: &[ObjectMeta],
        requests: &[StatisticsRequest],
    ) -> Result<Vec<Vec<StatisticsValue>>> {
        let answers =
            |file| requests.iter().map(|r| self.answer(file, r).unwrap_or_default()).collect();
        Ok(files.iter().map(answers).collect())
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let builder = SessionStateBuilder::new().with_default_features().with_fastscan_statistics();
    let context = SessionContext::new_with_state(builder.build());
    let (url, store) = (ObjectStoreUrl::parse("memory://lake")?, Arc::new(InMemory::new()));
    context.register_object_store(url.as_ref(), Arc::clone(&store) as _);

    let (mut catalog, mut files) = (Catalog::default(), Vec::new());
    for first in (0..1000).step_by(100) {
        let (path, last) = (Path::from(format!("{first}.parquet")), first + 99);
        let rows = format!("SELECT value AS id FROM generate_series({first}, {last})");
        context.sql(&format!("COPY ({rows}) TO '{url}{path}'")).await?.collect().await?;
        files.push(store.head(&path).await?);
        catalog.ids.insert(path, first..=last);
    }

    let schema = Arc::new(Schema::new(vec![Field::new("id", DataType::Int64, true)]));
    let table =
        FastscanTable::from_files(url, schema, files).with_statistics_source(Arc::new(catalog));
    context.register_table("t", Arc::new(table))?;
    context.sql("SELECT id FROM t WHERE id = 512").await?.show().await?;
    println!("Of ten files, only these were opened:");
    context
        .sql("SELECT DISTINCT path FROM fastscan_cache() WHERE path IS NOT NULL")
        .await?
        .show()
        .await
}
