//! Hooks in DataFusion's SQL planner, for what decides a column's type before any rule runs.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use calve_iceberg::Field;
use calve_iceberg::arrow::{is_variant, sql_field, variant_type};
use calve_worker::functions::divide;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr, RawFieldAccessExpr, TypePlanner};
use datafusion::logical_expr::{ExprSchemable, GetFieldAccess, Operator};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator};
use itertools::Itertools;

use super::{conversions, variants};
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
        if op == Operator::Divide {
            return Ok(PlannerResult::Planned(divide().call(vec![expr.left, expr.right])));
        }
        if op.negate().is_some() {
            conversions::compare([&mut expr.left, &mut expr.right], schema);
        }
        Ok(PlannerResult::Original(expr))
    }

    fn plan_field_access(
        &self,
        access: RawFieldAccessExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawFieldAccessExpr>> {
        variants::plan_subscript(respell_field(super::maps::narrow_key(access, schema), schema), schema)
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
