//! Arrow values as Python objects, and as text.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Float64Type, Int64Type, TimeUnit, UInt64Type};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::{Result, ScalarValue};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyTuple};

use crate::errors::exception;

type Object<'py> = Bound<'py, PyAny>;

pub fn tuples<'py>(py: Python<'py>, batch: &RecordBatch) -> PyResult<Vec<Bound<'py, PyTuple>>> {
    let columns =
        batch.columns().iter().map(|column| objects(py, column)).collect::<PyResult<Vec<_>>>()?;
    (0..batch.num_rows())
        .map(|row| PyTuple::new(py, columns.iter().map(|column| &column[row])))
        .collect()
}

pub fn texts(batch: &RecordBatch) -> Result<Vec<Vec<Option<String>>>> {
    let columns = batch.columns().iter().map(column_texts).collect::<Result<Vec<_>>>()?;
    Ok((0..batch.num_rows())
        .map(|row| columns.iter().map(|column| column[row].clone()).collect())
        .collect())
}

fn column_texts(array: &ArrayRef) -> Result<Vec<Option<String>>> {
    let (options, nulls) = (FormatOptions::default().with_null("NULL"), array.logical_nulls());
    let formatter = ArrayFormatter::try_new(array, &options)?;
    let is_valid = |row: usize| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
    (0..array.len())
        .map(|row| Ok(is_valid(row).then(|| formatter.value(row).try_to_string()).transpose()?))
        .collect()
}

fn cast(array: &dyn Array, to: &DataType) -> PyResult<ArrayRef> {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
        .map_err(|error| exception(error.into()))
}

fn each<'py, T, U: IntoPyObject<'py>>(
    py: Python<'py>,
    values: impl IntoIterator<Item = Option<T>>,
    convert: impl Fn(T) -> PyResult<U>,
) -> PyResult<Vec<Object<'py>>> {
    values.into_iter().map(|value| value.map(&convert).transpose()?.into_bound_py_any(py)).collect()
}

fn objects<'py>(py: Python<'py>, array: &ArrayRef) -> PyResult<Vec<Object<'py>>> {
    use DataType::*;

    let valid_rows = || (0..array.len()).map(|row| array.is_valid(row).then_some(row));
    match array.data_type() {
        Null => Ok(vec![py.None().into_bound(py); array.len()]),
        Boolean => each(py, array.as_boolean(), Ok),
        UInt64 => each(py, array.as_primitive::<UInt64Type>(), Ok),
        kind if kind.is_integer() => each(py, cast(array, &Int64)?.as_primitive::<Int64Type>(), Ok),
        kind if kind.is_floating() => {
            each(py, cast(array, &Float64)?.as_primitive::<Float64Type>(), Ok)
        }
        Utf8 | LargeUtf8 | Utf8View => each(py, cast(array, &Utf8View)?.as_string_view(), Ok),
        Binary | LargeBinary | BinaryView => {
            each(py, cast(array, &BinaryView)?.as_binary_view(), |bytes| {
                Ok(PyBytes::new(py, bytes))
            })
        }
        FixedSizeBinary(_) => {
            each(py, array.as_fixed_size_binary(), |bytes| Ok(PyBytes::new(py, bytes)))
        }
        kind if kind.is_decimal() => {
            let decimal = py.import("decimal")?.getattr("Decimal")?;
            each(py, column_texts(array).map_err(exception)?, |text| decimal.call1((text,)))
        }
        Date32 | Date64 | Time32(_) | Time64(_) | Timestamp(..) | Duration(_) => times(py, array),
        Dictionary(_, values) => objects(py, &cast(array, values)?),
        RunEndEncoded(_, values) => objects(py, &cast(array, values.data_type())?),
        List(_) => {
            each(py, array.as_list::<i32>().iter(), |items| PyList::new(py, objects(py, &items)?))
        }
        LargeList(_) => {
            each(py, array.as_list::<i64>().iter(), |items| PyList::new(py, objects(py, &items)?))
        }
        FixedSizeList(item, _) | ListView(item) | LargeListView(item) => {
            objects(py, &cast(array, &LargeList(item.clone()))?)
        }
        Struct(fields) => {
            let children = array
                .as_struct()
                .columns()
                .iter()
                .map(|child| objects(py, child))
                .collect::<PyResult<Vec<_>>>()?;
            each(py, valid_rows(), |row| {
                dictionary(
                    py,
                    fields.iter().zip(&children).map(|(field, child)| (field.name(), &child[row])),
                )
            })
        }
        // As pyarrow gives them, since keys may repeat or be unhashable.
        Map(..) => each(py, array.as_map().iter(), |entries| {
            Ok(Vec::from_iter(
                objects(py, entries.column(0))?.into_iter().zip(objects(py, entries.column(1))?),
            ))
        }),
        Union(..) => (0..array.len())
            .map(|row| Ok(objects(py, &array.as_union().value(row))?.remove(0)))
            .collect(),
        // An interval's months have no length in days.
        _ => {
            let parts = cast(array, &Interval(arrow::datatypes::IntervalUnit::MonthDayNano))?;
            each(py, valid_rows(), |row| {
                match ScalarValue::try_from_array(&parts, row).map_err(exception)? {
                    ScalarValue::IntervalMonthDayNano(Some(it)) => {
                        Ok(Some((it.months, it.days, it.nanoseconds)))
                    }
                    _ => Ok(None),
                }
            })
        }
    }
}

