//! How one scan reads the files that share one schema.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, ScalarValue};
use datafusion::datasource::physical_plan::parquet::apply_file_schema_type_coercions;
use datafusion::parquet::schema::types::ColumnDescPtr;
use datafusion::physical_expr::expressions::CastExpr;
use datafusion::physical_expr::simplifier::PhysicalExprSimplifier;
use datafusion::physical_expr::{PhysicalExpr, conjunction_opt};
use datafusion::physical_expr_adapter::replace_columns_with_literals;
use datafusion_fastscan_common::ColumnPath;
use datafusion_fastscan_common::adapter::UnreadableColumn;
use datafusion_fastscan_common::leaves::leaf_types;
use datafusion_fastscan_common::pruning::{is_widening, ordered_operand};
use datafusion_fastscan_footer::internal::metadata::{Footer, Layout};
use datafusion_fastscan_footer::internal::schemas::int96_for_table;
use datafusion_fastscan_parquet::decode::{Reading, can_decode};

use self::fallback_columns::FallbackColumns;
use self::per_entry::PerEntry;
use crate::adapter::{Pushdown, Slot, schema_of};
use crate::filter::Filter;
use crate::filter::test::{SlotInfo, slots_of};
use crate::prune::leaves::LeafPruning;
use crate::remember::matches::conjunct_number;
use crate::remember::nan::FloatColumn;
use crate::spec::ScanSpec;

pub(crate) mod fallback_columns;
pub(crate) mod per_entry;
mod repeated;

type Expr = Arc<dyn PhysicalExpr>;

/// A slot, and how it is read.
#[derive(Debug)]
pub(crate) struct PlannedSlot {
    pub slot: Slot,
    /// Whether our decoder reads it. Otherwise the parquet crate does.
    pub has_decoder: bool,
    /// What our decoder reads of a list or map, and the type of each leaf.
    pub repeated: Option<(Reading, Vec<DataType>)>,
    /// Whether its pages are visited more than once, by two conjuncts or by one and the output.
    pub is_reused: bool,
    /// How the parquet crate reads it alone, if the filter needs that.
    pub fallback: Option<FallbackColumns>,
}

#[derive(Debug)]
pub(crate) struct ReadPlan {
    /// The leaves that the scan touches.
    pub layout: Arc<Layout>,
    pub pruning: Option<LeafPruning>,
    /// The leaf by which row groups are ordered for a top-k.
    pub order_leaf: Option<usize>,
    pub filter: Filter,
    pub floats: Vec<FloatColumn>,
    /// The slots that the output reads come first.
    pub slots: Vec<PlannedSlot>,
    pub output_slots: usize,
    /// How the parquet crate reads those of the output's slots that have no decoder.
    pub output_fallback: Option<FallbackColumns>,
    /// Whether the output has dictionary arrays, which differ from one row group to the next.
    pub yields_dictionaries: bool,
    /// For each slot, how many outputs read it.
    pub readers: Vec<usize>,
    /// The outputs that are worth computing once for each entry of a dictionary.
    pub per_entry: Vec<PerEntry>,
    output_slot_schema: SchemaRef,
    outputs: Vec<Expr>,
    output_schema: SchemaRef,
}

