//! Other spellings of clauses: `TOP`, `FETCH`, `MINUS` and `TABLE(...)`.

use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArguments, LimitClause, Query, Select, SelectFlavor, SelectItem, SetExpr, SetOperator, TableFactor,
    TableFunctionArgs, TopQuantity, Value,
};

use crate::query::syntax::{check_scalar, name_of, select_of};
use crate::walk::{At, try_walk};
use crate::{Error, Result};

pub(super) fn respell(query: &mut Query) -> Result<()> {
    try_walk(query, |at| match at {
        At::Query(query) => {
            minus_to_except(&mut query.body);
            to_limit(query)
        }
        At::Select(select) => settle_wildcards(select),
        At::Factor(factor) => unwrap_table_call(factor),
        _ => Ok(()),
    })
}

fn minus_to_except(body: &mut SetExpr) {
    if let SetExpr::SetOperation { left, op, right, .. } = body {
        if *op == SetOperator::Minus {
            *op = SetOperator::Except;
        }
        minus_to_except(left);
        minus_to_except(right);
    }
}

fn to_limit(query: &mut Query) -> Result<()> {
    let number = |count: u64| Expr::value(Value::Number(count.to_string(), false));
    let top = select_of(query).and_then(|select| select.top.take()).map(|top| {
        let count = top.quantity.map(|quantity| match quantity {
            TopQuantity::Expr(count) => count,
            TopQuantity::Constant(count) => number(count),
        });
        (count, top.percent || top.with_ties)
    });
    let fetch = query.fetch.take().map(|fetch| (fetch.quantity, fetch.percent || fetch.with_ties));
    for (count, is_inexact) in top.into_iter().chain(fetch) {
        let none = LimitClause::LimitOffset { limit: None, offset: None, limit_by: Vec::new() };
        match query.limit_clause.get_or_insert(none) {
            _ if is_inexact => return Err(Error::unsupported("a limit with PERCENT or WITH TIES")),
            LimitClause::LimitOffset { limit: limit @ None, .. } => *limit = Some(count.unwrap_or_else(|| number(1))),
            _ => return Err(Error::Repeated("the limit, by TOP, FETCH or LIMIT,".to_owned())),
        }
    }
    Ok(())
}

/// DataFusion would give no column for a bare `FROM t`, and all for `* ILIKE`.
fn settle_wildcards(select: &mut Select) -> Result<()> {
    if select.flavor == SelectFlavor::FromFirstNoSelect {
        (select.flavor, select.projection) = (SelectFlavor::Standard, vec![SelectItem::Wildcard(Default::default())]);
    }
    let has_pattern = |item: &SelectItem| matches!(item, SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) if options.opt_ilike.is_some());
    if select.projection.iter().any(has_pattern) { Err(Error::unsupported("* ILIKE")) } else { Ok(()) }
}

fn unwrap_table_call(factor: &mut TableFactor) -> Result<()> {
    if let TableFactor::TableFunction { expr: Expr::Function(call), alias } = factor
        && let FunctionArguments::List(list) = &call.args
        && name_of(call).as_deref() != Some("flatten")
    {
        check_scalar(call)?;
        *factor = TableFactor::Table {
            name: call.name.clone(),
            alias: alias.take(),
            args: Some(TableFunctionArgs { args: list.args.clone(), settings: None }),
            with_hints: Vec::new(),
            version: None,
            with_ordinality: false,
            partitions: Vec::new(),
            json_path: None,
            sample: None,
            index_hints: Vec::new(),
        };
    }
    Ok(())
}
