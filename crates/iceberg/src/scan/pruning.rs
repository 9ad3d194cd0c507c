//! Prunes manifests and files by their partitions.
//!
//! A partition value that keeps its source's order gives bounds on that source, which prune as any
//! others do. A bucket is asked, as a bloom filter is, whether it may hold a value.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, HashSet};

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Fields, Schema};
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::conjunction_opt;
use datafusion_fastscan_common::pruning::{Bounds, Pruner, Summary};
use iceberg::spec::{PartitionField, PartitionSpec, TableMetadata, Transform};

use super::columns::schema::{check_readable, field_id};
use super::single_value::{decode, partition_value};
use super::snapshot::{ListedFile, Manifest};
use super::transforms::{bucket, result_type, source_range};

/// Given a container, a partition field, its position in the spec and its type: the least and the
/// greatest value that the container has in it.
type Values<'a> = &'a dyn Fn(usize, &PartitionField, usize, &DataType) -> Option<[ScalarValue; 2]>;

pub(super) struct PartitionPruner {
    pruner: Pruner,
    /// For each of the pruner's columns, its field ID if it is the source of a partition field.
    sources: Vec<Option<i32>>,
}

impl PartitionPruner {
    /// `None` if partitions cannot decide `filters`.
    pub fn new(
        session: &dyn Session,
        schema: &Schema,
        metadata: &TableMetadata,
        filters: &[Expr],
    ) -> Option<Self> {
        let parts = metadata.partition_specs_iter().flat_map(|spec| spec.fields());
        let partitioned_by: HashSet<_> = parts.map(|part| part.source_id).collect();
        if partitioned_by.is_empty() || !session.config_options().execution.parquet.pruning {
            return None;
        }
        let named: BTreeSet<_> =
            filters.iter().flat_map(Expr::column_refs).map(|column| &column.name).collect();
        let fields: Fields = named
            .into_iter()
            .filter_map(|name| Some(schema.fields().find(name)?.1.clone()))
            .collect();
        let names = DFSchema::try_from(Schema::new(fields.clone())).ok()?;
        let conjuncts = filters
            .iter()
            .filter_map(|filter| session.create_physical_expr(filter.clone(), &names).ok());
        let pruner = Pruner::new(&conjunction_opt(conjuncts)?, &fields)?;
        let sources = pruner.columns().iter().map(|(path, _)| {
            let field = path.find(&fields).filter(|field| check_readable(field).is_ok())?;
            field_id(field).filter(|id| partitioned_by.contains(id))
        });
        let sources: Vec<_> = sources.collect();
        sources.iter().any(Option::is_some).then_some(Self { pruner, sources })
    }

    /// For each manifest, whether it may list a file that matters.
    pub fn manifests(&self, manifests: &[Manifest]) -> Vec<bool> {
        let specs: Vec<_> = manifests.iter().map(|manifest| manifest.spec.as_ref()).collect();
        self.prune(&specs, &|at, part, position, data_type| {
            let ranges = &manifests[at].details.partitions;
            let range =
                ranges.get(position).filter(|_| ranges.len() == specs[at].fields().len())?;
            // PyIceberg's `add_files` records NULL for a file without statistics, except in a bucket.
            if range.has_null && !matches!(part.transform, Transform::Bucket(_)) {
                return None;
            }
            let [low, high] = range.bounds.as_ref()?;
            Some([decode(low, data_type)?, decode(high, data_type)?])
        })
    }

    /// For each file, whether it may hold a match.
    pub fn files(&self, files: &[&ListedFile]) -> Vec<bool> {
        let specs: Vec<_> = files.iter().map(|file| file.spec.as_ref()).collect();
        self.prune(&specs, &|at, part, _, data_type| {
            let value = partition_value(
                files[at].metrics.partition_value(part.field_id, &part.name)?,
                data_type,
            )?;
            (!value.is_null()).then(|| [value.clone(), value])
        })
    }

    fn prune(&self, specs: &[&PartitionSpec], values: Values<'_>) -> Vec<bool> {
        let parts = |column: usize, at: usize| {
            let of_column = specs[at]
                .fields()
                .iter()
                .enumerate()
                .filter(move |(_, part)| Some(part.source_id) == self.sources[column]);
            of_column.filter_map(move |(position, part)| {
                let data_type = result_type(part.transform, &self.pruner.columns()[column].1);
                Some((part.transform, values(at, part, position, &data_type)?))
            })
        };
        let bounds = self.pruner.columns().iter().enumerate().map(|(column, (_, source))| {
            self.sources[column]?;
            let summary = |at| {
                let ranges = parts(column, at)
                    .filter_map(|(transform, range)| source_range(transform, range, source));
                let narrowest = ranges.reduce(|[a, b], [c, d]| {
                    [if a < c { c } else { a }, if b < d { b } else { d }]
                });
                let (min, max) = narrowest.map(<(_, _)>::from).unzip();
                Summary { min, max, ..Summary::default() }.with_sound_bounds()
            };
            Some(Bounds::new(source, Vec::from_iter((0..specs.len()).map(summary)).iter()))
        });
        // The pruner asks about the same array for each container.
        let known = RefCell::new(HashMap::new());
        let may_hold = |column: usize, at: usize, wanted: &ArrayRef| {
            parts(column, at).all(|part| {
                let (
                    Transform::Bucket(count),
                    [ScalarValue::Int32(Some(low)), ScalarValue::Int32(Some(high))],
                ) = part
                else {
                    return true;
                };
                let mut known = known.borrow_mut();
                let buckets = known
                    .entry((std::sync::Arc::as_ptr(wanted).cast::<()>(), count))
                    .or_insert_with(|| {
                        let each = (0..wanted.len()).map(|nth| {
                            bucket(&ScalarValue::try_from_array(wanted, nth).ok()?, count)
                        });
                        each.collect::<Option<BTreeSet<_>>>()
                    });
                low > high
                    || buckets
                        .as_ref()
                        .is_none_or(|buckets| buckets.range(low..=high).next().is_some())
            })
        };
        self.pruner.prune_with(specs.len(), &bounds.collect::<Vec<_>>(), &may_hold)
    }
}