impl ReadPlan {
    /// `constants` are the partition values that the scan's expressions read.
    pub async fn new(
        scan: &ScanSpec,
        footer: &Footer,
        constants: &HashMap<&str, &ScalarValue>,
    ) -> Result<Self> {
        let file = footer.layout();
        let physical = match &scan.user_adapter {
            // A user's adapter may look at any column, and at the schema's metadata.
            Some(_) => with_int96(scan, file, footer.schema_with_metadata().await?)?,
            None => touched_part(scan, with_int96(scan, file, file.arrow().as_ref().clone())?),
        };
        let physical = Arc::new(with_views(scan, physical));
        let factory = scan.user_adapter.as_deref().unwrap_or(&scan.types);
        let adapter =
            factory.create(Arc::clone(scan.table.file_schema()), Arc::clone(&physical))?;
        let simplifier = PhysicalExprSimplifier::new(&physical);
        let adapt = |mut expr: Expr| {
            if !constants.is_empty() {
                expr = replace_columns_with_literals(expr, constants)?;
            }
            let expr = adapter.rewrite(expr)?;
            match converts_values(&expr, &physical)? {
                true => Ok(expr),
                false => simplifier.simplify(expr),
            }
        };
        let conjuncts = scan.required.iter().chain(&scan.optional).cloned();
        let exprs: Vec<_> =
            scan.projection.expr_iter().chain(conjuncts).map(adapt).collect::<Result<_>>()?;
        let output_count = scan.projection.as_ref().len();

        // The expressions now name the file's own columns, so narrowing suits any adapter.
        let layout = footer.narrow(&scan.settings.adapter.access(&exprs, physical.fields()));
        let fields =
            with_views(scan, with_int96(scan, &layout, layout.arrow().as_ref().clone())?).fields;
        let reads_items = |leaf: usize, data_type: &DataType| {
            let leaf = &layout.parquet().columns()[leaf];
            scan.settings.uses_decoder && leaf.max_rep_level() == 1 && can_decode(leaf, data_type)
        };
        let Pushdown { fields, slots, exprs: mut outputs } =
            scan.settings.adapter.push_down(exprs, fields, &reads_items)?;
        let conjuncts = outputs.split_off(output_count);
        let output_slots = outputs.iter().flat_map(slots_of).max().map_or(0, |last| last + 1);
        let output_slot_schema = schema_of(&slots[..output_slots]);

        let pruning = conjunction_opt(conjuncts.iter().cloned())
            .map(|it| LeafPruning::new(&it, &slots, &layout));
        let (per_entry, mut readers) = (PerEntry::among(&outputs, &slots)?, vec![0; output_slots]);
        outputs.iter().flat_map(slots_of).for_each(|slot| readers[slot] += 1);
        let slots = slots.into_iter().map(|slot| plan_slot(slot, scan, &layout));
        let mut slots = slots.collect::<Result<Vec<_>>>()?;
        let mut filter = plan_filter(scan, &conjuncts, &slots, output_slots);
        if let Some(cache) = footer.data_cache() {
            let slots: Vec<_> = slots.iter().map(|planned| &planned.slot).collect();
            filter.number_conjuncts(|expr| conjunct_number(expr, &slots, &layout, cache));
        }
        let mut is_read: Vec<_> = (0..slots.len()).map(|slot| slot < output_slots).collect();
        for at in filter.slots() {
            let planned = &mut slots[at];
            planned.is_reused |= std::mem::replace(&mut is_read[at], true);
            if !planned.has_decoder && planned.fallback.is_none() {
                planned.fallback = FallbackColumns::new(&[&planned.slot], &layout, &fields, scan)?;
            }
        }
        let left = slots[..output_slots].iter().filter(|planned| !planned.has_decoder);
        let left: Vec<_> = left.map(|planned| &planned.slot).collect();
        let order_key = scan.order.as_ref().and_then(|order| adapt(Arc::clone(&order.key)).ok());
        let float_leaf = |path: &ColumnPath| {
            let table = scan.table.file_schema();
            let is_float = scan.access.touches(path.root())
                && path.find(table.fields())?.data_type().is_floating();
            let stored = is_float
                .then(|| ordered_operand(&adapt(path.to_physical(table).ok()?).ok()?, &fields))??;
            // A wider float may overflow to infinity, but only a NaN becomes a NaN.
            stored.data_type.is_floating().then_some((path.clone(), layout.leaf_of(&stored.path)?))
        };
        let floats = scan.bounded.iter().filter_map(float_leaf).collect();
        let is_dictionary = |leaf: &&DataType| matches!(leaf, DataType::Dictionary(..));
        Ok(Self {
            pruning,
            order_leaf: order_key
                .and_then(|key| layout.leaf_of(&ordered_operand(&key, &fields)?.path)),
            output_fallback: FallbackColumns::new(&left, &layout, &fields, scan)?,
            yields_dictionaries: leaf_types(&fields).iter().any(is_dictionary),
            per_entry,
            readers,
            output_schema: Arc::clone(&scan.output_schema),
            filter,
            floats,
            slots,
            output_slots,
            output_slot_schema,
            outputs,
            layout,
        })
    }

    /// Whether a row group can be read in several windows at no extra cost. The parquet crate and
    /// the decoder of lists would start each from the top of their chunks.
    pub fn reads_in_windows(&self) -> bool {
        self.slots.iter().all(|planned| planned.has_decoder && planned.repeated.is_none())
    }

    /// How many columns the scan yields.
    pub fn output_count(&self) -> usize {
        self.outputs.len()
    }

