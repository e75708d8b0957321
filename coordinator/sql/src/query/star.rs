//! `OBJECT_CONSTRUCT(*)` and `HASH(*)` become operators: only there does the SQL planner show its hooks the columns.

use datafusion::sql::sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Query, Value};

use super::syntax::{operator, text};
use crate::parse::ident;
use crate::semantics::OF_COLUMNS;
use crate::walk::rewrite_exprs;

pub(super) fn spell_out(query: &mut Query) {
    rewrite_exprs(query, |expr| {
        if let Some(operator) = as_operator(expr) {
            *expr = operator;
        }
    });
}

fn as_operator(expr: &Expr) -> Option<Expr> {
    let Expr::Function(call) = expr else { return None };
    let FunctionArguments::List(list) = &call.args else { return None };
    let relation = match &list.args[..] {
        [FunctionArg::Unnamed(FunctionArgExpr::Wildcard)] => Value::Null,
        [FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(name))] => {
            Value::SingleQuotedString(ident(name.0.last()?.as_ident()?).stored())
        }
        _ => return None,
    };
    let function = call.name.to_string().to_lowercase();
    if !matches!(function.as_str(), "object_construct" | "object_construct_keep_null" | "hash") {
        return None;
    }
    Some(Expr::Nested(operator(Expr::value(relation), OF_COLUMNS, text(function)).into()))
}
