//! Lets an access reach through the conversion of a nested value.
//!
//! `CAST(events AS …)[1]['code']` need not convert, or even read, all of `events`. It is the same
//! as converting `events[1]['code']`, provided that the conversion treats each field on its own.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::CastExpr;

use super::convert::Convert;
use super::mapping::{Child, Conform, FieldMapping};
use crate::access::AccessTree;
use crate::leaves::map_halves;
use crate::path::ColumnPath;

type Expr = Arc<dyn PhysicalExpr>;

/// One step into a nested value.
#[derive(Debug, Clone, PartialEq)]
pub enum Step {
    /// To a struct's field.
    Field(String),
    /// To the value of a map's first entry with this key.
    Key(ScalarValue),
    /// To a list's item, counted from 1, or from -1 at the end.
    Item(i64),
}

/// Where a step leads.
#[derive(Debug)]
pub enum Stepped<T> {
    /// To this.
    To(T),
    /// To a field that is not there, and so is NULL.
    Absent,
}

impl Step {
    /// The field that this step reaches in a value of `data_type`. A key takes the type of the
    /// map's keys. `None` if the step does not suit the type.
    pub fn take<'a>(&mut self, data_type: &'a DataType) -> Option<Stepped<&'a FieldRef>> {
        match (self, data_type) {
            (_, DataType::Null) => Some(Stepped::Absent),
            (Self::Field(name), DataType::Struct(fields)) => {
                Some(fields.find(name).map_or(Stepped::Absent, |(_, field)| Stepped::To(field)))
            }
            (Self::Item(_), DataType::List(item) | DataType::LargeList(item)) => {
                Some(Stepped::To(item))
            }
            (Self::Key(key), _) => {
                let ([keys, values], given) = (map_halves(data_type)?, key.data_type());
                let are_both = |test: fn(&DataType) -> bool| test(&given) && test(keys.data_type());
                if given != *keys.data_type()
                    && !are_both(DataType::is_string)
                    && !are_both(DataType::is_integer)
                {
                    return None;
                }
                *key = key.cast_to(keys.data_type()).ok()?;
                Some(Stepped::To(values))
            }
            _ => None,
        }
    }
}

/// A conversion that treats each field of a nested value on its own.
#[derive(Debug, Clone)]
pub struct Retyping {
    target: FieldRef,
    fields: Pairing,
}

#[derive(Debug, Clone)]
enum Pairing {
    ByName { column: ColumnPath, may_round: bool },
    Mapped(FieldMapping),
}

impl Retyping {
    /// The input of `expr`, if it converts to a nested type.
    pub fn input(expr: &Expr) -> Option<&Expr> {
        let target = if let Some(cast) = expr.downcast_ref::<CastExpr>() {
            cast.cast_type()
        } else if let Some(conform) = expr.downcast_ref::<Conform>() {
            conform.target.data_type()
        } else {
            expr.downcast_ref::<Convert>()?.target_type()
        };
        target.is_nested().then(|| expr.children()[0])
    }

    /// What `expr` does to its input, which is in `column` and has the type `from`.
    pub fn of(expr: &Expr, column: &ColumnPath, from: &DataType) -> Option<Self> {
        if let Some(Conform { mapping, target, .. }) = expr.downcast_ref() {
            return Some(Self {
                target: Arc::clone(target),
                fields: Pairing::Mapped(mapping.clone()),
            });
        }
        if let Some(convert) = expr.downcast_ref::<Convert>() {
            let fields =
                Pairing::ByName { column: convert.column.clone(), may_round: convert.may_round() };
            return Some(Self { target: Arc::clone(&convert.target), fields });
        }
        let cast = expr.downcast_ref::<CastExpr>()?;
        let is_by_name = !cast.cast_options().safe && casts_by_name(from, cast.cast_type(), false);
        is_by_name.then(|| Self::by_name(Arc::clone(cast.target_field()), column))
    }

