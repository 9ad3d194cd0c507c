//! The functions of DataFusion whose meaning this crate relies on.

use datafusion::functions::core::getfield::GetFieldFunc;
use datafusion::logical_expr::ScalarUDF;
use datafusion_functions_nested::{array_has, cardinality, extract, length, map_keys};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Function {
    /// `s['field']` or `m['key']`.
    GetField,
    /// `list[position]`.
    Element,
    Length,
    Cardinality,
    MapKeys,
    Has,
    HasAny,
}

impl Function {
    /// A user's function of the same name is none of these.
    pub fn of(function: &ScalarUDF) -> Option<Self> {
        if function.inner().is::<GetFieldFunc>() {
            return Some(Self::GetField);
        }
        let known = [
            (extract::array_element_udf(), Self::Element),
            (length::array_length_udf(), Self::Length),
            (cardinality::cardinality_udf(), Self::Cardinality),
            (map_keys::map_keys_udf(), Self::MapKeys),
            (array_has::array_has_udf(), Self::Has),
            (array_has::array_has_any_udf(), Self::HasAny),
        ];
        known.into_iter().find_map(|(known, kind)| (*known == *function).then_some(kind))
    }
}
