//! Arrow streams in and out, through the C stream interface. No buffer is copied.
#![expect(unsafe_code, reason = "the interface is made of raw pointers")]

use arrow::array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ffi_stream::{ArrowArrayStreamReader, FFI_ArrowArrayStream};
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::errors::exception;
use crate::runtime::{FORKED, check_signals, handle, is_forked, run_checking};

const NAME: &std::ffi::CStr = c"arrow_array_stream";

/// Reads all of the stream in `capsule`.
pub fn import(capsule: &Bound<'_, PyCapsule>) -> PyResult<(SchemaRef, Vec<RecordBatch>)> {
    let pointer = capsule.pointer_checked(Some(NAME))?.cast();
    // SAFETY: by the Arrow PyCapsule protocol, a capsule of this name points to an
    // `ArrowArrayStream` that its consumer may move out. The capsule outlives the call.
    let stream = unsafe { FFI_ArrowArrayStream::from_raw(pointer.as_ptr()) };
    // The producer may need the GIL on another thread.
    capsule.py().detach(|| {
        let failed = |error: ArrowError| exception(error.into());
        let reader = ArrowArrayStreamReader::try_new(stream).map_err(failed)?;
        let schema = reader.schema();
        let batches = reader.map(|batch| check_signals().and_then(|()| batch.map_err(failed)));
        Ok((schema, batches.collect::<PyResult<_>>()?))
    })
}

pub fn export_batches(
    py: Python<'_>,
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
) -> PyResult<Bound<'_, PyCapsule>> {
    let reader = RecordBatchIterator::new(batches.into_iter().map(Ok), schema);
    PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(reader)), NAME)
}

/// The consumer sets the pace, so the query runs only a few batches ahead of it.
pub fn export(py: Python<'_>, stream: SendableRecordBatchStream) -> PyResult<Bound<'_, PyCapsule>> {
    let reader = Reader { schema: stream.schema(), stream: Some(stream), failure: None };
    PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(reader)), NAME)
}

struct Reader {
    schema: SchemaRef,
    stream: Option<SendableRecordBatchStream>,
    /// A stream that failed must not look as if it had ended.
    failure: Option<String>,
}

impl Reader {
    fn pull(&mut self) -> Result<Option<RecordBatch>, String> {
        if is_forked() {
            return Err(FORKED.into());
        }
        let Some(mut stream) = self.stream.take() else { return Ok(None) };
        let next = async move { Ok(stream.try_next().await?.map(|batch| (batch, stream))) };
        // SAFETY: this only reads a thread-local value, and may be called without the GIL.
        let is_python_thread = !unsafe { pyo3::ffi::PyGILState_GetThisThreadState() }.is_null();
        // A consumer's own thread must not ask for the GIL, which the thread that waits for it may
        // hold. A Python thread may be holding it itself.
        let outcome = match is_python_thread {
            true => Python::try_attach(|py| {
                py.detach(|| run_checking(next, check_signals))
                    .map_err(|error| interrupted(py, &error))
            }),
            false => {
                Some(run_checking(next, || Ok(())).map_err(|_| "the query cannot run".to_owned()))
            }
        };
        let next = outcome
            .ok_or("the interpreter is shutting down")??
            .map_err(|error| error.strip_backtrace())?;
        Ok(next.map(|(batch, stream)| {
            self.stream = Some(stream);
            batch
        }))
    }
}

/// The interface carries only a message, so Ctrl-C is raised again once the consumer has returned.
fn interrupted(py: Python<'_>, error: &PyErr) -> String {
    if error.is_instance_of::<PyKeyboardInterrupt>(py) {
        // SAFETY: this may be called at any time.
        unsafe { pyo3::ffi::PyErr_SetInterrupt() };
        return "the query was interrupted".into();
    }
    error.to_string()
}

impl Iterator for Reader {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.failure.clone().map_or_else(|| self.pull(), Err);
        // The message becomes a C string.
        next.map_err(|message| {
            ArrowError::ExternalError(self.failure.insert(message).replace('\0', "\\0").into())
        })
        .transpose()
    }
}

impl RecordBatchReader for Reader {
    fn schema(&self) -> SchemaRef {
        SchemaRef::clone(&self.schema)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let stream = self.stream.take();
        match is_forked() {
            true => std::mem::forget(stream),
            // Its tasks and files are given up within the runtime that they belong to.
            false => drop(handle().map(|runtime| runtime.spawn(async { drop(stream) }))),
        }
    }
}
