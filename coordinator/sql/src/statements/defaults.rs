//! The `DEFAULT` of a column. Iceberg stores a value, not an expression, so it is worked out once.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch, RecordBatchOptions};
use calve_catalog::Ident;
use calve_iceberg::arrow::conform;
use calve_iceberg::{Datum, Field, Type};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, Volatility};
use datafusion::physical_expr::create_physical_expr;
use datafusion::sql::sqlparser::ast;
use serde_json::Value;

use super::assignment::for_column;
use crate::parse::Defaults;
use crate::query::{Planner, plan_constant};
use crate::{Error, Result, semantics};

/// Gives a field from the parser, and those within it, the write defaults that the statement declares.
pub(super) fn fill(planner: &Planner<'_>, defaults: &Defaults, field: &mut Field) -> Result<()> {
    if let Some(expr) = defaults.of(field) {
        field.write_default = value(planner, expr, field)?;
    }
    fill_within(planner, defaults, &mut field.field_type)
}

pub(super) fn fill_within(planner: &Planner<'_>, defaults: &Defaults, of: &mut Type) -> Result<()> {
    of.children_mut().into_iter().try_for_each(|child| fill(planner, defaults, child))
}

/// The value that an INSERT of `expr` would store in `field`, unless that is null.
pub(super) fn value(planner: &Planner<'_>, expr: &ast::Expr, field: &Field) -> Result<Option<Value>> {
    let (what, schema) = (format!("DEFAULT of column {}", Ident::exact(&field.name)), DFSchema::empty());
    let expr = plan_constant(planner, expr, &what)?;
    let varies = |part: &Expr| {
        Ok(matches!(part, Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable))
    };
    if expr.exists(varies)? {
        return Err(Error::option(what, "Iceberg keeps one fixed value, so it cannot be the time or a random one"));
    }
    let expr = semantics::settle(&planner.state, for_column(expr, &schema, field, planner.session)?, &schema)?;
    let expr = create_physical_expr(&expr, &schema, planner.state.execution_props(), &Default::default())?;
    let one_row = RecordBatchOptions::new().with_row_count(Some(1));
    let input = RecordBatch::try_new_with_options(Arc::clone(schema.inner()), Vec::new(), &one_row)?;
    let array = expr.evaluate(&input)?.into_array(1)?;
    if array.logical_null_count() > 0 {
        return Ok(None);
    }
    let primitive = match &field.field_type {
        Type::Primitive(primitive) if primitive.takes_default() => primitive,
        Type::Primitive(other) => {
            return Err(Error::option(what, format!("for type {other} Iceberg allows only NULL")));
        }
        // Iceberg's Java library cannot load a table that has such a default.
        _ => {
            return Err(Error::option(
                what,
                "a nested type takes only NULL; the fields of a struct can have their own",
            ));
        }
    };
    match Datum::from_array(&conform(&array, field)?, 0) {
        Some(Datum::Float(number)) if !number.is_finite() => Err(Error::option(what, "it must be a finite number")),
        Some(Datum::Double(number)) if !number.is_finite() => Err(Error::option(what, "it must be a finite number")),
        datum => Ok(datum.map(|datum| datum.to_json(primitive))),
    }
}
