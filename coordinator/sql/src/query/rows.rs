//! Comparisons of rows, such as `(a, b) = (1, 2)`, become comparisons of their values.
//!
//! DataFusion would compare two structs, in which a null is a value like any other.

use datafusion::sql::sqlparser::ast::BinaryOperator::{self, And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or};
use datafusion::sql::sqlparser::ast::{Expr, UnaryOperator, VisitMut};
use itertools::Itertools;

use super::syntax::{self, binary, join};
use crate::semantics::IN_ROWS;
use crate::walk::{At, try_walk};
use crate::{Error, Result};

pub(super) fn spell_out(syntax: &mut impl VisitMut) -> Result<()> {
    try_walk(syntax, |at| {
        if let At::Expr(expr) = at
            && let Some(rewritten) = rewrite(expr)?
        {
            *expr = rewritten;
        }
        Ok(())
    })
}

fn values_of(expr: &Expr) -> Option<&[Expr]> {
    match expr {
        Expr::Tuple(values) => Some(values),
        Expr::Nested(inner) => values_of(inner),
        _ => None,
    }
}

fn is_row(expr: &Expr) -> bool {
    values_of(expr).is_some()
}

fn not_if(negated: bool, condition: Expr) -> Expr {
    if negated { Expr::UnaryOp { op: UnaryOperator::Not, expr: condition.into() } } else { condition }
}

fn check_repeatable(row: &Expr) -> Result<()> {
    match syntax::is_volatile(row) {
        true => Err(Error::unsupported("a random value in a row that is compared (compute it in a subquery)")),
        false => syntax::check_size(row),
    }
}

/// The values of two rows, side by side.
fn pairs(left: &Expr, right: &Expr) -> Result<Vec<(Expr, Expr)>> {
    let Some((ours, theirs)) = values_of(left).zip(values_of(right)) else {
        return Ok(vec![(left.clone(), right.clone())]);
    };
    if ours.len() != theirs.len() {
        let reason = format!("one has {} values, and the other {}", ours.len(), theirs.len());
        return Err(Error::option("comparison of rows", reason));
    }
    ours.iter().zip(theirs).map(|(left, right)| pairs(left, right)).flatten_ok().collect()
}

fn compare(left: &Expr, op: &BinaryOperator, right: &Expr) -> Result<Expr> {
    /// Past this, the condition would be too deep to plan.
    const MOST_ORDERED: usize = 100;
    let mut pairs = pairs(left, right)?;
    if let Eq | NotEq = op {
        let tests = pairs.into_iter().map(|(left, right)| binary(left, op.clone(), right));
        return Ok(join(tests.collect(), if *op == Eq { &And } else { &Or }));
    }
    [left, right].into_iter().try_for_each(check_repeatable)?;
    let Some((left, right)) = pairs.pop().filter(|_| pairs.len() < MOST_ORDERED) else {
        return Err(Error::TooLarge(format!("it orders rows of more than {MOST_ORDERED} values")));
    };
    // The first pair that differs decides.
    let strict = if matches!(op, Lt | LtEq) { Lt } else { Gt };
    Ok(pairs.into_iter().rfold(binary(left, op.clone(), right), |rest, (left, right)| {
        let decides = binary(left.clone(), strict.clone(), right.clone());
        binary(decides, Or, binary(binary(left, Eq, right), And, rest))
    }))
}

fn is_same(left: &Expr, right: &Expr) -> Result<Expr> {
    let tests = pairs(left, right)?.into_iter().map(|(left, right)| Expr::IsNotDistinctFrom(left.into(), right.into()));
    Ok(join(tests.collect(), &And))
}

fn rewrite(expr: &mut Expr) -> Result<Option<Expr>> {
    if let Some(test) = membership(expr)? {
        return Ok(Some(Expr::Nested(test.into())));
    }
    Ok(Some(match expr {
        Expr::BinaryOp { left, op: op @ (Eq | NotEq | Lt | LtEq | Gt | GtEq), right }
            if is_row(left) && is_row(right) =>
        {
            compare(left, op, right)?
        }
        Expr::IsNotDistinctFrom(left, right) if is_row(left) && is_row(right) => is_same(left, right)?,
        Expr::IsDistinctFrom(left, right) if is_row(left) && is_row(right) => not_if(true, is_same(left, right)?),
        Expr::InList { expr: row, list, negated } if is_row(row) && list.iter().any(is_row) => {
            check_repeatable(row)?;
            not_if(*negated, join(list.iter().map(|item| compare(row, &Eq, item)).try_collect()?, &Or))
        }
        Expr::Between { expr: row, negated, low, high } if is_row(row) && is_row(low) && is_row(high) => {
            not_if(*negated, binary(compare(row, &GtEq, low)?, And, compare(row, &LtEq, high)?))
        }
        Expr::Case { operand, conditions, .. } => {
            if let Some(row) = operand.take_if(|operand| is_row(operand)) {
                check_repeatable(&row)?;
                for when in conditions {
                    when.condition = compare(&row, &Eq, &when.condition)?;
                }
            }
            return Ok(None);
        }
        Expr::IsNull(row) | Expr::IsNotNull(row) if is_row(row) => {
            return Err(Error::unsupported("IS NULL on a row (test each of its values)"));
        }
        Expr::AnyOp { left, .. } | Expr::AllOp { left, .. } if is_row(left) => {
            return Err(Error::unsupported("this use of ANY or ALL on a row (write IN or EXISTS)"));
        }
        _ => return Ok(None),
    }))
}

/// `(a, b) IN (subquery)` waits for the types of its columns.
fn membership(expr: &Expr) -> Result<Option<Expr>> {
    let (row, members, negated) = match expr {
        Expr::InSubquery { expr, subquery, negated } => (expr, subquery, *negated),
        Expr::AnyOp { left, compare_op: Eq, right, .. } | Expr::AllOp { left, compare_op: NotEq, right }
            if let Expr::Subquery(subquery) = &**right =>
        {
            (left, subquery, matches!(expr, Expr::AllOp { .. }))
        }
        _ => return Ok(None),
    };
    let Some(values) = values_of(row) else { return Ok(None) };
    check_repeatable(row)?;
    let members = Expr::Exists { subquery: members.clone(), negated };
    Ok(Some(syntax::operator(syntax::call("struct", values.to_vec()), IN_ROWS, members)))
}
