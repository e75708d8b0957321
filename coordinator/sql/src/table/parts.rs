//! Has scans give the parts of nested columns that a plan uses, such as `s.a` and `v:a.b::INT`, in place of the whole.
//!
//! This comes after the optimizer, so a scan's filters still name the table's own columns.

use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use calve_iceberg::{Field, PrimitiveType, Type};
use calve_worker::functions::{Step, VariantFunction as F, parse_path};
use calve_worker::scan::{Form, Part};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result, ScalarValue};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, TableScan, TableScanBuilder, cast};
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::{Optimizer, OptimizerConfig};
use itertools::Itertools;

use super::Provider;
use crate::seal::is_seal;

pub(crate) fn read_parts(plan: &LogicalPlan, config: &dyn OptimizerConfig) -> Result<LogicalPlan> {
    let mut count = 0;
    let plan = plan.clone().transform_up_with_subqueries(|node| rewrite_node(node, &mut count))?;
    match plan.transformed {
        true => {
            Optimizer::with_rules(vec![Arc::new(OptimizeProjections::new())]).optimize(plan.data, config, |_, _| ())
        }
        false => Ok(plan.data),
    }
}

/// Leaves the node's columns as they were.
fn rewrite_node(node: LogicalPlan, count: &mut usize) -> Result<Transformed<LogicalPlan>> {
    use LogicalPlan as P;
    let computes =
        matches!(node, P::Projection(_) | P::Filter(_) | P::Aggregate(_) | P::Sort(_) | P::Join(_) | P::Window(_));
    let has_struct =
        |input: &&P| input.schema().fields().iter().any(|it| matches!(it.data_type(), DataType::Struct(_)));
    if !computes || !node.inputs().iter().any(has_struct) {
        return Ok(Transformed::no(node));
    }
    let (columns, names) = (node.schema().columns(), NamePreserver::new(&node));
    let mut inputs = Inputs { plans: node.inputs().into_iter().cloned().collect(), count };
    let mut rewrite = |expr: Expr| {
        let name = names.save(&expr);
        Ok(expr.transform_down(|expr| inputs.replace(expr))?.update_data(|expr| name.restore(expr)))
    };
    let node = node.map_expressions(|expr| match expr {
        Expr::GroupingSet(_) => expr.map_children(&mut rewrite),
        _ => rewrite(expr),
    })?;
    if !node.transformed {
        return Ok(node);
    }
    let node = with_inputs(node.data, inputs.plans)?;
    if node.schema().fields().len() == columns.len() {
        return Ok(Transformed::yes(node));
    }
    let columns = columns.into_iter().map(Expr::Column).collect();
    Ok(Transformed::yes(P::Projection(Projection::try_new(columns, Arc::new(node))?)))
}

fn with_inputs(node: LogicalPlan, inputs: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    let mut inputs = inputs.into_iter();
    node.map_children(|old| Ok(Transformed::yes(inputs.next().unwrap_or(old))))?.data.recompute_schema()
}

/// Makes a part of a table's column, given a number that no other part in the plan has.
type Request<'a> = &'a dyn Fn(&Field, usize) -> Option<Part>;

/// The inputs of a node, which gain a column for each part.
struct Inputs<'a> {
    plans: Vec<LogicalPlan>,
    count: &'a mut usize,
}

impl Inputs<'_> {
    fn replace(&mut self, expr: Expr) -> Result<Transformed<Expr>> {
        let replacement = match &expr {
            Expr::ScalarFunction(call) if call.name() == "get_field" => self.field(call)?,
            Expr::ScalarFunction(call) if call.name() == F::Cast.name() => self.typed(call, F::TypedOrCast)?,
            Expr::ScalarFunction(call) if call.name() == F::TryCast.name() => self.typed(call, F::TypedOrTryCast)?,
            Expr::ScalarFunction(_) => self.variant(&expr, Form::Variant)?,
            _ => None,
        };
        Ok(replacement.map_or(Transformed::no(expr), |new| Transformed::new(new, true, TreeNodeRecursion::Jump)))
    }

    /// The names may go on into a map.
    fn field(&mut self, call: &ScalarFunction) -> Result<Option<Expr>> {
        let Some((Expr::Column(column), keys)) = call.args.split_first() else { return Ok(None) };
        let names = keys.iter().map(|key| Some(key.as_literal()?.try_as_str()??.to_owned())).while_some().collect_vec();
        for depth in (1..=names.len()).rev() {
            let name = |field: &Field, number| format!("{}.{}#{number}", field.name, names[..depth].join("."));
            let request = |field: &Field, number| Part::of_struct(name(field, number), field, &names[..depth]);
            match self.provide(column, &request)?.map(Expr::Column) {
                Some(part) if depth == keys.len() => return Ok(Some(part)),
                Some(part) => return Ok(Some(call.func.call([&[part], &keys[depth..]].concat()))),
                None => {}
            }
        }
        Ok(None)
    }

    /// A cast can fail, so it stays where it is, but only for the values that the scan cannot give in its type.
    fn typed(&mut self, call: &ScalarFunction, function: F) -> Result<Option<Expr>> {
        let [variant, Expr::Literal(to, _)] = &call.args[..] else { return Ok(None) };
        let Some(stored) = column_type(&to.data_type()).map(Type::from) else { return Ok(None) };
        let typed = self.variant(variant, Form::Typed(stored.clone()))?;
        let typed =
            typed.map(|typed| if to.data_type() == DataType::Utf8 { cast(typed, DataType::Utf8) } else { typed });
        let both = typed.zip(self.variant(variant, Form::Rest(stored))?);
        Ok(both.map(|(typed, rest)| function.function().call(vec![typed, rest])))
    }

    fn variant(&mut self, expr: &Expr, form: Form) -> Result<Option<Expr>> {
        let Some((column, steps)) = path(expr) else { return Ok(None) };
        let shown = steps.iter().map(|step| match step {
            Step::Field(name) => format!(":{name}"),
            Step::Element(index) => format!("[{index}]"),
        });
        let shown = match &form {
            Form::Variant => shown.collect(),
            Form::Typed(to) => format!("{}::{to}", shown.collect::<String>()),
            Form::Rest(_) => format!("{}::rest", shown.collect::<String>()),
        };
        let request = |field: &Field, number| {
            Part::of_variant(format!("{}{shown}#{number}", field.name), field, steps.clone(), form.clone())
        };
        Ok(self.provide(column, &request)?.map(Expr::Column))
    }

    /// Adds a part of a column to the input that has the column, if that comes unchanged from a table.
    fn provide(&mut self, column: &Column, request: Request) -> Result<Option<Column>> {
        let Ok(input) = self.plans.iter_mut().filter(|input| input.schema().has_column(column)).exactly_one() else {
            return Ok(None);
        };
        let Some(index) = input.schema().maybe_index_of_column(column) else { return Ok(None) };
        let Some((wider, part)) = widen(input, index, request, self.count)? else { return Ok(None) };
        *input = wider;
        Ok(Some(part))
    }
}

