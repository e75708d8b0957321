//! The rows of `INSERT ... VALUES`. Each value is converted to its column's type by itself, so one column may mix
//! types that have nothing else in common, and an error can name the row and the column.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::compute::{concat, concat_batches};
use arrow::datatypes::{Field as ArrowField, Schema};
use calve_catalog::Target;
use calve_iceberg::Field;
use calve_iceberg::arrow::{conform, storage_field, write_default};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::create_physical_expr;
use datafusion::sql::sqlparser::ast::{self, Query, SetExpr, Value};
use futures::TryStreamExt;
use itertools::Itertools;

use super::assignment::{Assignment, for_column};
use crate::parse::is_default;
use crate::query::{Bound, Planner, syntax};
use crate::result::present;
use crate::run::Attempt;
use crate::{Error, Result, semantics};

/// The rows, if the query is nothing but a list of them.
pub(super) fn rows_of(query: &Query) -> Option<impl Iterator<Item = &[ast::Expr]>> {
    let is_plain = query.with.is_none()
        && query.order_by.is_none()
        && query.limit_clause.is_none()
        && query.fetch.is_none()
        && query.pipe_operators.is_empty();
    match query.body.as_ref() {
        SetExpr::Values(values) if is_plain => Some(values.rows.iter().map(|row| row.as_slice())),
        _ => None,
    }
}

/// Each row gives one for every row of the parameters.
pub(super) async fn evaluate(
    planner: &Planner<'_>,
    bound: &Bound,
    rows: Vec<&[ast::Expr]>,
    assignment: &Assignment<'_>,
    parameters: Option<&RecordBatch>,
) -> Result<RecordBatch> {
    let (input, mut rows) = (as_columns(parameters)?, rows.into_iter().map(Cow::Borrowed).collect_vec());
    let (mut fields, mut columns) = (input.schema_ref().fields().to_vec(), input.columns().to_vec());
    // A value with a subquery is computed first, and becomes one more parameter.
    let has_subquery = |value: &ast::Expr| syntax::contains(value, syntax::is_subquery);
    for row in rows.iter_mut().filter(|row| row.iter().any(has_subquery)) {
        for value in row.to_mut().iter_mut().filter(|value| has_subquery(value)) {
            let name = format!("${}", columns.len() + 1);
            let query = std::mem::replace(value, ast::Expr::value(Value::Placeholder(name.clone())));
            let (field, column) =
                by_query(planner, &bound.part(*syntax::query("SELECT $1", None, &[query])?), parameters).await?;
            fields.push(Arc::new(field.with_name(name)));
            columns.push(column);
        }
    }
    let count = RecordBatchOptions::new().with_row_count(Some(input.num_rows()));
    let input = RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &count)?;
    convert(planner, bound, &rows, assignment, &input)
}

/// The one value of a query, for each row of the parameters.
async fn by_query(
    planner: &Planner<'_>,
    query: &Bound,
    parameters: Option<&RecordBatch>,
) -> Result<(ArrowField, ArrayRef)> {
    let schema = planner.plan(query, parameters.map(|batch| (batch, 0)))?.schema;
    let (attempt, mut values) =
        (Attempt::first(planner.engine, planner.session, planner.state.clone()).await?, Vec::new());
    for row in 0..parameters.map_or(1, RecordBatch::num_rows) {
        let plan = planner.plan(query, parameters.map(|batch| (batch, row)))?.plan;
        let mut batches = attempt.start(&plan).await?;
        while let Some(batch) = batches.try_next().await? {
            values.push(present(&batch, &schema)?);
        }
    }
    Ok((schema.field(0).clone(), Arc::clone(concat_batches(&schema, &values)?.column(0))))
}

/// `input` has the parameters.
fn convert(
    planner: &Planner<'_>,
    bound: &Bound,
    rows: &[Cow<'_, [ast::Expr]>],
    assignment: &Assignment<'_>,
    input: &RecordBatch,
) -> Result<RecordBatch> {
    let schema = DFSchema::try_from(input.schema())?;
    let mut plan = planner.expressions(bound, Some(input.schema()));
    let mut value = |expr: Option<&ast::Expr>, field: &Field| -> Result<ArrayRef> {
        let Some(expr) = expr.filter(|expr| !is_default(expr)) else {
            return Ok(conform(&write_default(field, input.num_rows())?, field)?);
        };
        let expr = plan(expr.clone())?.transform_up(parameter_as_column).data()?;
        let array = match for_column(expr, &schema, field, planner.session)? {
            Expr::Literal(literal, _) => literal.to_array_of_size(input.num_rows())?,
            expr => {
                let expr = semantics::settle(&planner.state, expr, &schema)?;
                let expr = create_physical_expr(&expr, &schema, planner.state.execution_props(), &Default::default())?;
                expr.evaluate(input)?.into_array(input.num_rows())?
            }
        };
        Ok(conform(&array, field)?)
    };

    let mut columns = vec![Vec::new(); assignment.fields.len()];
    for (row, number) in rows.iter().zip(1..) {
        let in_row = |source| Error::InRow { row: number, source: Box::new(source) };
        assignment.check_width(row.len()).map_err(in_row)?;
        for (column, (field, position)) in columns.iter_mut().zip(&assignment.fields) {
            column.push(value(position.and_then(|position| row.get(position)), field).map_err(in_row)?);
        }
    }
    let columns = columns.iter().map(|parts| concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>()));
    let fields = assignment.fields.iter().map(|(field, _)| storage_field(field)).collect::<Result<Vec<_>, _>>()?;
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns.collect::<Result<_, _>>()?)?)
}

/// One row, with each column's default.
pub(super) fn defaults(table: &Target) -> Result<RecordBatch> {
    let columns = table.metadata().current_schema().fields().iter();
    let columns = columns.map(|field| Ok((field.name.as_str(), write_default(field, 1)?)));
    Ok(RecordBatch::try_from_iter(columns.collect::<Result<Vec<_>>>()?)?)
}

/// The parameters as columns named `$1`, `$2` and so on, or else one row of no columns.
fn as_columns(parameters: Option<&RecordBatch>) -> Result<RecordBatch> {
    let rows = RecordBatchOptions::new().with_row_count(Some(parameters.map_or(1, RecordBatch::num_rows)));
    let (schema, columns, _) =
        parameters.cloned().unwrap_or_else(|| RecordBatch::new_empty(Arc::new(Schema::empty()))).into_parts();
    let fields =
        schema.fields().iter().zip(1..).map(|(field, number)| ArrowField::clone(field).with_name(format!("${number}")));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields.collect::<Vec<_>>())), columns, &rows)?)
}

fn parameter_as_column(expr: Expr) -> datafusion::common::Result<Transformed<Expr>> {
    Ok(match expr {
        Expr::Placeholder(parameter) => Transformed::yes(Expr::Column(Column::new_unqualified(parameter.id))),
        other => Transformed::no(other),
    })
}
