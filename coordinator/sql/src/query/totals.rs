//! The arguments of `COUNT`, `LAG` and `LEAD` that DataFusion takes, and then does not honour.

use datafusion::sql::sqlparser::ast::{
    DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments,
    NullTreatment, Query, Value,
};
use itertools::Itertools;

use super::syntax::{self, arguments_of, name_of, set_arguments};
use crate::parse::ident;
use crate::semantics::{COUNTED, QUALIFIER_SEPARATOR};
use crate::walk::try_rewrite_exprs;
use crate::{Error, Result};

pub(super) fn spell_out(query: &mut Query) -> Result<()> {
    try_rewrite_exprs(query, |expr| {
        let Expr::Function(call) = expr else { return Ok(()) };
        match name_of(call).as_deref() {
            Some("count") => count(call),
            Some("lag" | "lead") => with_default(call).map(|whole| whole.into_iter().for_each(|whole| *expr = whole)),
            _ => Ok(()),
        }
    })
}

/// `COUNT(a, b)` and `COUNT(t.*)` count the rows that have no null in those columns.
fn count(call: &mut Function) -> Result<()> {
    let FunctionArguments::List(list) = &call.args else { return Ok(()) };
    let is_distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
    if let ([FunctionArg::Unnamed(FunctionArgExpr::Wildcard)], false) | ([], _) = (&list.args[..], is_distinct) {
        return Ok(());
    }
    let columns = |qualifier| syntax::operator(qualifier, COUNTED, Expr::value(Value::Boolean(is_distinct)));
    let value = |argument: &FunctionArg| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Ok(value.clone()),
        FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => Ok(columns(Expr::value(Value::Null))),
        FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(name)) => {
            let mut parts = name.0.iter().filter_map(|part| Some(ident(part.as_ident()?).stored()));
            Ok(columns(syntax::text(parts.join(QUALIFIER_SEPARATOR))))
        }
        other => Err(Error::unsupported(format!("COUNT({other})"))),
    };
    let mut values: Vec<_> = list.args.iter().map(value).try_collect()?;
    if values.len() > 1 {
        let counted = if is_distinct { syntax::call("struct", values.clone()) } else { syntax::expr("1", &[])? };
        values = vec![syntax::unless_null(&values, counted)?];
    }
    set_arguments(call, values);
    Ok(())
}

/// DataFusion takes only a constant as the default, and casts it to the value's type.
fn with_default(call: &Function) -> Result<Option<Expr>> {
    let Some([value, offset, default]) = arguments_of(call).and_then(|all| <[Expr; 3]>::try_from(all).ok()) else {
        return Ok(None);
    };
    syntax::check_size(call)?;
    let shifted = |value: Expr| {
        let mut call = call.clone();
        set_arguments(&mut call, vec![value, offset.clone()]);
        Expr::Function(call)
    };
    let ignoring = FunctionArgumentClause::IgnoreOrRespectNulls(NullTreatment::IgnoreNulls);
    let ignores_nulls = call.null_treatment == Some(NullTreatment::IgnoreNulls)
        || matches!(&call.args, FunctionArguments::List(list) if list.clauses.contains(&ignoring));
    let found = if ignores_nulls { value.clone() } else { Expr::value(Value::Boolean(true)) };
    syntax::expr("CASE WHEN $1 IS NOT NULL THEN $2 ELSE $3 END", &[shifted(found), shifted(value), default]).map(Some)
}
