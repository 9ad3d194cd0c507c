//! Makes `->` and `->>` bind tighter than comparisons, as they do in PostgreSQL.
//!
//! DataFusion's default dialect reads `body->>'error' = 'timeout'` as
//! `body->>('error' = 'timeout')`, which nobody means. The parsed tree is rearranged here.

use std::convert::Infallible;
use std::mem::replace;
use std::ops::ControlFlow;

use datafusion::sql::parser::{CopyToSource, Statement};
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Value, visit_expressions_mut};

pub fn bind_tightly(statement: &mut Statement) {
    let ControlFlow::Continue(()) = match statement {
        Statement::Statement(sql) => visit_expressions_mut(sql, rearrange),
        Statement::Explain(explain) => return bind_tightly(&mut explain.statement),
        Statement::CopyTo(copy) => match &mut copy.source {
            CopyToSource::Query(query) => visit_expressions_mut(query, rearrange),
            CopyToSource::Relation(_) => return,
        },
        _ => return,
    };
}

/// The operator takes the operand next to it on each side, and the rest is put around it.
fn rearrange(expr: &mut Expr) -> ControlFlow<Infallible> {
    if let Expr::BinaryOp {
        left,
        op: op @ (BinaryOperator::Arrow | BinaryOperator::LongArrow),
        right,
    } = expr
    {
        let (mut before, mut after) = (take(left), take(right));
        let (json, key) = (last_operand(&mut before), first_operand(&mut after));
        *json = Expr::BinaryOp { left: take(json).into(), op: op.clone(), right: take(key).into() };
        *key = before;
        *expr = after;
    }
    ControlFlow::Continue(())
}

fn take(expr: &mut Expr) -> Expr {
    replace(expr, Expr::value(Value::Null))
}

/// Those that take what a lookup gives.
fn is_looser(op: &BinaryOperator) -> bool {
    use BinaryOperator::*;
    matches!(
        op,
        StringConcat
            | Eq
            | NotEq
            | Lt
            | LtEq
            | Gt
            | GtEq
            | Spaceship
            | PGRegexMatch
            | PGRegexIMatch
            | PGRegexNotMatch
            | PGRegexNotIMatch
    )
}

fn first_operand(expr: &mut Expr) -> &mut Expr {
    use Expr::*;
    if matches!(expr, BinaryOp { op, .. } if !is_looser(op)) {
        return expr;
    }
    match expr {
        BinaryOp { left: first, .. }
        | Like { expr: first, .. }
        | ILike { expr: first, .. }
        | SimilarTo { expr: first, .. }
        | InList { expr: first, .. }
        | InSubquery { expr: first, .. }
        | Between { expr: first, .. }
        | AnyOp { left: first, .. }
        | AllOp { left: first, .. }
        | IsNull(first)
        | IsNotNull(first)
        | IsDistinctFrom(first, _)
        | IsNotDistinctFrom(first, _) => first_operand(first),
        operand => operand,
    }
}

fn last_operand(expr: &mut Expr) -> &mut Expr {
    use Expr::*;
    if matches!(expr, BinaryOp { op, .. } if !is_looser(op)) {
        return expr;
    }
    match expr {
        BinaryOp { right: last, .. }
        | Like { pattern: last, .. }
        | ILike { pattern: last, .. }
        | Between { high: last, .. } => last_operand(last),
        operand => operand,
    }
}

#[cfg(test)]
mod tests {
    use datafusion::sql::parser::DFParser;
    use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;

    use super::*;

    #[test]
    fn conditions_are_read_as_postgresql_reads_them() {
        for condition in [
            "b->>'e' = 'x'",
            "'x' <> b->'a'->>0",
            "a->>'x' = b->>'y' AND NOT b->>'z' LIKE 'a%'",
            "b->'a'->>'e' IS NOT NULL OR b->>'n' IN ('1') OR b->>'n' BETWEEN 'a' AND 'b'",
            "b->>('e' = 'x') IS NULL",
            "b->>'e' || 'x' = 'yx'",
        ] {
            let sql = format!("EXPLAIN SELECT 1 WHERE {condition}");
            let mut parsed = DFParser::parse_sql(&sql).unwrap();
            let expected = DFParser::parse_sql_with_dialect(&sql, &PostgreSqlDialect {}).unwrap();
            assert_ne!(parsed, expected, "{condition}");
            bind_tightly(&mut parsed[0]);
            assert_eq!(parsed, expected, "{condition}");
        }
    }
}
