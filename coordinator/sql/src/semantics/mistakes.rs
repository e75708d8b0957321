//! Expressions that DataFusion would answer, though they cannot be what their author meant.

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::logical_expr::expr::{Cast, TryCast};
use datafusion::logical_expr::planner::RawFieldAccessExpr;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, GetFieldAccess, lit};

pub(super) fn refuse(expr: &Expr, schema: &DFSchema) -> Result<()> {
    let is = |expr: &Expr, test: fn(&DataType) -> bool| expr.get_type(schema).is_ok_and(|data_type| test(&data_type));
    let is_date = |expr| is(expr, |data_type| data_type == &DataType::Date32);
    let date_and_number =
        |a, b| (is_date(a) && is(b, DataType::is_integer)) || (is_date(b) && is(a, DataType::is_integer));
    let is_mistake = match expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => op.negate().is_some() && date_and_number(left, right),
        Expr::Between(between) => {
            date_and_number(&between.expr, &between.low) || date_and_number(&between.expr, &between.high)
        }
        Expr::InList(test) => test.list.iter().any(|item| date_and_number(&test.expr, item)),
        Expr::Cast(Cast { expr: number, field }) | Expr::TryCast(TryCast { expr: number, field })
            if field.data_type() == &DataType::Date32 && is(number, DataType::is_numeric) =>
        {
            return plan_err!(
                "a number cannot be cast to DATE; write TO_DATE(n::STRING, 'YYYYMMDD'), or TO_DATE(n) for days since 1970"
            );
        }
        _ => false,
    };
    if is_mistake {
        plan_err!("a date cannot be compared with a number; write it in quotes, as in '2026-01-31'")
    } else {
        Ok(())
    }
}

/// In Snowflake that is the first element, and here it would always be null.
pub(super) fn refuse_subscript(access: &RawFieldAccessExpr, schema: &DFSchema) -> Result<()> {
    match &access.field_access {
        GetFieldAccess::ListIndex { key }
            if **key == lit(0_i64) && access.expr.get_type(schema).is_ok_and(|of| of.is_list()) =>
        {
            plan_err!("the first element of an ARRAY is [1]; only a variant's is [0]")
        }
        _ => Ok(()),
    }
}