fn dictionary<'py, 'a>(
    py: Python<'py>,
    pairs: impl Iterator<Item = (&'a String, &'a Object<'py>)>,
) -> PyResult<Bound<'py, PyDict>>
where
    'py: 'a,
{
    let dictionary = PyDict::new(py);
    for (key, value) in pairs {
        dictionary.set_item(key, value)?;
    }
    Ok(dictionary)
}

/// Python's times end at microseconds, so nanoseconds are rounded down. Instants are in UTC.
fn times<'py>(py: Python<'py>, array: &ArrayRef) -> PyResult<Vec<Object<'py>>> {
    use DataType::*;

    let module = py.import("datetime")?;
    let (datetime, timedelta) = (module.getattr("datetime")?, module.getattr("timedelta")?);
    let nanos_per_tick: i128 = match array.data_type() {
        Date32 => 86_400_000_000_000,
        Time32(TimeUnit::Second) | Timestamp(TimeUnit::Second, _) | Duration(TimeUnit::Second) => {
            1_000_000_000
        }
        Date64
        | Time32(_)
        | Timestamp(TimeUnit::Millisecond, _)
        | Duration(TimeUnit::Millisecond) => 1_000_000,
        Time64(TimeUnit::Microsecond)
        | Timestamp(TimeUnit::Microsecond, _)
        | Duration(TimeUnit::Microsecond) => 1000,
        _ => 1,
    };
    let epoch = match array.data_type() {
        Date32 | Date64 => module.getattr("date")?.call1((1970, 1, 1))?,
        Timestamp(_, Some(_)) => {
            datetime.call1((1970, 1, 1, 0, 0, 0, 0, module.getattr("timezone")?.getattr("utc")?))?
        }
        Duration(_) => timedelta.call0()?,
        _ => datetime.call1((1970, 1, 1))?,
    };
    let ticks = match array.data_type() {
        Time32(_) => cast(&cast(array, &Int32)?, &Int64)?,
        _ => cast(array, &Int64)?,
    };
    each(py, ticks.as_primitive::<Int64Type>(), |ticks| {
        let moment = epoch.add(timedelta.call1((
            0,
            0,
            (i128::from(ticks) * nanos_per_tick).div_euclid(1000),
        ))?)?;
        if matches!(array.data_type(), Time32(_) | Time64(_)) {
            moment.call_method0("time")
        } else {
            Ok(moment)
        }
    })
}
