//! Nanoseconds, which end in 2262, beside the microseconds that most timestamps have.

use arrow::compute::kernels::cast_utils::string_to_timestamp_nanos;
use arrow::datatypes::{DataType, FieldRef, Schema, TimeUnit};
use calve_worker::functions::instant;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, cast};

use super::conversions::{is_constant, with_seconds};

/// Whether text is a timestamp that microseconds cannot hold, and nanoseconds can.
pub(crate) fn needs_nanos(text: &str) -> bool {
    text.contains('.') && string_to_timestamp_nanos(text).is_ok_and(|nanos| nanos % 1000 != 0)
}

pub(super) fn is_nanos(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(TimeUnit::Nanosecond, _))
}

/// Compares nanoseconds with a coarser unit exactly, where one of them is a constant. Says whether it applied.
pub(super) fn compare(exprs: &mut [&mut Expr], schema: &DFSchema) -> bool {
    let (mut operands, mut zones) = (Vec::new(), Vec::new());
    let has_constant = exprs.iter().any(|expr| is_constant(expr) || matches!(expr, Expr::ScalarSubquery(_)));
    for expr in exprs {
        let (unit, has_type) = match expr.get_type(schema) {
            Ok(DataType::Null) => continue,
            Ok(DataType::Timestamp(unit, zone)) => {
                zones.push(zone.clone());
                (unit, zone.is_some())
            }
            Ok(DataType::Date32) => (TimeUnit::Microsecond, false),
            Ok(text) if text.is_string() => match expr.as_literal().and_then(|text| text.try_as_str()?) {
                Some(text) if needs_nanos(text) => (TimeUnit::Nanosecond, false),
                _ if is_constant(expr) => (TimeUnit::Microsecond, false),
                _ => return false,
            },
            _ => return false,
        };
        operands.push((expr, unit, has_type));
    }
    let nanos = operands.iter().filter(|(_, unit, _)| *unit == TimeUnit::Nanosecond).count();
    let Some(zone) = zones.into_iter().max().filter(|_| has_constant && (1..operands.len()).contains(&nanos)) else {
        return false;
    };
    for (expr, unit, has_type) in operands {
        let time = with_seconds(std::mem::take(*expr));
        **expr =
            instant().call(vec![if has_type { time } else { cast(time, DataType::Timestamp(unit, zone.clone())) }]);
    }
    true
}

/// Whether a plan's column may have nanoseconds that a table stores, and not only those of a function such as `now`.
pub(crate) fn has_stored_nanos(plan: &LogicalPlan, index: usize) -> bool {
    let holds_nanos = |field: &&FieldRef| {
        Schema::new([FieldRef::clone(field)]).flattened_fields().iter().any(|part| is_nanos(part.data_type()))
    };
    let Some(field) = plan.schema().fields().get(index).filter(holds_nanos) else { return false };
    let inputs = plan.inputs();
    let reads = |expr: &Expr| {
        let is_stored = |part: &Expr| match part {
            Expr::Column(column) => inputs.iter().any(|input| {
                input.schema().maybe_index_of_column(column).is_some_and(|index| has_stored_nanos(input, index))
            }),
            Expr::ScalarSubquery(subquery) => has_stored_nanos(&subquery.subquery, 0),
            _ => false,
        };
        expr.exists(|part| Ok(is_stored(part))).unwrap_or(true)
    };
    let column = Expr::from(plan.schema().qualified_field(index));
    match plan {
        LogicalPlan::TableScan(_) => true,
        LogicalPlan::Projection(select) => select.expr.get(index).is_some_and(reads),
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) | LogicalPlan::RecursiveQuery(_) => {
            inputs.iter().any(|input| has_stored_nanos(input, index))
        }
        _ if inputs.iter().any(|input| input.schema().has_column_with_unqualified_name(field.name())) => reads(&column),
        _ => plan.expressions().iter().any(reads),
    }
}
