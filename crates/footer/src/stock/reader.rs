//! Checks what a reader factory returns, before DataFusion's opener sees it.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::ParquetFileReaderFactory;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_fastscan_common::adapter::UnreadableColumn;
use futures::FutureExt;
use futures::future::BoxFuture;

use super::int96_values::Int96Values;
use crate::damage::{describe_damage, first_damaged_page};
use crate::foreign::judged;

#[derive(Debug, Clone)]
pub(super) struct CheckedFactory {
    inner: Arc<dyn ParquetFileReaderFactory>,
    /// Our own factory has judged the statistics and verified the checksums already.
    is_foreign: bool,
    int96: Arc<Int96Values>,
}

impl CheckedFactory {
    pub fn new(
        inner: Arc<dyn ParquetFileReaderFactory>,
        is_foreign: bool,
        int96: Int96Values,
    ) -> Self {
        Self { inner, is_foreign, int96: Arc::new(int96) }
    }
}

impl ParquetFileReaderFactory for CheckedFactory {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        size_hint: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> datafusion::common::Result<Box<dyn AsyncFileReader + Send>> {
        let inner = self.inner.create_reader(partition, file.clone(), size_hint, metrics)?;
        Ok(Box::new(CheckedReader {
            inner,
            factory: self.clone(),
            file,
            partition,
            metadata: None,
        }))
    }
}

struct CheckedReader {
    inner: Box<dyn AsyncFileReader + Send>,
    factory: CheckedFactory,
    file: PartitionedFile,
    partition: usize,
    metadata: Option<Arc<ParquetMetaData>>,
}

impl CheckedReader {
    async fn verify(&mut self, ranges: &[Range<u64>], parts: &[Bytes]) -> Result<()> {
        if !self.factory.is_foreign {
            return Ok(());
        }
        let Some(page) = first_damaged_page(ranges, parts) else {
            return Ok(());
        };
        // The opener reads pages through a second reader if the first has loaded bloom filters.
        let metadata = match self.metadata.clone() {
            Some(metadata) => Some(metadata),
            None => self.inner.get_metadata(None).await.ok(),
        };
        let cause = UnreadableColumn::error(describe_damage(metadata.as_deref(), page));
        Err(ParquetError::External(Box::new(cause)))
    }
}

impl AsyncFileReader for CheckedReader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes>> {
        async move {
            let bytes = self.inner.get_bytes(range.clone()).await?;
            self.verify(&[range], std::slice::from_ref(&bytes)).await?;
            Ok(bytes)
        }
        .boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>>> {
        async move {
            let parts = self.inner.get_byte_ranges(ranges.clone()).await?;
            self.verify(&ranges, &parts).await?;
            Ok(parts)
        }
        .boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>>> {
        async move {
            let mut metadata = self.inner.get_metadata(options).await?;
            let (factory, file, partition) = (&self.factory, &self.file, self.partition);
            if factory.is_foreign {
                metadata = judged(metadata)?;
            }
            let new_reader = || {
                let reader =
                    factory.inner.create_reader(partition, file.clone(), None, &Default::default());
                Ok(reader.map_err(|cause| ParquetError::External(Box::new(cause)))? as _)
            };
            factory.int96.check(&metadata, new_reader).await?;
            Ok(Arc::clone(self.metadata.insert(metadata)))
        }
        .boxed()
    }
}
