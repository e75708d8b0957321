//! The parser lets `IS DISTINCT FROM` take everything after it, so `a IS DISTINCT FROM b AND c` compares `a` with
//! `b AND c`. Here the condition is put together again.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::BinaryOperator::{And, Or};
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Query, UnaryOperator, Value, VisitorMut};

use crate::walk::walk_mut;

pub(super) fn mend(query: &mut Query) {
    let _ = walk_mut(query, &mut Conditions);
}

pub(super) fn is_misread(expr: &Expr) -> bool {
    matches!(expr, Expr::IsDistinctFrom(_, right) | Expr::IsNotDistinctFrom(_, right) if matches!(**right, Expr::BinaryOp { op: And | Or, .. }))
}

/// A condition as it was written: its first term, and each later one with the AND or OR before it.
fn terms(expr: Expr) -> (Expr, Vec<(BinaryOperator, Expr)>) {
    let around_first = |inner: Box<Expr>, wrap: &dyn Fn(Box<Expr>) -> Expr| {
        let (first, rest) = terms(*inner);
        (wrap(first.into()), rest)
    };
    match expr {
        Expr::BinaryOp { left, op: op @ (And | Or), right } => {
            let ((first, mut rest), (next, after)) = (terms(*left), terms(*right));
            rest.push((op, next));
            rest.extend(after);
            (first, rest)
        }
        Expr::UnaryOp { op: op @ UnaryOperator::Not, expr } => around_first(expr, &|expr| Expr::UnaryOp { op, expr }),
        Expr::IsDistinctFrom(left, right) => around_first(right, &|right| Expr::IsDistinctFrom(left.clone(), right)),
        Expr::IsNotDistinctFrom(left, right) => {
            around_first(right, &|right| Expr::IsNotDistinctFrom(left.clone(), right))
        }
        term => (term, Vec::new()),
    }
}

struct Conditions;

impl VisitorMut for Conditions {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        let join = |left: Expr, op, right: Expr| Expr::BinaryOp { left: left.into(), op, right: right.into() };
        let (mut all, rest) = terms(std::mem::replace(expr, Expr::value(Value::Null)));
        let mut alternatives = Vec::new();
        for (op, term) in rest {
            all = if op == And {
                join(all, And, term)
            } else {
                alternatives.push(all);
                term
            };
        }
        alternatives.push(all);
        if let Some(any) = alternatives.into_iter().reduce(|left, right| join(left, Or, right)) {
            *expr = any;
        }
        ControlFlow::Continue(())
    }
}
