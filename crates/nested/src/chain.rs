//! Follows an expression such as `s['events'][1]['code']` to the leaves of a file.
//!
//! The file's column may have been converted on the way, to the table's type or to a narrower one.
//! A chain takes its steps in the file's own value, and converts only what they reach.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::physical_expr::expressions::{Column, Literal, lit};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion_fastscan_common::adapter::{Retyping, Step, Stepped};
use datafusion_fastscan_common::casts::always_fits;
use datafusion_fastscan_common::leaves::{leaf_count, leaf_position, map_halves};
use datafusion_fastscan_common::{AccessTree, ColumnPath};
use datafusion_fastscan_scan::adapter::Slots;

use crate::functions::Function;

type Expr = Arc<dyn PhysicalExpr>;

/// A step from the first list or map on, and the field of the file that it reaches.
#[derive(Debug, Clone)]
struct Link {
    step: Step,
    field: FieldRef,
}

#[derive(Debug, Clone)]
pub(crate) struct Chain {
    /// As far as the steps lead through structs.
    pub path: ColumnPath,
    pub container: FieldRef,
    pub first_leaf: usize,
    links: Vec<Link>,
    /// From the innermost.
    retypings: Vec<Retyping>,
    /// Whether a step has led to a field that is not there.
    pub is_absent: bool,
    /// The type of the expression.
    pub data_type: DataType,
}

/// The function that `expr` calls, if it is one that we know, and its arguments.
pub(crate) fn call(expr: &Expr) -> Option<(Function, &[Expr])> {
    let call = expr.downcast_ref::<ScalarFunctionExpr>()?;
    Some((Function::of(call.fun())?, call.args()))
}

pub(crate) fn literal(expr: &Expr) -> Option<&ScalarValue> {
    expr.downcast_ref::<Literal>().map(Literal::value).filter(|value| !value.is_null())
}

impl Chain {
    pub fn parse(expr: &Expr, file: &mut Slots<'_>) -> Option<Self> {
        if let Some(column) = expr.downcast_ref::<Column>() {
            let path = ColumnPath::new(column.name());
            let (field, first_leaf) = file.find(&path)?;
            let (container, data_type) = (Arc::clone(field), field.data_type().clone());
            let (links, retypings) = Default::default();
            return Some(Self {
                path,
                container,
                first_leaf,
                links,
                retypings,
                is_absent: false,
                data_type,
            });
        }
        if let Some(input) = Retyping::input(expr) {
            let mut chain = Self::parse(input, file)?;
            let retyping = Retyping::of(expr, &chain.path, &chain.data_type)?;
            chain.data_type = retyping.target().clone();
            chain.retypings.push(retyping);
            return Some(chain);
        }
        match call(expr)? {
            (Function::Element, [list, position]) => {
                // DataFusion refuses a larger position.
                let ScalarValue::Int64(position) = literal(position)? else { return None };
                Self::parse(list, file)?
                    .then(Step::Item(i32::try_from((*position)?).ok()?.into()), file)
            }
            (Function::GetField, [base, names @ ..]) => {
                names.iter().try_fold(Self::parse(base, file)?, |chain, name| {
                    let name = literal(name)?;
                    let step = match map_halves(&chain.data_type) {
                        Some([key, _])
                            if *key.data_type() == name.data_type()
                                && !key.data_type().is_nested() =>
                        {
                            Step::Key(name.clone())
                        }
                        Some(_) => return None,
                        None => Step::Field(name.try_as_str()??.to_owned()),
                    };
                    chain.then(step, file)
                })
            }
            _ => None,
        }
    }

    /// This chain, one step longer.
    pub fn then(mut self, mut step: Step, file: &mut Slots<'_>) -> Option<Self> {
        if let (Step::Field(name), true) =
            (&step, self.links.is_empty() && self.retypings.is_empty() && !self.is_absent)
        {
            // The common case, which must not search a wide struct.
            self.path = self.path.field(name);
            let (field, first_leaf) = file.find(&self.path)?;
            return Some(Self {
                container: Arc::clone(field),
                first_leaf,
                data_type: field.data_type().clone(),
                ..self
            });
        }
        let Stepped::To(reached) = step.take(&self.data_type)? else { return None };
        self.data_type = reached.data_type().clone();
        for retyping in self.retypings.iter_mut().rev() {
            if !self.is_absent {
                match retyping.after(&mut step)? {
                    Stepped::To(inner) => *retyping = inner,
                    Stepped::Absent => self.is_absent = true,
                }
            }
        }
        if self.is_absent {
            return Some(self);
        }
        let stored = Arc::clone(self.stored());
        match (step.take(stored.data_type())?, step) {
            (Stepped::Absent, _) => self.is_absent = true,
            (Stepped::To(field), Step::Field(name)) if self.links.is_empty() => {
                self.path = self.path.field(name);
                (self.container, self.first_leaf) = (Arc::clone(field), file.find(&self.path)?.1);
            }
            (Stepped::To(field), step) => self.links.push(Link { step, field: Arc::clone(field) }),
        }
        Some(self)
    }

