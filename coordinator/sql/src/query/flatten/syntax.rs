//! Each spelling of `FLATTEN` becomes a lateral call with an alias and five arguments, joined to all that precedes it.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Join, JoinConstraint, JoinOperator,
    Query, Select, TableAlias, TableFactor, TableWithJoins, Value, VisitorMut,
};

use super::{COLUMNS, NAME, SPLIT, SPLIT_COLUMNS};
use crate::query::using::constraint;
use crate::query::{flow, visit};
use crate::semantics::{AS_VARIANT, WITH_TYPE};
use crate::{Error, Result};

const PARAMETERS: [&str; 5] = ["INPUT", "PATH", "OUTER", "RECURSIVE", "MODE"];

pub(in crate::query) fn normalize(query: &mut Query) -> Result<()> {
    visit(query, &mut Normalizer { unnamed: 0 })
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
    let text = |text: &str| Expr::value(Value::SingleQuotedString(text.into()));
    let no = || Expr::value(Value::Boolean(false));
    let apply = |operator: &str, value| Expr::BinaryOp {
        left: Box::new(Expr::Nested(Box::new(value))),
        op: BinaryOperator::Custom(operator.into()),
        right: Box::new(Expr::value(Value::Null)),
    };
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

struct Normalizer {
    unnamed: usize,
}

impl VisitorMut for Normalizer {
    type Break = Error;

    /// A comma binds less tightly than JOIN, and would part a call from the tables that it reads.
    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        let calls = |from: &TableWithJoins| {
            is_flatten(&from.relation) || from.joins.iter().any(|join| is_flatten(&join.relation))
        };
        // Snowflake lets the condition of a join be left out.
        for join in select.from.iter_mut().flat_map(|from| &mut from.joins).filter(|join| is_flatten(&join.relation)) {
            if let Some((missing @ JoinConstraint::None, _)) = constraint(join) {
                *missing = JoinConstraint::On(Expr::value(Value::Boolean(true)));
            }
        }
        let last = select.from.iter().rposition(calls).unwrap_or(0);
        let Some(later) = (last > 0).then(|| select.from.drain(1..=last).collect::<Vec<_>>()) else {
            return ControlFlow::Continue(());
        };
        for from in later {
            let (relation, joins) = split(from);
            let crossed =
                Join { relation, global: false, join_operator: JoinOperator::CrossJoin(JoinConstraint::None) };
            select.from[0].joins.extend([crossed].into_iter().chain(joins));
        }
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        let Some((function, given, alias)) = call(factor) else { return ControlFlow::Continue(()) };
        let alias = alias.clone().or_else(|| {
            self.unnamed += 1;
            let name =
                Ident::new(if self.unnamed == 1 { function.into() } else { format!("{function}_{}", self.unnamed) });
            Some(TableAlias { explicit: true, name, columns: Vec::new(), at: None })
        });
        let arguments = if function == SPLIT { Ok(given.to_vec()) } else { arguments(given) };
        flow(arguments.map(|args| {
            let name = Ident::new(function).into();
            *factor = TableFactor::Function { lateral: true, name, args, with_ordinality: false, alias };
        }))
    }
}