    /// The conversion to `target` that pairs struct fields by name, and casts leaves.
    pub fn by_name(target: FieldRef, column: &ColumnPath) -> Self {
        Self { target, fields: Pairing::ByName { column: column.clone(), may_round: true } }
    }

    /// The type of its results.
    pub fn target(&self) -> &DataType {
        self.target.data_type()
    }

    /// The conversion of what `step` reaches in the result. `step` becomes the step that reaches
    /// the same in the input.
    pub fn after(&self, step: &mut Step) -> Option<Stepped<Self>> {
        let Stepped::To(field) = step.take(self.target())? else { return Some(Stepped::Absent) };
        let fields = match (&self.fields, step) {
            (Pairing::ByName { column, may_round }, Step::Field(name)) => Pairing::ByName {
                column: column.clone().field(name.as_str()),
                may_round: *may_round,
            },
            (by_name @ Pairing::ByName { .. }, _) => by_name.clone(),
            (Pairing::Mapped(FieldMapping::Struct(children)), Step::Field(name)) => {
                match children.get(name)? {
                    Child::Absent(value) => return value.is_null().then_some(Stepped::Absent),
                    Child::Stored(stored, mapping) => {
                        name.clone_from(stored);
                        Pairing::Mapped(mapping.clone())
                    }
                }
            }
            (Pairing::Mapped(FieldMapping::List(items)), Step::Item(_)) => {
                Pairing::Mapped(items.as_ref().clone())
            }
            (Pairing::Mapped(FieldMapping::Map(halves)), Step::Key(_)) => {
                Pairing::Mapped(halves[1].clone())
            }
            _ => return None,
        };
        Some(Stepped::To(Self {
            target: Arc::new(field.as_ref().clone().with_nullable(true)),
            fields,
        }))
    }

    /// Leaves only the `wanted` fields in its results, and returns what it then reads of its input.
    pub fn narrow(&mut self, wanted: &AccessTree) -> AccessTree {
        self.target = wanted.narrow(&self.target, false);
        match &self.fields {
            Pairing::ByName { .. } => AccessTree::of_shape(self.target()),
            Pairing::Mapped(mapping) => mapping.access(self.target()),
        }
    }

    /// `input`, which has the type `from`, converted.
    pub fn apply(self, input: Expr, from: &DataType) -> Expr {
        let is_plain = from == self.target() && self.target.extension_type_name().is_none();
        match self.fields {
            Pairing::ByName { .. } | Pairing::Mapped(FieldMapping::Leaf) if is_plain => input,
            Pairing::ByName { column, may_round } => {
                Arc::new(Convert::new(input, self.target, column, may_round))
            }
            Pairing::Mapped(mapping) => Arc::new(Conform { input, mapping, target: self.target }),
        }
    }
}

/// Whether `CAST` pairs all struct fields by name. Under a map it may go by position, unless the
/// names are the same, and so it may between two kinds of list.
fn casts_by_name(from: &DataType, to: &DataType, needs_same_names: bool) -> bool {
    match (from, to, map_halves(from).zip(map_halves(to))) {
        (DataType::Struct(from), DataType::Struct(to), _) => {
            from.iter().all(|from| match to.find(from.name()) {
                Some((_, to)) => casts_by_name(from.data_type(), to.data_type(), needs_same_names),
                None => !needs_same_names,
            })
        }
        (DataType::List(from), DataType::List(to), _)
        | (DataType::LargeList(from), DataType::LargeList(to), _) => {
            casts_by_name(from.data_type(), to.data_type(), needs_same_names)
        }
        (.., Some((from, to))) => {
            (0..2).all(|at| casts_by_name(from[at].data_type(), to[at].data_type(), true))
        }
        (DataType::FixedSizeList(from, length), DataType::FixedSizeList(to, same), _) => {
            length == same && casts_by_name(from.data_type(), to.data_type(), true)
        }
        _ => from == to || from.is_null() || !(from.is_nested() || to.is_nested()),
    }
}
