//! DataFusion's optimizer writes parts of `COALESCE`, `CASE` and `BETWEEN` twice. A random value would then be drawn
//! twice, and each level of nesting would double the plan. In those cases they get forms that it leaves alone.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Ident, Query, Value};

use crate::query::syntax::{arguments_of, check_copy, is_volatile, name_of};
use crate::walk::{Seen, search, try_rewrite_exprs};
use crate::{Error, Result, semantics};

/// Unlike DataFusion's, it also computes the arguments that it does not need.
const COALESCE_ONCE: &str = "calve_coalesce";

const MOST_NESTING: usize = 5;

pub(in crate::query) fn keep(query: &mut Query) -> Result<()> {
    try_rewrite_exprs(query, rewrite)
}

fn is_call(expr: &Expr, names: &[&str]) -> bool {
    matches!(expr, Expr::Function(call) if name_of(call).is_some_and(|name| names.contains(&name.as_str())))
}

fn is_coalesce(expr: &Expr) -> bool {
    is_call(expr, &["coalesce", "nvl", "ifnull", COALESCE_ONCE])
}

fn is_costly_twice(value: &Expr, is_level: fn(&Expr) -> bool) -> bool {
    let mut open = 0;
    let nests_deeply = search(value, |seen| {
        match seen {
            Seen::Expr(part) => open += usize::from(is_level(part)),
            Seen::ExprEnd(part) => open -= usize::from(is_level(part)),
            _ => (),
        }
        open == MOST_NESTING
    });
    nests_deeply || is_volatile(value)
}

fn rewrite(expr: &mut Expr) -> Result<()> {
    let is_case = |part: &Expr| matches!(part, Expr::Case { .. });
    let (is_choice, is_between) = (is_coalesce(expr), |part: &Expr| matches!(part, Expr::Between { .. }));
    match expr {
        Expr::Function(call) if is_choice => {
            let tested = arguments_of(call).unwrap_or_default();
            if tested.iter().rev().skip(1).any(|value| is_costly_twice(value, is_coalesce)) {
                call.name = Ident::new(COALESCE_ONCE).into();
            }
        }
        Expr::BinaryOp { left, op: BinaryOperator::Custom(mark), .. }
            if mark == semantics::TYPED && is_call(left, &[COALESCE_ONCE]) =>
        {
            *expr = Expr::clone(left);
        }
        Expr::Case { operand: operand @ None, conditions, .. }
            if conditions.iter().any(|when| is_costly_twice(&when.condition, is_case)) =>
        {
            *operand = Some(Expr::value(Value::Boolean(true)).into());
        }
        // It has no such form.
        Expr::Between { expr: value, .. } if is_costly_twice(value, is_between) => {
            check_copy(value)?;
            let reason = format!("BETWEEN nests more than {MOST_NESTING} deep; compute the inner value in a subquery");
            return Err(Error::TooLarge(reason));
        }
        _ => (),
    }
    Ok(())
}
