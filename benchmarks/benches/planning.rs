//! The cost of turning struct accesses into a leaf mask and a pruned schema.
//!
//! Throughput counts accesses plus leaves, so linear cost shows as a steady rate.

use std::sync::Arc;
use std::time::Duration;

use criterion::{BenchmarkId, Criterion, Throughput};
use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::functions::core::get_field;
use datafusion::parquet::arrow::ArrowSchemaConverter;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use datafusion::parquet::file::metadata::{FileMetaData, ParquetMetaData};
use datafusion::physical_expr::expressions::{Column, lit};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion_fastscan_nested::{AccessTree, LeafProjection};

const LEAVES_PER_GROUP: usize = 10;

/// One column `s`, whose groups each hold ten leaves.
fn schema(leaves: usize) -> SchemaRef {
    let leaf = |at| Field::new(format!("leaf_{at}"), DataType::Int64, true);
    let group: Fields = (0..LEAVES_PER_GROUP).map(leaf).collect();
    let group = |at| Field::new_struct(format!("group_{at}"), group.clone(), true);
    let groups: Fields = (0..leaves / LEAVES_PER_GROUP).map(group).collect();
    Arc::new(Schema::new(vec![Field::new_struct("s", groups, true)]))
}

fn metadata(schema: &Schema) -> Result<ArrowReaderMetadata> {
    let parquet = Arc::new(ArrowSchemaConverter::new().convert(schema)?);
    let file = ParquetMetaData::new(FileMetaData::new(2, 0, None, None, parquet, None), Vec::new());
    Ok(ArrowReaderMetadata::try_new(Arc::new(file), ArrowReaderOptions::new())?)
}

fn access(schema: &Schema, leaf: usize) -> Result<Arc<dyn PhysicalExpr>> {
    let group = lit(format!("group_{}", leaf / LEAVES_PER_GROUP));
    let leaf = lit(format!("leaf_{}", leaf % LEAVES_PER_GROUP));
    let arguments = vec![Arc::new(Column::new("s", 0)) as _, group, leaf];
    Ok(Arc::new(ScalarFunctionExpr::try_new(get_field(), arguments, schema, Arc::default())?))
}

fn main() -> Result<()> {
    let criterion = Criterion::default().warm_up_time(Duration::from_millis(300));
    let mut criterion = criterion.measurement_time(Duration::from_secs(1)).configure_from_args();
    let mut group = criterion.benchmark_group("planning");
    for leaves in [100, 1_000, 10_000] {
        let schema = schema(leaves);
        let metadata = metadata(&schema)?;
        for (name, count) in [("4 accesses", 4), ("every other leaf", leaves / 2)] {
            let accesses = (0..leaves).step_by(leaves / count).map(|leaf| access(&schema, leaf));
            let accesses = accesses.collect::<Result<Vec<_>>>()?;
            group.throughput(Throughput::Elements((count + leaves) as u64));
            group.bench_function(BenchmarkId::new(name, leaves), |bencher| {
                bencher.iter(|| {
                    let mut tree = AccessTree::default();
                    accesses.iter().for_each(|access| tree.insert_expr(access));
                    LeafProjection::new(&tree, &metadata)
                });
            });
        }
    }
    group.finish();
    Ok(())
}
