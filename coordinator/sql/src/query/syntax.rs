//! Builds pieces of syntax from fixed texts with holes, and takes calls apart.

use std::collections::HashSet;

use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList, FunctionArguments,
    Ident, Query, Select, SetExpr, Subscript, TableAlias, TableFactor, Value, Visit, VisitMut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use itertools::Itertools;

use crate::parse::ident;
use crate::walk::{Seen, search, try_rewrite_exprs};
use crate::{Error, Result};

/// Limits on an expression that is written out more than once, which doubles it at each level of nesting.
const MOST_COPIED_PARTS: usize = 20_000;
const MOST_COPIED_DEPTH: usize = 500;

/// The expression of this text, with the values in the place of `$1`, `$2` and so on.
pub(crate) fn expr(text: &str, values: &[Expr]) -> Result<Expr> {
    let mut expr = Parser::new(&GenericDialect).try_with_sql(text)?.parse_expr()?;
    fill(&mut expr, "$", values).map(|()| expr)
}

/// The same for a query, in which `source` also takes the place of the table of that name.
pub(crate) fn query(text: &str, source: Option<TableFactor>, values: &[Expr]) -> Result<Box<Query>> {
    let mut query = Parser::new(&GenericDialect).try_with_sql(text)?.parse_query()?;
    fill(&mut query, "$", values)?;
    if let Some((source, from)) = source.zip(select_of(&mut query).and_then(|select| select.from.first_mut())) {
        from.relation = source;
    }
    Ok(query)
}

pub(crate) fn select_of(query: &mut Query) -> Option<&mut Select> {
    if let SetExpr::Select(select) = query.body.as_mut() { Some(select) } else { None }
}

/// Fills the holes that are named by `prefix` and a number from 1.
pub(crate) fn fill(syntax: &mut impl VisitMut, prefix: &str, values: &[Expr]) -> Result<()> {
    let (mut used, mut repeated) = (HashSet::new(), HashSet::new());
    try_rewrite_exprs(syntax, |expr| {
        if let Expr::Value(hole) = expr
            && let Value::Placeholder(name) = &hole.value
            && let Some(index) = name.strip_prefix(prefix).and_then(|n| n.parse::<usize>().ok()?.checked_sub(1))
            && let Some(value) = values.get(index)
        {
            if !used.insert(index) && repeated.insert(index) {
                check_copy(value)?;
            }
            expr.clone_from(value);
        }
        Ok(())
    })
}

/// Refuses a value that cannot stand in several places.
pub(crate) fn check_copy(value: &Expr) -> Result<()> {
    if is_volatile(value) {
        let reason = "it is needed more than once here, and would be drawn anew each time; compute it in a subquery";
        return Err(Error::option("use of a random value", reason));
    }
    check_size(value)
}

/// Refuses what is too large to be written out again.
pub(crate) fn check_size(syntax: &impl Visit) -> Result<()> {
    let (mut parts, mut depth) = (0, 0);
    let is_too_large = search(syntax, |seen| {
        match seen {
            Seen::Expr(_) => (parts, depth) = (parts + 1, depth + 1),
            Seen::ExprEnd(_) => depth -= 1,
            _ => (),
        }
        parts > MOST_COPIED_PARTS || depth > MOST_COPIED_DEPTH
    });
    if is_too_large {
        return Err(Error::TooLarge(format!(
            "an expression that is used several times has more than {MOST_COPIED_PARTS} parts or {MOST_COPIED_DEPTH} \
             levels, with its functions and aliases written out; compute it in a subquery"
        )));
    }
    Ok(())
}

pub(crate) fn contains(syntax: &impl Visit, test: impl Fn(&Expr) -> bool) -> bool {
    search(syntax, |seen| matches!(seen, Seen::Expr(part) if test(part)))
}

/// Whether it may have another value each time that it is written.
pub(crate) fn is_volatile(expr: &Expr) -> bool {
    let is_random = |name: String| matches!(name.as_str(), "rand" | "random" | "uuid" | "uuid_string");
    contains(expr, |part| matches!(part, Expr::Function(call) if name_of(call).is_some_and(is_random)))
}

pub(crate) fn is_subquery(expr: &Expr) -> bool {
    matches!(expr, Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. })
}

pub(crate) fn is_hole(expr: &Expr) -> bool {
    matches!(expr, Expr::Value(value) if matches!(value.value, Value::Placeholder(_)))
}

/// The parts of `[[database.]schema.][relation.]column[.field...]`.
pub(crate) fn path_of(expr: &Expr) -> Option<&[Ident]> {
    match expr {
        Expr::Identifier(name) => Some(std::slice::from_ref(name)),
        Expr::CompoundIdentifier(parts) => Some(parts),
        _ => None,
    }
}

pub(crate) fn null() -> Expr {
    Expr::value(Value::Null)
}

/// Leaves a null in its place.
pub(crate) fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, null())
}

pub(crate) fn text(text: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(text.into()))
}

pub(crate) fn text_of(expr: &Expr) -> Option<String> {
    if let Expr::Value(value) = expr { value.value.clone().into_string() } else { None }
}

pub(crate) fn number_of(expr: &Expr) -> Option<u64> {
    if let Expr::Value(value) = expr
        && let Value::Number(digits, _) = &value.value
    {
        digits.parse().ok()
    } else {
        None
    }
}

