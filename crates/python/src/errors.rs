//! Turns errors into the exceptions of `fastscan.errors`.

use std::error::Error;

use datafusion::common::DataFusionError;
use datafusion_fastscan::{FileChanged, iceberg};
use pyo3::{PyErr, import_exception};

import_exception!(fastscan.errors, ExecutionError);
import_exception!(fastscan.errors, FileChangedError);
import_exception!(fastscan.errors, ForkError);
import_exception!(fastscan.errors, InternalError);
import_exception!(fastscan.errors, MemoryLimitError);
import_exception!(fastscan.errors, ParseError);
import_exception!(fastscan.errors, PlanError);
import_exception!(fastscan.errors, StorageError);

pub fn exception(error: DataFusionError) -> PyErr {
    use DataFusionError::*;

    let message = error.strip_backtrace();
    if FileChanged::behind(&error).is_some() {
        return FileChangedError::new_err(message);
    }
    let mut causes =
        std::iter::successors(Some(&error as &(dyn Error + 'static)), |error| (*error).source());
    match error.find_root() {
        SQL(..) => ParseError::new_err(message),
        Plan(_) | SchemaError(..) | Configuration(_) | NotImplemented(_) => {
            PlanError::new_err(message)
        }
        ResourcesExhausted(_) => MemoryLimitError::new_err(message),
        Internal(_) | ExecutionJoin(_) => InternalError::new_err(message),
        External(cause)
            if matches!(cause.downcast_ref(), Some(iceberg::Error::VersionNotFound { .. })) =>
        {
            PlanError::new_err(message)
        }
        _ if causes.any(|cause| {
            cause.is::<object_store::Error>()
                || cause.is::<std::io::Error>()
                || cause.is::<iceberg::Error>()
        }) =>
        {
            StorageError::new_err(message)
        }
        _ => ExecutionError::new_err(message),
    }
}
