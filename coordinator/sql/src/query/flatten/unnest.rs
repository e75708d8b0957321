//! The plan of `FLATTEN`: each row of the tables before it gets a list of rows, which is then unnested.

use std::any::Any;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use calve_iceberg::arrow::{is_variant, variant_field};
use calve_worker::functions::VariantFunction as F;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{Column, DFSchema, Result, ScalarValue, UnnestOptions, internal_err, not_impl_err, plan_err};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::functions::core::expr_fn::get_field;
use datafusion::logical_expr::expr::Cast;
use datafusion::logical_expr::{
    Expr, ExprSchemable, JoinType, LogicalPlan, LogicalPlanBuilder, TableSource, cast, lit,
};

use super::{COLUMNS, SPLIT_COLUMNS};
use crate::semantics::row_sequence;

/// A call, as a table.
#[derive(Debug)]
struct Placeholder {
    input: Expr,
    options: Vec<Expr>,
    schema: SchemaRef,
    is_split: bool,
}

impl TableSource for Placeholder {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }
}

/// The first argument comes as a cast to its own type, since there is no schema here by which to find that.
pub(in crate::query) fn placeholder(arguments: &[Expr]) -> Result<Arc<dyn TableSource>> {
    let [Expr::Cast(Cast { expr: input, field }), options @ ..] = arguments else {
        return not_impl_err!("FLATTEN in this place");
    };
    let sample = [lit(ScalarValue::try_new_null(field.data_type())?), lit(""), lit(false), lit(false), lit("")];
    let DataType::List(row) = F::FlattenRows.function().call(sample.into()).get_type(&DFSchema::empty())? else {
        return internal_err!("FLATTEN gives a list");
    };
    let DataType::Struct(parts) = row.data_type() else { return internal_err!("FLATTEN gives a list of rows") };
    let this = match field.data_type() {
        DataType::List(_) | DataType::Map(..) => Field::new("", field.data_type().clone(), true),
        _ => variant_field(""),
    };
    let fields =
        [Field::new("", DataType::Int64, true)].into_iter().chain(parts.iter().take(4).map(|part| Field::clone(part)));
    let fields: Vec<_> = fields.chain([this]).zip(COLUMNS).map(|(field, name)| field.with_name(name)).collect();
    Ok(Arc::new(Placeholder {
        input: Expr::clone(input),
        options: options.into(),
        schema: Arc::new(Schema::new(fields)),
        is_split: false,
    }))
}

pub(in crate::query) fn split_placeholder(state: &SessionState, arguments: &[Expr]) -> Result<Arc<dyn TableSource>> {
    if arguments.len() != 2 {
        return plan_err!("SPLIT_TO_TABLE takes a string and a separator");
    }
    let types = [DataType::Int64, DataType::Int64, DataType::Utf8View];
    let fields: Vec<_> = SPLIT_COLUMNS.into_iter().zip(types).map(|(name, of)| Field::new(name, of, true)).collect();
    Ok(Arc::new(Placeholder {
        input: state.udf("split")?.call(arguments.iter().map(|text| cast(text.clone(), DataType::Utf8View)).collect()),
        options: vec![lit(""), lit(false), lit(false), lit("BOTH")],
        schema: Arc::new(Schema::new(fields)),
        is_split: true,
    }))
}

impl Placeholder {
    /// The call, if the plan is nothing but one under its alias.
    fn of(plan: &LogicalPlan) -> Option<&Self> {
        let LogicalPlan::SubqueryAlias(aliased) = plan else { return None };
        let scan = match aliased.input.as_ref() {
            LogicalPlan::Projection(renamed) => renamed.input.as_ref(),
            other => other,
        };
        let LogicalPlan::TableScan(scan) = scan else { return None };
        (scan.source.as_ref() as &dyn Any).downcast_ref()
    }

    fn arguments(&self) -> impl Iterator<Item = &Expr> {
        [&self.input].into_iter().chain(&self.options)
    }

    /// The columns of `left`, and then the call's under these names.
    fn plan(&self, left: LogicalPlan, names: Vec<Column>, sequence: Expr) -> Result<LogicalPlan> {
        let is_local = |argument: &Expr| {
            let is_of_left = |column: &Column| left.schema().has_column(column);
            !argument.contains_outer() && argument.column_refs().into_iter().all(is_of_left)
        };
        if !self.arguments().all(is_local) {
            return not_impl_err!("FLATTEN of an outer query's column (write FROM t, LATERAL FLATTEN(...) there)");
        }
        let kept = || left.schema().columns().into_iter().map(Expr::Column).collect::<Vec<_>>();
        let [rows, input, seq] = ["$rows", "$input", "$seq"]
            .map(|name| Column::new_unqualified(format!("{name} {}", left.schema().fields().len())));
        let added = [
            F::FlattenRows.function().call(self.arguments().cloned().collect()).alias(&rows.name),
            self.input.clone().alias(&input.name),
            sequence.alias(&seq.name),
        ];
        let part = |name: &str| get_field(Expr::Column(rows.clone()), name);
        let this = match self.schema.fields().last().is_some_and(|this| is_variant(this.data_type())) {
            true => F::At.function().call(vec![Expr::Column(input), part("parent")]),
            false => Expr::Column(input),
        };
        let own = match self.is_split {
            true => vec![Expr::Column(seq), part("index") + lit(1_i64), part("value")],
            false => vec![Expr::Column(seq), part("key"), part("path"), part("index"), part("value"), this],
        };
        let own = own.into_iter().zip(names).map(|(value, column)| value.alias_qualified(column.relation, column.name));
        LogicalPlanBuilder::from(left.clone())
            .project(kept().into_iter().chain(added))?
            .unnest_column_with_options(rows.clone(), UnnestOptions::new().with_preserve_nulls(false))?
            .project(kept().into_iter().chain(own))?
            .build()
    }
}

pub(in crate::query) fn replace_placeholders(plan: LogicalPlan) -> Result<LogicalPlan> {
    plan.transform_down_with_subqueries(|plan| Ok(replaced(&plan)?.map_or(Transformed::no(plan), Transformed::yes)))
        .data()
}

fn replaced(plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    if let Some(call) = Placeholder::of(plan) {
        return call.plan(LogicalPlanBuilder::empty(true).build()?, plan.schema().columns(), lit(1_i64)).map(Some);
    }
    let LogicalPlan::Join(join) = plan else { return Ok(None) };
    let Some(call) = Placeholder::of(&join.right).filter(|call| call.arguments().any(Expr::any_column_refs)) else {
        return Ok(None);
    };
    if join.join_type != JoinType::Inner || !join.on.is_empty() {
        return not_impl_err!(
            "FLATTEN in an outer join or with USING (to keep all rows, write FROM t, LATERAL FLATTEN(x, OUTER => TRUE))"
        );
    }
    let rows = call.plan(LogicalPlan::clone(&join.left), join.right.schema().columns(), row_sequence())?;
    join.filter.iter().try_fold(LogicalPlanBuilder::from(rows), |rows, on| rows.filter(on.clone()))?.build().map(Some)
}
