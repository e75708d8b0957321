//! Hooks in DataFusion's SQL planner, for what decides a column's type before any rule runs.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use calve_iceberg::Field;
use calve_iceberg::arrow::{is_variant, sql_field, variant_type};
use calve_iceberg::geometry::{Fit, Space};
use calve_worker::functions::divide;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannerResult, RawAggregateExpr, RawBinaryExpr, RawFieldAccessExpr, RawWindowExpr, TypePlanner,
};
use datafusion::logical_expr::{Expr, ExprSchemable, GetFieldAccess, Operator, cast, lit};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator};
use itertools::Itertools;

use super::{common, numbers, totals, variants};
use crate::Error;
use crate::parse::parse_type;

#[derive(Debug)]
pub(super) struct Operators;

impl ExprPlanner for Operators {
    fn plan_binary_op(&self, mut expr: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let op = match &expr.op {
            BinaryOperator::Custom(colon) if colon == ":" => {
                return variants::plan_path(expr.left, expr.right, schema).map(PlannerResult::Planned);
            }
            BinaryOperator::Custom(own) if own == super::TYPED => {
                return super::typed::settle(expr.left, schema).map(PlannerResult::Planned);
            }
            BinaryOperator::Custom(own) if own == super::IN_ROWS => {
                return super::rows::plan(expr.left, expr.right).map(PlannerResult::Planned);
            }
            BinaryOperator::Custom(own) if own == super::COUNTED => {
                return totals::counted(&expr.left, &expr.right, schema).map(PlannerResult::Planned);
            }
            BinaryOperator::Custom(own) => {
                let planned = variants::operators::plan(own, &expr.left, &expr.right, schema)?;
                return Ok(planned.map_or(PlannerResult::Original(expr), PlannerResult::Planned));
            }
            BinaryOperator::Eq => Operator::Eq,
            BinaryOperator::NotEq => Operator::NotEq,
            BinaryOperator::Lt => Operator::Lt,
            BinaryOperator::LtEq => Operator::LtEq,
            BinaryOperator::Gt => Operator::Gt,
            BinaryOperator::GtEq => Operator::GtEq,
            BinaryOperator::Plus => Operator::Plus,
            BinaryOperator::Minus => Operator::Minus,
            BinaryOperator::Multiply => Operator::Multiply,
            BinaryOperator::Divide => Operator::Divide,
            BinaryOperator::Modulo => Operator::Modulo,
            BinaryOperator::StringConcat => Operator::StringConcat,
            _ => return Ok(PlannerResult::Original(expr)),
        };
        variants::compare(&mut expr.left, op, &mut expr.right, schema)?;
        let operands = [&mut expr.left, &mut expr.right];
        match op {
            Operator::StringConcat => numbers::concatenate(operands, schema),
            _ if op.is_numerical_operators() => numbers::calculate(operands, schema),
            // Text beside a number waits until parameters are bound, since its digits decide its type.
            _ if operands.iter().any(|operand| numbers::is_text(operand, schema))
                && operands.iter().any(|operand| operand.get_type(schema).is_ok_and(|of| of.is_numeric())) => {}
            _ => _ = common::compare(operands, schema),
        }
        if op == Operator::Divide {
            return Ok(PlannerResult::Planned(divide().call(vec![expr.left, expr.right])));
        }
        Ok(PlannerResult::Original(expr))
    }

    fn plan_aggregate(&self, mut call: RawAggregateExpr) -> Result<PlannerResult<RawAggregateExpr>> {
        type_null_sum(call.func.name(), &mut call.args);
        let keys = call.order_by.iter_mut().map(|key| &mut key.expr);
        totals::name_casts(call.args.iter_mut().chain(keys).chain(call.filter.as_deref_mut()))?;
        Ok(PlannerResult::Original(call))
    }

    fn plan_window(&self, mut call: RawWindowExpr) -> Result<PlannerResult<RawWindowExpr>> {
        type_null_sum(call.func_def.name(), &mut call.args);
        let keys = call.order_by.iter_mut().map(|key| &mut key.expr).chain(&mut call.partition_by);
        totals::name_casts(call.args.iter_mut().chain(keys).chain(call.filter.as_deref_mut()))?;
        Ok(PlannerResult::Original(call))
    }

