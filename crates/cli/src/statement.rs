//! Runs SQL statements and prints their results.
//!
//! This takes the place of datafusion-cli's executor, which has no hook for how a result is
//! printed.

use std::time::Instant;

use datafusion::common::plan_err;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::{ExecutionPlanProperties, execute_stream};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;

use crate::console::Failure;
use crate::engine::Engine;
use crate::printer::{Printer, ResultKind};

pub struct Executor {
    pub engine: Engine,
    pub printer: Printer,
}

impl Executor {
    /// Runs the statements in `sql` and prints their results, stopping at the first that fails.
    pub async fn run(&mut self, sql: &str) -> Result<(), Failure> {
        for statement in self.engine.parse(sql)? {
            self.run_statement(statement).await?;
        }
        Ok(())
    }

    async fn run_statement(&mut self, statement: Statement) -> Result<(), Failure> {
        let started = Instant::now();
        let shows_settings = matches!(&statement, Statement::Statement(sql)
            if matches!(**sql, ast::Statement::ShowVariable { .. }));
        let plan = self.engine.plan(statement).await?;
        let is_description = shows_settings
            || matches!(
                plan,
                LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) | LogicalPlan::DescribeTable(_)
            );
        let plan = self.engine.execute(plan).await?.create_physical_plan().await?;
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
        let task = self.engine.context().task_ctx();
        let values = task.session_config().options().format.clone();
        self.printer.print(execute_stream(plan, task)?, kind, &values, started).await
    }
}
