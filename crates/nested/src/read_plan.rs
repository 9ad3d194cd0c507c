//! How one scan reads the files that share one schema.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::{and, prep_null_mask_filter};
use datafusion::arrow::datatypes::{DataType, Fields, Schema, SchemaRef};
use datafusion::common::cast::as_boolean_array;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue};
use datafusion::datasource::physical_plan::parquet::apply_file_schema_type_coercions;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::expressions::{
    CastExpr, DynamicFilterPhysicalExpr, InListExpr, Literal, lit,
};
use datafusion::physical_expr::simplifier::PhysicalExprSimplifier;
use datafusion::physical_expr::{PhysicalExpr, conjunction_opt, split_conjunction};
use datafusion::physical_expr_adapter::{
    DefaultPhysicalExprAdapterFactory, replace_columns_with_literals,
};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion_fastscan_common::pruning::{is_widening, ordered_operand, value_type};
use datafusion_fastscan_common::{AccessTree, ColumnPath};
use datafusion_fastscan_footer::internal::{Footer, Layout, coerce_int96};

use crate::decode::Decoder;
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
        let visible = match &scan.adapter {
            // A user's adapter may look at any column, and at the schema's metadata.
            Some(_) => footer.schema_with_metadata().await?,
            None => {
                let touched =
                    file.arrow().fields().iter().filter(|f| scan.access.touches(f.name()));
                Schema::new(touched.cloned().collect::<Fields>())
            }
        };
        let physical = Arc::new(coerce(scan, file, visible)?);
        let factory = scan.adapter.as_deref().unwrap_or(&DefaultPhysicalExprAdapterFactory);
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
        let fields = coerce(scan, &layout, layout.arrow().as_ref().clone())?.fields;
        let fields = decode_as_views(fields, outputs.iter().chain(&predicate));

        let mut slots = Slots::new(&fields);
        let filter = predicate.as_ref().map(|p| Filter::new(p, scan.must_filter, &mut slots));
        let filter_slots = slots.paths.len();
        let outputs = outputs.into_iter().map(|expr| slots.flatten(expr)).collect::<Result<_>>()?;
        let decoder = |paths: &[ColumnPath]| Decoder::new(paths, &layout, &fields);
        let (first, rest) = slots.paths.split_at(filter_slots);
        let order_key = scan.top_k.as_ref().and_then(|top_k| adapt(Arc::clone(&top_k.key)).ok());
        Ok(Self {
            pruning: predicate.map(|predicate| LeafPruning::new(predicate, &layout, &fields)),
            order_leaf: order_key
                .and_then(|key| layout.leaf_of(&ordered_operand(&key, &fields)?.0)),
            filter: filter.transpose()?.flatten(),
            all: decoder(&slots.paths)?,
            split: match first.is_empty() || rest.is_empty() {
                true => None,
                false => Some((decoder(first)?, decoder(rest)?)),
            },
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
        batch(&self.output_schema, columns.collect::<Result<_>>()?, rows)
    }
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

/// Has the decoder produce the table's string and timestamp types, which saves a cast.
fn coerce(scan: &Scan, layout: &Layout, schema: Schema) -> Result<Schema> {
    let schema =
        apply_file_schema_type_coercions(scan.table.file_schema(), &schema).unwrap_or(schema);
    coerce_int96(layout.parquet(), schema, &scan.options)
}

/// The scan's predicate, over the first slots.
#[derive(Debug)]
pub(crate) struct Filter {
    whole: Expr,
    schema: SchemaRef,
    /// Whether a dynamic filter reads floats.
    has_float_keys: bool,
}

impl Filter {
    /// Unless the scan `must` apply it, an operator above does, and evaluating a volatile
    /// conjunct here too would drop rows twice.
    fn new(predicate: &Expr, must: bool, slots: &mut Slots<'_>) -> Result<Option<Self>> {
        let conjuncts = split_conjunction(predicate).into_iter();
        let kept =
            conjuncts.filter(|conjunct| !is_true(conjunct) && (must || !is_volatile(conjunct)));
        let Some(whole) = conjunction_opt(kept.cloned()) else {
            return Ok(None);
        };
        let (whole, schema) = (slots.flatten(whole)?, slots.schema());
        let has_float_keys = whole.exists(|node| Ok(float_keyed(node, &schema).is_some()))?;
        Ok(Some(Self { whole, schema, has_float_keys }))
    }

    /// The predicate as it stands. A join takes the two zeros as equal, but the list of keys in
    /// its filter does not. That list is left out, and the join drops the rows instead.
    fn current(&self) -> Result<Expr> {
        if !self.has_float_keys {
            return Ok(Arc::clone(&self.whole));
        }
        let without_lists = Arc::clone(&self.whole).transform_up(|node| {
            let Some(dynamic) = float_keyed(&node, &self.schema) else {
                return Ok(Transformed::no(node));
            };
            let keys = dynamic.children();
            let relaxed = dynamic.current()?.transform_down(|part| {
                Ok(match part {
                    // A list within a key is the query's own.
                    key if keys.contains(&&key) => {
                        Transformed::new(key, false, TreeNodeRecursion::Jump)
                    }
                    list if list.is::<InListExpr>() => Transformed::yes(lit(true)),
                    other => Transformed::no(other),
                })
            });
            Ok(Transformed::yes(relaxed?.data))
        });
        Ok(without_lists?.data)
    }

    /// Whether it is only dynamic filters that have not been given a condition yet.
    pub fn passes_everything(&self) -> bool {
        split_conjunction(&self.whole).into_iter().all(|conjunct| {
            let dynamic = conjunct.downcast_ref::<DynamicFilterPhysicalExpr>();
            dynamic.is_some_and(|dynamic| dynamic.current().is_ok_and(|now| is_true(&now)))
        })
    }

    /// A batch of the filter's slots.
    pub fn batch(&self, slots: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
        batch(&self.schema, slots, rows)
    }

    /// Which rows of `slots` pass. The mask has no NULLs.
    pub fn evaluate(&self, slots: &RecordBatch) -> Result<BooleanArray> {
        let (rows, whole) = (slots.num_rows(), self.current()?);
        if let Ok(value) = whole.evaluate(slots) {
            return evaluate_mask(value, rows);
        }
        // An earlier conjunct may guard a later one, as in `x <> 0 AND 10 / x > 1`.
        let mut mask = BooleanArray::from(vec![true; rows]);
        for conjunct in split_conjunction(&whole) {
            mask = and(&mask, &evaluate_mask(conjunct.evaluate_selection(slots, &mask)?, rows)?)?;
        }
        Ok(mask)
    }
}

fn float_keyed<'a>(expr: &'a Expr, schema: &Schema) -> Option<&'a DynamicFilterPhysicalExpr> {
    let may_hold_floats = |t: DataType| value_type(&t).is_floating() || t.is_nested();
    let is_float = |key: &Expr| key.data_type(schema).is_ok_and(may_hold_floats);
    let dynamic = expr.downcast_ref::<DynamicFilterPhysicalExpr>()?;
    dynamic.children().into_iter().any(is_float).then_some(dynamic)
}

fn is_true(expr: &Expr) -> bool {
    expr.downcast_ref::<Literal>()
        .is_some_and(|literal| *literal.value() == ScalarValue::from(true))
}

/// A condition's result as a mask in which NULL is false.
pub(crate) fn evaluate_mask(value: ColumnarValue, rows: usize) -> Result<BooleanArray> {
    let value =
        if value.data_type().is_null() { value.cast_to(&DataType::Boolean, None)? } else { value };
    let array = value.into_array(rows)?;
    let mask = as_boolean_array(&array)?;
    Ok(if mask.null_count() > 0 { prep_null_mask_filter(mask) } else { mask.clone() })
}
