//! Python values as the parameters of a statement.

use std::collections::HashMap;

use arrow::datatypes::DataType;
use datafusion::common::{ParamValues, ScalarValue};
use datafusion::logical_expr::type_coercion::binary::type_union_resolution;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyByteArray, PyBytes, PyDict, PyFloat, PyList, PyString, PyTuple};

use crate::errors::exception;

/// A list that holds itself must not be followed for ever.
const MAX_DEPTH: usize = 32;
const MAX_DIGITS: usize = 38;

/// `values` is a list for `$1` and so on, or a dictionary for `$name`.
pub fn convert(values: &Bound<'_, PyAny>) -> PyResult<ParamValues> {
    if let Ok(named) = values.cast::<PyDict>() {
        let pairs =
            named.iter().map(|(name, value)| Ok((name.extract::<String>()?, scalar(&value, 0)?)));
        return Ok(pairs.collect::<PyResult<HashMap<_, _>>>()?.into());
    }
    Ok(values.try_iter()?.map(|value| scalar(&value?, 0)).collect::<PyResult<Vec<_>>>()?.into())
}

fn scalar(value: &Bound<'_, PyAny>, depth: usize) -> PyResult<ScalarValue> {
    let py = value.py();
    let class = |module: &str, name: &str| py.import(module)?.getattr(name);
    let is = |module, name| value.is_instance(&class(module, name)?);
    let micros = |span: Bound<'_, PyAny>| {
        span.floor_div(class("datetime", "timedelta")?.call1((0, 0, 1))?)?.extract::<i64>()
    };
    let part = |name: &str| value.getattr(name)?.extract::<i64>();
    Ok(if value.is_none() {
        ScalarValue::Null
    } else if value.is_instance_of::<PyBool>() {
        value.extract::<bool>()?.into()
    } else if value.is_instance_of::<PyString>() {
        value.extract::<String>()?.into()
    } else if value.is_instance_of::<PyFloat>() {
        value.extract::<f64>()?.into()
    } else if let Ok(number) = value.extract::<i64>() {
        number.into()
    } else if let Ok(number) = value.extract::<u64>() {
        number.into()
    } else if is("builtins", "int")? || is("decimal", "Decimal")? {
        decimal(&class("decimal", "Decimal")?.call1((value,))?)?
    } else if value.is_instance_of::<PyBytes>() || value.is_instance_of::<PyByteArray>() {
        ScalarValue::Binary(Some(value.extract()?))
    } else if is("datetime", "datetime")? {
        let is_aware = !value.call_method0("utcoffset")?.is_none();
        let zone = if is_aware {
            class("datetime", "timezone")?.getattr("utc")?
        } else {
            py.None().into_bound(py)
        };
        let time = micros(
            value.sub(class("datetime", "datetime")?.call1((1970, 1, 1, 0, 0, 0, 0, zone))?)?,
        )?;
        let zone = is_aware.then(|| "+00:00".into());
        // A pandas timestamp is a datetime with nanoseconds.
        match part("nanosecond")
            .ok()
            .filter(|nanos| *nanos != 0)
            .and_then(|nanos| time.checked_mul(1000)?.checked_add(nanos))
        {
            Some(nanos) => ScalarValue::TimestampNanosecond(Some(nanos), zone),
            None => ScalarValue::TimestampMicrosecond(Some(time), zone),
        }
    } else if is("datetime", "date")? {
        ScalarValue::Date32(Some(
            value
                .sub(class("datetime", "date")?.call1((1970, 1, 1))?)?
                .getattr("days")?
                .extract()?,
        ))
    } else if is("datetime", "time")? && value.getattr("tzinfo")?.is_none() {
        ScalarValue::Time64Microsecond(Some(
            ((part("hour")? * 60 + part("minute")?) * 60 + part("second")?) * 1_000_000
                + part("microsecond")?,
        ))
    } else if is("datetime", "timedelta")? {
        ScalarValue::DurationMicrosecond(Some(micros(value.clone())?))
    } else if is("uuid", "UUID")? {
        ScalarValue::FixedSizeBinary(16, Some(value.getattr("bytes")?.extract()?))
    } else if depth >= MAX_DEPTH {
        return Err(PyValueError::new_err(format!(
            "a parameter is nested more than {MAX_DEPTH} deep"
        )));
    } else if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() {
        list(value.try_iter()?.map(|item| scalar(&item?, depth + 1)).collect::<PyResult<_>>()?)?
    } else if value.hasattr("tolist")?
        && !value
            .getattr("dtype")
            .and_then(|it| it.getattr("kind")?.extract::<char>())
            .is_ok_and(|kind| "mM".contains(kind))
    {
        // NumPy's numbers and arrays. Its times would turn into plain integers.
        scalar(&value.call_method0("tolist")?, depth + 1)?
    } else {
        return Err(PyTypeError::new_err(format!(
            "a parameter cannot be of type {}",
            value.get_type().name()?
        )));
    })
}

fn decimal(value: &Bound<'_, PyAny>) -> PyResult<ScalarValue> {
    let too_long = || {
        PyValueError::new_err(format!(
            "a decimal parameter must be finite and have at most {MAX_DIGITS} digits"
        ))
    };
    let (sign, digits, exponent): (u8, Vec<u8>, i32) =
        value.call_method0("as_tuple")?.extract().map_err(|_| too_long())?;
    let (zeros, scale) = (exponent.max(0) as usize, exponent.min(0).unsigned_abs() as usize);
    let precision = (digits.len() + zeros).max(scale);
    if precision > MAX_DIGITS {
        return Err(too_long());
    }
    let number = digits.iter().fold(0, |number, digit| number * 10 + i128::from(*digit))
        * 10i128.pow(zeros as u32);
    Ok(ScalarValue::Decimal128(
        Some(if sign == 0 { number } else { -number }),
        precision as u8,
        scale as i8,
    ))
}

fn list(items: Vec<ScalarValue>) -> PyResult<ScalarValue> {
    let types: Vec<_> =
        items.iter().filter(|item| !item.is_null()).map(ScalarValue::data_type).collect();
    let mixes_text =
        types.iter().any(DataType::is_string) && !types.iter().all(DataType::is_string);
    let common = if types.is_empty() {
        Some(DataType::Null)
    } else {
        type_union_resolution(&types).filter(|_| !mixes_text)
    };
    let common = common
        .ok_or_else(|| PyTypeError::new_err("the items of a list parameter must be of one type"))?;
    let items = items
        .iter()
        .map(|item| item.cast_to(&common))
        .collect::<Result<Vec<_>, _>>()
        .map_err(exception)?;
    Ok(ScalarValue::List(ScalarValue::new_list_nullable(&items, &common)))
}
