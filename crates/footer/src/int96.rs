//! Reads INT96 timestamps without wrapping or rounding them.
//!
//! An INT96 holds a day and the nanoseconds into it, so no one Arrow type holds them all.
//! Nanoseconds end in 2262, and the parquet crate silently wraps a later year around. Microseconds
//! reach any year, but drop digits that Hive and Impala write. So the table's type chooses the
//! unit, and the values are then checked against it.

use std::sync::Arc;

use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields, Schema, TimeUnit};
use datafusion::common::{Result, config_err};
use datafusion::config::ParquetOptions;
use datafusion::parquet::basic::Type as Physical;
use datafusion::parquet::schema::types::{ColumnDescriptor, SchemaDescriptor};
use datafusion_fastscan_common::adapter::TableTypes;
use datafusion_fastscan_common::casts::value_type;
use datafusion_fastscan_common::leaves::{item_of, leaf_types, with_item};

const NANOSECONDS: DataType = DataType::Timestamp(TimeUnit::Nanosecond, None);
pub(crate) const MICROSECONDS: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

/// Whether `parquet` has an INT96 leaf.
pub(crate) fn has_int96(parquet: &SchemaDescriptor) -> bool {
    parquet.columns().iter().any(|leaf| leaf.physical_type() == Physical::INT96)
}

/// The type that `coerce_int96` and `coerce_int96_tz` ask for, if they are set.
pub(crate) fn coerced_type(options: &ParquetOptions) -> Result<Option<DataType>> {
    let unit = match options.coerce_int96.as_deref().map(str::to_ascii_lowercase).as_deref() {
        None => return Ok(None),
        Some("s") => TimeUnit::Second,
        Some("ms") => TimeUnit::Millisecond,
        Some("us") => TimeUnit::Microsecond,
        Some("ns") => TimeUnit::Nanosecond,
        Some(other) => {
            return config_err!(
                "Unknown or unsupported parquet coerce_int96: {other}. Use ns, us, ms or s"
            );
        }
    };
    let zone = options.coerce_int96_tz.as_deref();
    if let Some(Err(cause)) = zone.map(str::parse::<Tz>) {
        return config_err!(
            "Invalid parquet coerce_int96_tz {:?}: {cause}",
            zone.unwrap_or_default()
        );
    }
    Ok(Some(DataType::Timestamp(unit, zone.map(Arc::from))))
}

/// Whether `table` holds times, and none of them in nanoseconds.
pub(crate) fn suits_microseconds(table: &Fields) -> bool {
    let types = leaf_types(table);
    types.iter().any(|leaf| is_coarse(leaf))
        && !types.iter().any(|leaf| matches!(leaf, DataType::Timestamp(TimeUnit::Nanosecond, _)))
}

fn is_coarse(data_type: &DataType) -> bool {
    match data_type {
        DataType::Timestamp(unit, _) => *unit != TimeUnit::Nanosecond,
        other => matches!(other, DataType::Date32 | DataType::Date64),
    }
}

/// `schema`, which describes all of `parquet`, with its INT96 leaves in the unit to decode for
/// `table`. With an adapter of the user's own, a name does not say which column a leaf feeds.
pub fn int96_for_table(
    parquet: &SchemaDescriptor,
    schema: Schema,
    table: &Fields,
    has_adapter: bool,
    options: &ParquetOptions,
) -> Result<Schema> {
    let coerced = coerced_type(options)?;
    if !has_int96(parquet) {
        return Ok(schema);
    }
    let for_all =
        coerced.or_else(|| (has_adapter && suits_microseconds(table)).then_some(MICROSECONDS));
    let choose = |wanted: Option<&DataType>| match &for_all {
        Some(chosen) => chosen.clone(),
        None if !has_adapter && wanted.is_some_and(is_coarse) => MICROSECONDS,
        None => NANOSECONDS,
    };
    Ok(Retyping { parquet, next_leaf: 0, choose: &choose }.schema(schema, Some(table)))
}

