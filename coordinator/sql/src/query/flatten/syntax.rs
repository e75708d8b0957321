//! Each spelling of `FLATTEN` becomes a lateral call with an alias and five arguments, joined to all that precedes it.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Join, JoinConstraint, JoinOperator,
    ObjectName, Query, Select, TableAlias, TableFactor, TableWithJoins, Value, VisitorMut,
};

use super::NAME;
use crate::query::{flow, visit};
use crate::semantics::{AS_VARIANT, WITH_TYPE};
use crate::{Error, Result};

const PARAMETERS: [&str; 5] = ["INPUT", "PATH", "OUTER", "RECURSIVE", "MODE"];

pub(in crate::query) fn normalize(query: &mut Query) -> Result<()> {
    visit(query, &mut Normalizer { unnamed: 0 })
}

fn is_name(name: &ObjectName) -> bool {
    name.to_string().eq_ignore_ascii_case(NAME)
}

/// The arguments and the alias, if this is a call of `FLATTEN`.
fn call(factor: &TableFactor) -> Option<(&[FunctionArg], &Option<TableAlias>)> {
    match factor {
        TableFactor::Function { name, args, alias, with_ordinality: false, .. } if is_name(name) => Some((args, alias)),
        TableFactor::Table {
            name,
            args: Some(args),
            alias,
            with_ordinality: false,
            sample: None,
            version: None,
            ..
        } if is_name(name) => Some((&args.args, alias)),
        TableFactor::TableFunction { expr: Expr::Function(function), alias } if is_name(&function.name) => {
            let FunctionArguments::List(list) = &function.args else { return None };
            Some((&list.args, alias))
        }
        _ => None,
    }
}

pub(in crate::query) fn is_flatten(factor: &TableFactor) -> bool {
    call(factor).is_some()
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
        let last = select.from.iter().rposition(calls).unwrap_or(0);
        let Some(later) = (last > 0).then(|| select.from.drain(1..=last).collect::<Vec<_>>()) else {
            return ControlFlow::Continue(());
        };
        for from in later {
            let (relation, joins) = match calls(&from) || from.joins.is_empty() {
                true => (from.relation, from.joins),
                false => (TableFactor::NestedJoin { table_with_joins: Box::new(from), alias: None }, Vec::new()),
            };
            let crossed =
                Join { relation, global: false, join_operator: JoinOperator::CrossJoin(JoinConstraint::None) };
            select.from[0].joins.extend([crossed].into_iter().chain(joins));
        }
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        let Some((given, alias)) = call(factor) else { return ControlFlow::Continue(()) };
        let alias = alias.clone().or_else(|| {
            self.unnamed += 1;
            let name = Ident::new(if self.unnamed == 1 { NAME.into() } else { format!("{NAME}_{}", self.unnamed) });
            Some(TableAlias { explicit: true, name, columns: Vec::new(), at: None })
        });
        flow(arguments(given).map(|args| {
            let name = Ident::new(NAME).into();
            *factor = TableFactor::Function { lateral: true, name, args, with_ordinality: false, alias };
        }))
    }
}
