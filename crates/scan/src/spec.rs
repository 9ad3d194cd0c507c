//! What a scan is asked for, which all of its partitions share.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::config::ParquetOptions;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr_adapter::PhysicalExprAdapterFactory;
use datafusion_fastscan_common::adapter::TableTypes;
use datafusion_fastscan_common::{AccessTree, ColumnPath, RowFilterMode};
use parking_lot::Mutex;

use crate::adapter::PushdownAdapter;
use crate::prune::order::ReadOrder;
use crate::ranges::RowRanges;

/// A scan's expressions are over its table's schema.
#[derive(Debug)]
pub(crate) struct ScanSpec {
    pub table: TableSchema,
    pub projection: ProjectionExprs,
    pub output_schema: SchemaRef,
    /// The conjuncts that no operator above the scan applies, in the order in which they were written.
    pub required: Vec<Arc<dyn PhysicalExpr>>,
    /// The conjuncts that only save work, such as dynamic filters.
    pub optional: Vec<Arc<dyn PhysicalExpr>>,
    /// All conjuncts together.
    pub predicate: Option<Arc<dyn PhysicalExpr>>,
    /// The columns that any expression reads.
    pub access: AccessTree,
    /// The columns by whose bounds the scan or its table may prune, or answer an aggregate.
    pub bounded: Vec<ColumnPath>,
    pub user_adapter: Option<Arc<dyn PhysicalExprAdapterFactory>>,
    pub types: TableTypes,
    pub options: ParquetOptions,
    pub settings: Settings,
    pub limit: Option<usize>,
    pub batch_size: usize,
    pub order: Option<ReadOrder>,
    /// Set if the last two output columns are to say where each row is.
    pub locator: Option<Arc<Locator>>,
}

/// What the session had chosen when the scan was planned.
#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub adapter: Arc<dyn PushdownAdapter>,
    pub row_filter: RowFilterMode,
    pub uses_decoder: bool,
    pub assumes_no_nan: bool,
    /// A number that all the scans of one query share.
    pub query: u64,
}

/// Asks a scan for each row's [`FileNumber`] and its position in its file.
#[derive(Debug, Default)]
pub(crate) struct Locator {
    /// The files that were left out, since only DataFusion's opener can read them.
    pub unlocated: Mutex<HashSet<u32>>,
}

/// A file's place among those of its scan. This and the next two are `PartitionedFile` extensions.
#[derive(Debug, Clone, Copy)]
pub(crate) struct FileNumber(pub u32);

/// The only rows of a file that are wanted, counted from its start.
#[derive(Debug)]
pub(crate) struct WantedRows(pub RowRanges);

/// Says that this scan reads all byte ranges of a file, and may therefore share its rows out
/// evenly among them, even within a row group.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SharedByRows {
    pub partitions: usize,
}
