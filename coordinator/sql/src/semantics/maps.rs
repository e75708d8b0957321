//! Subscripts of maps. DataFusion compares a constant with the keys as it is, and a whole number is a BIGINT.

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::planner::RawFieldAccessExpr;
use datafusion::logical_expr::{Expr, ExprSchemable, GetFieldAccess};

pub(super) fn narrow_key(mut access: RawFieldAccessExpr, schema: &DFSchema) -> RawFieldAccessExpr {
    if let GetFieldAccess::ListIndex { key } = &mut access.field_access
        && let Expr::Literal(number @ ScalarValue::Int64(_), _) = key.as_mut()
        && let Ok(DataType::Map(entries, _)) = access.expr.get_type(schema)
        && let DataType::Struct(pair) = entries.data_type()
        && let Some(keys) = pair.first().filter(|keys| keys.data_type().is_numeric())
        && let Ok(narrowed) = number.cast_to(keys.data_type())
    {
        *number = narrowed;
    }
    access
}
