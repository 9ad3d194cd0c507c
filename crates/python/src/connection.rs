//! A session, and the ways in which tables get into it.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::MemTable;
use datafusion::common::{DFSchema, ParamValues, Result, TableReference, plan_err};
use datafusion::logical_expr::{
    CreateExternalTable, DdlStatement, LogicalPlan, SetVariable, Statement,
};
use datafusion_fastscan_cli::Engine;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::errors::exception;
use crate::query::Query;
use crate::runtime::{Inheritable, handle, run};
use crate::{parameters, provider, streams};

#[pyclass(frozen, module = "fastscan._native")]
pub struct Connection(Inheritable<Arc<Engine>>);

impl Connection {
    fn run<T: Send + 'static, F>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(Arc<Engine>) -> F,
    ) -> PyResult<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        handle()?;
        run(py, work(Arc::clone(&self.0)))
    }
}

#[pymethods]
impl Connection {
    #[new]
    fn new(
        py: Python<'_>,
        settings: Vec<(String, String)>,
        fetch_credentials: bool,
    ) -> PyResult<Self> {
        let engine = run(py, async move {
            let engine = Engine::open(fetch_credentials).await?;
            for (variable, value) in settings {
                engine
                    .execute(LogicalPlan::Statement(Statement::SetVariable(SetVariable {
                        variable,
                        value,
                    })))
                    .await?;
            }
            Ok(engine)
        })?;
        Ok(Self(Inheritable::new(Arc::new(engine))))
    }

    /// Runs all but the last statement of `sql`, and that one too if it changes anything.
    fn sql(
        &self,
        py: Python<'_>,
        sql: String,
        values: Option<Bound<'_, PyAny>>,
    ) -> PyResult<Query> {
        let values = values.map(|values| parameters::convert(&values)).transpose()?;
        self.run(py, |engine| async move {
            let mut statements = engine.parse(&sql)?;
            let Some(last) = statements.pop() else {
                return plan_err!("There is no SQL statement to run");
            };
            if values.is_some() && !statements.is_empty() {
                return plan_err!("Parameters can only be given for a single statement");
            }
            for statement in statements {
                engine.execute(engine.plan(statement).await?).await?.collect().await?;
            }
            let plan = bind(engine.plan(last).await?, values)?;
            let frame = engine.execute(plan).await?;
            if writes(frame.logical_plan()) {
                Query::collected(frame).await
            } else {
                Ok(Query::planned(frame))
            }
        })
    }

    /// `CREATE OR REPLACE EXTERNAL TABLE`, with nothing parsed as SQL.
    fn register_files(
        &self,
        py: Python<'_>,
        name: String,
        format: String,
        location: String,
        options: HashMap<String, String>,
    ) -> PyResult<()> {
        let create = CreateExternalTable::builder(
            TableReference::bare(name),
            location,
            format,
            Arc::new(DFSchema::empty()),
        );
        let create = create.with_or_replace(true).with_options(options).build();
        self.run(py, |engine| async move {
            engine
                .execute(LogicalPlan::Ddl(DdlStatement::CreateExternalTable(create.into())))
                .await
                .map(drop)
        })
    }

    fn register_stream(
        &self,
        py: Python<'_>,
        name: String,
        stream: Bound<'_, PyCapsule>,
    ) -> PyResult<()> {
        handle()?;
        let (schema, batches) = streams::import(&stream)?;
        let (table, name) = (
            MemTable::try_new(schema, vec![batches]).map_err(exception)?,
            TableReference::bare(name),
        );
        self.run(py, |engine| async move { engine.replace(name, Arc::new(table)).await })
    }

    fn register_catalog(
        &self,
        py: Python<'_>,
        alias: String,
        uri: String,
        name: Option<String>,
        properties: HashMap<String, String>,
    ) -> PyResult<()> {
        self.run(py, |engine| async move {
            engine.attach(&alias, &uri, name.as_deref(), properties).await
        })
    }

    /// A capsule with the table `name`, for the `datafusion` package.
    fn export_table<'py>(
        &self,
        py: Python<'py>,
        name: Vec<String>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let runtime = handle()?;
        let table = self.run(py, |engine| async move {
            let name = match &name[..] {
                [table] => TableReference::bare(table.as_str()),
                [schema, table] => TableReference::partial(schema.as_str(), table.as_str()),
                [catalog, schema, table] => {
                    TableReference::full(catalog.as_str(), schema.as_str(), table.as_str())
                }
                _ => return plan_err!("A table's name has one to three parts"),
            };
            provider::export(engine, name, runtime).await
        })?;
        PyCapsule::new_with_value(py, table, c"datafusion_table_provider")
    }

    fn flush(&self, py: Python<'_>) -> PyResult<()> {
        self.run(py, |engine| async move {
            engine.flush().await;
            Ok(())
        })
    }
}

fn writes(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Analyze(analyze) => writes(&analyze.input),
        _ => matches!(plan, LogicalPlan::Dml(_) | LogicalPlan::Copy(_)),
    }
}

fn bind(plan: LogicalPlan, values: Option<ParamValues>) -> Result<LogicalPlan> {
    let Some(values) = values else { return Ok(plan) };
    let wanted = plan.get_parameter_names()?.len();
    match &values {
        ParamValues::List(given) if given.len() != wanted => {
            plan_err!("The statement has {wanted} parameters, but {} were given", given.len())
        }
        _ => plan.with_param_values(values),
    }
}
