//! Geometries in queries. Only a field's metadata tells one from a binary, and DataFusion's expressions often drop it.

use arrow::datatypes::FieldRef;
use calve_iceberg::arrow::is_geometry;
use calve_worker::functions::geometry_to_text;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, not_impl_err};
use datafusion::functions::core::expr_fn::with_metadata;
use datafusion::logical_expr::expr::{Cast, TryCast};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, lit};
use itertools::Itertools;

pub(super) fn rewrite(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let geometry = |expr: &Expr| expr.to_field(schema).ok().map(|(_, field)| field).filter(|field| is_geometry(field));
    let source = match &mut expr {
        Expr::Cast(Cast { expr: operand, field }) | Expr::TryCast(TryCast { expr: operand, field })
            if field.data_type().is_string() && geometry(operand).is_some() =>
        {
            **operand = geometry_to_text().call(vec![std::mem::take(operand)]);
            return Ok(Transformed::yes(expr));
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if op.negate().is_some() && geometry(left).or_else(|| geometry(right)).is_some() =>
        {
            return not_impl_err!("the operator {op} on a geometry; compare its ST_ASTEXT or ST_ASBINARY");
        }
        Expr::Case(case) => {
            case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr).find_map(|e| geometry(e))
        }
        Expr::ScalarFunction(call) if matches!(call.name(), "coalesce" | "nvl" | "nullif") => {
            call.args.iter().find_map(geometry)
        }
        Expr::ScalarFunction(call) if call.name() == "array_element" => {
            call.args.first().and_then(|list| item(list, schema)).filter(|item| is_geometry(item))
        }
        _ => None,
    };
    let Some(source) = source else { return Ok(Transformed::no(expr)) };
    let labels = source.metadata().iter().sorted().flat_map(|(key, value)| [lit(key), lit(value)]);
    Ok(Transformed::yes(with_metadata([expr].into_iter().chain(labels).collect())))
}

fn item(list: &Expr, schema: &DFSchema) -> Option<FieldRef> {
    match list.get_type(schema) {
        Ok(arrow::datatypes::DataType::List(item)) => Some(item),
        _ => None,
    }
}