pub(crate) fn exact(name: impl Into<String>) -> Ident {
    Ident::with_quote('"', name)
}

pub(crate) fn alias(name: Ident) -> TableAlias {
    TableAlias { explicit: true, name, columns: Vec::new(), at: None }
}

pub(crate) fn derived(subquery: Box<Query>, alias: Option<TableAlias>) -> TableFactor {
    TableFactor::Derived { lateral: false, subquery, alias, sample: None }
}

pub(crate) fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: left.into(), op, right: right.into() }
}

/// One of the operators that no user writes, which `semantics` plans once the types of its operands are known.
pub(crate) fn operator(left: Expr, name: &str, right: Expr) -> Expr {
    binary(left, BinaryOperator::Custom(name.into()), right)
}

/// The conditions joined by one operator, in a tree that stays shallow.
pub(crate) fn join(conditions: Vec<Expr>, op: &BinaryOperator) -> Expr {
    let join = |left, right| binary(left, op.clone(), right);
    conditions.into_iter().tree_reduce(join).unwrap_or_else(|| Expr::value(Value::Boolean(*op == BinaryOperator::And)))
}

/// Null where one of the arguments is, and else the value.
pub(crate) fn unless_null(arguments: &[Expr], value: Expr) -> Result<Expr> {
    arguments.iter().try_for_each(check_copy)?;
    let nulls = arguments.iter().map(|argument| Expr::IsNull(argument.clone().into())).collect();
    expr("CASE WHEN $1 THEN NULL ELSE $2 END", &[join(nulls, &BinaryOperator::Or), value])
}

pub(crate) fn call(name: &str, arguments: Vec<Expr>) -> Expr {
    let mut call = Function {
        name: Ident::new(name).into(),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args: Vec::new(),
            clauses: Vec::new(),
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    };
    set_arguments(&mut call, arguments);
    Expr::Function(call)
}

/// Nothing for a name with a schema.
pub(crate) fn name_of(call: &Function) -> Option<String> {
    call.name.0.iter().exactly_one().ok()?.as_ident().map(|name| ident(name).stored())
}

/// Nothing unless all are plain expressions, given by position.
pub(crate) fn positional(arguments: &[FunctionArg]) -> Option<Vec<Expr>> {
    let plain = |argument: &FunctionArg| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Some(value.clone()),
        _ => None,
    };
    arguments.iter().map(plain).collect()
}

pub(crate) fn arguments_of(call: &Function) -> Option<Vec<Expr>> {
    if let FunctionArguments::List(list) = &call.args { positional(&list.args) } else { None }
}

pub(crate) fn set_arguments(call: &mut Function, arguments: Vec<Expr>) {
    if let FunctionArguments::List(list) = &mut call.args {
        list.args = arguments.into_iter().map(|value| FunctionArg::Unnamed(value.into())).collect();
    }
}

/// Refuses the clauses that only an aggregate or a window function takes.
pub(crate) fn check_scalar(call: &Function) -> Result<()> {
    let has_clause = matches!(&call.args, FunctionArguments::List(list) if list.duplicate_treatment.is_some() || !list.clauses.is_empty());
    match has_clause
        || call.filter.is_some()
        || call.over.is_some()
        || call.null_treatment.is_some()
        || !call.within_group.is_empty()
    {
        true => Err(Error::option(format!("call of {}", call.name), "it is not an aggregate or a window function")),
        false => Ok(()),
    }
}

/// DataFusion takes a dot only within a name, so `l[1].x` becomes `l[1]['x']`.
pub(super) fn dots_to_subscripts(expr: &mut Expr) {
    let Expr::CompoundFieldAccess { root, access_chain } = expr else { return };
    let mut is_in_name = matches!(**root, Expr::Identifier(_));
    for step in access_chain {
        match step {
            AccessExpr::Dot(Expr::Identifier(_)) if is_in_name => (),
            AccessExpr::Dot(Expr::Identifier(name)) => {
                let index = text(&name.value);
                *step = AccessExpr::Subscript(Subscript::Index { index });
            }
            _ => is_in_name = false,
        }
    }
}

/// Leaves no bare name in `t.list[1].field` that a visitor could take for a column.
pub(crate) fn fold_path(expr: &mut Expr) {
    dots_to_subscripts(expr);
    let Expr::CompoundFieldAccess { root, access_chain } = expr else { return };
    let Expr::Identifier(first) = root.as_ref() else { return };
    let name =
        |step: &AccessExpr| if let AccessExpr::Dot(Expr::Identifier(name)) = step { Some(name.clone()) } else { None };
    let names = std::iter::once(first.clone()).chain(access_chain.iter().map_while(name)).collect_vec();
    if names.len() > 1 {
        access_chain.drain(..names.len() - 1);
        **root = Expr::CompoundIdentifier(names);
    }
}

pub(crate) fn table(name: Vec<Ident>, called: Option<Ident>) -> TableFactor {
    TableFactor::Table {
        name: name.into(),
        alias: called.map(alias),
        args: None,
        with_hints: Vec::new(),
        version: None,
        with_ordinality: false,
        partitions: Vec::new(),
        json_path: None,
        sample: None,
        index_hints: Vec::new(),
    }
}