    /// The scan's output for `rows` rows of the output's slots. Some of its columns may be `given`.
    pub fn project(
        &self,
        slots: Vec<ArrayRef>,
        rows: usize,
        given: Vec<Option<ArrayRef>>,
    ) -> Result<RecordBatch> {
        let slots = batch(&self.output_slot_schema, slots, rows)?;
        let column = |(expr, given): (&Expr, Option<_>)| {
            given.map_or_else(|| expr.evaluate(&slots)?.into_array_of_size(rows), Ok)
        };
        let columns: Vec<_> = self.outputs.iter().zip(given).map(column).collect::<Result<_>>()?;
        let mut outputs = self.output_schema.fields().iter().zip(&columns);
        if let Some((field, _)) = outputs.find(|(f, c)| !f.is_nullable() && c.null_count() > 0) {
            return Err(UnreadableColumn::error(format_args!(
                "has NULLs in column {}, which the table has as NOT NULL. \
                 Create the table again, or declare the column without NOT NULL",
                field.name()
            )));
        }
        batch(&self.output_schema, columns, rows)
    }
}

fn plan_slot(slot: Slot, scan: &ScanSpec, layout: &Layout) -> Result<PlannedSlot> {
    let repeated =
        if scan.settings.uses_decoder { repeated::reading(&slot, layout)? } else { None };
    let is_flat = |leaf: &ColumnDescPtr| {
        leaf.max_rep_level() == 0 && can_decode(leaf, slot.field.data_type())
    };
    let leaf = layout.parquet().columns().get(slot.first_leaf);
    let has_decoder =
        repeated.is_some() || (scan.settings.uses_decoder && leaf.is_some_and(is_flat));
    if !has_decoder {
        log::debug!(
            "The parquet crate decodes column {} of type {}",
            slot.path,
            slot.field.data_type()
        );
    }
    Ok(PlannedSlot { slot, has_decoder, repeated, is_reused: false, fallback: None })
}

fn plan_filter(
    scan: &ScanSpec,
    conjuncts: &[Expr],
    slots: &[PlannedSlot],
    output_slots: usize,
) -> Filter {
    let (required, optional) = conjuncts.split_at(scan.required.len());
    let info = |it: &PlannedSlot| SlotInfo {
        field: Arc::clone(&it.slot.field),
        has_decoder: it.has_decoder,
    };
    let tested: Vec<_> = conjuncts.iter().flat_map(slots_of).collect();
    let others = (0..output_slots).filter(|slot| !tested.contains(slot));
    let other_leaves = others.map(|slot| slots[slot].slot.leaves().count()).sum();
    let slots = if conjuncts.is_empty() { Vec::new() } else { slots.iter().map(info).collect() };
    Filter::new(required, optional, slots, scan.settings.row_filter, other_leaves)
}

fn batch(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)?)
}

/// Whether `expr` has a cast that DataFusion's simplifier might wrongly remove.
fn converts_values(expr: &Expr, schema: &Schema) -> Result<bool> {
    expr.exists(|node| {
        let Some(cast) = node.downcast_ref::<CastExpr>() else {
            return Ok(false);
        };
        let (from, to) = (cast.expr().data_type(schema), cast.cast_type());
        Ok(!to.is_nested() && !from.is_ok_and(|from| is_widening(&from, to)))
    })
}

/// The columns of `file` that the scan touches. If one is missing the adapter needs them all, to
/// see whether the file spells it in another letter case.
fn touched_part(scan: &ScanSpec, file: Schema) -> Schema {
    let is_touched = |field: &&FieldRef| scan.access.touches(field.name());
    let touched: Fields = file.fields().iter().filter(is_touched).cloned().collect();
    let wanted = scan.table.file_schema().fields().iter().filter(is_touched).count();
    if touched.len() < wanted { file } else { Schema::new(touched) }
}

/// Has the decoder produce the table's kind of strings, which saves a cast.
fn with_views(scan: &ScanSpec, schema: Schema) -> Schema {
    apply_file_schema_type_coercions(scan.table.file_schema(), &schema).unwrap_or(schema)
}

fn with_int96(scan: &ScanSpec, layout: &Layout, schema: Schema) -> Result<Schema> {
    let (table, has_adapter) = (scan.table.file_schema().fields(), scan.user_adapter.is_some());
    int96_for_table(layout.parquet(), schema, table, has_adapter, &scan.options)
}
