//! Expressions that DataFusion would answer, though they cannot be what their author meant.

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable};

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
        Expr::ScalarFunction(call) if call.name() == "to_char" => {
            let format = call.args.get(1).and_then(|format| format.as_literal()?.try_as_str()?);
            if let Some(format) =
                format.filter(|format| !format.contains('%') && *format != "pretty" && *format != "ISO8601")
            {
                return plan_err!("TO_CHAR takes a format such as '%Y-%m-%d %H:%M', and '{format}' has no % field");
            }
            false
        }
        _ => false,
    };
    if is_mistake {
        plan_err!("a date cannot be compared with a number; write it in quotes, as in '2026-01-31'")
    } else {
        Ok(())
    }
}