    /// DataFusion finds no common type for NULL and a binary, which a geometry is.
    fn plan_array_literal(&self, mut items: Vec<Expr>, schema: &DFSchema) -> Result<PlannerResult<Vec<Expr>>> {
        let is_null = |item: &Expr| item.as_literal() == Some(&ScalarValue::Null);
        let first = items.iter().find(|item| !is_null(item)).map(|item| item.get_type(schema));
        if let Some(Ok(binary @ (DataType::Binary | DataType::BinaryView))) = first {
            let null = lit(ScalarValue::try_new_null(&binary)?);
            items.iter_mut().filter(|item| is_null(item)).for_each(|item| *item = null.clone());
        }
        Ok(PlannerResult::Original(items))
    }

    fn plan_field_access(
        &self,
        access: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        super::mistakes::refuse_subscript(&access, schema)?;
        variants::plan_subscript(respell_field(super::maps::narrow_key(access, schema), schema), schema)
    }
}

/// DataFusion has no `SUM` of an untyped null, which `SUM(CASE WHEN a THEN ? ELSE ? END)` is while it is prepared.
fn type_null_sum(function: &str, arguments: &mut [Expr]) {
    if let ("sum", [value]) = (function, arguments)
        && value.get_type(&DFSchema::empty()).is_ok_and(|of| of.is_null())
    {
        *value = cast(std::mem::take(value), DataType::Int64);
    }
}

/// A subscript names an object's field in any letter case, where only one fits.
fn respell_field(mut access: RawFieldAccessExpr, schema: &DFSchema) -> RawFieldAccessExpr {
    if let GetFieldAccess::NamedStructField { name: ScalarValue::Utf8(Some(name)) } = &mut access.field_access
        && let Ok(object) = access.expr.get_type(schema)
        && let (DataType::Struct(fields), false) = (&object, is_variant(&object))
        && let Ok(field) =
            fields.iter().filter(|field| field.name().to_lowercase() == name.to_lowercase()).exactly_one()
    {
        name.clone_from(field.name());
    }
    access
}

/// A type in a cast means what it means in `CREATE TABLE`.
#[derive(Debug)]
pub(crate) struct Types {
    time_zone: Option<Arc<str>>,
}

impl Types {
    pub(crate) fn new(options: &ConfigOptions) -> Self {
        Self { time_zone: options.execution.time_zone.as_deref().map(Arc::from) }
    }
}

impl TypePlanner for Types {
    fn plan_type_field(&self, sql_type: &ast::DataType) -> Result<Option<FieldRef>> {
        let text = sql_type.to_string();
        if text.eq_ignore_ascii_case("VARIANT") {
            return Ok(Some(Arc::new(arrow::datatypes::Field::new("", variant_type(), true))));
        }
        // Without a CRS the value takes that of what it meets.
        if let Some(kind) = ["GEOMETRY", "GEOGRAPHY"].into_iter().find(|kind| text.eq_ignore_ascii_case(kind)) {
            let field = arrow::datatypes::Field::new("", DataType::BinaryView, true);
            return Ok(Some(Arc::new(field.with_metadata(Space::new(kind == "GEOGRAPHY", Fit::Kind).metadata()))));
        }
        let parsed = match parse_type(&text) {
            Ok(parsed) => parsed,
            Err(error) if matches!(sql_type, ast::DataType::Custom(..)) => return Err(error.into()),
            // Queries also have types that tables do not, such as intervals.
            Err(_) => return Ok(None),
        };
        let field = sql_field(&Field::new(0, "", parsed, false)).map_err(Error::from)?;
        Ok(Some(Arc::new(match *field.data_type() {
            DataType::Timestamp(unit, Some(_)) => {
                field.with_data_type(DataType::Timestamp(unit, self.time_zone.clone()))
            }
            _ => field,
        })))
    }
}
