//! Puts two things together again that the parser groups wrongly.
//!
//! It lets `IS DISTINCT FROM` take everything after it, so `a IS DISTINCT FROM b AND c` compares `a` with `b AND c`.
//! And it binds `||` as tightly as `*`, so `'1' || 2 * 3` multiplies `'12'`.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::BinaryOperator::{And, Divide, Minus, Modulo, Multiply, Or, Plus, StringConcat};
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Query, UnaryOperator, Value, VisitorMut};

use crate::walk::walk_mut;

pub(super) fn mend(query: &mut Query) {
    let _ = walk_mut(query, &mut Conditions);
    let _ = walk_mut(query, &mut Concatenations);
}

pub(super) fn is_misread(expr: &Expr) -> bool {
    match expr {
        Expr::IsDistinctFrom(_, right) | Expr::IsNotDistinctFrom(_, right) => {
            matches!(**right, Expr::BinaryOp { op: And | Or, .. })
        }
        Expr::BinaryOp { left, op, right } if is_arithmetic(op) => {
            [left, right].iter().any(|side| matches!(***side, Expr::BinaryOp { op: StringConcat, .. }))
        }
        _ => false,
    }
}

fn is_arithmetic(op: &BinaryOperator) -> bool {
    matches!(op, Plus | Minus | Multiply | Divide | Modulo)
}

fn join(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: left.into(), op, right: right.into() }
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

/// What stands between the `||` of an expression, in the order written.
fn texts(expr: Expr) -> Vec<Expr> {
    match expr {
        Expr::BinaryOp { left, op, right } if op == StringConcat || is_arithmetic(&op) => {
            let (mut before, mut after) = (texts(*left), texts(*right).into_iter());
            if op != StringConcat
                && let (Some(last), Some(first)) = (before.pop(), after.next())
            {
                before.push(join(last, op, first));
            }
            before.extend(after);
            before
        }
        text => vec![text],
    }
}

struct Concatenations;

impl VisitorMut for Concatenations {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        let texts = texts(std::mem::replace(expr, Expr::value(Value::Null)));
        if let Some(all) = texts.into_iter().reduce(|left, right| join(left, StringConcat, right)) {
            *expr = all;
        }
        ControlFlow::Continue(())
    }
}
