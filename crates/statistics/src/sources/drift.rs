//! Notices a file, added since its table's schema was inferred, whose values a cast would round.

use std::collections::HashMap;

use datafusion::arrow::datatypes::{DataType, Fields};
use datafusion::common::Result;
use datafusion::config::ParquetOptions;
use datafusion_fastscan_common::ColumnPath;
use datafusion_fastscan_footer::internal::{Footer, coerce_int96};

/// Fails if reading `footer`'s file as `table` could silently change a value.
pub(crate) fn check(table: &Fields, footer: &Footer, options: &ParquetOptions) -> Result<()> {
    let layout = footer.layout();
    let file = coerce_int96(layout.parquet(), layout.arrow().as_ref().clone(), options)?;
    let Some((path, stored, wanted)) = rounded_field(table, file.fields(), None) else {
        return Ok(());
    };
    Err(footer.error(format_args!(
        "has column {path} as {stored}, but the table was created from files that have it as \
         {wanted}. Create the table again, or declare its columns"
    )))
}

/// A column, its type in the file and its type in the table.
type Rounded<'a> = (ColumnPath, &'a DataType, &'a DataType);

fn rounded_field<'a>(
    table: &'a Fields,
    file: &'a Fields,
    parent: Option<&ColumnPath>,
) -> Option<Rounded<'a>> {
    let wanted: HashMap<_, _> =
        table.iter().map(|field| (field.name(), field.data_type())).collect();
    file.iter().find_map(|field| {
        let (name, stored) = (field.name(), field.data_type());
        let wanted = wanted.get(name).filter(|wanted| **wanted != stored)?;
        let path = parent.map_or_else(|| ColumnPath::new(name), |path| path.clone().field(name));
        rounded(path, stored, wanted)
    })
}

/// A cast that overflows or cannot parse is an error already, and needs no check.
fn rounded<'a>(
    path: ColumnPath,
    stored: &'a DataType,
    wanted: &'a DataType,
) -> Option<Rounded<'a>> {
    use DataType::*;
    let rounds = match (stored, wanted) {
        (Struct(stored), Struct(wanted)) => return rounded_field(wanted, stored, Some(&path)),
        (
            List(stored) | LargeList(stored) | FixedSizeList(stored, _) | Map(stored, _),
            List(wanted) | LargeList(wanted) | FixedSizeList(wanted, _) | Map(wanted, _),
        ) => return rounded(path, stored.data_type(), wanted.data_type()),
        (Dictionary(_, stored), _) => return rounded(path, stored, wanted),
        (_, Dictionary(_, wanted)) => return rounded(path, stored, wanted),
        (
            Timestamp(stored, _) | Time32(stored) | Time64(stored) | Duration(stored),
            Timestamp(wanted, _) | Time32(wanted) | Time64(wanted) | Duration(wanted),
        ) => stored > wanted,
        (Timestamp(..), Date32 | Date64) => true,
        (_, Boolean) => stored.is_numeric(),
        (Float16 | Float32 | Float64, Float16 | Float32 | Float64) => {
            stored.primitive_width() > wanted.primitive_width()
        }
        (_, Float16 | Float32) => stored.is_numeric(),
        _ if stored.is_floating() => scale(wanted).is_some(),
        _ => scale(stored).zip(scale(wanted)).is_some_and(|(stored, wanted)| stored > wanted),
    };
    rounds.then_some((path, stored, wanted))
}

/// The digits after the point, for an exact type of number.
fn scale(data_type: &DataType) -> Option<i8> {
    use DataType::*;
    match data_type {
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => {
            Some(*scale)
        }
        _ => data_type.is_integer().then_some(0),
    }
}
