//! Text beside a number is a number. DataFusion would round it to the other's scale, or make text of both.

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use datafusion::common::DFSchema;
use datafusion::logical_expr::{BinaryExpr, Distinct, Expr, ExprSchemable, LogicalPlan, Operator, cast};

/// Snowflake's, for text that is not known while the query is planned.
const LEAST_SCALE: i8 = 5;

/// All the values of an expression but null, if they are texts that stand in the query.
pub(super) fn texts_of(expr: &Expr) -> Option<Vec<&str>> {
    match expr {
        Expr::Literal(value, _) if value.is_null() => Some(Vec::new()),
        Expr::Literal(value, _) => Some(vec![value.try_as_str()??]),
        Expr::Alias(alias) => texts_of(&alias.expr),
        Expr::Case(case) => {
            all(case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr).map(|value| texts_of(value)))
        }
        _ => None,
    }
}

/// The same for a column.
pub(super) fn texts_in(plan: &LogicalPlan, column: usize) -> Option<Vec<&str>> {
    match plan {
        LogicalPlan::Projection(select) => match select.expr.get(column)? {
            Expr::Column(source) => texts_in(&select.input, select.input.schema().maybe_index_of_column(source)?),
            other => texts_of(other),
        },
        LogicalPlan::Values(rows) => all(rows.values.iter().map(|row| texts_of(row.get(column)?))),
        LogicalPlan::Union(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Distinct(Distinct::All(_)) => {
            all(plan.inputs().into_iter().map(|input| texts_in(input, column)))
        }
        _ => None,
    }
}

fn all<'a>(parts: impl Iterator<Item = Option<Vec<&'a str>>>) -> Option<Vec<&'a str>> {
    Some(parts.collect::<Option<Vec<_>>>()?.concat())
}

/// The type that these texts would have without their quotes. Nothing if one of them is no number.
pub(super) fn type_of(texts: &[&str]) -> Option<DataType> {
    let (mut whole, mut scale, mut is_integer, mut is_exact) = (1, 0, true, true);
    for text in texts {
        text.trim().parse::<f64>().ok()?;
        let digits = text.trim().trim_start_matches(['+', '-']);
        let (before, after) = digits.split_once('.').unwrap_or((digits, ""));
        is_exact &= before.bytes().chain(after.bytes()).all(|byte| byte.is_ascii_digit());
        is_integer &= text.parse::<i64>().is_ok();
        (whole, scale) = (whole.max(before.trim_start_matches('0').len()), scale.max(after.len()));
    }
    Some(match whole {
        _ if !is_exact || whole + scale > DECIMAL128_MAX_PRECISION.into() => DataType::Float64,
        ..10 if is_integer => DataType::Int32,
        _ if is_integer => DataType::Int64,
        _ => DataType::Decimal128((whole + scale) as u8, scale as i8),
    })
}

/// For any other text beside these numbers. To be compared, it gets room for their digits and for many more places.
pub(super) fn type_beside(numbers: &[&DataType], is_compared: bool) -> DataType {
    let scale = |number: &&DataType| if let DataType::Decimal128(_, scale) = number { *scale } else { 0 };
    match is_compared {
        _ if numbers.iter().any(|number| number.is_floating()) => DataType::Float64,
        true if numbers.iter().all(|number| number.is_integer()) => DataType::Decimal128(38, 18),
        true => DataType::Decimal256(76, 38),
        false => DataType::Decimal128(38, numbers.iter().map(scale).fold(LEAST_SCALE, i8::max)),
    }
}

pub(super) fn is_text(expr: &Expr, schema: &DFSchema) -> bool {
    // The type of a long chain of operators takes long to find.
    !matches!(expr, Expr::BinaryExpr(BinaryExpr { op, .. }) if *op != Operator::StringConcat)
        && expr.get_type(schema).is_ok_and(|data_type| data_type.is_string())
}

/// `'5' + 1`.
pub(super) fn calculate(operands: [&mut Expr; 2], schema: &DFSchema) {
    let fits = |operand: &&mut Expr| operand.get_type(schema).is_ok_and(|of| of.is_string() || of.is_numeric());
    if operands.iter().any(|operand| is_text(operand, schema)) && operands.iter().all(fits) {
        for text in operands.into_iter().filter(|operand| is_text(operand, schema)) {
            let number = match texts_of(text).and_then(|texts| type_of(&texts)) {
                Some(DataType::Int32) => DataType::Int64,
                other => other.unwrap_or(DataType::Float64),
            };
            *text = cast(std::mem::take(text), number);
        }
    }
}

/// `1 || 2`. DataFusion converts one side only where the other is text.
pub(super) fn concatenate(operands: [&mut Expr; 2], schema: &DFSchema) {
    let is_plain = |of: DataType| of.is_numeric() || of.is_temporal() || of.is_null() || of == DataType::Boolean;
    if operands.iter().rev().all(|operand| operand.get_type(schema).is_ok_and(is_plain)) {
        operands.into_iter().for_each(|operand| *operand = cast(std::mem::take(operand), DataType::Utf8View));
    }
}
