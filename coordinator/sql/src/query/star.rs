//! `OBJECT_CONSTRUCT(*)` and `HASH(*)` become operators: only there does the SQL planner show its hooks the columns.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Query, Value,
};

use crate::parse::ident;
use crate::semantics::OF_COLUMNS;
use crate::walk::visit_expressions_mut;

pub(super) fn spell_out(query: &mut Query) {
    let _ = visit_expressions_mut(query, |expr| {
        if let Some(operator) = as_operator(expr) {
            *expr = operator;
        }
        ControlFlow::<()>::Continue(())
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
    Some(Expr::Nested(Box::new(Expr::BinaryOp {
        left: Box::new(Expr::value(relation)),
        op: BinaryOperator::Custom(OF_COLUMNS.into()),
        right: Box::new(Expr::value(Value::SingleQuotedString(function))),
    })))
}