/// `schema`, which describes all of `parquet`, with its INT96 leaves as `chosen`.
pub(crate) fn int96_as(parquet: &SchemaDescriptor, schema: Schema, chosen: &DataType) -> Schema {
    if !has_int96(parquet) {
        return schema;
    }
    Retyping { parquet, next_leaf: 0, choose: &|_| chosen.clone() }.schema(schema, None)
}

/// A walk over a file's fields, beside the table's fields of the same names.
struct Retyping<'a> {
    parquet: &'a SchemaDescriptor,
    next_leaf: usize,
    choose: &'a dyn Fn(Option<&DataType>) -> DataType,
}

impl Retyping<'_> {
    fn schema(mut self, schema: Schema, table: Option<&Fields>) -> Schema {
        Schema::new_with_metadata(self.fields(&schema.fields, table), schema.metadata)
    }

    fn fields(&mut self, file: &Fields, table: Option<&Fields>) -> Fields {
        let retyped = file.iter().map(|field| {
            let wanted = table.and_then(|table| table.find(field.name()));
            self.field(field, wanted.map(|(_, wanted)| wanted.data_type()))
        });
        retyped.collect()
    }

    fn field(&mut self, field: &FieldRef, wanted: Option<&DataType>) -> FieldRef {
        let stored = field.data_type();
        let data_type = if let DataType::Struct(children) = stored {
            let table = if let Some(DataType::Struct(table)) = wanted { Some(table) } else { None };
            DataType::Struct(self.fields(children, table))
        } else if let Some(item) = item_of(stored) {
            with_item(stored, self.field(item, wanted.and_then(item_of).map(|f| f.data_type())))
        } else {
            self.next_leaf += 1;
            let is_int96 =
                self.parquet.column(self.next_leaf - 1).physical_type() == Physical::INT96;
            // Any other type comes from the writer's own Arrow schema. The parquet crate panics
            // if that is a dictionary.
            match value_type(stored) {
                _ if !is_int96 => return Arc::clone(field),
                &NANOSECONDS => (self.choose)(wanted.map(value_type)),
                other => other.clone(),
            }
        };
        Arc::new(field.as_ref().clone().with_data_type(data_type))
    }
}

/// What the values of an INT96 leaf must satisfy to be decoded unchanged.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Int96Check {
    /// They lie in the years that nanoseconds reach.
    FitsNanoseconds,
    /// They have no digits below a microsecond.
    WholeMicroseconds,
}

impl Int96Check {
    /// The check for decoding `leaf` as `decoded`, if it needs one.
    pub fn of(
        leaf: &ColumnDescriptor,
        decoded: &DataType,
        types: TableTypes,
        options: &ParquetOptions,
    ) -> Option<Self> {
        let may_round = types == TableTypes::Declared || options.coerce_int96.is_some();
        match (leaf.physical_type(), decoded) {
            (Physical::INT96, DataType::Timestamp(TimeUnit::Nanosecond, _)) => {
                Some(Self::FitsNanoseconds)
            }
            (Physical::INT96, DataType::Timestamp(TimeUnit::Microsecond, _)) if !may_round => {
                Some(Self::WholeMicroseconds)
            }
            _ => None,
        }
    }

    /// Whether the time that is `nanoseconds` after 1970 passes.
    pub fn passes(self, nanoseconds: i128) -> bool {
        match self {
            Self::FitsNanoseconds => i64::try_from(nanoseconds).is_ok(),
            Self::WholeMicroseconds => nanoseconds % 1000 == 0,
        }
    }

    /// Why `leaf` cannot be read, continuing a sentence about its file.
    pub fn failure(self, leaf: &ColumnDescriptor) -> String {
        let column = leaf.path().string();
        match self {
            Self::FitsNanoseconds => format!(
                "has a time in column {column} outside the years 1677 to 2262, which nanoseconds \
                 cannot hold. Declare the column as TIMESTAMP(6), or set \
                 datafusion.execution.parquet.coerce_int96 to 'us' and create the table again"
            ),
            Self::WholeMicroseconds => format!(
                "has nanoseconds in column {column}, but the table has it in microseconds. \
                 Create the table again, or declare its columns"
            ),
        }
    }
}