/// The plan with one more column, unless it has that already: a part of its column at `index`.
fn widen(
    plan: &LogicalPlan,
    index: usize,
    request: Request,
    count: &mut usize,
) -> Result<Option<(LogicalPlan, Column)>> {
    use LogicalPlan as P;
    let source = match plan {
        P::TableScan(scan) => return widen_scan(scan, index, request, count),
        P::Projection(node) => node.expr.get(index).and_then(|expr| expr.clone().unalias().try_as_col().cloned()),
        P::SubqueryAlias(node) => Some(node.input.schema().qualified_field(index).into()),
        P::Filter(_) | P::Sort(_) | P::Limit(_) | P::Join(_) | P::Window(_) => {
            Some(plan.schema().qualified_field(index).into())
        }
        _ => is_seal(plan).then(|| plan.schema().qualified_field(index).into()),
    };
    let Some(source) = source else { return Ok(None) };
    let mut inputs = Inputs { plans: plan.inputs().into_iter().cloned().collect(), count };
    let Some(part) = inputs.provide(&source, request)? else { return Ok(None) };
    let mut plan = plan.clone();
    if let P::Projection(node) = &mut plan
        && !node.schema.has_column(&part)
    {
        node.expr.push(Expr::Column(part.clone()));
    }
    let part = if let P::SubqueryAlias(node) = &plan { part.with_relation(node.alias.clone()) } else { part };
    Ok(Some((with_inputs(plan, inputs.plans)?, part)))
}

fn widen_scan(
    scan: &TableScan,
    index: usize,
    request: Request,
    count: &mut usize,
) -> Result<Option<(LogicalPlan, Column)>> {
    let Ok(source) = source_as_provider(&scan.source) else { return Ok(None) };
    let Some(mut provider) = source.downcast_ref::<Provider>().cloned() else { return Ok(None) };
    let mut projection = scan.projection.clone().unwrap_or_else(|| (0..provider.schema.fields().len()).collect());
    let column = projection.get(index).and_then(|&index| provider.shown.fields().get(index));
    let Some(part) = column.and_then(|column| request(column, *count + 1)) else { return Ok(None) };
    if let Some(same) = provider.parts.iter().find(|it| it.identity() == part.identity()) {
        return Ok(Some((
            LogicalPlan::TableScan(scan.clone()),
            Column::new(Some(scan.table_name.clone()), &same.name),
        )));
    }
    if provider.schema.column_with_name(&part.name).is_some() {
        return Ok(None);
    }
    *count += 1;
    let column = Column::new(Some(scan.table_name.clone()), &part.name);
    projection.push(provider.schema.fields().len());
    provider.add_part(part)?;
    let scan = TableScan { source: provider_as_source(Arc::new(provider)), ..scan.clone() };
    let scan = TableScanBuilder::from(scan).with_projection(Some(projection)).build()?;
    Ok(Some((LogicalPlan::TableScan(scan), column)))
}

/// A column, and the constant steps that an expression takes into it.
fn path(expr: &Expr) -> Option<(&Column, Vec<Step>)> {
    let Expr::ScalarFunction(call) = expr else { return Some((expr.try_as_col()?, Vec::new())) };
    let [whole, Expr::Literal(key, _)] = &call.args[..] else { return None };
    let steps = match key {
        _ if call.name() == F::GetPath.name() => parse_path(key.try_as_str()??).ok()?,
        _ if call.name() != F::Get.name() => return None,
        ScalarValue::Int64(Some(index)) => vec![Step::Element((*index).try_into().ok()?)],
        name => vec![Step::Field(name.try_as_str()??.to_owned())],
    };
    path(whole).map(|(column, before)| (column, [before, steps].concat()))
}

/// The type in which a scan gives values that are cast to `to`, if it can.
fn column_type(to: &DataType) -> Option<PrimitiveType> {
    Some(match *to {
        DataType::Boolean => PrimitiveType::Boolean,
        DataType::Int32 => PrimitiveType::Int,
        DataType::Int64 => PrimitiveType::Long,
        DataType::Float32 => PrimitiveType::Float,
        DataType::Float64 => PrimitiveType::Double,
        DataType::Decimal128(precision, scale) => PrimitiveType::Decimal { precision, scale: scale.try_into().ok()? },
        DataType::Utf8 | DataType::Utf8View => PrimitiveType::String,
        DataType::Date32 => PrimitiveType::Date,
        DataType::Timestamp(TimeUnit::Microsecond, None) => PrimitiveType::Timestamp,
        _ => return None,
    })
}
