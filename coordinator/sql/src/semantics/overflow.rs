//! An overflow is an error: integer arithmetic and sums become their checked forms.

use arrow::datatypes::DataType;
use calve_worker::functions::{Checked, checked_sum};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, WindowFunctionDefinition, lit};

/// Operands are already coerced to their common type.
pub(super) fn rewrite(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let integer = |operand: &Expr| operand.get_type(schema).ok().filter(DataType::is_integer);
    match &mut expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
            let checked = match op {
                Operator::Plus => Checked::Add,
                Operator::Minus => Checked::Subtract,
                Operator::Multiply => Checked::Multiply,
                _ => return Ok(Transformed::no(expr)),
            };
            if integer(right).is_some_and(|right| integer(left) == Some(right)) {
                return Ok(Transformed::yes(
                    checked.function().call(vec![std::mem::take(left), std::mem::take(right)]),
                ));
            }
        }
        Expr::Negative(operand) => {
            if let Some(data_type) = integer(operand) {
                let zero = lit(ScalarValue::new_zero(&data_type)?);
                return Ok(Transformed::yes(Checked::Subtract.function().call(vec![zero, std::mem::take(operand)])));
            }
        }
        Expr::AggregateFunction(call) if call.func.name() == "sum" && may_wrap(&call.params.args, schema) => {
            call.func = checked_sum();
            return Ok(Transformed::yes(expr));
        }
        Expr::WindowFunction(call) if call.fun.name() == "sum" && may_wrap(&call.params.args, schema) => {
            call.fun = WindowFunctionDefinition::AggregateUDF(checked_sum());
            return Ok(Transformed::yes(expr));
        }
        _ => (),
    }
    Ok(Transformed::no(expr))
}

/// A sum of decimals has ten more digits than they do, if that is possible.
fn may_wrap(arguments: &[Expr], schema: &DFSchema) -> bool {
    matches!(
        arguments.first().map(|value| value.get_type(schema)),
        Some(Ok(DataType::Int64 | DataType::Decimal128(29.., _)))
    )
}
