//! The type that values take where they meet.
//!
//! DataFusion prefers decimals to doubles, which have no NaN, and nanoseconds to microseconds, which end in 2262. It
//! knows no UUIDs.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, TimeUnit};
use calve_worker::functions::to_uuid;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::binary::binary_numeric_coercion;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Subquery, Union, cast};

use super::conversions::{is_constant, with_seconds};
use super::nanoseconds::{self, is_nanos};
use super::{numbers, uuids};

#[derive(Clone, Copy, PartialEq)]
enum Meeting {
    Comparison,
    /// Any of the values may be the result.
    Alternatives,
}

/// What a value is converted to.
#[derive(Clone, PartialEq)]
enum Common {
    Uuid,
    Type(DataType),
}

struct Operand<'a> {
    field: FieldRef,
    is_constant: bool,
    /// For text, its values, if the query spells them all.
    texts: Option<Vec<&'a str>>,
}

impl<'a> Operand<'a> {
    fn of(expr: &'a Expr, field: FieldRef) -> Self {
        let asks_for_nanos = matches!(expr, Expr::Cast(cast) if is_nanos(cast.field.data_type()));
        let texts = field.data_type().is_string().then(|| numbers::texts_of(expr)).flatten();
        Self { is_constant: is_constant(expr) && !asks_for_nanos, texts, field }
    }

    fn column(plan: &'a LogicalPlan, index: usize) -> Option<Self> {
        let field = Arc::clone(plan.schema().fields().get(index)?);
        let texts = field.data_type().is_string().then(|| numbers::texts_in(plan, index)).flatten();
        Some(Self { is_constant: false, texts, field })
    }
}

/// The operands' types, with numbers for texts, if all are numbers or may be, and one already is.
fn as_numbers(operands: &[Operand<'_>], meeting: Meeting) -> Option<Vec<DataType>> {
    let types = || operands.iter().map(|operand| operand.field.data_type());
    let known: Vec<_> = types().filter(|data_type| data_type.is_numeric()).collect();
    let any_text = known.first().map(|_| numbers::type_beside(&known, meeting == Meeting::Comparison))?;
    let number = |operand: &Operand<'_>| match operand.field.data_type() {
        text if text.is_string() => operand.texts.as_deref().map_or(Some(any_text.clone()), numbers::type_of),
        other => (other.is_numeric() || other.is_null()).then(|| other.clone()),
    };
    operands.iter().map(number).collect()
}

