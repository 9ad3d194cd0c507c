//! Adds the JSON functions to a session, at no cost to the queries that call none.
//!
//! They come with a rewrite of casts. DataFusion applies rewrites to every plan, and builds each
//! table's whole schema again to do so, which on a wide table is a tenth of a quick query.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::function_rewrite::ApplyFunctionRewrites;

pub fn install(builder: &mut SessionStateBuilder) -> Result<()> {
    let mut json = SessionStateBuilder::new().build();
    datafusion_functions_json::register_all(&mut json)?;
    // Each alias has an entry too.
    let functions = json.scalar_functions().iter().filter(|(name, it)| *name == it.name());
    let own = functions.map(|(_, function)| Arc::clone(function));
    builder.scalar_functions().get_or_insert_default().extend(own);
    builder.expr_planners().get_or_insert_default().extend_from_slice(json.expr_planners());
    let rule = RewriteIfCalled {
        functions: json.scalar_functions().keys().cloned().collect(),
        rewrites: ApplyFunctionRewrites::new(json.analyzer().function_rewrites().to_vec()),
    };
    // Rewrites come before the coercion of types.
    builder.analyzer().get_or_insert_default().rules.insert(0, Arc::new(rule));
    Ok(())
}

#[derive(Debug)]
struct RewriteIfCalled {
    functions: HashSet<String>,
    rewrites: ApplyFunctionRewrites,
}

impl AnalyzerRule for RewriteIfCalled {
    fn analyze(&self, plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
        let is_call = |expr: &Expr| {
            Ok(matches!(expr, Expr::ScalarFunction(call) if self.functions.contains(call.name())))
        };
        let mut has_call = false;
        plan.apply_with_subqueries(|node| {
            node.apply_expressions(|expr| {
                has_call |= expr.exists(is_call)?;
                Ok(TreeNodeRecursion::Continue)
            })
        })?;
        if has_call { self.rewrites.analyze(plan, options) } else { Ok(plan) }
    }

    fn name(&self) -> &str {
        self.rewrites.name()
    }
}

#[cfg(test)]
mod tests {
    use datafusion::prelude::SessionContext;

    use super::*;

    #[tokio::test]
    async fn a_cast_is_rewritten_in_a_subquery_too() {
        let mut builder = SessionStateBuilder::new().with_default_features();
        install(&mut builder).unwrap();
        let context = SessionContext::new_with_state(builder.build());
        let sql = "SELECT (SELECT max((column1->'a')::BIGINT) FROM (VALUES ('{}'), ('[]')))";
        let plan = context.sql(sql).await.unwrap().into_optimized_plan().unwrap();
        assert!(plan.to_string().contains("json_get_int("), "{plan}");
    }
}
