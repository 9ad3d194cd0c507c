//! Plans and runs SQL statements.
//!
//! This takes the place of datafusion-cli's executor, which has no hook for how a result is
//! printed or for how a bucket is reached.

use std::time::Instant;

use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::logical_expr::{DdlStatement, LogicalPlan};
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::{ExecutionPlanProperties, execute_stream};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::{DFParser, Statement};
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::dialect::dialect_from_str;
use datafusion_cli::object_storage::is_stdin_location;

use crate::buckets::Buckets;
use crate::console::Failure;
use crate::piped_table;
use crate::printer::{Printer, ResultKind};

pub struct Executor {
    pub context: SessionContext,
    pub buckets: Buckets,
    pub printer: Printer,
}

impl Executor {
    /// Runs the statements in `sql` and prints their results, stopping at the first that fails.
    pub async fn run(&mut self, sql: &str) -> Result<(), Failure> {
        for statement in self.parse(sql)? {
            self.run_statement(statement).await?;
        }
        Ok(())
    }

    fn parse(&self, sql: &str) -> Result<Vec<Statement>> {
        let name = self.context.state_ref().read().config_options().sql_parser.dialect;
        let dialect = dialect_from_str(name)
            .ok_or_else(|| plan_datafusion_err!("{name} is not a SQL dialect"))?;
        Ok(DFParser::parse_sql_with_dialect(sql, dialect.as_ref())?.into())
    }

    async fn run_statement(&mut self, statement: Statement) -> Result<(), Failure> {
        let started = Instant::now();
        let shows_settings = matches!(&statement, Statement::Statement(sql)
            if matches!(**sql, ast::Statement::ShowVariable { .. }));
        let state = self.context.state();
        for table in state.resolve_table_references(&statement)? {
            // The name of a table in `FROM 's3://…'` is its URL.
            self.buckets.connect_if_new(&self.context, table.table()).await?;
        }
        let plan = state.statement_to_plan(statement).await?;
        let is_description = shows_settings
            || matches!(
                plan,
                LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) | LogicalPlan::DescribeTable(_)
            );
        let plan = self.execute(plan).await?.create_physical_plan().await?;
        let kind = if is_description {
            ResultKind::Description
        } else if plan.boundedness().is_unbounded() {
            ResultKind::Unbounded
        } else {
            ResultKind::Rows
        };
        if plan.boundedness().is_unbounded() && plan.pipeline_behavior() == EmissionType::Final {
            plan_err!("The query needs all of its input, but its source is unbounded")?;
        }
        let task = self.context.task_ctx();
        let values = task.session_config().options().format.clone();
        self.printer.print(execute_stream(plan, task)?, kind, &values, started).await
    }

    /// Connects to the buckets that `plan` names, and carries it out if it is DDL.
    async fn execute(&mut self, mut plan: LogicalPlan) -> Result<DataFrame> {
        let Self { context, buckets, .. } = self;
        match &mut plan {
            LogicalPlan::Copy(copy) => {
                buckets.connect(context, &copy.output_url, &copy.options).await?;
            }
            LogicalPlan::Ddl(DdlStatement::CreateExternalTable(create)) => {
                for location in &mut create.locations {
                    if is_stdin_location(location) {
                        *location = piped_table::location(context, &create.file_type).await?;
                    } else {
                        buckets.connect(context, location, &create.options).await?;
                    }
                }
            }
            _ => {}
        }
        let LogicalPlan::Ddl(DdlStatement::CreateExternalTable(create)) = &plan else {
            return context.execute_logical_plan(plan).await;
        };
        let error = match context.execute_logical_plan(plan.clone()).await {
            Ok(frame) => return Ok(frame),
            Err(error) => error,
        };
        let mut tries_again = false;
        for location in &create.locations {
            tries_again |= buckets.correct_region(context, location, &create.options, &error).await;
        }
        if tries_again { context.execute_logical_plan(plan).await } else { Err(error) }
    }
}
