//! The rows of a statement: a plan that runs each time that they are asked for, or rows at hand.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ffi::FFI_ArrowSchema;
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{common, execute_stream};
use datafusion::prelude::DataFrame;
use futures::{StreamExt, TryStreamExt, stream};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyTuple};

use crate::errors::exception;
use crate::runtime::{Inheritable, handle, run};
use crate::{rows, streams};

#[pyclass(frozen, module = "fastscan._native")]
pub struct Query(Inheritable<Source>);

#[derive(Clone)]
enum Source {
    Plan(Arc<DataFrame>),
    Rows(SchemaRef, Arc<[RecordBatch]>),
}

impl Source {
    /// Nothing is read until the stream is. Some consumers open one only for its schema.
    async fn open(self) -> Result<SendableRecordBatchStream> {
        Ok(match self {
            Self::Plan(frame) => {
                let (plan, task) =
                    (frame.create_physical_plan().await?, Arc::new(frame.task_ctx()));
                let schema = plan.schema();
                Box::pin(RecordBatchStreamAdapter::new(
                    schema,
                    stream::once(async { execute_stream(plan, task) }).try_flatten(),
                ))
            }
            Self::Rows(schema, batches) => Box::pin(RecordBatchStreamAdapter::new(
                schema,
                stream::iter(batches.to_vec()).map(Ok),
            )),
        })
    }

    async fn collect(self) -> Result<(SchemaRef, Vec<RecordBatch>)> {
        let stream = self.open().await?;
        Ok((stream.schema(), common::collect(stream).await?))
    }
}

impl Query {
    pub fn planned(frame: DataFrame) -> Self {
        Self(Inheritable::new(Source::Plan(Arc::new(frame))))
    }

    pub async fn collected(frame: DataFrame) -> Result<Self> {
        Source::Plan(Arc::new(frame)).collect().await.map(Self::of_rows)
    }

    fn of_rows((schema, batches): (SchemaRef, Vec<RecordBatch>)) -> Self {
        Self(Inheritable::new(Source::Rows(schema, batches.into())))
    }

    fn source(&self) -> PyResult<Source> {
        handle()?;
        Ok(Source::clone(&self.0))
    }

    fn schema(&self) -> SchemaRef {
        match &*self.0 {
            Source::Plan(frame) => Arc::clone(frame.schema().inner()),
            Source::Rows(schema, _) => Arc::clone(schema),
        }
    }
}

#[pymethods]
impl Query {
    fn columns(&self) -> Vec<String> {
        self.schema().fields().iter().map(|field| field.name().clone()).collect()
    }

    /// Runs it, and keeps the rows.
    fn collect(&self, py: Python<'_>) -> PyResult<Self> {
        run(py, self.source()?.collect()).map(Self::of_rows)
    }

    fn rows<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyTuple>>> {
        let mut all = Vec::new();
        for batch in run(py, self.source()?.collect())?.1 {
            py.check_signals()?;
            all.append(&mut rows::tuples(py, &batch)?);
        }
        Ok(all)
    }

    /// The first `limit` rows, with each value as text.
    fn texts(&self, py: Python<'_>, limit: usize) -> PyResult<Vec<Vec<Option<String>>>> {
        let source = self.source()?;
        run(py, async move {
            let limited = match source {
                // `EXPLAIN` must stay at the root of its plan.
                Source::Plan(frame) if !is_explain(&frame) => {
                    Source::Plan(Arc::new(DataFrame::clone(&frame).limit(0, Some(limit))?))
                }
                other => other,
            };
            let mut texts = Vec::new();
            for batch in limited.collect().await?.1 {
                texts.append(&mut rows::texts(
                    &batch.slice(0, batch.num_rows().min(limit - texts.len())),
                )?);
            }
            Ok(texts)
        })
    }

    /// The query that explains this one, unless this has already run.
    fn explain(&self, analyze: bool) -> PyResult<Option<Self>> {
        let Source::Plan(frame) = self.source()? else { return Ok(None) };
        DataFrame::clone(&frame)
            .explain(false, analyze)
            .map(|frame| Some(Self::planned(frame)))
            .map_err(exception)
    }

    fn stream_capsule<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        match self.source()? {
            Source::Rows(schema, batches) => streams::export_batches(py, schema, batches.to_vec()),
            plan => streams::export(py, run(py, plan.open())?),
        }
    }

    fn schema_capsule<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        // Only the physical plan knows the types that result once all operands are coerced.
        let schema = run(py, self.source()?.open())?.schema();
        let schema =
            FFI_ArrowSchema::try_from(schema.as_ref()).map_err(|error| exception(error.into()))?;
        PyCapsule::new_with_value(py, schema, c"arrow_schema")
    }
}

fn is_explain(frame: &DataFrame) -> bool {
    use datafusion::logical_expr::LogicalPlan::{Analyze, DescribeTable, Explain};
    matches!(frame.logical_plan(), Explain(_) | Analyze(_) | DescribeTable(_))
}
