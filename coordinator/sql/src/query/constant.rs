//! Expressions that choose what a query reads, and so must have a value before it is planned.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr, cast};
use datafusion::physical_expr::create_physical_expr;
use datafusion::sql::sqlparser::ast;

use super::provider::Provider;
use super::syntax::{is_hole, is_subquery, path_of};
use super::{Planner, context, literals, sql_to_rel};
use crate::walk::each_expr;
use crate::{Error, Result, semantics};

/// A value that is not null.
pub(super) struct Constant<'a> {
    planner: &'a Planner<'a>,
    /// What messages call it. Its own text is no good, since a location may hold a secret.
    what: &'a str,
    value: ScalarValue,
}

impl<'a> Constant<'a> {
    pub(super) fn of(planner: &'a Planner<'a>, expr: &ast::Expr, what: &'a str) -> Result<Self> {
        Ok(Self { planner, what, value: evaluate(planner, plan_constant(planner, expr, what)?, what)? })
    }

    pub(super) fn data_type(&self) -> DataType {
        self.value.data_type()
    }

    /// Converts as a cast in a query does.
    pub(super) fn to(&self, data_type: DataType) -> Result<ScalarValue> {
        evaluate(self.planner, cast(Expr::Literal(self.value.clone(), None), data_type), self.what)
    }

    pub(super) fn text(&self) -> Result<String> {
        Ok(self.to(DataType::Utf8)?.to_string())
    }
}

/// Plans an expression that may name no column, parameter or table.
pub(crate) fn plan_constant(planner: &Planner<'_>, expr: &ast::Expr, what: &str) -> Result<Expr> {
    let mut expr = expr.clone();
    let budget = super::dialect::Budget::of(&expr);
    super::dialect::respell(&mut expr, &planner.state, &budget)?;
    let mut variable = None;
    each_expr(&expr, |part| {
        variable = variable.or(match part {
            _ if is_hole(part) => Some("a parameter"),
            _ if is_subquery(part) => Some("a subquery"),
            _ => path_of(part).map(|_| "a column (text goes in single quotes)"),
        });
    });
    if let Some(variable) = variable {
        return Err(Error::option(what, format!("it must be a constant, and not {variable}")));
    }
    literals::settle_types(&mut expr, planner.session.time_zone());
    let provider = Provider::new(&planner.state, Arc::default());
    Ok(sql_to_rel(&provider).sql_to_expr(expr, &DFSchema::empty(), &mut context(None))?)
}

fn evaluate(planner: &Planner<'_>, expr: Expr, what: &str) -> Result<ScalarValue> {
    let schema = DFSchema::empty();
    let value = || {
        let expr = semantics::settle(&planner.state, expr, &schema)?;
        let expr = create_physical_expr(&expr, &schema, planner.state.execution_props(), &Default::default())?;
        let one_row = RecordBatchOptions::new().with_row_count(Some(1));
        let input = RecordBatch::try_new_with_options(Arc::clone(schema.inner()), Vec::new(), &one_row)?;
        ScalarValue::try_from_array(&expr.evaluate(&input)?.into_array(1)?, 0)
    };
    match value() {
        Ok(value) if value.is_null() => Err(Error::option(what, "it is null")),
        Ok(value) => Ok(value),
        Err(error) => Err(Error::option(what, Error::from(error))),
    }
}
