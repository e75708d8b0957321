//! Geometries in queries. Only a field's metadata tells one from a binary, and DataFusion's expressions often drop it.

use arrow::datatypes::{DataType, FieldRef};
use calve_iceberg::arrow::is_geometry;
use calve_worker::functions::geometry_to_text;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, not_impl_err, plan_datafusion_err};
use datafusion::functions::core::expr_fn::with_metadata;
use datafusion::logical_expr::expr::{Cast, TryCast};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, lit};
use itertools::Itertools;

pub(super) fn rewrite(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let geometry = |expr: &Expr| match expr {
        // No operator gives one, and the type of a long chain of them takes long to find.
        Expr::BinaryExpr(_) => None,
        _ => expr.to_field(schema).ok().map(|(_, field)| field).filter(|field| is_geometry(field)),
    };
    let keep = |name: &str, arguments: &[Expr]| {
        let is_lost = matches!(name, "make_array" | "named_struct" | "struct" | "array_agg" | "min" | "max");
        match is_lost && arguments.iter().any(|argument| geometry(argument).is_some()) {
            true => not_impl_err!("{} of a geometry; use its ST_ASTEXT or ST_ASBINARY", name.to_uppercase()),
            false => Ok(None),
        }
    };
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
            common(case.when_then_expr.iter().map(|(_, then)| then).chain(&case.else_expr).filter_map(|e| geometry(e)))?
        }
        Expr::ScalarFunction(call) => match (call.name(), &call.args[..]) {
            ("coalesce" | "nvl" | "nullif", alternatives) => common(alternatives.iter().filter_map(geometry))?,
            ("array_element", [list, _]) if let Ok(DataType::List(item)) = list.get_type(schema) => {
                Some(item).filter(|item| is_geometry(item))
            }
            (name, arguments) => keep(name, arguments)?,
        },
        Expr::AggregateFunction(call) => keep(call.func.name(), &call.params.args)?,
        Expr::WindowFunction(call) => keep(call.fun.name(), &call.params.args)?,
        _ => None,
    };
    let Some(source) = source else { return Ok(Transformed::no(expr)) };
    let labels = source.metadata().iter().sorted().flat_map(|(key, value)| [lit(key), lit(value)]);
    Ok(Transformed::yes(with_metadata([expr].into_iter().chain(labels).collect())))
}

pub(super) fn check_node(plan: &LogicalPlan) -> Result<()> {
    let LogicalPlan::Union(union) = plan else { return Ok(()) };
    (0..union.schema.fields().len()).try_for_each(|column| {
        let fields = union.inputs.iter().filter_map(|input| input.schema().fields().get(column));
        common(fields.filter(|field| is_geometry(field)).cloned()).map(drop)
    })
}

/// The type of geometries that are to be one column.
fn common(geometries: impl Iterator<Item = FieldRef>) -> Result<Option<FieldRef>> {
    geometries.dedup_by(|one, other| one.metadata() == other.metadata()).at_most_one().map_err(|_| {
        plan_datafusion_err!("geometries that differ in their CRS or edges cannot share a column; use ST_ASBINARY")
    })
}
