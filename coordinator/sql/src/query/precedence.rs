//! Puts two things together again that the parser groups wrongly.
//!
//! It lets `IS DISTINCT FROM` take everything after it, so `a IS DISTINCT FROM b AND c` compares `a` with `b AND c`.
//! And it binds `||` as tightly as `*`, so `'1' || 2 * 3` multiplies `'12'`.

use datafusion::sql::sqlparser::ast::BinaryOperator::{And, Divide, Minus, Modulo, Multiply, Or, Plus, StringConcat};
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Query, UnaryOperator};

use super::syntax::{binary, take};
use crate::walk::{At, walk};

pub(super) fn mend(query: &mut Query) {
    for regroup in [regroup_conditions, regroup_concatenations] {
        walk(query, |at| {
            if let At::Expr(expr) = at {
                regroup(expr);
            }
        });
    }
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

fn regroup_conditions(expr: &mut Expr) {
    let (mut all, rest) = terms(take(expr));
    let mut alternatives = Vec::new();
    for (op, term) in rest {
        all = if op == And {
            binary(all, And, term)
        } else {
            alternatives.push(all);
            term
        };
    }
    alternatives.push(all);
    if let Some(any) = alternatives.into_iter().reduce(|left, right| binary(left, Or, right)) {
        *expr = any;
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
                before.push(binary(last, op, first));
            }
            before.extend(after);
            before
        }
        text => vec![text],
    }
}

fn regroup_concatenations(expr: &mut Expr) {
    let texts = texts(take(expr));
    if let Some(all) = texts.into_iter().reduce(|left, right| binary(left, StringConcat, right)) {
        *expr = all;
    }
}