fn among_numbers(operands: &[Operand<'_>], mut types: Vec<DataType>, meeting: Meeting) -> Vec<Option<Common>> {
    if let Some(float) = types.iter().filter(|of| of.is_floating()).max_by_key(|of| of.primitive_width()).cloned() {
        for (decimal, operand) in types.iter_mut().zip(operands).filter(|(of, _)| of.is_decimal()) {
            *decimal = if operand.is_constant { float.clone() } else { DataType::Float64 };
        }
    }
    // Until DataFusion coerces them it takes the first alternative's type for the result's, which misleads other rules.
    if meeting == Meeting::Alternatives && types.iter().any(|of| of.is_decimal() || of.is_floating()) {
        let mut known = types.iter().filter(|of| !of.is_null());
        let first = known.next().cloned();
        if let Some(widest) = first.and_then(|first| known.try_fold(first, |a, b| binary_numeric_coercion(&a, b))) {
            types.fill(widest);
        }
    }
    let changed =
        |(to, operand): (DataType, &Operand<'_>)| (to != *operand.field.data_type()).then_some(Common::Type(to));
    types.into_iter().zip(operands).map(changed).collect()
}

/// For each operand, the conversion that it needs before DataFusion looks for their common type.
///
/// A constant adapts to the columns that it meets. A column is never narrowed.
fn conversions(operands: &[Operand<'_>], meeting: Meeting) -> Vec<Option<Common>> {
    if let Some(types) = as_numbers(operands, meeting) {
        return among_numbers(operands, types, meeting);
    }
    let types = || operands.iter().map(|operand| operand.field.data_type());
    let has_nanos = operands.iter().any(|operand| is_nanos(operand.field.data_type()) && !operand.is_constant);
    let micros = types()
        .filter(|data_type| !has_nanos && matches!(data_type, DataType::Timestamp(TimeUnit::Microsecond, _)))
        .max();
    let has_uuid = operands.iter().any(|operand| uuids::may_be_uuid(&operand.field));
    let conversion = |data_type: &DataType| match data_type {
        text if text.is_string() && has_uuid => Some(Common::Uuid),
        DataType::Timestamp(TimeUnit::Nanosecond, zone) => {
            micros.map(|_| Common::Type(DataType::Timestamp(TimeUnit::Microsecond, zone.clone())))
        }
        other if other.is_string() || other == &DataType::Date32 => micros.cloned().map(Common::Type),
        _ => None,
    };
    types().map(conversion).collect()
}

fn convert(expr: Expr, to: Common) -> Expr {
    match to {
        Common::Uuid => to_uuid().call(vec![expr]),
        Common::Type(data_type) => cast(with_seconds(expr), data_type),
    }
}

fn meet<'a>(exprs: impl IntoIterator<Item = &'a mut Expr>, meeting: Meeting, schema: &DFSchema) -> bool {
    // An expression without a type is reported by whoever needs it.
    let typed = exprs.into_iter().filter_map(|expr| Some((expr.to_field(schema).ok()?.1, expr)));
    let (fields, exprs): (Vec<_>, Vec<_>) = typed.unzip();
    let operands: Vec<_> = exprs.iter().zip(fields).map(|(expr, field)| Operand::of(expr, field)).collect();
    let needed = conversions(&operands, meeting);
    let needed = exprs.into_iter().zip(needed).filter_map(|(expr, to)| Some((expr, to?)));
    needed.map(|(expr, to)| *expr = convert(std::mem::take(expr), to)).count() > 0
}

/// Converts expressions that are compared with each other.
pub(super) fn compare<'a>(exprs: impl IntoIterator<Item = &'a mut Expr>, schema: &DFSchema) -> bool {
    let mut exprs: Vec<_> = exprs.into_iter().collect();
    nanoseconds::compare(&mut exprs, schema) || meet(exprs, Meeting::Comparison, schema)
}

/// Converts expressions that are alternatives for one value.
pub(super) fn unify<'a>(exprs: impl IntoIterator<Item = &'a mut Expr>, schema: &DFSchema) -> bool {
    meet(exprs, Meeting::Alternatives, schema)
}

/// Converts a value, and the column of the subquery that it is compared with.
pub(super) fn compare_with_rows(value: &mut Expr, rows: &mut Subquery, schema: &DFSchema) -> Result<()> {
    let outer = Operand { is_constant: false, ..Operand::of(value, value.to_field(schema)?.1) };
    let operands: Vec<_> = Operand::column(&rows.subquery, 0).into_iter().chain([outer]).collect();
    let mut needed = conversions(&operands, Meeting::Comparison);
    if let Some(Some(to)) = needed.pop() {
        *value = convert(std::mem::take(value), to);
    }
    rows.subquery = convert_columns(Arc::clone(&rows.subquery), needed)?;
    Ok(())
}

pub(super) fn unify_inputs(union: Union) -> Result<Union> {
    let mut needed = vec![Vec::new(); union.inputs.len()];
    for column in 0..union.schema.fields().len() {
        let operands: Vec<_> = union.inputs.iter().filter_map(|input| Operand::column(input, column)).collect();
        needed.iter_mut().zip(conversions(&operands, Meeting::Alternatives)).for_each(|(input, to)| input.push(to));
    }
    let is_stale = union.inputs.first().is_some_and(|first| {
        let mut pairs = first.schema().fields().iter().zip(union.schema.fields());
        let may_be_converted = |of: &DataType| of.is_numeric() || of.is_temporal();
        pairs.any(|(now, was)| may_be_converted(now.data_type()) && now.data_type() != was.data_type())
    });
    if !is_stale && needed.iter().flatten().all(Option::is_none) {
        return Ok(union);
    }
    let inputs = union.inputs.into_iter().zip(needed).map(|(input, needed)| convert_columns(input, needed));
    Union::try_new_with_loose_types(inputs.collect::<Result<_>>()?)
}

fn convert_columns(plan: Arc<LogicalPlan>, needed: Vec<Option<Common>>) -> Result<Arc<LogicalPlan>> {
    if needed.iter().all(Option::is_none) {
        return Ok(plan);
    }
    let columns = plan.schema().columns().into_iter().zip(needed).map(|(column, to)| match to {
        Some(to) => convert(Expr::Column(column.clone()), to).alias_qualified(column.relation, column.name),
        None => Expr::Column(column),
    });
    Ok(Arc::new(LogicalPlanBuilder::from(Arc::clone(&plan)).project(columns)?.build()?))
}
