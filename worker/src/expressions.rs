//! What the planner and the scan need to know of a physical expression before they move it.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Column, Literal, NegativeExpr, TryCastExpr};
use datafusion::physical_expr::{HigherOrderFunctionExpr, ScalarFunctionExpr};
use datafusion::physical_plan::PhysicalExpr;

type Expr = Arc<dyn PhysicalExpr>;

/// The expression with each column replaced, by its index, unless one has no replacement.
pub fn rewritten(expr: &Expr, replacement: &dyn Fn(usize) -> Option<Expr>) -> Option<Expr> {
    let mut is_whole = true;
    let replaced = Arc::clone(expr).transform_up(|part| {
        Ok(match part.downcast_ref().map(Column::index).map(replacement) {
            Some(Some(other)) => Transformed::yes(other),
            found => {
                is_whole &= found.is_none();
                Transformed::no(part)
            }
        })
    });
    replaced.data().ok().filter(|_| is_whole)
}

/// Whether an operator gives an answer for all values. A regular expression does only if it is a constant.
pub fn is_total(operator: Operator, has_constant_right: bool) -> bool {
    use Operator::{RegexIMatch, RegexMatch, RegexNotIMatch, RegexNotMatch};
    let is_regex = matches!(operator, RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch);
    operator.is_logic_operator() || (operator.negate().is_some() && (has_constant_right || !is_regex))
}

/// Whether an expression could give an error for some values.
pub fn may_fail(expr: &Expr, schema: &Schema) -> bool {
    let fails = |part: &Expr| {
        let converts = part.downcast_ref::<CastExpr>().is_some_and(|cast| !widens(cast, schema));
        let computes = |it: &BinaryExpr| !is_total(*it.op(), it.right().downcast_ref::<Literal>().is_some());
        // A join on several keys makes a struct of them.
        let calls = part.downcast_ref::<ScalarFunctionExpr>().is_some_and(|call| call.name() != "struct")
            || part.downcast_ref::<HigherOrderFunctionExpr>().is_some();
        Ok(converts
            || part.downcast_ref().is_some_and(computes)
            || calls
            || part.downcast_ref::<NegativeExpr>().is_some())
    };
    expr.exists(fails).unwrap_or(true)
}

pub(crate) fn widens(cast: &CastExpr, schema: &Schema) -> bool {
    *cast.cast_type() == DataType::Int64 && cast.expr().data_type(schema).is_ok_and(|from| from == DataType::Int32)
}

/// Whether each cast in an expression keeps the order of its values. DataFusion prunes by casting a column's bounds,
/// though the times of day between two timestamps do not lie between theirs.
pub(crate) fn casts_keep_order(expr: &Expr, schema: &Schema) -> bool {
    let reorders = |part: &Expr| {
        let cast = part.downcast_ref().map(CastExpr::expr).or(part.downcast_ref().map(TryCastExpr::expr));
        cast.map_or(Ok(false), |from| Ok(!keeps_order(&from.data_type(schema)?, &part.data_type(schema)?)))
    };
    expr.exists(reorders).is_ok_and(|found| !found)
}

fn keeps_order(from: &DataType, to: &DataType) -> bool {
    // Elsewhere, clocks are set back.
    let is_steady = |data_type: &DataType| match data_type {
        DataType::Timestamp(_, zone) => matches!(zone.as_deref(), None | Some("+00:00" | "UTC")),
        other => *other == DataType::Date32,
    };
    (from.is_numeric() && to.is_numeric())
        || (from.is_string() && to.is_string())
        || (is_steady(from) && is_steady(to))
        || matches!((from, to), (DataType::Timestamp(_, Some(_)) | DataType::Date32, DataType::Timestamp(_, Some(_))))
}
