//! Each spelling of `FLATTEN` becomes a lateral call with an alias and five arguments, joined to all that precedes it.

use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Join, JoinConstraint, JoinOperator, Query, Select,
    TableAlias, TableFactor, TableWithJoins, Value,
};

use super::{COLUMNS, NAME, SPLIT, SPLIT_COLUMNS};
use crate::query::syntax::{self, null, operator, text};
use crate::query::using::constraint;
use crate::semantics::{AS_VARIANT, WITH_TYPE};
use crate::walk::{At, try_walk};
use crate::{Error, Result};

const PARAMETERS: [&str; 5] = ["INPUT", "PATH", "OUTER", "RECURSIVE", "MODE"];

pub(in crate::query) fn normalize(query: &mut Query) -> Result<()> {
    let mut unnamed = 0;
    try_walk(query, |at| {
        match at {
            At::Select(select) => join_calls(select),
            At::FactorEnd(factor) => make_lateral(factor, &mut unnamed)?,
            _ => (),
        }
        Ok(())
    })
}

/// The function, the arguments and the alias, if this is a call of `FLATTEN` or `SPLIT_TO_TABLE`.
fn call(factor: &TableFactor) -> Option<(&'static str, &[FunctionArg], &Option<TableAlias>)> {
    let (name, arguments, alias) = match factor {
        TableFactor::Function { name, args, alias, with_ordinality: false, .. } => (name, args, alias),
        TableFactor::Table {
            name,
            args: Some(args),
            alias,
            with_ordinality: false,
            sample: None,
            version: None,
            ..
        } => (name, &args.args, alias),
        TableFactor::TableFunction { expr: Expr::Function(function), alias } => {
            let FunctionArguments::List(list) = &function.args else { return None };
            (&function.name, &list.args, alias)
        }
        _ => return None,
    };
    let function = [NAME, SPLIT].into_iter().find(|known| name.to_string().eq_ignore_ascii_case(known))?;
    Some((function, arguments, alias))
}

fn is_flatten(factor: &TableFactor) -> bool {
    call(factor).is_some()
}

/// Nothing for anything but such a call.
pub(in crate::query) fn columns_of(factor: &TableFactor) -> Option<&'static [&'static str]> {
    call(factor).map(|(function, ..)| if function == SPLIT { &SPLIT_COLUMNS[..] } else { &COLUMNS })
}

fn arguments(given: &[FunctionArg]) -> Result<Vec<FunctionArg>> {
    let usage = || {
        let advice = "write FLATTEN(INPUT => value), with any of PATH, OUTER, RECURSIVE and MODE once each";
        Error::option("call of FLATTEN", advice)
    };
    let mut slots: [Option<Expr>; 5] = Default::default();
    for (position, argument) in given.iter().enumerate() {
        let named = |name: &Ident| PARAMETERS.iter().position(|known| name.value.eq_ignore_ascii_case(known));
        let (at, value) = match argument {
            FunctionArg::Unnamed(value) => (Some(position), value),
            FunctionArg::Named { name, arg, .. } | FunctionArg::ExprNamed { name: Expr::Identifier(name), arg, .. } => {
                (named(name), arg)
            }
            FunctionArg::ExprNamed { .. } => return Err(usage()),
        };
        match (at.and_then(|at| slots.get_mut(at)), value) {
            (Some(slot @ None), FunctionArgExpr::Expr(value)) => *slot = Some(value.clone()),
            _ => return Err(usage()),
        }
    }
    let [input, path, outer, recursive, mode] = slots;
    let no = || Expr::value(Value::Boolean(false));
    let apply = |name: &str, value| operator(Expr::Nested(Box::new(value)), name, null());
    // Below the first level the parts of a structured value differ in type.
    let goes_deeper = path.is_some() || recursive.as_ref().is_some_and(|recursive| *recursive != no());
    let input = input.ok_or_else(usage)?;
    let input = apply(WITH_TYPE, if goes_deeper { apply(AS_VARIANT, input) } else { input });
    let (path, mode) = (path.unwrap_or_else(|| text("")), mode.unwrap_or_else(|| text("BOTH")));
    let all = [input, path, outer.unwrap_or_else(no), recursive.unwrap_or_else(no), mode];
    Ok(all.into_iter().map(|value| FunctionArg::Unnamed(FunctionArgExpr::Expr(value))).collect())
}

/// An item of FROM as the part that must be joined within itself first, and the joins that can follow what precedes it.
fn split(mut from: TableWithJoins) -> (TableFactor, Vec<Join>) {
    use JoinOperator::{FullOuter, Right, RightAnti, RightOuter, RightSemi};
    let keeps_right = |join: &Join| {
        matches!(join.join_operator, Right(_) | RightOuter(_) | FullOuter(_) | RightSemi(_) | RightAnti(_))
    };
    let before_call =
        from.joins.iter().take_while(|join| !is_flatten(&from.relation) && !is_flatten(&join.relation)).count();
    let own = from.joins.iter().rposition(keeps_right).map_or(0, |last| last + 1).max(before_call);
    let later = from.joins.split_off(own);
    (
        if own == 0 { from.relation } else { TableFactor::NestedJoin { table_with_joins: from.into(), alias: None } },
        later,
    )
}

/// A comma binds less tightly than JOIN, and would part a call from the tables that it reads.
fn join_calls(select: &mut Select) {
    let calls =
        |from: &TableWithJoins| is_flatten(&from.relation) || from.joins.iter().any(|join| is_flatten(&join.relation));
    // Snowflake lets the condition of a join be left out.
    for join in select.from.iter_mut().flat_map(|from| &mut from.joins).filter(|join| is_flatten(&join.relation)) {
        if let Some((missing @ JoinConstraint::None, _)) = constraint(join) {
            *missing = JoinConstraint::On(Expr::value(Value::Boolean(true)));
        }
    }
    let last = select.from.iter().rposition(calls).unwrap_or(0);
    let Some(later) = (last > 0).then(|| select.from.drain(1..=last).collect::<Vec<_>>()) else { return };
    for from in later {
        let (relation, joins) = split(from);
        let crossed = Join { relation, global: false, join_operator: JoinOperator::CrossJoin(JoinConstraint::None) };
        select.from[0].joins.extend([crossed].into_iter().chain(joins));
    }
}

/// `unnamed` counts the calls that have no alias.
fn make_lateral(factor: &mut TableFactor, unnamed: &mut usize) -> Result<()> {
    let Some((function, given, alias)) = call(factor) else { return Ok(()) };
    let alias = alias.clone().or_else(|| {
        *unnamed += 1;
        Some(syntax::alias(Ident::new(if *unnamed == 1 { function.into() } else { format!("{function}_{unnamed}") })))
    });
    let args = if function == SPLIT { given.to_vec() } else { arguments(given)? };
    let name = Ident::new(function).into();
    *factor = TableFactor::Function { lateral: true, name, args, with_ordinality: false, alias };
    Ok(())
}
