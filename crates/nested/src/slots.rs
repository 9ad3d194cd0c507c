//! Flattens struct accesses: each path that expressions read becomes one column, a *slot*.
//!
//! Filter and output leaves can then be decoded apart and set side by side. Taking a slot out
//! of its struct also makes it NULL wherever a parent is, which `get_field` does not.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use datafusion::arrow::error::ArrowError;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, plan_datafusion_err};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion_fastscan_common::ColumnPath;
use datafusion_fastscan_common::upstream::required_fields::{inherit_nulls, struct_field};

/// Finds fields by name without searching, however many a struct has.
pub(crate) struct FieldIndex<'a> {
    root: &'a Fields,
    by_struct: HashMap<*const FieldRef, HashMap<&'a str, usize>>,
}

impl<'a> FieldIndex<'a> {
    pub fn new(root: &'a Fields) -> Self {
        Self { root, by_struct: HashMap::new() }
    }

    /// The position and field of each step of `path`, as far as it leads through structs.
    pub fn descend(&mut self, path: &ColumnPath) -> Vec<(usize, &'a FieldRef)> {
        let mut steps = Vec::new();
        let mut fields = self.root;
        for name in path.segments() {
            let positions = self.by_struct.entry(fields.as_ptr()).or_insert_with(|| {
                let named =
                    fields.iter().enumerate().map(|(at, field)| (field.name().as_str(), at));
                named.rev().collect()
            });
            let Some(&position) = positions.get(name.as_str()) else { break };
            steps.push((position, &fields[position]));
            let DataType::Struct(children) = fields[position].data_type() else { break };
            fields = children;
        }
        steps
    }
}

/// Assigns slots to the paths that expressions read, in order of first use.
pub(crate) struct Slots<'a> {
    index: FieldIndex<'a>,
    positions: HashMap<ColumnPath, usize>,
    pub paths: Vec<ColumnPath>,
    fields: Vec<Field>,
}

impl<'a> Slots<'a> {
    pub fn new(fields: &'a Fields) -> Self {
        let index = FieldIndex::new(fields);
        Self { index, positions: HashMap::new(), paths: Vec::new(), fields: Vec::new() }
    }

    /// The slots assigned so far.
    pub fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(self.fields.clone()))
    }

    /// `expr`, reading slots. Dynamic filters stay live: only their inputs are replaced.
    pub fn flatten(&mut self, expr: Arc<dyn PhysicalExpr>) -> Result<Arc<dyn PhysicalExpr>> {
        let flattened = expr.transform_down(|node| {
            let Some(path) = ColumnPath::from_physical(node.as_ref()) else {
                return Ok(Transformed::no(node));
            };
            let steps = self.index.descend(&path);
            // What is left of the path is keys into a map.
            let keys_left = path.segments().len() - steps.len();
            let children = node.children();
            if keys_left > 0 && keys_left + 1 >= children.len() && !children.is_empty() {
                return Ok(Transformed::no(node));
            }
            let missing = || plan_datafusion_err!("Column {path} is not in the file");
            let slot = self.slot(&steps).ok_or_else(missing)?;
            let replacement = match keys_left {
                0 => slot,
                _ => {
                    let keys = children[children.len() - keys_left..].iter().copied().cloned();
                    Arc::clone(&node)
                        .with_new_children(std::iter::once(slot).chain(keys).collect())?
                }
            };
            Ok(Transformed::new(replacement, true, TreeNodeRecursion::Jump))
        });
        Ok(flattened?.data)
    }

    fn slot(&mut self, steps: &[(usize, &FieldRef)]) -> Option<Arc<dyn PhysicalExpr>> {
        let root = ColumnPath::new(steps.first()?.1.name());
        let path = steps[1..].iter().fold(root, |path, (_, field)| path.field(field.name()));
        let field = steps.last()?.1;
        let position = *self.positions.entry(path).or_insert_with_key(|path| {
            let nullable = steps.iter().any(|(_, field)| field.is_nullable());
            self.fields
                .push(field.as_ref().clone().with_name(path.to_string()).with_nullable(nullable));
            self.paths.push(path.clone());
            self.paths.len() - 1
        });
        Some(Arc::new(Column::new(self.fields[position].name(), position)))
    }
}

/// Takes slots out of batches of one schema.
#[derive(Debug)]
pub(crate) struct Extractor(Vec<Vec<usize>>);

impl Extractor {
    pub fn new(paths: &[ColumnPath], fields: &Fields) -> Self {
        let mut index = FieldIndex::new(fields);
        let positions = |path| index.descend(path).into_iter().map(|(at, _)| at).collect();
        Self(paths.iter().map(positions).collect())
    }

    pub fn extract(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>, ArrowError> {
        let slot = |positions: &Vec<usize>| {
            let mut array = Arc::clone(batch.column(positions[0]));
            for position in &positions[1..] {
                array = struct_field(array.as_struct(), *position)?;
            }
            inherit_nulls(array)
        };
        self.0.iter().map(slot).collect()
    }
}
