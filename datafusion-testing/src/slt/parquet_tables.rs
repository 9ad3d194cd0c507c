//! Serves in-memory tables from Parquet files with tiny row groups and pages.
//!
//! Tables stay in memory for writes. Only the scans of a query are redirected, to files that are
//! written when a table's present rows are first read.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::{
    ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl,
};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::LogicalPlan;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use datafusion::parquet::file::properties::WriterProperties;

const MIN_GROUP_ROWS: usize = 3;
/// Large tables get larger row groups, or one of them would take minutes.
const MAX_GROUPS: usize = 24;
const MAX_FILES: usize = 3;

struct Written {
    table: Arc<dyn TableProvider>,
    batches: Vec<RecordBatch>,
    /// `None` if Parquet cannot hold these rows.
    files: Option<Arc<dyn TableProvider>>,
}

pub struct ParquetTables {
    folder: PathBuf,
    written: Vec<Written>,
}

impl ParquetTables {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, written: Vec::new() }
    }

    /// `plan`, reading files in the place of in-memory tables.
    pub fn redirect(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let redirected = plan.transform_up_with_subqueries(|mut node| {
            if let LogicalPlan::TableScan(scan) = &mut node
                && let Ok(table) = source_as_provider(&scan.source)
                && let Some(files) = self.files_of(&table)
            {
                scan.source = provider_as_source(files);
                return Ok(Transformed::yes(node));
            }
            Ok(Transformed::no(node))
        });
        Ok(redirected?.data)
    }

    fn files_of(&mut self, table: &Arc<dyn TableProvider>) -> Option<Arc<dyn TableProvider>> {
        let mut batches = Vec::new();
        for partition in &table.downcast_ref::<MemTable>()?.batches {
            batches.extend(partition.try_read().ok()?.iter().cloned());
        }
        let is_current = |written: &&Written| {
            Arc::ptr_eq(&written.table, table) && same_arrays(&written.batches, &batches)
        };
        if let Some(written) = self.written.iter().find(is_current) {
            return written.files.clone();
        }
        let folder = self.folder.join(self.written.len().to_string());
        // The writer panics on some types, such as unions.
        let files = catch_unwind(AssertUnwindSafe(|| write_table(&folder, table, &batches)));
        let files = files.ok().and_then(Result::ok).flatten();
        self.written.push(Written { table: Arc::clone(table), batches, files: files.clone() });
        files
    }
}

fn same_arrays(old: &[RecordBatch], new: &[RecordBatch]) -> bool {
    let addresses = |batches: &[RecordBatch]| -> Vec<_> {
        let arrays = batches.iter().flat_map(RecordBatch::columns);
        arrays.map(|array| Arc::as_ptr(array).cast::<()>()).collect()
    };
    addresses(old) == addresses(new)
}

/// `None` if the rows do not survive the trip through Parquet.
fn write_table(
    folder: &Path,
    table: &Arc<dyn TableProvider>,
    batches: &[RecordBatch],
) -> Result<Option<Arc<dyn TableProvider>>> {
    let rows = concat_batches(&table.schema(), batches)?;
    let count = rows.num_rows();
    let group_rows = count.div_ceil(MAX_GROUPS).max(MIN_GROUP_ROWS);
    let file_rows = count.div_ceil(MAX_FILES).max(2 * group_rows);
    std::fs::create_dir_all(folder)?;
    for (number, start) in (0..count.max(1)).step_by(file_rows).enumerate() {
        let part = rows.slice(start, file_rows.min(count - start));
        let path = folder.join(format!("{number}.parquet"));
        write_file(&path, &part, group_rows)?;
        let reader = ParquetRecordBatchReaderBuilder::try_new(File::open(path)?)?.build()?;
        let read: Vec<_> = reader.collect::<Result<_, _>>()?;
        if concat_batches(&part.schema(), &read)? != part {
            return Ok(None);
        }
    }
    let url = ListingTableUrl::parse(format!("{}/", folder.display()))?;
    let config = ListingTableConfig::new(url)
        .with_listing_options(ListingOptions::new(Arc::new(ParquetFormat::default())))
        .with_schema(table.schema());
    let constraints = table.constraints().cloned().unwrap_or_default();
    Ok(Some(Arc::new(ListingTable::try_new(config)?.with_constraints(constraints))))
}

fn write_file(path: &Path, rows: &RecordBatch, group_rows: usize) -> Result<()> {
    let page_rows = group_rows / MIN_GROUP_ROWS;
    let properties = WriterProperties::builder()
        .set_max_row_group_row_count(Some(group_rows))
        .set_data_page_row_count_limit(page_rows)
        .set_write_batch_size(page_rows)
        .set_bloom_filter_enabled(true)
        .build();
    let mut writer = ArrowWriter::try_new(File::create(path)?, rows.schema(), Some(properties))?;
    writer.write(rows)?;
    writer.close()?;
    Ok(())
}
