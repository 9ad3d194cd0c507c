//! Converts an array from its file's type to its table's, struct fields by name at any depth.

use std::fmt::Display;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, MapArray, StructArray, make_array, make_comparator, new_null_array,
};
use datafusion::arrow::compute::{CastOptions, SortOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::{DataFusionError, Result};
use datafusion::logical_expr::ColumnarValue;

use super::error::UnreadableColumn;
use crate::casts::{is_lossless, value_type};
use crate::leaves::{item_of, with_item};
use crate::path::ColumnPath;

/// The position of the field `name`. It is usually at `guess`, which saves a search.
pub(super) fn position_of(fields: &Fields, name: &str, guess: usize) -> Option<usize> {
    match fields.get(guess) {
        Some(field) if field.name() == name => Some(guess),
        _ => Some(fields.find(name)?.0),
    }
}

pub(super) struct Conversion {
    pub column: ColumnPath,
    pub may_round: bool,
}

impl Conversion {
    pub fn apply(&self, stored: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        let from = stored.data_type();
        let converted = match (from, to, item_of(from).zip(item_of(to))) {
            _ if from == to => return Ok(Arc::clone(stored)),
            (DataType::Null, ..) => return Ok(new_null_array(to, stored.len())),
            (DataType::Struct(_), DataType::Struct(fields), _) => {
                self.structs(stored.as_struct(), fields)?
            }
            (DataType::Map(..), DataType::Map(entries, sorted), _) => {
                self.maps(stored.as_map(), entries, *sorted)?
            }
            (.., Some((_, item))) => self.lists(stored, item, to)?,
            _ => return self.leaves(stored, to),
        };
        converted.map_err(|cause| self.failure(from, to, cause))
    }

    // These three fail on the outside if a child does, and on the inside if they themselves do.

    fn structs(
        &self,
        stored: &StructArray,
        fields: &Fields,
    ) -> Result<Result<ArrayRef, ArrowError>> {
        let child = |(position, field): (usize, &FieldRef)| {
            let Some(at) = position_of(stored.fields(), field.name(), position) else {
                return Ok(new_null_array(field.data_type(), stored.len()));
            };
            let column = self.column.clone().field(field.name());
            Self { column, may_round: self.may_round }.apply(stored.column(at), field.data_type())
        };
        let children = fields.iter().enumerate().map(child).collect::<Result<_>>()?;
        let (nulls, rows) = (stored.nulls().cloned(), stored.len());
        let converted = StructArray::try_new_with_length(fields.clone(), children, nulls, rows);
        Ok(converted.map(|converted| Arc::new(converted) as _))
    }

    /// Writers name a map's key and value differently, so these two go by position.
    fn maps(
        &self,
        stored: &MapArray,
        entries: &FieldRef,
        sorted: bool,
    ) -> Result<Result<ArrayRef, ArrowError>> {
        let DataType::Struct(pair) = entries.data_type() else {
            return Ok(Err(ArrowError::SchemaError("a map's entries must be structs".into())));
        };
        let halves = stored.entries().columns().iter().zip(pair);
        let halves = halves.map(|(half, field)| self.apply(half, field.data_type()));
        let pairs = StructArray::try_new(pair.clone(), halves.collect::<Result<_>>()?, None);
        let (offsets, nulls) = (stored.offsets().clone(), stored.nulls().cloned());
        let converted = pairs.and_then(|pairs| {
            MapArray::try_new(Arc::clone(entries), offsets, pairs, nulls, sorted)
        });
        Ok(converted.map(|converted| Arc::new(converted) as _))
    }

    /// First the items, then the kind of list.
    fn lists(
        &self,
        stored: &ArrayRef,
        item: &FieldRef,
        to: &DataType,
    ) -> Result<Result<ArrayRef, ArrowError>> {
        let data = stored.to_data();
        let items = self.apply(&make_array(data.child_data()[0].clone()), item.data_type())?;
        let same_kind = with_item(stored.data_type(), Arc::clone(item));
        let rebuilt = data.into_builder().data_type(same_kind).child_data(vec![items.to_data()]);
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        Ok(rebuilt.build().and_then(|data| cast_with_options(&make_array(data), to, &strict)))
    }

    fn leaves(&self, stored: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        let from = stored.data_type();
        let cast = |array: &ArrayRef, to| {
            ColumnarValue::Array(Arc::clone(array)).cast_to(to, None)?.into_array(array.len())
        };
        let converted = cast(stored, to).map_err(|cause| self.failure(from, to, cause))?;
        if self.may_round || is_lossless(from, to) || stored.logical_null_count() == stored.len() {
            return Ok(converted);
        }
        let (plain_from, plain_to) = (value_type(from), value_type(to));
        if (plain_from.is_temporal() && plain_to.is_numeric())
            || (plain_from.is_numeric() && plain_to.is_temporal())
        {
            return Err(self.failure(from, to, "a number has no unit of time"));
        }
        // A value is unchanged if casting it back gives the same value again.
        let restored = cast(&converted, plain_from).map_err(|e| self.failure(from, to, e))?;
        let original = cast(stored, plain_from)?;
        let compare = make_comparator(&original, &restored, SortOptions::default())?;
        let Some(row) = (0..stored.len()).find(|row| compare(*row, *row).is_ne()) else {
            return Ok(converted);
        };
        let (was, now) =
            (array_value_to_string(stored, row)?, array_value_to_string(&converted, row)?);
        Err(self.failure(from, to, format_args!("{was} would be read as {now}")))
    }

    fn failure(&self, from: &DataType, to: &DataType, cause: impl Display) -> DataFusionError {
        let is_too_fine = matches!((from, to), (DataType::Timestamp(from, _), DataType::Timestamp(to, _)) if from < to);
        let way_out = match self.may_round {
            _ if is_too_fine => "Declare it with a coarser unit, as in TIMESTAMP(6)",
            true => "Declare a type that holds its values",
            false => "Create the table again, or declare its columns",
        };
        UnreadableColumn::error(format_args!(
            "has column {} as {from}, but the table has it as {to}: {cause}. {way_out}",
            self.column
        ))
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{Float64Array, Int64Array, ListArray, StringArray};
    use datafusion::arrow::buffer::OffsetBuffer;
    use datafusion::arrow::datatypes::Field;

    use super::*;

    fn convert(stored: impl Array + 'static, to: &DataType, may_round: bool) -> Result<String> {
        let conversion = Conversion { column: ColumnPath::new("x"), may_round };
        let converted = conversion.apply(&(Arc::new(stored) as _), to)?;
        assert_eq!(converted.data_type(), to);
        Ok(array_value_to_string(&converted, 0)?)
    }

    #[test]
    fn only_values_that_would_change_are_refused() {
        let whole = Float64Array::from(vec![Some(2.0), None]);
        assert_eq!(convert(whole, &DataType::Int64, false).unwrap(), "2");
        let large = || Int64Array::from(vec![(1 << 53) + 1]);
        let error = convert(large(), &DataType::Float64, false).unwrap_err().to_string();
        assert!(
            error.contains("column x as Int64") && error.contains("9007199254740993"),
            "{error}"
        );
        assert_eq!(convert(large(), &DataType::Float64, true).unwrap(), "9007199254740992.0");
    }

    #[test]
    fn a_failed_cast_names_its_column() {
        let error = convert(StringArray::from(vec!["abc"]), &DataType::Int64, true).unwrap_err();
        let cause = UnreadableColumn::behind(&error).unwrap().to_string();
        assert!(cause.starts_with("has column x as Utf8") && cause.contains("abc"), "{cause}");
    }

    #[test]
    fn fields_go_by_name_when_the_kind_of_list_changes() {
        let number = |value: i64| Arc::new(Int64Array::from(vec![value])) as ArrayRef;
        let items = StructArray::try_from(vec![("b", number(2)), ("c", number(3))]).unwrap();
        let item = Arc::new(Field::new("element", items.data_type().clone(), true));
        let stored = ListArray::new(item, OffsetBuffer::from_lengths([1]), Arc::new(items), None);
        let fields = ["a", "b"].map(|name| Field::new(name, DataType::Int64, true));
        let to = DataType::new_large_list(DataType::Struct(fields.to_vec().into()), true);
        assert_eq!(convert(stored, &to, false).unwrap(), "[{a: , b: 2}]");
    }
}