    /// The file's field that the steps reach.
    pub fn stored(&self) -> &FieldRef {
        self.links.last().map_or(&self.container, |link| &link.field)
    }

    /// Whether each conversion of the stored leaf keeps every value as it is.
    pub fn keeps_values(&self) -> bool {
        let targets = self.retypings.iter().map(Retyping::target);
        let sources = std::iter::once(self.stored().data_type()).chain(targets.clone());
        sources.zip(targets).all(|(from, to)| always_fits(from, to))
    }

    /// Whether the steps lead only through structs.
    pub fn ends_at_container(&self) -> bool {
        self.links.is_empty() && !self.is_absent
    }

    /// Leaves out of each conversion the fields that the next one drops, and returns what is then
    /// read of the stored value.
    fn narrow(&mut self) -> AccessTree {
        self.retypings
            .iter_mut()
            .rev()
            .fold(AccessTree::everything(), |wanted, retyping| retyping.narrow(&wanted))
    }

    /// Selects in `tree` what the value needs, or only what its shape does.
    pub fn select(mut self, tree: &mut AccessTree, only_shape: bool) {
        let below =
            if only_shape || self.is_absent { AccessTree::default() } else { self.narrow() };
        let names = self.links.into_iter().filter_map(|link| match link.step {
            Step::Field(name) => Some(name),
            Step::Key(_) => Some(String::new()),
            Step::Item(_) => None,
        });
        tree.graft(&self.path.segments().iter().cloned().chain(names).collect::<Vec<_>>(), &below);
    }

    /// If the steps take one item or value, and then lead through structs to a leaf: the first
    /// step and that leaf.
    pub fn item_leaf(&self) -> Option<(&Step, usize)> {
        let (first, rest) = self.links.split_first()?;
        if self.is_absent {
            return None;
        }
        let names = rest
            .iter()
            .map(|link| if let Step::Field(name) = &link.step { Some(name) } else { None });
        let within = leaf_position(first.field.data_type(), names.collect::<Option<Vec<_>>>()?)?;
        let keys = map_halves(self.container.data_type())
            .map_or(0, |[key, _]| leaf_count(key.data_type()));
        Some((&first.step, self.first_leaf + keys + within))
    }

    /// The stored value, by DataFusion's own functions on the slot of the whole container.
    pub fn read_stored(&self, slots: &mut Slots<'_>) -> Result<Expr> {
        if self.is_absent {
            return Ok(lit(ScalarValue::try_new_null(&self.data_type)?));
        }
        Ok(self.links.iter().fold(slots.read(&self.path)?, |input, link| {
            let (function, argument) = match &link.step {
                Step::Field(name) => (datafusion::functions::core::get_field(), lit(name.as_str())),
                Step::Key(key) => (datafusion::functions::core::get_field(), lit(key.clone())),
                Step::Item(position) => {
                    (datafusion_functions_nested::extract::array_element_udf(), lit(*position))
                }
            };
            let (name, field) =
                (function.name().to_owned(), Field::clone(&link.field).with_nullable(true));
            Arc::new(ScalarFunctionExpr::new(
                &name,
                function,
                vec![input, argument],
                field.into(),
                Arc::default(),
            ))
        }))
    }

    /// The expression's value, given the `stored` one.
    pub fn convert(mut self, mut stored: Expr) -> Expr {
        if !self.is_absent {
            self.narrow();
            let mut from = self.stored().data_type().clone();
            for retyping in self.retypings {
                let to = retyping.target().clone();
                stored = retyping.apply(stored, &std::mem::replace(&mut from, to));
            }
        }
        stored
    }
}
