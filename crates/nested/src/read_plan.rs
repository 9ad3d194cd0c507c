//! How one scan reads the files that share one schema.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{FieldRef, Fields, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, ScalarValue};
use datafusion::datasource::physical_plan::parquet::apply_file_schema_type_coercions;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::CastExpr;
use datafusion::physical_expr::simplifier::PhysicalExprSimplifier;
use datafusion::physical_expr_adapter::replace_columns_with_literals;
use datafusion_fastscan_common::adapter::UnreadableColumn;
use datafusion_fastscan_common::pruning::{is_widening, ordered_operand};
use datafusion_fastscan_common::{AccessTree, ColumnPath};
use datafusion_fastscan_footer::internal::{Footer, Layout, int96_for_table};

use crate::decode::Decoder;
use crate::filter::Filter;
use crate::opener::Scan;
use crate::prune::LeafPruning;
use crate::slots::Slots;
use crate::views::decode_as_views;

type Expr = Arc<dyn PhysicalExpr>;

#[derive(Debug)]
pub(crate) struct ReadPlan {
    /// The leaves that the scan touches.
    pub layout: Arc<Layout>,
    pub pruning: Option<LeafPruning>,
    /// The leaf by which row groups are ordered for a top-k.
    pub order_leaf: Option<usize>,
    pub filter: Option<Filter>,
    /// Decodes every slot, the filter's first.
    pub all: Decoder,
    /// Decode the filter's slots and the others, if there are both.
    pub split: Option<(Decoder, Decoder)>,
    slots: SchemaRef,
    outputs: Vec<Expr>,
    output_schema: SchemaRef,
}

impl ReadPlan {
    /// `constants` are the partition values that the scan's expressions read.
    pub async fn new(
        scan: &Scan,
        footer: &Footer,
        constants: &HashMap<&str, &ScalarValue>,
    ) -> Result<Self> {
        let file = footer.layout();
        let physical = match &scan.adapter {
            // A user's adapter may look at any column, and at the schema's metadata.
            Some(_) => with_int96(scan, file, footer.schema_with_metadata().await?)?,
            None => touched_part(scan, with_int96(scan, file, file.arrow().as_ref().clone())?),
        };
        let physical = Arc::new(with_views(scan, physical));
        let factory = scan.adapter.as_deref().unwrap_or(&scan.types);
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
        let predicate = scan.predicate.clone().map(adapt).transpose()?;
        let outputs: Vec<_> = scan.projection.expr_iter().map(adapt).collect::<Result<_>>()?;

        // The expressions now name the file's own columns, so narrowing suits any adapter.
        let mut access = AccessTree::default();
        outputs.iter().chain(&predicate).for_each(|expr| access.insert_expr(expr));
        let layout = footer.narrow(&access);
        let fields =
            with_views(scan, with_int96(scan, &layout, layout.arrow().as_ref().clone())?).fields;
        let fields = decode_as_views(fields, outputs.iter().chain(&predicate));

        let mut slots = Slots::new(&fields);
        let filter = predicate.as_ref().map(|p| Filter::new(p, scan.must_filter, &mut slots));
        let mut filter = filter.transpose()?.flatten();
        let filter_slots = slots.paths.len();
        let outputs = outputs.into_iter().map(|expr| slots.flatten(expr)).collect::<Result<_>>()?;
        let decoder = |paths: &[ColumnPath]| Decoder::new(paths, &layout, &fields, scan);
        let (first, rest) = slots.paths.split_at(filter_slots);
        let split = match first.is_empty() || rest.is_empty() {
            true => None,
            false => Some((decoder(first)?, decoder(rest)?)),
        };
        let other_leaves = split.as_ref().map_or(0, |(_, others)| others.leaves.len());
        if let Some(filter) = filter.as_mut().filter(|_| !scan.payoff.probing_pays(other_leaves)) {
            filter.leave_lookups_to_joins();
        }
        let order_key = scan.top_k.as_ref().and_then(|top_k| adapt(Arc::clone(&top_k.key)).ok());
        Ok(Self {
            pruning: predicate.map(|predicate| LeafPruning::new(predicate, &layout, &fields)),
            order_leaf: order_key
                .and_then(|key| layout.leaf_of(&ordered_operand(&key, &fields)?.0)),
            filter,
            all: decoder(&slots.paths)?,
            split,
            slots: slots.schema(),
            outputs,
            output_schema: Arc::clone(&scan.output_schema),
            layout,
        })
    }

    /// A batch of all slots.
    pub fn batch(&self, slots: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
        batch(&self.slots, slots, rows)
    }

    /// The scan's output for a batch of all slots.
    pub fn project(&self, slots: &RecordBatch) -> Result<RecordBatch> {
        let rows = slots.num_rows();
        let columns =
            self.outputs.iter().map(|expr| expr.evaluate(slots)?.into_array_of_size(rows));
        let columns: Vec<_> = columns.collect::<Result<_>>()?;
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

pub(crate) fn batch(
    schema: &SchemaRef,
    columns: Vec<ArrayRef>,
    rows: usize,
) -> Result<RecordBatch> {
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
fn touched_part(scan: &Scan, file: Schema) -> Schema {
    let is_touched = |field: &&FieldRef| scan.access.touches(field.name());
    let touched: Fields = file.fields().iter().filter(is_touched).cloned().collect();
    let wanted = scan.table.file_schema().fields().iter().filter(is_touched).count();
    if touched.len() < wanted { file } else { Schema::new(touched) }
}

/// Has the decoder produce the table's kind of strings, which saves a cast.
fn with_views(scan: &Scan, schema: Schema) -> Schema {
    apply_file_schema_type_coercions(scan.table.file_schema(), &schema).unwrap_or(schema)
}

fn with_int96(scan: &Scan, layout: &Layout, schema: Schema) -> Result<Schema> {
    let (table, has_adapter) = (scan.table.file_schema().fields(), scan.adapter.is_some());
    int96_for_table(layout.parquet(), schema, table, has_adapter, &scan.options)
}
